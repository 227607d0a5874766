//! The names that a running writer has marked, each with when its copies must go.
//!
//! Until then they go on hitting. Nearly always the writer's eviction comes first, and ends the countdown.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::copy::Nanos;
use crate::store::Name;
use crate::table::{HashMap, trim};

pub(super) struct Countdowns {
    /// No later than the first end, where every local hit can read it.
    first_end: AtomicI64,
    state: Mutex<CountdownsState>,
}

#[derive(Default)]
struct CountdownsState {
    ends: HashMap<Name, Nanos>,
    /// In the order in which they began, also those that an eviction has ended.
    order: VecDeque<(Nanos, Name)>,
}

impl Countdowns {
    pub(super) fn new() -> Self {
        Self {
            first_end: Nanos::MAX.into(),
            state: Mutex::default(),
        }
    }

    /// One that is running keeps its earlier end.
    pub(super) fn start(&self, name: &Name, end: Nanos) {
        let mut state = self.state.lock();
        if !state.ends.contains_key(name) {
            state.ends.insert(name.clone(), end);
            state.order.push_back((end, name.clone()));
            self.first_end.fetch_min(end, SeqCst);
        }
    }

    pub(super) fn cancel(&self, name: &Name) {
        self.state.lock().ends.remove(name);
    }

    /// Calls `void` with each name whose time is up. Other callers wait until that is done.
    #[inline]
    pub(super) fn settle(&self, now: Nanos, void: impl Fn(&Name)) {
        if now >= self.first_end.load(SeqCst) {
            self.settle_due(now, &void);
        }
    }

    #[cold]
    fn settle_due(&self, now: Nanos, void: &dyn Fn(&Name)) {
        let CountdownsState { ends, order } = &mut *self.state.lock();
        let is_running =
            |ends: &HashMap<Name, Nanos>, (end, name): &(Nanos, Name)| ends.get(name) == Some(end);
        while let Some(first) =
            order.pop_front_if(|first| first.0 <= now || !is_running(ends, first))
        {
            if is_running(ends, &first) {
                ends.remove(&first.1);
                void(&first.1);
            }
        }
        trim(ends);
        order.shrink_to(4 * order.len().max(16));
        self.first_end
            .store(order.front().map_or(Nanos::MAX, |(end, _)| *end), SeqCst);
    }
}
