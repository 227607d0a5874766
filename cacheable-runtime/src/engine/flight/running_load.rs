use std::sync::{Arc, Weak};
use std::time::Instant;

use super::moment::{Moment, RecentFor};
use super::{Flight, FlightState};
use crate::engine::Found;

/// A load of the key in this process. Dropped after its body began and without a value, it has failed.
pub(crate) struct RunningLoad {
    flight: Arc<Flight>,
    started: Moment,
    body_began: Option<Moment>,
    /// Whether the last load of the key in this process has failed.
    pub(crate) follows_a_failure: bool,
}

/// Lets the watchdog reach a load whose caller has stalled.
pub(crate) struct LoadHandle {
    flight: Weak<Flight>,
    started: Moment,
}

impl RunningLoad {
    pub(super) fn start(flight: &Arc<Flight>, state: &mut FlightState, now: Instant) -> Self {
        let started = state.timeline.next();
        state.admission.load_started(started, now);
        Self {
            flight: flight.clone(),
            started,
            body_began: None,
            follows_a_failure: state.admission.is_failing_here(),
        }
    }

    pub(crate) fn handle(&self) -> LoadHandle {
        LoadHandle {
            flight: Arc::downgrade(&self.flight),
            started: self.started,
        }
    }

    /// To be called just before the body, whose value is recent enough for everyone who is here by now.
    pub(crate) fn begin(&mut self) {
        self.body_began = Some(self.next_moment());
    }

    pub(crate) fn next_moment(&self) -> Moment {
        self.flight.state.lock().timeline.next()
    }

    /// Gives the value to those who arrived before the body began. If the store has since confirmed
    /// that no write has come, it also goes to those who arrived before that was asked.
    pub(crate) fn finish(mut self, found: Found, confirmed: Option<Moment>) {
        let lags_from = self.body_began.filter(|_| found.may_lag);
        let Some(moment) = self.body_began.take().max(confirmed) else {
            return;
        };
        // Each waiter holds the flight, but this load's own caller has stopped waiting. Most loads have no
        // other, and one that arrives from now on is too late for this value.
        if Arc::strong_count(&self.flight) == 1 {
            self.flight.state.lock().admission.value_arrived();
        } else {
            self.flight
                .share(RecentFor::arrivals_before(moment), lags_from, found);
        }
    }
}

impl Drop for RunningLoad {
    fn drop(&mut self) {
        if self.body_began.is_some() {
            self.flight.state.lock().admission.load_failed_here();
        }
        step_aside(&self.flight, self.started);
    }
}

impl LoadHandle {
    pub(crate) fn stall(&self) {
        if let Some(flight) = self.flight.upgrade() {
            step_aside(&flight, self.started);
            tracing::debug!(key = %flight.key, "the future that loads this key is not being polled, so a waiter may take over");
        }
    }
}

/// The load stops counting as running, so that it holds no waiter back.
fn step_aside(flight: &Flight, started: Moment) {
    let mut state = flight.state.lock();
    state.admission.load_ended(started);
    flight.lock_changed(state);
}
