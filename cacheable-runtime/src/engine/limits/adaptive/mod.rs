//! The limit that needs no number. It does no I/O and reads no clock.
//!
//! Latency alone cannot tell an overloaded database from a slow one. So there is no limit until loads are being *lost*, to their
//! callers' deadlines or to a pool's timeout, and even the quickest is slow; or until even the quickest takes longer from one moment
//! to the next, as only a growing queue makes it. Then it cuts hard, grows for as long as nothing is lost, and lets go once nothing
//! queues, or if limiting does not help.
//!
//! Loads are judged in *rounds*. Each template is watched by itself, and those that fail share one limit. So functions on one
//! pool are limited together, and one with another backend is left alone.

mod round;

use std::time::{Duration, Instant};

use self::round::{Round, SAMPLES};
use super::demand::{EndedLoad, LoadOutcome, Template};
use crate::table::HashMap;

/// A load is slow if it takes this many times as long as the quickest of its template. Only a slow `Err` counts as lost.
const SLOW: u32 = 3;

/// A queue is growing if, in so many rounds in a row, the quickest load has gained this share of the time that has passed.
const RISES: u32 = 3;
const RISE: f64 = 0.5;
/// It must by then take so long, and count as slow.
const LEAST_QUEUE: Duration = Duration::from_millis(100);

/// If no load is lost for so long after that, the callers can wait, and are best served in order of arrival.
const UNCONFIRMED: Duration = Duration::from_millis(1500);

/// The first limit, as a share of the loads that are running.
const START: f64 = 1.0 / 16.0;

/// The limit is never below this many times the loads that usually run, nor below the floor.
const ABOVE_USUAL: f64 = 1.5;
const FLOOR: f64 = 2.0;

/// How slowly the usual number follows the real one, and after how long a quickest time is forgotten.
const USUAL_MEMORY: Duration = Duration::from_secs(5);
const QUICKEST_MEMORY: Duration = Duration::from_secs(60);

/// The limit grows fast after a round whose quickest load is near the best under this limit, and otherwise creeps.
const NEAR: f64 = 1.1;
const GROW: f64 = 2.0;
const CREEP: f64 = 1.03;
const CUT: f64 = 0.7;

/// It lets go if even the best load under it takes this share of the callers' patience, and it allows less than this share of the rate before;
const STILL_SLOW: f64 = 0.6;
const HARM: f64 = 0.8;
/// or if rounds have failed for this many times the callers' patience,
const HOPELESS: u32 = 16;
/// or if callers queue and no load ends for this long, and for twice their patience. Those that run may be waiting for the queue.
const SILENCE: Duration = Duration::from_millis(200);

/// The most by which one lost load changes the callers' patience.
const PATIENCE_STEP: f64 = 1.1;

/// It then rests, four times as long each time.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(64);

/// It also lets go when nothing has queued for so long.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct AdaptiveLimit {
    histories: HashMap<Template, History>,
    limit: Option<Limit>,
    /// Until when, and for how long that was.
    rest: Option<(Instant, Duration)>,
    /// Until then only a loss engages it.
    waits_for_loss_until: Option<Instant>,
    /// Until it is taken.
    pub(super) change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    Engaged,
    LetGo(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Calm,
    NothingLost,
    Useless,
}

struct History {
    round: Round,
    /// How many of its loads run at once while none is lost.
    usual: f64,
    /// With when that was.
    quickest: Option<(Duration, Instant)>,
    quickest_of_last_round: Duration,
    rises: u32,
}

struct Limit {
    /// The first has engaged it.
    templates: Vec<Template>,
    loads: f64,
    least: f64,
    round: Round,
    engaged: Instant,
    /// How long most lost loads have run, which is about the callers' deadline. Zero while none has been.
    patience: Duration,
    /// Loads finished in a second, just before it engaged.
    rate_before: f64,
    best: Duration,
    /// A load that began earlier says nothing of the present number.
    judged_from: Instant,
    last_queued: Instant,
    last_worked: Instant,
    last_ended: Instant,
}

