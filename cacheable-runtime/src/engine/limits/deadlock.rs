//! How `max_loads` gives way when the loads that it admits wait for ones that it holds back. It does no I/O and reads no clock.
//!
//! 1. Bodies of `page` have every permit. Each spawns a task that calls `user`, or waits for the connection of a caller who does.
//! 2. `user` queues, and nothing finishes.
//!
//! No task-local shows that, and a database that has paused looks the same. So a limit that is in a *stall* lets a few
//! *probes* through. Behind a paused database they hang too. If one finishes first, its template has been in the way, and the limit *yields*:
//! for a while that template has a budget of its own. If it was waiting for itself and shows that again, it has no limit for that while.

use std::time::{Duration, Instant};

use super::demand::{RequestId, Scope, Template};
use crate::table::{HashMap, HashSet};

/// The time between two probes from the queue. It lets the last one's own calls arrive, and go next.
pub(super) const STEP: Duration = Duration::from_millis(25);

/// A stall begins after this share of `takeover_after`: 200 ms by default.
const STALLS_PER_TAKEOVER: u32 = 150;
const SHORTEST_SILENCE: Duration = Duration::from_millis(200);

/// A stall lets twice the limit run, and one more limit after each such time: for calls that may be a probe's own, and for the rest.
const GROWTH_FOR_NEW: Duration = Duration::from_millis(1250);
const GROWTH_FOR_BACKLOG: Duration = Duration::from_secs(10);

/// A probe that is slower may just have been the first to finish after a pause. That is too little to lift its own template's limit.
const QUICK_PROBE: Duration = Duration::from_millis(300);

/// How long a yield stands, and a template's longest load is remembered.
const MEMORY: Duration = Duration::from_secs(60);

/// The loads that share a limit's number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Budget {
    pub(super) scope: Scope,
    /// The template that the limit has yielded to. `None` is all the others.
    apart: Option<Template>,
}

/// How likely a queued load is to be the one that the running ones wait for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspicion {
    #[default]
    SameTemplate,
    /// Of its template, only probes run.
    Probed,
    NoneRuns,
    /// The body around it holds a lock.
    Nested,
}

/// The queued loads of one demand.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) suspicion: Suspicion,
    pub(super) oldest: RequestId,
    pub(super) newest: RequestId,
}

/// A budget as it stands.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) most: usize,
    pub(super) running: usize,
}

pub(super) struct Deadlocks {
    least_silence: Duration,
    stalls: HashMap<Budget, Stall>,
    yields: HashMap<(Scope, Template), Yield>,
    /// Either may have ended a deadlock.
    last_probe: Option<Instant>,
    last_yield: Option<Instant>,
    /// Each with when that was.
    longest_loads: HashMap<Template, (Duration, Instant)>,
}

/// It has no probes until the silence has lasted long enough.
struct Stall {
    silent_since: Instant,
    /// How long nothing has finished, though the same load has been running.
    age: Duration,
    steps: u32,
    /// The probes that were taken from the queue.
    turns: usize,
    probes: HashSet<RequestId>,
    newest_probe: RequestId,
    /// The highest in the queue at the last step.
    suspicion: Suspicion,
}

struct Yield {
    /// The template's budget, in limits.
    factor: usize,
    since: Instant,
    /// Whether a load that was stuck then has finished. Until one has, a further probe is no further evidence.
    has_helped: bool,
}

impl Deadlocks {
    pub(super) fn new(takeover_after: Duration) -> Self {
        Self {
            least_silence: SHORTEST_SILENCE.max(takeover_after / STALLS_PER_TAKEOVER),
            stalls: HashMap::default(),
            yields: HashMap::default(),
            last_probe: None,
            last_yield: None,
            longest_loads: HashMap::default(),
        }
    }

    /// The budget that a template's loads count against, and how many limits that is.
    pub(super) fn budget(&self, scope: Scope, template: Template) -> (Budget, usize) {
        let factor = self
            .yields
            .get(&(scope, template))
            .map(|yielded| yielded.factor);
        let apart = factor.map(|_| template);
        (Budget { scope, apart }, factor.unwrap_or(1))
    }

    pub(super) fn is_probe(&self, budget: Budget, id: RequestId) -> bool {
        self.stalls
            .get(&budget)
            .is_some_and(|stall| stall.probes.contains(&id))
    }

    pub(super) fn has_probed(&self, budget: Budget) -> bool {
        self.stalls
            .get(&budget)
            .is_some_and(|stall| stall.steps > 0)
    }

    /// Forgets the stalls that nothing is waiting in any more, and old yields.
    pub(super) fn forget(
        &mut self,
        is_blocking: impl Fn(Budget) -> bool,
        is_running: impl Fn(RequestId) -> bool,
        now: Instant,
    ) {
        self.stalls.retain(|budget, stall| {
            stall.probes.retain(|id| is_running(*id));
            is_blocking(*budget) || !stall.probes.is_empty()
        });
        self.yields
            .retain(|_, yielded| now - yielded.since < MEMORY);
    }

