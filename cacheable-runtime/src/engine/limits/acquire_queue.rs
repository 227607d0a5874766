//! Bounds how many locks this process is asking for at once. The rest of a burst waits.
//!
//! Otherwise each of a hundred thousand callers would hold a command and take a lock, long before
//! its runtime gets round to running its body.
//!
//! Turns go to the oldest and the newest alternately. So nobody starves, and a new caller is not held
//! up by a long queue of futures that nobody polls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// Enough to keep Redis busy over a slow link.
const CAPACITY: usize = 2048;

/// A batch counts as no more keys than this, so that a huge one leaves room for others.
const MOST_PER_CALLER: usize = 128;

#[derive(Default)]
pub(crate) struct AcquireQueue(Mutex<AcquireQueueState>);

#[derive(Default)]
struct AcquireQueueState {
    taken: usize,
    last_id: u64,
    is_turn_of_newest: bool,
    /// By the id of their permits, each with its number of keys.
    waiting: BTreeMap<u64, (usize, Waker)>,
}

/// Permission to ask for locks, or a position in the queue for it. Dropping it gives up either.
pub(crate) struct AcquirePermit {
    queue: Arc<AcquireQueue>,
    id: u64,
    keys: usize,
}

impl AcquireQueue {
    pub(crate) fn join(self: &Arc<Self>, keys: usize) -> AcquirePermit {
        let mut state = self.0.lock();
        let keys = keys.min(MOST_PER_CALLER);
        state.last_id += 1;
        let id = state.last_id;
        if state.taken < CAPACITY {
            state.taken += keys;
        } else {
            state.waiting.insert(id, (keys, Waker::noop().clone()));
        }
        AcquirePermit {
            queue: self.clone(),
            id,
            keys,
        }
    }
}

impl AcquireQueueState {
    fn pop_next(&mut self) -> Option<(usize, Waker)> {
        let (_, next) = if self.is_turn_of_newest {
            self.waiting.pop_last()
        } else {
            self.waiting.pop_first()
        }?;
        self.is_turn_of_newest ^= true;
        Some(next)
    }
}

impl AcquirePermit {
    pub(crate) fn poll_granted(&self, context: &Context<'_>) -> Poll<()> {
        match self.queue.0.lock().waiting.get_mut(&self.id) {
            Some((_, task)) => {
                task.clone_from(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }
}

impl Drop for AcquirePermit {
    fn drop(&mut self) {
        let mut state = self.queue.0.lock();
        let own = state.waiting.remove(&self.id);
        if own.is_none() {
            state.taken -= self.keys;
        }
        // The watchdog can drop the permit of a caller that has just gone to sleep on it.
        let mut woken = Vec::from_iter(own.map(|(_, task)| task));
        while state.taken < CAPACITY
            && let Some((keys, task)) = state.pop_next()
        {
            state.taken += keys;
            woken.push(task);
        }
        drop(state);
        woken.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    fn full_queue() -> (Arc<AcquireQueue>, Vec<AcquirePermit>) {
        let queue = Arc::<AcquireQueue>::default();
        let granted = (0..CAPACITY).map(|_| queue.join(1)).collect();
        (queue, granted)
    }

    #[test]
    fn the_oldest_and_the_newest_take_turns() {
        let (queue, mut granted) = full_queue();
        let waiting = [(); 4].map(|()| queue.join(1));
        granted.truncate(CAPACITY - 2);
        let context = Context::from_waker(Waker::noop());
        let is_granted = waiting
            .each_ref()
            .map(|permit| permit.poll_granted(&context).is_ready());
        assert_eq!(is_granted, [true, false, false, true]);
    }

    #[test]
    fn a_caller_whose_place_is_taken_away_is_woken() {
        let (queue, _granted) = full_queue();
        let permit = queue.join(1);
        let woken = Arc::<Woken>::default();
        assert!(
            permit
                .poll_granted(&Context::from_waker(&woken.clone().into()))
                .is_pending()
        );
        drop(permit);
        assert!(woken.0.load(Relaxed));
    }
}
