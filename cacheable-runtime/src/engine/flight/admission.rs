//! Decides which of one process's callers of a key may load. It does no I/O and reads no clock.
//!
//! The lock's holder loads, and the others wait. Two things let a waiter load *beside* the holder:
//!
//! - **A hung load.** After `takeover_after` without a value, one waiter in each process loads.
//! - **Repeated failure.** A *round* ends when a load gives no value. After the first, the next
//!   holder still loads alone. After that each round has twice as many *places* as the last, so a
//!   body that keeps failing answers a crowd in a logarithmic number of rounds.
//!
//! An eviction is neither. It voids a load, but that load's value is still handed over to its waiters.
//! A put hands nothing over, so a put that loses its token counts as a failure.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::moment::Moment;
use crate::store::{Attempt, Fence, Holder};

/// What a caller has learnt about a key's lock.
pub(crate) enum LockState {
    /// This caller has taken it.
    Held(Attempt),
    /// Somebody else has it.
    Busy(Holder),
    /// There is no lock to go by, so this process keeps order among its own callers. The store is down or
    /// is not to be used for this key, or its lock is busy with loads that are of no use here.
    Bypassed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    /// The caller has the lock or, without a store, is the only one in this process that loads.
    Load,
    LoadBeside,
    Wait,
}

pub(crate) struct Admission {
    pub(crate) takeover_after: Duration,
    /// The loads that are running in this process, and when each started.
    running: BTreeMap<Moment, Instant>,
    round: Round,
}

#[derive(Default)]
struct Round {
    /// How many rounds in a row have failed before this one.
    failures: u32,
    /// How many more callers may load in it.
    places: usize,
    /// Its places are for callers who were waiting when it began. Otherwise, after a long run of
    /// failures, every new caller would load just as the database recovers.
    began: Moment,
    /// When this process began to wait in it, by a clock that cannot jump as Redis's can.
    since: Option<Instant>,
    /// Boxed, because a key that is only queued has none.
    attempt: Option<Box<Attempt>>,
    /// Whether a load has failed since it began, in a way that the lock may not show.
    has_failed: bool,
    /// Whether a load in this very process has failed since the last value.
    is_failing_here: bool,
}

impl LockState {
    pub(crate) fn fence(&self) -> Option<&Fence> {
        self.attempt().map(|attempt| &attempt.fence)
    }

    fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Held(attempt) | Self::Busy(Holder { attempt, .. }) => Some(attempt),
            Self::Bypassed => None,
        }
    }
}

impl Admission {
    pub(crate) fn new(takeover_after: Duration) -> Self {
        Self {
            takeover_after,
            running: BTreeMap::new(),
            round: Round::default(),
        }
    }

    /// Decides at `moment`, for a caller that `arrived` earlier.
    pub(super) fn decide(
        &mut self,
        arrived: Moment,
        lock: &LockState,
        moment: Moment,
        now: Instant,
    ) -> Decision {
        let may_take_over = self.observe(lock, moment, now);
        let has_place = self.take_place(arrived, now);
        match lock {
            LockState::Held(_) => Decision::Load,
            LockState::Bypassed if may_take_over && !self.round.is_failing_here => Decision::Load,
            _ if may_take_over || has_place => Decision::LoadBeside,
            _ => Decision::Wait,
        }
    }

    /// The same for a caller that has no permit, and so takes no place.
    pub(crate) fn decide_whether_to_wait(
        &mut self,
        arrived: Moment,
        lock: &LockState,
        moment: Moment,
        now: Instant,
    ) -> bool {
        !self.observe(lock, moment, now) && !self.has_place(arrived, now)
    }

    /// Takes one of this round's places, if one is left. That needs no new look at the lock.
    pub(crate) fn take_place(&mut self, arrived: Moment, now: Instant) -> bool {
        let is_free = self.has_place(arrived, now);
        self.round.places -= usize::from(is_free);
        is_free
    }

    /// The fence that the lock had when it was last seen.
    pub(crate) fn fence(&self) -> Option<&Fence> {
        self.round.attempt.as_ref().map(|attempt| &attempt.fence)
    }

