//! The queue of evictions that Redis has not acknowledged.
//!
//! On a cluster one eviction can get through while an earlier one cannot:
//!
//! 1. A call evicts `inner`, then `outer`, which is built from it. Only `outer` is delivered.
//! 2. Another process rebuilds `outer` from the old `inner`.
//!
//! So one that overtook another is sent again when the queue has drained. Meanwhile its key is used
//! as usual, or one dead node would stop caching on the others.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::runtime::Worker;
use crate::store::{CHUNK, Name};
use crate::table::{HashMap, trim};

/// The most distinct keys and tags that can wait.
pub(crate) const CAPACITY: usize = 200_000;

/// An eviction's place in the queue. A repeated one moves to the end, and gets a new place.
pub(crate) type Place = u64;

#[derive(Default)]
pub(crate) struct EvictionQueue {
    state: Mutex<EvictionQueueState>,
    /// Lets every hit see without a lock that there is nothing here.
    len: AtomicUsize,
}

#[derive(Default)]
struct EvictionQueueState {
    queued: Order,
    /// Delivered while an earlier one was queued, and so to be sent again.
    out_of_order: Order,
    replayer: Worker,
    has_overflowed: bool,
}

#[derive(Default)]
struct Order {
    order: BTreeMap<Place, Name>,
    places: HashMap<Name, Place>,
    last: Place,
}

pub(crate) enum Pushed {
    Queued,
    /// The queue was full.
    Lost {
        /// Whether it is the first to be lost since the queue was last empty.
        is_first: bool,
    },
}

impl EvictionQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub(crate) fn holds_any(&self, names: impl IntoIterator<Item = Name>) -> bool {
        let state = self.state.lock();
        names
            .into_iter()
            .any(|name| state.queued.places.contains_key(&name))
    }

    pub(crate) fn push(&self, name: &Name) -> Pushed {
        self.change(|state| match state.queued.push(name) {
            true => Pushed::Queued,
            false => Pushed::Lost {
                is_first: !std::mem::replace(&mut state.has_overflowed, true),
            },
        })
    }

    /// Notes an eviction that was delivered while an earlier one was not.
    pub(super) fn push_out_of_order(&self, name: &Name) {
        self.change(|state| state.out_of_order.push(name));
    }

    /// The next evictions after `place`, oldest first.
    pub(super) fn chunk_after(&self, place: Place) -> (Vec<Place>, Vec<Name>) {
        let state = self.state.lock();
        let chunk = state.queued.order.range(place + 1..).take(CHUNK);
        chunk.map(|(place, name)| (*place, name.clone())).unzip()
    }

    /// Goes by place, so that an acknowledgement cannot dequeue a newer eviction of the same name.
    /// It counts as out of order only if an earlier one is queued *now*, or it would be resent for ever.
    pub(super) fn acknowledge(&self, place: Place, name: &Name) {
        self.change(|state| {
            state.queued.remove(place);
            if state.queued.order.range(..place).next().is_some() {
                state.out_of_order.push(name);
            }
        });
    }

    /// Starts the one task that replays the queue, unless that is running or the queue is empty.
    pub(super) fn start_replaying<F>(&self, task: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if !self.is_empty() {
            self.state.lock().replayer.start(task);
        }
    }

    /// For that task, which must end if this returns `false`.
    pub(super) fn goes_on_replaying(&self) -> bool {
        self.state.lock().replayer.goes_on_if(!self.is_empty())
    }

    fn change<T>(&self, change: impl FnOnce(&mut EvictionQueueState) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        if state.queued.order.is_empty() {
            state.has_overflowed = false;
            for name in std::mem::take(&mut state.out_of_order).order.values() {
                state.queued.push(name);
            }
        }
        self.len.store(state.queued.order.len(), SeqCst);
        result
    }
}

impl Order {
    /// Whether there was room.
    fn push(&mut self, name: &Name) -> bool {
        if self.places.len() >= CAPACITY && !self.places.contains_key(name) {
            return false;
        }
        self.last += 1;
        if let Some(earlier) = self.places.insert(name.clone(), self.last) {
            self.order.remove(&earlier);
        }
        self.order.insert(self.last, name.clone());
        true
    }

    fn remove(&mut self, place: Place) {
        if let Some(name) = self.order.remove(&place) {
            self.places.remove(&name);
            trim(&mut self.places);
        }
    }
}
