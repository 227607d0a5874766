//! Chooses the runtime whose connection a request takes.
//!
//! That is the caller's own, where it is fastest. If that runtime cannot drive a socket, or has lately
//! left one unpolled, it is the library's.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::runtime::{Handle, Id};

use crate::background;
use crate::clock::FOREVER;

const AVOID_FOR: Duration = Duration::from_secs(10);

/// Nothing tells when a runtime has ended, so the oldest make room.
const MOST_AVOIDED: usize = 256;

/// Each with until when.
static AVOIDED: RwLock<VecDeque<(Id, Instant)>> = RwLock::new(VecDeque::new());

/// Spares most processes the lock.
static IS_ANY_AVOIDED: AtomicBool = AtomicBool::new(false);

pub(super) fn for_caller() -> Option<Handle> {
    let own = Handle::try_current()
        .ok()
        .filter(|own| !is_avoided(own.id()));
    own.or_else(background::runtime)
}

pub(super) fn avoid_for_a_while(runtime: Id) {
    avoid(runtime, AVOID_FOR);
}

pub(super) fn avoid_current_for_good() {
    if let Ok(runtime) = Handle::try_current() {
        avoid(runtime.id(), FOREVER);
        tracing::warn!(
            "a tokio runtime has no IO driver, so its calls reach Redis through the cache's own thread; build it with \
             `enable_all`"
        );
    }
}

fn avoid(runtime: Id, duration: Duration) {
    let (mut avoided, now) = (AVOIDED.write(), Instant::now());
    avoided.retain(|(_, until)| now < *until);
    if avoided.len() == MOST_AVOIDED {
        avoided.pop_front();
    }
    avoided.push_back((runtime, now + duration));
    IS_ANY_AVOIDED.store(true, Relaxed);
}

fn is_avoided(runtime: Id) -> bool {
    let applies = |&(avoided, until): &(Id, Instant)| avoided == runtime && Instant::now() < until;
    IS_ANY_AVOIDED.load(Relaxed) && AVOIDED.read().iter().any(applies)
}