    /// Whether a caller that has a stale value should load rather than serve it.
    pub(crate) fn may_reload_stale(&self, lock: &LockState) -> bool {
        match lock {
            // A full Redis refuses every lock, and must not leave the value stale for that reason.
            LockState::Held(_) | LockState::Bypassed => true,
            LockState::Busy(holder) => holder.age >= self.takeover_after,
        }
    }

    /// How long until the holder and every load in this process are presumed hung.
    pub(crate) fn time_to_takeover(&self, lock: &LockState, now: Instant) -> Duration {
        let waited = self.round.since.map_or(Duration::ZERO, |since| now - since);
        let holder = match lock {
            LockState::Held(_) => self.takeover_after,
            LockState::Busy(holder) => self.takeover_after.saturating_sub(holder.age.max(waited)),
            LockState::Bypassed => Duration::ZERO,
        };
        holder.max(self.time_to_idle(now))
    }

    /// Whether no load is running in this process, apart from hung ones.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        self.time_to_idle(now).is_zero()
    }

    pub(super) fn is_failing_here(&self) -> bool {
        self.round.is_failing_here
    }

    pub(super) fn load_started(&mut self, load: Moment, now: Instant) {
        self.running.insert(load, now);
    }

    pub(super) fn load_ended(&mut self, load: Moment) {
        self.running.remove(&load);
    }

    pub(super) fn load_failed_here(&mut self) {
        self.round.has_failed = true;
        self.round.is_failing_here = true;
    }

    pub(super) fn voided_load_failed(&mut self) {
        self.round.has_failed = true;
    }

    pub(super) fn value_arrived(&mut self) {
        self.round = Round::default();
    }

    /// Brings the round up to date with `lock`. Returns whether a caller may take over.
    fn observe(&mut self, lock: &LockState, moment: Moment, now: Instant) -> bool {
        let may_take_over = self.time_to_takeover(lock, now).is_zero();
        if self.round.is_over(lock.attempt(), may_take_over) {
            self.round = self.round.next(moment);
        }
        self.round.attempt = lock.attempt().cloned().map(Box::new);
        self.round.since.get_or_insert(now);
        may_take_over
    }

    fn has_place(&self, arrived: Moment, now: Instant) -> bool {
        let is_wanted = self.round.is_failing_here || self.is_idle(now);
        is_wanted && self.round.places > 0 && arrived < self.round.began
    }

    fn time_to_idle(&self, now: Instant) -> Duration {
        let newest = self.running.last_key_value();
        newest.map_or(Duration::ZERO, |(_, started)| {
            self.takeover_after.saturating_sub(now - *started)
        })
    }
}

impl Round {
    fn is_over(&self, attempt: Option<&Attempt>, may_take_over: bool) -> bool {
        let (is_same_token, holder_failed) = match (&self.attempt, attempt) {
            (Some(before), Some(after)) => (
                before.fence.token == after.fence.token,
                before.failures < after.failures,
            ),
            (before, after) => (before.is_none() && after.is_none(), false),
        };
        if is_same_token {
            return holder_failed || self.has_failed && may_take_over;
        }
        self.has_failed
            || self
                .attempt
                .as_ref()
                .is_some_and(|before| !before.hands_over)
    }

    fn next(&self, began: Moment) -> Self {
        let failures = self.failures.saturating_add(1);
        let places = match failures {
            1 => 0,
            _ if self.is_failing_here => 2usize.saturating_pow(failures - 1),
            // Only other processes have failed. If the body works here, one value will do for all.
            _ => 1,
        };
        Self {
            failures,
            places,
            began,
            is_failing_here: self.is_failing_here,
            ..Self::default()
        }
    }
}

/// How many more locks a batch asks for at once, when it has `held` of them.
///
/// On a cluster, two batches can each get some of the locks that both need. Both then give theirs
/// back, which counts as a collision, and could do so for ever. Locks that are taken one by one in
/// the order of their keys always let one batch through, so each collision moves closer to that.
/// After the first it asks for 1, 1, 2, 4, … locks, and each further one halves that growth.
pub(crate) fn locks_at_once(held: usize, collisions: u32) -> usize {
    match collisions.checked_sub(1) {
        None => usize::MAX,
        Some(halvings) => held.checked_shr(halvings).unwrap_or(0).max(1),
    }
}

#[cfg(test)]
mod tests;
