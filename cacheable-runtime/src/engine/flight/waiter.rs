use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::admission::{Decision, LockState};
use super::leader::Group;
use super::moment::{Arrival, Moment, RecentFor, Sighting};
use super::running_load::RunningLoad;
use super::seen_tokens::{Recipients, SeenTokens};
use super::{Answer, Flight, FlightState};
use crate::engine::Found;
use crate::engine::limits::demand::Demand;
use crate::policy::Home;
use crate::runtime::clock;
use crate::store::{Awaited, Fence, Handover, Token};

/// One caller's part in a flight.
pub(crate) struct Waiter {
    flight: Arc<Flight>,
    arrival: Arrival,
    /// Answers that were shared later are new to this caller.
    offered: Moment,
}

impl Waiter {
    pub(super) fn arrive(flight: Arc<Flight>, sighting: Sighting) -> Self {
        let moment = flight.state.lock().timeline.next();
        Self {
            flight,
            arrival: Arrival { moment, sighting },
            offered: moment,
        }
    }

    fn state(&self) -> MutexGuard<'_, FlightState> {
        self.flight.state.lock()
    }

    /// Whether its flight has no other waiter, and no load.
    pub(crate) fn is_alone(&self) -> bool {
        Arc::strong_count(&self.flight) == 1
    }

    /// Whether callers of another origin in this process want the same lock.
    pub(crate) fn has_other_lanes(&self) -> bool {
        let table = self.flight.table.lock();
        let lanes = table.get(&self.flight.key).into_iter().flatten();
        lanes
            .filter(|(lane, _)| lane.home == Home::Store)
            .nth(1)
            .is_some()
    }

    pub(crate) fn has_answer(&self) -> bool {
        self.state()
            .answer
            .as_ref()
            .is_some_and(|answer| self.wants(answer))
    }

    /// An answer that is recent enough for this caller, and new to it.
    pub(crate) fn take_answer(&mut self, keeps_copies: bool) -> Option<Found> {
        let mut state = self.flight.state.lock();
        let answer = state
            .answer
            .as_deref_mut()
            .filter(|answer| self.wants(answer))?;
        self.offered = answer.shared_at;
        Some(Found {
            may_lag: self.may_lag(answer),
            entry: answer.found.entry.clone(),
            fresh_until: answer.found.fresh_until,
            is_in_outage: answer.found.is_in_outage,
            // One local copy is enough.
            copy: answer.found.copy.take_if(|_| keeps_copies),
        })
    }

    fn wants(&self, answer: &Answer) -> bool {
        // A caller whose own lookup the store has answered need not put up with a value that may lag.
        let takes_any = self.arrival.sighting == Sighting::Unknown;
        answer.shared_at > self.offered
            && answer.recent_for.includes(&self.arrival)
            && (takes_any || !self.may_lag(answer))
    }

    fn may_lag(&self, answer: &Answer) -> bool {
        answer
            .lags_from
            .is_some_and(|moment| self.arrival.moment >= moment)
    }

    pub(crate) fn share(&self, recent_for: RecentFor, found: Found) {
        self.flight.share(recent_for, None, found);
    }

    pub(crate) fn group(&self, demand: Option<Demand>) -> Arc<Group> {
        let mut state = self.state();
        if let Some(group) = state.groups.iter().find(|group| group.demand == demand) {
            return group.clone();
        }
        let group = Group::new(demand, state.admission.takeover_after);
        state.groups.push(group.clone());
        group
    }

    /// Sleeps until this caller has an answer or, given a `look`, until the lock may have changed since.
    #[expect(
        clippy::manual_async_fn,
        reason = "an `async fn` keeps its arguments twice, for every caller that waits"
    )]
    pub(crate) fn changed_since(&self, look: Option<Moment>) -> impl Future<Output = ()> {
        async move {
            loop {
                let woken = look
                    .map_or(&self.flight.on_answer, |_| &self.flight.on_any_change)
                    .notified();
                if self.has_answer() || look.is_some_and(|look| self.state().lock_changed > look) {
                    return;
                }
                woken.await;
            }
        }
    }

    /// To be called just before the store is asked about the key.
    pub(crate) fn look(&self) -> Moment {
        self.state().timeline.next()
    }

    /// Notes what `look` has found.
    pub(crate) fn note_lock(&self, look: Moment, lock: &LockState) {
        let seen_tokens = &mut self.state().seen_tokens;
        match lock {
            LockState::Held(attempt) => {
                let seen_tokens = seen_tokens.get_or_insert_default();
                seen_tokens.saw(look, &attempt.fence, None);
                seen_tokens.took_lock(&attempt.fence.token);
            }
            LockState::Busy(holder) => {
                seen_tokens
                    .get_or_insert_default()
                    .saw(look, &holder.attempt.fence, holder.entry)
            }
            LockState::Bypassed => {}
        }
    }

    pub(crate) fn has_seen_a_token(&self) -> bool {
        self.state().seen_tokens.is_some()
    }

    /// Whether `token` has followed the first that this flight waited for.
    pub(crate) fn has_changed_hands(&self, token: &Token) -> bool {
        let state = self.state();
        state
            .seen_tokens
            .as_ref()
            .is_some_and(|seen| seen.is_later(token))
    }

    pub(crate) fn awaited_handovers(&self) -> Awaited {
        let state = self.state();
        state
            .seen_tokens
            .as_deref()
            .map(SeenTokens::awaited)
            .unwrap_or_default()
    }

    /// `None` if no waiter may have it.
    pub(crate) fn take_recipients(&self, handover: &Handover) -> Option<Recipients> {
        self.state().seen_tokens.as_mut()?.take_recipients(handover)
    }

    /// A voided load in another process has handed over no value.
    pub(crate) fn note_failure_elsewhere(&self) {
        self.state().admission.voided_load_failed();
    }

    pub(crate) fn may_reload_stale(&self, lock: &LockState) -> bool {
        self.state().admission.may_reload_stale(lock)
    }

    pub(crate) fn time_to_takeover(&self, lock: &LockState) -> Duration {
        self.state().admission.time_to_takeover(lock, clock::now())
    }

    /// Asks the flight's admission, and registers the load if there is to be one.
    pub(crate) fn admit(&self, lock: &LockState) -> Option<(Decision, RunningLoad)> {
        let mut state = self.state();
        let now = clock::now();
        let moment = state.timeline.next();
        let decision = state
            .admission
            .decide(self.arrival.moment, lock, moment, now);
        (decision != Decision::Wait)
            .then(|| (decision, RunningLoad::start(&self.flight, &mut state, now)))
    }

    pub(crate) fn decide_whether_to_wait(&self, lock: &LockState) -> bool {
        let mut state = self.state();
        let moment = state.timeline.next();
        state
            .admission
            .decide_whether_to_wait(self.arrival.moment, lock, moment, clock::now())
    }

    /// A load in one of the round's free places, with the fence that was last seen.
    pub(crate) fn take_place(&self) -> Option<(RunningLoad, Option<Fence>)> {
        let mut state = self.state();
        let now = clock::now();
        let has_place = state.admission.take_place(self.arrival.moment, now);
        has_place.then(|| {
            (
                RunningLoad::start(&self.flight, &mut state, now),
                state.admission.fence().cloned(),
            )
        })
    }

    pub(crate) fn start_load(&self) -> RunningLoad {
        RunningLoad::start(&self.flight, &mut self.state(), clock::now())
    }

    pub(crate) fn start_load_if_idle(&self) -> Option<RunningLoad> {
        let mut state = self.state();
        let now = clock::now();
        state
            .admission
            .is_idle(now)
            .then(|| RunningLoad::start(&self.flight, &mut state, now))
    }
}
