//! The callers in this process that have missed one key, and what they share: the order of their
//! arrivals, the decision who loads, and the value.
//!
//! Callers that differ in a recorded input, such as a tenant, cannot share a value. Nor can a function
//! of `local = "only"` and one whose values are stored. Each *lane* of callers has
//! a flight of its own, and the flights of one key meet only in the store, as two processes do.
//!
//! Each caller is a `waiter`, and each body a `running_load`. One waiter is the `leader`, and `admission`
//! decides who loads. `moment` and `seen_tokens` say for whom a value is recent enough.

pub(super) mod admission;
pub(super) mod leader;
pub(super) mod moment;
pub(super) mod running_load;
mod seen_tokens;
pub(super) mod waiter;

use std::collections::hash_map;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::sync::Notify;

use self::admission::Admission;
use self::leader::Group;
use self::moment::{Moment, RecentFor, Sighting, Timeline};
use self::seen_tokens::SeenTokens;
use self::waiter::Waiter;
use super::lookup::verdict::Found;
use crate::policy::{Home, Policy};
use crate::table::{HashMap, trim};

/// Sets apart the callers of one key who cannot share a load.
#[derive(Clone, Copy, PartialEq)]
struct Lane {
    inputs: u64,
    home: Home,
}

/// Nearly every key has one lane.
type Table = Mutex<HashMap<SmolStr, SmallVec<[(Lane, Weak<Flight>); 1]>>>;

pub(crate) struct Flights {
    table: Arc<Table>,
    takeover_after: Duration,
}

/// It leaves the table when its last waiter or load has gone.
struct Flight {
    key: SmolStr,
    table: Arc<Table>,
    state: Mutex<FlightState>,
    on_answer: Notify,
    /// An answer, or a lock that may have changed hands.
    on_any_change: Notify,
}

struct FlightState {
    timeline: Timeline,
    admission: Admission,
    /// Boxed, because a key that is only queued has none.
    seen_tokens: Option<Box<SeenTokens>>,
    /// The newest value.
    answer: Option<Box<Answer>>,
    /// When the lock may last have changed hands.
    lock_changed: Moment,
    groups: SmallVec<[Arc<Group>; 1]>,
}

struct Answer {
    /// This tells it from the answers before.
    shared_at: Moment,
    recent_for: RecentFor,
    /// For a value that is kept in an outage: those who arrived from this moment on may miss a write by it.
    lags_from: Option<Moment>,
    found: Found,
}

impl Flights {
    pub(crate) fn new(takeover_after: Duration) -> Self {
        Self {
            table: Arc::default(),
            takeover_after,
        }
    }

    pub(crate) fn join(&self, key: &SmolStr, policy: &Policy, sighting: Sighting) -> Waiter {
        let lane = Lane {
            inputs: policy.origin.digest_of_inputs(),
            home: policy.home,
        };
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
        Waiter::arrive(flight, sighting)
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
            state: Mutex::new(FlightState {
                timeline: Timeline::default(),
                admission: Admission::new(self.takeover_after),
                seen_tokens: None,
                answer: None,
                lock_changed: Moment::default(),
                groups: SmallVec::new(),
            }),
            on_answer: Notify::new(),
            on_any_change: Notify::new(),
        })
    }
}

impl Flight {
    fn lock_changed(&self, mut state: MutexGuard<'_, FlightState>) {
        state.lock_changed = state.timeline.next();
        drop(state);
        self.on_any_change.notify_waiters();
    }

    fn share(&self, recent_for: RecentFor, lags_from: Option<Moment>, found: Found) {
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
            let shared_at = state.timeline.next();
            state.answer = Some(Box::new(Answer {
                shared_at,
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
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if let hash_map::Entry::Occupied(mut lanes) = table.entry(self.key.clone()) {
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