impl AdaptiveLimit {
    /// The most loads of these templates that may run at once.
    pub(super) fn current(&self) -> Option<(usize, &[Template])> {
        let limit = self.limit.as_ref()?;
        Some((limit.loads.round() as usize, &limit.templates))
    }

    /// `running` counts the loads of its template, with this one.
    pub(super) fn note_end(&mut self, load: EndedLoad, running: usize, now: Instant) {
        let history = self
            .histories
            .entry(load.template)
            .or_insert_with(|| History {
                round: Round::new(now - load.took),
                usual: 0.0,
                quickest: None,
                quickest_of_last_round: Duration::MAX,
                rises: 0,
            });
        let is_lost = history.is_lost(load);
        history.note_speed(load, now);
        match &mut self.limit {
            Some(limit) if limit.templates.contains(&load.template) => {
                history.round = Round::new(now);
                if !limit.note_end(load, is_lost, now) {
                    self.let_go(Reason::Useless, now);
                }
            }
            _ => {
                if let Some(failed) = history.note_end(load, is_lost, running, now) {
                    let least = ABOVE_USUAL * history.usual;
                    self.engage(load.template, &failed, least, running as f64, now);
                }
            }
        }
    }

    /// A load is held back by this limit.
    pub(super) fn note_queue(&mut self, now: Instant) {
        if let Some(limit) = &mut self.limit {
            // The time in which nothing waited is no silence.
            if now - limit.last_queued > SILENCE {
                limit.last_ended = now;
            }
            limit.last_queued = now;
        }
    }

    /// To be called now and then while there is a limit.
    pub(super) fn tick(&mut self, now: Instant) {
        let Some(limit) = &self.limit else { return };
        let silence = limit
            .last_queued
            .saturating_duration_since(limit.last_ended);
        if now - limit.last_queued > CALM {
            self.let_go(Reason::Calm, now);
        } else if limit.patience.is_zero() && now - limit.engaged > UNCONFIRMED {
            self.let_go(Reason::NothingLost, now);
            self.waits_for_loss_until = Some(now + QUICKEST_MEMORY);
        } else if silence > SILENCE.max(2 * limit.patience) {
            self.let_go(Reason::Useless, now);
        }
    }

    pub(super) fn let_go(&mut self, reason: Reason, now: Instant) {
        self.limit = None;
        self.change = Some(Change::LetGo(reason));
        let rest = self
            .rest
            .map_or(FIRST_REST, |(_, last)| LONGEST_REST.min(4 * last));
        self.rest = (reason == Reason::Useless).then_some((now + rest, rest));
    }

    fn engage(
        &mut self,
        template: Template,
        failed: &Round,
        least: f64,
        running: f64,
        now: Instant,
    ) {
        let loads = least.max(START * running);
        let is_resting = self.rest.is_some_and(|(until, _)| now < until)
            || failed.lost == 0 && self.waits_for_loss_until.is_some_and(|until| now < until);
        if is_resting || self.limit.is_none() && running <= loads.max(FLOOR) {
            return;
        }
        let limit = self.limit.get_or_insert_with(|| {
            self.change = Some(Change::Engaged);
            Limit::new(now)
        });
        limit.templates.push(template);
        limit.least += least;
        limit.loads = FLOOR.max(limit.loads + loads);
        limit.rate_before += failed.rate(now);
        limit.patience = limit.patience.max(failed.longest_lost);
        limit.judged_from = now;
    }
}

impl History {
    fn is_lost(&self, load: EndedLoad) -> bool {
        match load.outcome {
            LoadOutcome::Dropped => true,
            LoadOutcome::Error => self.is_slow(load.took),
            LoadOutcome::Value | LoadOutcome::RepeatedError => false,
        }
    }

    fn note_speed(&mut self, load: EndedLoad, now: Instant) {
        let is_beaten = |(took, at)| load.took < took || now - at >= QUICKEST_MEMORY;
        if matches!(load.outcome, LoadOutcome::Value) && self.quickest.is_none_or(is_beaten) {
            self.quickest = Some((load.took, now));
        }
    }

