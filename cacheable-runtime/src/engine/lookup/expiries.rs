//! When the entries that this process has met were due to expire. It tells why one is gone, which Redis does not.
//!
//! It is a table of a fixed size, in which a key displaces any other of its slot. Only counters depend on it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::engine::Query;
use crate::entry::Entry;
use crate::key::Key;
use crate::runtime::clock::FOREVER;
use crate::runtime::entry_clock::{self, Instant};
use crate::stats::Event;

const SLOTS: usize = 1 << 14;

/// Redis counts in whole milliseconds, and so may end an entry a little early.
const ROUNDING: Duration = Duration::from_millis(2);

/// A slot has some bits of its key's hash, a byte of its entry's checksum, and the milliseconds from `start` to that entry's end.
const KEY: u64 = 0xFFFF << 48;
const ENTRY: u64 = 0xFF << 40;
const END: u64 = (1 << 40) - 1;

pub(crate) struct Expiries {
    slots: OnceLock<Box<[AtomicU64]>>,
    start: Instant,
}

impl Expiries {
    pub(crate) fn new() -> Self {
        Self {
            slots: OnceLock::new(),
            start: entry_clock::now(),
        }
    }

    pub(crate) fn note_stored(&self, key: &Key, entry: &Entry, fresh_until: Instant) {
        let (slot, of_key) = self.slot(key);
        slot.store(of_key | bits_of(entry) | self.millis(fresh_until), Relaxed);
    }

    /// Of another process's entry, only the earliest end is known, and nothing if its `ttl` comes from its value.
    #[inline]
    pub(crate) fn note_hit(&self, Query { key, policy }: &Query, entry: &Entry) {
        let (slot, of_key) = self.slot(key);
        if slot.load(Relaxed) & !END != of_key | bits_of(entry) {
            let life = match entry.is_absence() {
                true => policy.absence_ttl(),
                false => policy.ttl.life(),
            };
            let left = match life {
                FOREVER => Duration::ZERO,
                _ => policy
                    .jitter
                    .shortest(life)
                    .saturating_sub(entry.birth().age()),
            };
            self.note_stored(key, entry, entry_clock::now() + left);
        }
    }

    /// For a key that has no entry.
    pub(super) fn explain(&self, key: &Key) -> Event {
        let (slot, of_key) = self.slot(key);
        let known = slot.load(Relaxed);
        if known & KEY != of_key || known == 0 {
            Event::NewMiss
        } else if self.millis(entry_clock::now() + ROUNDING) < known & END {
            Event::EvictedMiss
        } else {
            Event::ExpiredMiss
        }
    }

    #[inline]
    fn slot(&self, key: &Key) -> (&AtomicU64, u64) {
        let slots = self
            .slots
            .get_or_init(|| (0..SLOTS).map(|_| AtomicU64::new(0)).collect());
        let hash = xxh3_64(key.text().as_bytes());
        (&slots[hash as usize % SLOTS], hash & KEY)
    }

    fn millis(&self, at: Instant) -> u64 {
        END.min(at.duration_since(self.start).as_millis() as u64)
    }
}

#[inline]
fn bits_of(entry: &Entry) -> u64 {
    entry
        .identity()
        .last()
        .map_or(0, |byte| u64::from(*byte) << ENTRY.trailing_zeros())
}
