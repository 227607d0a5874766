//! Learns which templates have large values, so that the store can keep them out of the way of small ones.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::key::Key;
use crate::store::{ExpectedSize, LARGE};
use crate::table::HashMap;

/// A template is not looked at until it has had an entry of this size.
const NOTABLE: usize = 4 << 10;

/// How many small entries in a row clear a template of having had a large one.
const SMALL_STREAK: u32 = 10_000;

#[derive(Default)]
pub(crate) struct Sizes {
    /// Spares the hits of most caches the lock.
    has_any: AtomicBool,
    by_template: RwLock<HashMap<&'static str, Estimate>>,
}

/// An update may be lost to another, which an estimate can bear.
struct Estimate {
    average: AtomicUsize,
    smalls_to_go: AtomicU32,
}

impl Sizes {
    #[inline]
    pub(crate) fn expected(&self, key: &Key) -> ExpectedSize {
        let expected = self.with_estimate(key, |estimate| ExpectedSize {
            bytes: estimate.average.load(Relaxed),
            may_be_large: estimate.smalls_to_go.load(Relaxed) > 0,
        });
        expected.unwrap_or(ExpectedSize::SMALL)
    }

    /// An entry of this many bytes was read, or is being stored.
    #[inline]
    pub(crate) fn note(&self, key: &Key, bytes: usize) {
        if self
            .with_estimate(key, |estimate| estimate.add(bytes))
            .is_none()
            && bytes >= NOTABLE
        {
            let estimate = Estimate {
                average: bytes.into(),
                smalls_to_go: 0.into(),
            };
            estimate.add(bytes);
            self.by_template.write().insert(key.template(), estimate);
            self.has_any.store(true, Relaxed);
        }
    }

    #[inline]
    fn with_estimate<T>(&self, key: &Key, read: impl FnOnce(&Estimate) -> T) -> Option<T> {
        let by_template = self
            .has_any
            .load(Relaxed)
            .then(|| self.by_template.read())?;
        by_template.get(key.template()).map(read)
    }
}

impl Estimate {
    fn add(&self, bytes: usize) {
        let average = self.average.load(Relaxed);
        let to_go = self.smalls_to_go.load(Relaxed);
        self.average
            .store(average - average / 8 + bytes / 8, Relaxed);
        self.smalls_to_go.store(
            if bytes >= LARGE {
                SMALL_STREAK
            } else {
                to_go.saturating_sub(1)
            },
            Relaxed,
        );
    }
}