    fn is_slow(&self, took: Duration) -> bool {
        self.quickest
            .is_some_and(|(quickest, _)| took >= SLOW * quickest)
    }

    /// Returns the round, if it has just failed or is about to.
    fn note_end(
        &mut self,
        load: EndedLoad,
        is_lost: bool,
        running: usize,
        now: Instant,
    ) -> Option<Round> {
        self.round.add(load, is_lost);
        let round = self.round.take_if_over(SAMPLES, now)?;
        let before = std::mem::replace(&mut self.quickest_of_last_round, round.quickest);
        let has_risen = round.quickest < Duration::MAX
            && round.quickest.saturating_sub(before) >= (now - round.began).mul_f64(RISE);
        self.rises = if has_risen { self.rises + 1 } else { 0 };
        let has_growing_queue =
            self.rises >= RISES && round.quickest >= LEAST_QUEUE && self.is_slow(round.quickest);
        if has_growing_queue || round.fails(round.longest_lost) {
            return Some(round);
        }
        let weight = 1.0 - (-(now - round.began).div_duration_f64(USUAL_MEMORY)).exp();
        self.usual += (running as f64 - self.usual) * weight;
        None
    }
}

impl Limit {
    fn new(now: Instant) -> Self {
        Self {
            templates: Vec::new(),
            loads: 0.0,
            least: 0.0,
            round: Round::new(now),
            engaged: now,
            patience: Duration::ZERO,
            rate_before: 0.0,
            best: Duration::MAX,
            judged_from: now,
            last_queued: now,
            last_worked: now,
            last_ended: now,
        }
    }

    /// Returns whether the limit is still of use.
    fn note_end(&mut self, load: EndedLoad, is_lost: bool, now: Instant) -> bool {
        self.last_ended = now;
        if is_lost {
            self.note_loss(load.took, now);
        }
        if now - load.took < self.judged_from {
            if self.round.ended() == 0 {
                self.round.began = now;
            }
            return true;
        }
        // One that is lost sooner has spent its caller's time in the queue.
        if !is_lost || load.took >= self.patience / 2 {
            self.round.add(load, is_lost);
        }
        let samples = SAMPLES.min(self.loads.ceil() as u32);
        let round = self.round.take_if_over(samples, now);
        round.is_none_or(|round| self.steer(&round, now))
    }

    /// In small steps, so that a few callers with another deadline do not count. Only a load from before the limit can
    /// show a shorter one, since any other may have queued.
    fn note_loss(&mut self, took: Duration, now: Instant) {
        let least = match now - took < self.engaged {
            true => self.patience.div_f64(PATIENCE_STEP),
            false => self.patience,
        };
        self.patience = match self.patience {
            Duration::ZERO => took,
            patience => took.clamp(least, patience.mul_f64(PATIENCE_STEP).max(least)),
        };
    }

    fn steer(&mut self, round: &Round, now: Instant) -> bool {
        let best = self.best.min(round.quickest);
        let is_still_slow = (self.patience.mul_f64(STILL_SLOW)..Duration::MAX).contains(&best)
            && !self.patience.is_zero();
        if is_still_slow && self.loads < HARM * self.rate_before * best.as_secs_f64() {
            return false;
        }
        if round.fails(self.patience) {
            self.loads = (CUT * self.loads).max(self.least).max(FLOOR);
            self.judged_from = now;
            return now - self.last_worked <= HOPELESS * self.patience;
        }
        self.last_worked = now;
        self.best = best;
        if self.last_queued >= round.began {
            let is_near = round.quickest.as_secs_f64() <= NEAR * self.best.as_secs_f64();
            self.loads *= if is_near { GROW } else { CREEP };
            // A queue at the database shows only after so long.
            self.judged_from = now.checked_add(round.quickest).unwrap_or(now);
        }
        true
    }
}

#[cfg(test)]
mod tests;
