//! The loads that have ended in a short time, which are judged together.

use std::time::{Duration, Instant};

use crate::engine::limits::demand::{EndedLoad, LoadOutcome};

/// A round lasts at least so long, and until so many loads have ended.
const ROUND: Duration = Duration::from_millis(25);
pub(super) const SAMPLES: u32 = 8;

/// A round can fail if this share of its loads is lost.
const LOST_SHARE: f64 = 0.3;

pub(super) struct Round {
    pub(super) began: Instant,
    pub(super) finished: u32,
    pub(super) lost: u32,
    pub(super) quickest: Duration,
    pub(super) longest_lost: Duration,
}

impl Round {
    pub(super) fn new(began: Instant) -> Self {
        Self {
            began,
            finished: 0,
            lost: 0,
            quickest: Duration::MAX,
            longest_lost: Duration::ZERO,
        }
    }

    pub(super) fn add(&mut self, load: EndedLoad, is_lost: bool) {
        if is_lost {
            self.lost += 1;
            self.longest_lost = self.longest_lost.max(load.took);
            return;
        }
        self.finished += 1;
        // An overloaded database may refuse at once.
        if load.outcome == LoadOutcome::Value {
            self.quickest = self.quickest.min(load.took);
        }
    }

    pub(super) fn ended(&self) -> u32 {
        self.finished + self.lost
    }

    pub(super) fn take_if_over(&mut self, samples: u32, now: Instant) -> Option<Self> {
        let is_over = now - self.began >= ROUND && self.ended() >= samples;
        is_over.then(|| std::mem::replace(self, Self::new(now)))
    }

    /// Loads that are lost while others are quick are slow ones, and no sign of a queue.
    pub(super) fn fails(&self, patience: Duration) -> bool {
        f64::from(self.lost) >= LOST_SHARE * f64::from(self.ended())
            && self.quickest >= patience / 2
    }

    pub(super) fn rate(&self, now: Instant) -> f64 {
        f64::from(self.finished) / (now - self.began).as_secs_f64()
    }
}
