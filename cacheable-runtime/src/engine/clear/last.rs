//! What this process knows of the last clear, and when it must ask again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::runtime::clock;

/// After a reading was asked for, one caller asks for the next.
const PERIOD: Duration = Duration::from_secs(1);

/// The others go on with the old one until this is over. Then each asks, as after a time without calls.
pub(super) const TRUST: Duration = Duration::from_millis(1500);

pub(crate) struct LastClear {
    number: AtomicU64,
    /// Until so many nanoseconds after `created`, no caller need ask. Every hit reads this.
    quiet_for: AtomicU64,
    created: Instant,
    /// Whether a reading has been asked for since the subscription began. A clear before that was not heard of, and
    /// a local copy is never looked up again.
    is_read_since_subscribing: AtomicBool,
    /// `None` if no other process can clear.
    times: Option<Mutex<Times>>,
}

struct Times {
    trusted_until: Instant,
    subscribed: Instant,
}

impl LastClear {
    pub(crate) fn new(is_shared: bool) -> Self {
        let now = clock::now();
        Self {
            number: AtomicU64::new(0),
            quiet_for: AtomicU64::new(0),
            created: now,
            is_read_since_subscribing: AtomicBool::new(!is_shared),
            times: is_shared.then(|| {
                Mutex::new(Times {
                    trusted_until: now,
                    subscribed: now,
                })
            }),
        }
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.number.load(SeqCst)
    }

    /// Returns whether it is news.
    pub(crate) fn raise(&self, number: u64) -> bool {
        self.number.fetch_max(number, SeqCst) < number
    }

    pub(crate) fn note_subscription(&self) {
        if let Some(mut times) = self.times.as_ref().map(Mutex::lock) {
            times.subscribed = clock::now();
            self.is_read_since_subscribing.store(false, SeqCst);
        }
    }

    /// Whether a lookup that is judged by this number may fill a local copy.
    #[inline]
    pub(crate) fn allows_copies(&self) -> bool {
        self.is_read_since_subscribing.load(SeqCst)
    }

    /// Returns whether this caller is to ask the store.
    #[inline]
    pub(super) fn takes_turn_to_read(&self) -> bool {
        let Some(times) = &self.times else {
            return false;
        };
        let now = self.nanos(clock::now());
        if now < self.quiet_for.load(SeqCst) {
            return false;
        }
        let times = times.lock();
        self.quiet_for
            .fetch_max(self.nanos(times.trusted_until), SeqCst)
            <= now
    }

    pub(super) fn note_reading(&self, asked: Instant) {
        let Some(mut times) = self.times.as_ref().map(Mutex::lock) else {
            return;
        };
        self.is_read_since_subscribing
            .fetch_or(times.subscribed <= asked, SeqCst);
        if times.trusted_until < asked + TRUST {
            times.trusted_until = asked + TRUST;
            self.quiet_for.store(self.nanos(asked + PERIOD), SeqCst);
        }
    }

    #[inline]
    fn nanos(&self, at: Instant) -> u64 {
        (at - self.created).as_nanos() as u64
    }
}
