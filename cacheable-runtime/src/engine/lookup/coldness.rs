//! Learns which templates are mostly missing, so that their lookups can take the lock too.
//!
//! Only speed depends on it. So templates may share a score, and an update may be lost to another.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use crate::key::Key;

const SCORES: usize = 256;

/// A lock that is taken adds one, so a score rises while more than two lookups in three end in a load.
const COST_OF_AN_ENTRY: u8 = 2;
const COLD: u8 = 8;
const HIGHEST: u8 = 2 * COLD;

pub(crate) struct Coldness([AtomicU8; SCORES]);

impl Coldness {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU8::new(0) }; SCORES])
    }

    #[inline]
    pub(crate) fn is_cold(&self, key: &Key) -> bool {
        self.score(key).load(Relaxed) >= COLD
    }

    pub(crate) fn note_lock(&self, key: &Key) {
        self.change(key, |score| HIGHEST.min(score + 1));
    }

    #[inline]
    pub(super) fn note_entry(&self, key: &Key) {
        self.change(key, |score| score.saturating_sub(COST_OF_AN_ENTRY));
    }

    pub(crate) fn forget(&self, key: &Key) {
        self.change(key, |_| 0);
    }

    /// It writes only a change, so that hits on different cores do not fight over the table.
    #[inline]
    fn change(&self, key: &Key, change: impl FnOnce(u8) -> u8) {
        let score = self.score(key);
        let old = score.load(Relaxed);
        let new = change(old);
        if new != old {
            score.store(new, Relaxed);
        }
    }

    #[inline]
    fn score(&self, key: &Key) -> &AtomicU8 {
        &self.0[xxh3_64(key.template().as_bytes()) as usize % SCORES]
    }
}
