//! What the embedded store holds: items, which are entries and tag versions, and locks.

use std::time::{Duration, Instant};

use bytes::Bytes;
use quick_cache::Weighter;

use crate::runtime::entry_clock;
use crate::store::{Attempt, Name, Owner, Record, Rejected, stale_window};

/// What an item costs besides its text and bytes: table slots, their slack, and allocations.
const OVERHEAD: usize = 320;

#[derive(Clone)]
pub(super) struct Item {
    pub(super) bytes: Bytes,
    pub(super) expires: entry_clock::Instant,
    /// By the real clock, as a load is timed.
    pub(super) made: Instant,
}

pub(super) struct Lock {
    pub(super) attempt: Attempt,
    pub(super) owner: LockOwner,
    pub(super) taken: Instant,
    pub(super) expires: Instant,
    pub(super) watched: bool,
    /// The owner for whom its token was made.
    pub(super) first_owner: Owner,
    /// When that was, by the clock of the entry that a put's mark has cut short.
    pub(super) made: entry_clock::Instant,
    /// The end of the marks that it has met.
    pub(super) marked_until: Option<entry_clock::Instant>,
    /// Whether one of those cuts even a put short.
    pub(super) has_met_other_writer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockOwner {
    Owner(Owner),
    Vacant,
    CoolingUntil(entry_clock::Instant),
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<Name, Item> for BySize {
    fn weight(&self, name: &Name, item: &Item) -> u64 {
        (OVERHEAD + name.text().len() + item.bytes.len()) as u64
    }
}

impl Lock {
    /// Its readers would be left to wait for as long as it runs, so one of them may take the lock.
    pub(super) fn is_of_slow_put(&self, lease: Duration) -> bool {
        self.marked_until.is_some()
            && !self.attempt.hands_over
            && entry_clock::now() - self.made >= lease / 2
    }
}

impl Item {
    /// Returns its new life, if it had more than `most`.
    pub(super) fn cut_short(
        &mut self,
        most: Duration,
        now: entry_clock::Instant,
    ) -> Option<Duration> {
        let life = Some(self.expires - now).filter(|life| *life > most)?;
        let fresh = stale_window::cut_off(&mut self.bytes, life);
        let life = fresh.map_or(most, |fresh| fresh.min(most));
        self.expires = now + life;
        Some(life)
    }
}

pub(super) fn is_rejected(record: &Record, rejected: &Rejected) -> bool {
    match rejected {
        Rejected::Nothing => false,
        Rejected::Entry {
            identity,
            life_at_most,
        } => {
            record.bytes.starts_with(identity.as_bytes())
                && life_at_most.is_none_or(|most| record.life <= Some(most))
        }
        Rejected::Everything => true,
    }
}
