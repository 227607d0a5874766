//! The callers in this process that have missed one key, and what they share: the order of their
//! arrivals, the decision who loads, and the value.
//!
//! Callers that differ in a recorded input, such as a tenant, cannot share a value. Each *lane* of them has
//! a flight of its own, and the flights of one key meet only in the store, as two processes do.

use std::collections::hash_map::Entry as Slot;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::sync::Notify;

use super::admission::{Admission, Decision, LockState};
use super::leader::Group;
use super::load_queue::Demand;
use super::seen_tokens::SeenTokens;
use super::ticket::{Arrival, RecentFor, Ticket, Tickets};
use super::verdict::{Found, Miss};
use crate::origin::Lane;
use crate::runtime::clock;
use crate::store::Fence;
use crate::table::{HashMap, trim};

/// Nearly every key has one lane.
type Table = Mutex<HashMap<SmolStr, SmallVec<[(Lane, Weak<Flight>); 1]>>>;

pub(super) struct Flights {
    table: Arc<Table>,
    takeover_after: Duration,
}

/// It leaves the table when its last waiter or load has gone.
struct Flight {
    key: SmolStr,
    table: Arc<Table>,
    state: Mutex<State>,
    on_answer: Notify,
    on_any_change: Notify,
}

pub(super) struct State {
    tickets: Tickets,
    pub(super) admission: Admission,
    /// Boxed, because a key that is only queued has none.
    pub(super) seen_tokens: Option<Box<SeenTokens>>,
    /// The newest value.
    answer: Option<Box<Answer>>,
    /// When the lock may last have changed hands.
    lock_changed: Ticket,
    groups: SmallVec<[Arc<Group>; 1]>,
}

struct Answer {
    /// When it was shared, which tells it from the answers before.
    id: Ticket,
    recent_for: RecentFor,
    /// For a value that is kept in an outage: those who arrived from this ticket on may miss a write by it.
    lags_from: Option<Ticket>,
    found: Found,
}

/// One caller's part in a flight.
pub(super) struct Waiter {
    flight: Arc<Flight>,
    arrival: Arrival,
    /// Answers with a later id are new to this caller.
    offered: Ticket,
}

/// A load of the key in this process. Dropped after its body began and without a value, it has failed.
pub(super) struct RunningLoad {
    flight: Arc<Flight>,
    id: Ticket,
    body_began: Option<Ticket>,
}

impl Flights {
    pub(super) fn new(takeover_after: Duration) -> Self {
        Self {
            table: Arc::default(),
            takeover_after,
        }
    }

    pub(super) fn join(&self, key: &SmolStr, lane: Lane, miss: &Miss) -> Waiter {
        let flight = {
            let mut table = self.table.lock();
            let lanes = table.entry(key.clone()).or_default();
            let mut of_lane = lanes.iter().filter(|(its, _)| *its == lane);
            let running = of_lane.find_map(|(_, flight)| flight.upgrade());
            running.unwrap_or_else(|| {
                let flight = self.new_flight(key);
                lanes.push((lane, Arc::downgrade(&flight)));
                flight
            })
        };
        let ticket = flight.state.lock().tickets.draw();
        Waiter {
            flight,
            arrival: Arrival {
                ticket,
                found: miss.found(),
            },
            offered: ticket,
        }
    }

    pub(super) fn lock_changed(&self, key: &str) {
        // The table's lock is released first, since a flight takes it when it is dropped.
        let flights: SmallVec<[_; 1]> = {
            let table = self.table.lock();
            let lanes = table.get(key).into_iter().flatten();
            lanes.filter_map(|(_, flight)| flight.upgrade()).collect()
        };
        for flight in flights {
            flight.lock_changed(flight.state.lock());
        }
    }

    fn new_flight(&self, key: &SmolStr) -> Arc<Flight> {
        Arc::new(Flight {
            key: key.clone(),
            table: self.table.clone(),
            state: Mutex::new(State {
                tickets: Tickets::default(),
                admission: Admission::new(self.takeover_after),
                seen_tokens: None,
                answer: None,
                lock_changed: Ticket::default(),
                groups: SmallVec::new(),
            }),
            on_answer: Notify::new(),
            on_any_change: Notify::new(),
        })
    }
}

impl Flight {
    fn lock_changed(&self, mut state: MutexGuard<'_, State>) {
        state.lock_changed = state.tickets.draw();
        drop(state);
        self.on_any_change.notify_waiters();
    }

    fn share(&self, recent_for: RecentFor, lags_from: Option<Ticket>, found: Found) {
        let mut state = self.state.lock();
        state.admission.value_arrived();
        if let Some(seen_tokens) = &mut state.seen_tokens {
            seen_tokens.forget_until(recent_for.all_before);
        }
        // An answer stays if it serves everyone that the new one would, and more.
        if state
            .answer
            .as_ref()
            .is_none_or(|answer| answer.recent_for.all_before <= recent_for.end())
        {
            let id = state.tickets.draw();
            state.answer = Some(Box::new(Answer {
                id,
                recent_for,
                lags_from,
                found,
            }));
            let groups = state.groups.clone();
            drop(state);
            groups.iter().for_each(|group| group.wake_all());
            self.on_answer.notify_waiters();
            self.on_any_change.notify_waiters();
        }
    }