    /// To be called at each step for a budget that holds `queued` back. `running` has each of its loads with its start.
    /// Returns the request to let through.
    pub(super) fn step(
        &mut self,
        budget: Budget,
        most: usize,
        running: &[(Template, Instant)],
        queued: &[Candidate],
        now: Instant,
    ) -> Option<RequestId> {
        let longest = running
            .iter()
            .filter_map(|(template, _)| self.longest_load(template, now))
            .max();
        let stall = self.stalls.entry(budget).or_insert_with(|| Stall::new(now));
        if now - stall.silent_since < self.least_silence.max(2 * longest.unwrap_or_default()) {
            return None;
        }
        let oldest_start = running.iter().map(|(_, since)| *since).min()?;
        stall.age = now - stall.silent_since.max(oldest_start);
        stall.steps += 1;
        stall.suspicion = queued.iter().map(|line| line.suspicion).max()?;
        // The oldest may hold a connection, and the newest be the last probe's own call.
        let suspects = queued
            .iter()
            .filter(|line| line.suspicion == stall.suspicion);
        let mut ends = [
            suspects.map(|line| line.oldest).min()?,
            queued.iter().map(|line| line.newest).max()?,
        ];
        ends.rotate_left(stall.turns % 2);
        let usage = Usage {
            most,
            running: running.len(),
        };
        let id = ends.into_iter().find(|id| stall.admits(*id, usage))?;
        stall.turns += 1;
        self.last_probe = Some(now);
        Some(id)
    }

    /// Whether a request that has just come is to be a probe, as it may be one's own call. The queue has the first two tries.
    pub(super) fn admits_arrival(
        &mut self,
        budget: Budget,
        id: RequestId,
        suspicion: Suspicion,
        usage: Usage,
    ) -> bool {
        // Half of the room is left to the queue.
        let running = usage.running.saturating_add(usage.most / 2);
        self.stalls.get_mut(&budget).is_some_and(|stall| {
            stall.steps >= 2
                && suspicion >= stall.suspicion
                && stall.admits(id, Usage { running, ..usage })
        })
    }

    /// For a load that is no probe. It ends any stall.
    pub(super) fn note_finish(
        &mut self,
        budget: Budget,
        template: Template,
        began: Instant,
        now: Instant,
    ) {
        self.stalls.remove(&budget);
        if let Some(yielded) = self.yields.get_mut(&(budget.scope, template)) {
            yielded.has_helped |= began < yielded.since;
        }
        let took = time_since(self.last_probe.max(self.last_yield), began, now);
        if self
            .longest_load(template, now)
            .is_none_or(|longest| longest < took)
        {
            self.longest_loads.insert(template, (took, now));
        }
    }

    /// For a probe that has finished first. `is_stuck_too` if loads of its own template are among those that have not.
    /// Returns whether the limit has yielded.
    pub(super) fn note_probe(
        &mut self,
        scope: Scope,
        template: Template,
        began: Instant,
        is_stuck_too: bool,
        now: Instant,
    ) -> bool {
        let factor = match self.yields.get(&(scope, template)) {
            None if !is_stuck_too => 1,
            _ if !is_stuck_too || time_since(self.last_yield, began, now) > QUICK_PROBE => {
                return false;
            }
            None | Some(Yield { factor: 1, .. }) => 2,
            // A template that keeps waiting for itself may need any number.
            Some(Yield {
                factor: 2,
                has_helped: true,
                ..
            }) => usize::MAX,
            Some(_) => return false,
        };
        let yielded = Yield {
            factor,
            since: now,
            has_helped: false,
        };
        self.yields.insert((scope, template), yielded);
        self.last_yield = Some(now);
        true
    }

    fn longest_load(&self, template: &str, now: Instant) -> Option<Duration> {
        let (took, at) = self.longest_loads.get(template)?;
        (now - *at < MEMORY.max(2 * *took)).then_some(*took)
    }
}

/// How long a load has run, without the time up to a `relief`. It may have spent that in a deadlock, which does not make it slow.
fn time_since(relief: Option<Instant>, began: Instant, now: Instant) -> Duration {
    now - relief.map_or(began, |relief| relief.max(began))
}

impl Stall {
    fn new(now: Instant) -> Self {
        Self {
            silent_since: now,
            age: Duration::ZERO,
            steps: 0,
            turns: 0,
            probes: HashSet::default(),
            newest_probe: 0,
            suspicion: Suspicion::default(),
        }
    }

    fn admits(&mut self, id: RequestId, Usage { most, running }: Usage) -> bool {
        let growth = if id > self.newest_probe {
            GROWTH_FOR_NEW
        } else {
            GROWTH_FOR_BACKLOG
        };
        let has_room =
            running < most.saturating_mul(2 + self.age.div_duration_f64(growth) as usize);
        if has_room {
            self.probes.insert(id);
            self.newest_probe = self.newest_probe.max(id);
        }
        has_room
    }
}
