//! The queue of evictions that Redis has not acknowledged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::store::{CHUNK, Name};

/// The most distinct keys and tags that can wait.
pub(super) const CAPACITY: usize = 200_000;

/// An eviction's place in the queue. A repeated one moves to the end, and gets a new place.
pub(super) type Place = u64;

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    /// Lets every hit see without a lock that there is nothing here.
    len: AtomicUsize,
}

#[derive(Default)]
struct State {
    order: BTreeMap<Place, Name>,
    places: HashMap<Name, Place>,
    last: Place,
    has_courier: bool,
    has_overflowed: bool,
}

pub(super) enum Pushed {
    Queued,
    /// With whether it is the first since the queue was last empty.
    Lost {
        is_first: bool,
    },
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub(super) fn holds_any(&self, names: impl IntoIterator<Item = Name>) -> bool {
        let state = self.state.lock();
        names
            .into_iter()
            .any(|name| state.places.contains_key(&name))
    }

    pub(super) fn push(&self, name: &Name) -> Pushed {
        let state = &mut *self.state.lock();
        if state.places.len() >= CAPACITY && !state.places.contains_key(name) {
            return Pushed::Lost {
                is_first: !std::mem::replace(&mut state.has_overflowed, true),
            };
        }
        state.last += 1;
        if let Some(earlier) = state.places.insert(name.clone(), state.last) {
            state.order.remove(&earlier);
        }
        state.order.insert(state.last, name.clone());
        self.len.store(state.order.len(), SeqCst);
        Pushed::Queued
    }

    /// The next evictions after `place`, oldest first.
    pub(super) fn chunk_after(&self, place: Place) -> (Vec<Place>, Vec<Name>) {
        let state = self.state.lock();
        state
            .order
            .range(place + 1..)
            .take(CHUNK)
            .map(|(place, name)| (*place, name.clone()))
            .unzip()
    }

    /// Goes by place, so that an acknowledgement cannot dequeue a newer eviction of the same name.
    pub(super) fn acknowledge(&self, place: Place) {
        let state = &mut *self.state.lock();
        if let Some(name) = state.order.remove(&place) {
            state.places.remove(&name);
            super::trim(&mut state.places);
        }
        state.has_overflowed &= !state.order.is_empty();
        self.len.store(state.order.len(), SeqCst);
    }

    /// Whether the caller must start the one task that replays the queue.
    pub(super) fn hire_courier(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().has_courier, true)
    }

    /// Whether that task is done.
    pub(super) fn dismiss_courier(&self) -> bool {
        let mut state = self.state.lock();
        state.has_courier = !state.order.is_empty();
        !state.has_courier
    }
}
