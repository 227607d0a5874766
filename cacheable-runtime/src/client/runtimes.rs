//! Chooses the runtime whose connection a request takes.
//!
//! That is the caller's own, where it is fastest. If that runtime cannot drive a socket, or has lately
//! left one unpolled, it is the library's.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::runtime::clock::{self, FOREVER};
use crate::runtime::tasks::{Spawner, SpawnerId};

const AVOID_FOR: Duration = Duration::from_secs(10);

/// Nothing tells when a runtime has ended, so the oldest make room.
const MOST_AVOIDED: usize = 256;

#[derive(Default)]
pub(crate) struct Runtimes {
    /// Each with until when.
    avoided: RwLock<VecDeque<(SpawnerId, Instant)>>,
    /// Spares most processes the lock.
    is_any_avoided: AtomicBool,
}

impl Runtimes {
    pub(super) fn for_caller(&self) -> Option<Spawner> {
        let own = Spawner::of_caller().filter(|own| !self.is_avoided(own.id()));
        own.or_else(Spawner::of_library)
    }

    pub(super) fn avoid_for_a_while(&self, runtime: SpawnerId) {
        self.avoid(runtime, AVOID_FOR);
    }

    pub(super) fn avoid_current_for_good(&self) {
        if let Some(runtime) = Spawner::of_caller() {
            self.avoid(runtime.id(), FOREVER);
            tracing::warn!(
                "a tokio runtime has no IO driver, so its calls reach Redis through the cache's own thread; build it with \
                 `enable_all`"
            );
        }
    }

    fn avoid(&self, runtime: SpawnerId, duration: Duration) {
        let mut avoided = self.avoided.write();
        let now = clock::now();
        avoided.retain(|(_, until)| now < *until);
        if avoided.len() == MOST_AVOIDED {
            avoided.pop_front();
        }
        avoided.push_back((runtime, now + duration));
        self.is_any_avoided.store(true, Relaxed);
    }

    fn is_avoided(&self, runtime: SpawnerId) -> bool {
        let applies =
            |&(avoided, until): &(SpawnerId, Instant)| avoided == runtime && clock::now() < until;
        self.is_any_avoided.load(Relaxed) && self.avoided.read().iter().any(applies)
    }
}