    fn start_load(self: &Arc<Self>, state: &mut State, now: Instant) -> RunningLoad {
        let id = state.tickets.draw();
        state.admission.load_started(id, now);
        RunningLoad {
            flight: self.clone(),
            id,
            body_began: None,
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if let Slot::Occupied(mut lanes) = table.entry(self.key.clone()) {
            // A new flight may have taken this one's lane already.
            lanes
                .get_mut()
                .retain(|(_, flight)| flight.strong_count() > 0);
            if lanes.get().is_empty() {
                lanes.remove();
                trim(&mut table);
            }
        }
    }
}

impl Waiter {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.flight.state.lock()
    }

    pub(super) fn has_other_lanes(&self) -> bool {
        let table = self.flight.table.lock();
        table
            .get(&self.flight.key)
            .is_some_and(|lanes| lanes.len() > 1)
    }

    pub(super) fn has_answer(&self) -> bool {
        self.state()
            .answer
            .as_ref()
            .is_some_and(|answer| self.wants(answer))
    }

    /// An answer that is recent enough for this caller, and new to it.
    pub(super) fn take_answer(&mut self, keeps_copies: bool) -> Option<Found> {
        let mut state = self.flight.state.lock();
        let answer = state
            .answer
            .as_deref_mut()
            .filter(|answer| self.wants(answer))?;
        self.offered = answer.id;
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
        // A caller whose own lookup was answered is in no outage.
        let is_in_outage = self.arrival.found.is_none();
        answer.id > self.offered
            && answer.recent_for.includes(&self.arrival)
            && (is_in_outage || !self.may_lag(answer))
    }

    fn may_lag(&self, answer: &Answer) -> bool {
        answer
            .lags_from
            .is_some_and(|ticket| self.arrival.ticket >= ticket)
    }

    pub(super) fn share(&self, recent_for: RecentFor, found: Found) {
        self.flight.share(recent_for, None, found);
    }

    pub(super) fn group(&self, demand: Option<Demand>) -> Arc<Group> {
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
    pub(super) fn changed_since(&self, look: Option<Ticket>) -> impl Future<Output = ()> {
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
    pub(super) fn look(&self) -> Ticket {
        self.state().tickets.draw()
    }

    /// Notes what `look` has found.
    pub(super) fn note_lock(&self, look: Ticket, lock: &LockState) {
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
            LockState::StoreUnusable => {}
        }
    }

    /// Asks the flight's [`Admission`], and registers the load if there is to be one.
    pub(super) fn admit(&self, lock: &LockState) -> Option<(Decision, RunningLoad)> {
        let (mut state, now) = (self.state(), clock::now());
        let ticket = state.tickets.draw();
        let decision = state
            .admission
            .decide(self.arrival.ticket, lock, ticket, now);
        (decision != Decision::Wait).then(|| (decision, self.flight.start_load(&mut state, now)))
    }

    pub(super) fn would_wait(&self, lock: &LockState) -> bool {
        let mut state = self.state();
        let ticket = state.tickets.draw();
        state
            .admission
            .would_wait(self.arrival.ticket, lock, ticket, clock::now())
    }

    /// A load in one of the round's free places, with the fence that was last seen.
    pub(super) fn take_place(&self) -> Option<(RunningLoad, Option<Fence>)> {
        let (mut state, now) = (self.state(), clock::now());
        let has_place = state.admission.take_place(self.arrival.ticket, now);
        has_place.then(|| {
            (
                self.flight.start_load(&mut state, now),
                state.admission.fence().cloned(),
            )
        })
    }

    pub(super) fn start_load(&self) -> RunningLoad {
        self.flight.start_load(&mut self.state(), clock::now())
    }

    pub(super) fn start_load_if_idle(&self) -> Option<RunningLoad> {
        let (mut state, now) = (self.state(), clock::now());
        state
            .admission
            .is_idle(now)
            .then(|| self.flight.start_load(&mut state, now))
    }
}

impl RunningLoad {
    /// To be called just before the body, whose value is recent enough for everyone who is here by now.
    pub(super) fn begin(&mut self) {
        self.body_began = Some(self.ticket());
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.flight.state.lock().tickets.draw()
    }

    /// Gives the value to those who arrived before the body began. If the store has since confirmed
    /// that no write has come, it also goes to those who arrived before that was asked.
    pub(super) fn finish(mut self, found: Found, confirmed: Option<Ticket>) {
        let lags_from = self.body_began.filter(|_| found.may_lag);
        let Some(ticket) = self.body_began.take().max(confirmed) else {
            return;
        };
        // Each waiter holds the flight, but this load's own caller has stopped waiting. Most loads have no
        // other, and one that arrives from now on is too late for this value.
        if Arc::strong_count(&self.flight) == 1 {
            self.flight.state.lock().admission.value_arrived();
        } else {
            self.flight
                .share(RecentFor::arrivals_before(ticket), lags_from, found);
        }
    }

    /// Stops counting as running, so that it holds no waiter back.
    pub(super) fn step_aside(&self) {
        let mut state = self.flight.state.lock();
        state.admission.load_ended(self.id);
        self.flight.lock_changed(state);
    }
}

impl Drop for RunningLoad {
    fn drop(&mut self) {
        if self.body_began.is_some() {
            self.flight.state.lock().admission.load_failed_here();
        }
        self.step_aside();
    }
}
