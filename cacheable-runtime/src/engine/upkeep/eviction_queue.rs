//! The queue of evictions that Redis has not acknowledged.
//!
//! On a cluster one eviction can get through while an earlier one cannot:
//!
//! 1. A call evicts `inner`, then `outer`, which is built from it. Only `outer` is delivered.
//! 2. Another process rebuilds `outer` from the old `inner`.
//!
//! So one that overtook another is sent again when the queue has drained. Meanwhile its key is used
//! as usual, or one dead node would stop caching on the others.
//!
//! If it is full, a clear of the whole namespace stands in for those that find no room.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::runtime::Worker;
use crate::store::{CHUNK, Mark, Name};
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
    /// How many have found no room, and for how many of those a clear has stood in.
    overflow: usize,
    cleared: usize,
}

#[derive(Default)]
struct Order {
    order: BTreeMap<Place, Queued>,
    places: HashMap<Name, Place>,
    last: Place,
}

#[derive(Clone)]
pub(super) struct Queued {
    pub(super) mark: Mark,
    /// Whether Redis has acknowledged it before.
    pub(super) is_repeat: bool,
}

pub(super) enum Pushed {
    Queued,
    Overflowed {
        /// Whether it is the first since the last clear.
        is_first: bool,
    },
}

impl EvictionQueue {
    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    pub(super) fn holds_any(&self, names: impl IntoIterator<Item = Name>) -> bool {
        let state = self.state.lock();
        state.overflow > state.cleared
            || names
                .into_iter()
                .any(|name| state.queued.places.contains_key(&name))
    }

    pub(super) fn push(&self, queued: Queued) -> Pushed {
        self.change(|state| {
            if state.queued.push(queued) {
                return Pushed::Queued;
            }
            state.overflow += 1;
            Pushed::Overflowed {
                is_first: state.overflow == state.cleared + 1,
            }
        })
    }

    /// Notes an eviction that was delivered while an earlier one was not.
    pub(super) fn push_out_of_order(&self, mark: Mark) {
        self.change(|state| {
            state.out_of_order.push(Queued {
                mark,
                is_repeat: true,
            })
        });
    }

    /// How many have found no room so far, if a clear is owed for any.
    pub(super) fn overflow(&self) -> Option<usize> {
        let state = self.state.lock();
        (state.overflow > state.cleared).then_some(state.overflow)
    }

    /// For a clear that was sent when [`Self::overflow`] gave `count`.
    pub(super) fn acknowledge_overflow(&self, count: usize) {
        self.change(|state| state.cleared = state.cleared.max(count));
    }

    /// The next evictions after `place`, oldest first.
    pub(super) fn chunk_after(&self, place: Place) -> (Vec<Place>, Vec<Mark>) {
        let state = self.state.lock();
        let chunk = state.queued.order.range(place + 1..).take(CHUNK);
        chunk
            .map(|(place, queued)| (*place, queued.mark.clone()))
            .unzip()
    }

    /// Goes by place, so that an acknowledgement cannot dequeue a newer eviction of the same name.
    /// It counts as out of order only if an earlier one is queued *now*, or it would be resent for ever.
    pub(super) fn acknowledge(&self, place: Place) -> Option<Queued> {
        self.change(|state| {
            let queued = state.queued.remove(place)?;
            if state.queued.order.range(..place).next().is_some() {
                state.out_of_order.push(Queued {
                    is_repeat: true,
                    ..queued.clone()
                });
            }
            Some(queued)
        })
    }

    /// Starts the one task that replays the queue, unless that is running or the queue is empty.
    pub(super) fn start_replaying<F>(&self, task: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.len() > 0 {
            self.state.lock().replayer.start(task);
        }
    }

    /// For that task, which must end if this returns `false`.
    pub(super) fn goes_on_replaying(&self) -> bool {
        self.state.lock().replayer.goes_on_if(self.len() > 0)
    }

    fn change<T>(&self, change: impl FnOnce(&mut EvictionQueueState) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        if state.queued.order.is_empty() {
            for queued in std::mem::take(&mut state.out_of_order).order.into_values() {
                state.queued.push(queued);
            }
        }
        self.len.store(
            state.queued.order.len() + state.overflow - state.cleared,
            SeqCst,
        );
        result
    }
}

impl Order {
    /// Whether there was room. It replaces an earlier one of its name, whose writer's mark is then left to expire.
    fn push(&mut self, mut queued: Queued) -> bool {
        let name = &queued.mark.name;
        if self.places.len() >= CAPACITY && !self.places.contains_key(name) {
            return false;
        }
        self.last += 1;
        let earlier = self.places.insert(name.clone(), self.last);
        if let Some(earlier) = earlier.and_then(|place| self.order.remove(&place)) {
            queued.mark.life = queued.mark.life.max(earlier.mark.life);
            queued.is_repeat &= earlier.is_repeat;
        }
        self.order.insert(self.last, queued);
        true
    }

    fn remove(&mut self, place: Place) -> Option<Queued> {
        let queued = self.order.remove(&place)?;
        self.places.remove(&queued.mark.name);
        trim(&mut self.places);
        Some(queued)
    }
}
