//! Copies of values in this process.
//!
//! A copy must not outlast an eviction, even one that overtakes the reply that it is made from:
//!
//! 1. A reader sends a lookup, and Redis answers with the old value.
//! 2. An eviction runs, and its notification arrives. There is no copy to drop yet.
//! 3. The reply arrives.
//!
//! So a reader notes a [`Stamp`] before it sends, and a `copy` is kept and served only while none of its
//! names is among the `changes` since then. A mark becomes such a change when its `countdowns` end.
//!
//! Copies serve three options: `local` keeps them beside the store, `local_only` in place of it, and
//! `outage` while it is down.

mod changes;
mod copy;
mod countdowns;
pub(super) mod local_only;
pub(super) mod outage;
mod shard;

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;

use self::changes::{Changes, NameHash};
use self::copy::Nanos;
pub(crate) use self::copy::{CopyValue, LocalCopy};
use self::countdowns::Countdowns;
use self::shard::Shard;
use super::Query;
use crate::entry::{AnyValue, Entry};
use crate::key::Key;
use crate::policy::Home;
use crate::runtime::clock::FOREVER;
use crate::runtime::entry_clock::{self, Instant};
use crate::runtime::{Hasher, clock, tasks};
use crate::store::Name;

/// Each shard gets an equal part of the limit, and no copy can be larger than that.
const SHARDS: usize = 16;

/// A moment just before a lookup or a load.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// How many changes there had been.
    changes: u64,
}

/// Allows a copy to be made of one entry, unless that has changed since.
#[derive(Clone, Copy)]
pub(crate) struct CopyPermit {
    changes: u64,
    fresh_until: Instant,
}

impl Stamp {
    pub(crate) fn permit(self, fresh_until: Instant) -> CopyPermit {
        CopyPermit {
            changes: self.changes,
            fresh_until,
        }
    }
}

pub(crate) struct Copies {
    limit: usize,
    /// Made at first use: most caches never keep a copy.
    shards: OnceLock<Shards>,
    /// Until when the heartbeat vouches for the subscription.
    trusted: AtomicI64,
    created: Instant,
}

struct Shards {
    shards: Box<[RwLock<Shard>; SHARDS]>,
    hasher: Hasher,
    changes: Changes,
    countdowns: Countdowns,
}

impl Copies {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            shards: OnceLock::new(),
            trusted: Nanos::MIN.into(),
            created: entry_clock::now(),
        }
    }

    /// Taken before a lookup or a load whose result may become a copy.
    pub(crate) fn stamp(&self) -> Stamp {
        let shards = self.shards.get_or_init(|| Shards::new(self.limit));
        Stamp {
            changes: shards.changes.count(),
        }
    }

    /// The value of the key's copy, if that is fresh, is younger than `max_age` and `suits`.
    #[inline]
    pub(crate) fn fresh(
        &self,
        key: &Key,
        max_age: Duration,
        suits: impl FnOnce(&LocalCopy) -> bool,
    ) -> Option<CopyValue> {
        self.read(key.text(), |copy, now| {
            let is_young =
                now < copy.fresh_until && i128::from(now - copy.made) < max_age.as_nanos() as i128;
            (is_young && suits(copy)).then(|| copy.value.clone())
        })
    }

    /// Calls `read` with the key's copy, however old, and with the time. That runs under a lock.
    #[inline]
    fn read<T>(&self, key: &str, read: impl FnOnce(&LocalCopy, Nanos) -> Option<T>) -> Option<T> {
        let shards = self.shards.get()?;
        let now = self.nanos(entry_clock::now());
        shards.settle(now);
        let shard = shards.of(key).read();
        let copy = shard.copies.get(key)?;
        self.is_current(shards, copy, now)
            .then(|| read(copy, now))?
    }

    /// Keeps an entry as it is. The footprint of a value that it holds is a guess, and never rules it out.
    fn keep_entry(&self, query: &Query, entry: &Entry, permit: CopyPermit) -> bool {
        let most = if entry.is_held() {
            self.limit / SHARDS / 2
        } else {
            usize::MAX
        };
        self.keep(
            query,
            entry,
            permit,
            Arc::new(entry.clone()),
            entry.footprint().min(most),
        )
    }

    /// Keeps `value`, which takes about `footprint` bytes and was made from `entry`. Returns whether
    /// the permit was still valid.
    pub(crate) fn keep(
        &self,
        Query { key, policy }: &Query,
        entry: &Entry,
        permit: CopyPermit,
        value: Arc<AnyValue>,
        footprint: usize,
    ) -> bool {
        let Some(shards) = self.shards.get() else {
            return false;
        };
        let mut copy = LocalCopy::new(key, entry, value, footprint);
        copy.checked = permit.changes.into();
        let now = entry_clock::now();
        copy.made = self.nanos(now);
        copy.fresh_until = self.nanos(permit.fresh_until);
        copy.ends = self.nanos(match policy.home {
            Home::Process => permit.fresh_until + entry.stale(),
            Home::Store if policy.keeps_copies() => {
                permit.fresh_until.min(now + policy.local.min(FOREVER))
            }
            Home::Store => permit.fresh_until,
        });
        shards.settle(copy.made);
        let own_name = [NameHash::of_key(key.text())];
        // Under the lock, a change of the key has either been noted or is yet to remove the copy. So a hit
        // need check only the tags and parts.
        let mut shard = shards.of(key.text()).write();
        let mut unwanted = std::mem::take(&mut shard.removed);
        let is_valid = copy.made < copy.fresh_until
            && shards
                .changes
                .are_unchanged(&own_name, &AtomicU64::new(permit.changes))
            && self.is_current(shards, &copy, copy.made);
        if is_valid {
            let now = copy.made;
            let has_ended = |old: &LocalCopy| {
                old.ends <= now || !shards.changes.are_unchanged(old.depends_on(), &old.checked)
            };
            shard.insert(key.text().clone(), copy, has_ended, &mut unwanted);
        } else {
            unwanted.push(copy);
        }
        drop(shard);
        drop(unwanted);
        is_valid
    }

    pub(super) fn invalidate(&self, name: &Name) {
        if let Some(shards) = self.shards.get() {
            shards.countdowns.cancel(name);
            shards.void(name);
        }
    }

    pub(super) fn invalidate_after(&self, delay: Duration, name: &Name) {
        if let Some(shards) = self.shards.get() {
            let now = entry_clock::now();
            shards.settle(self.nanos(now));
            shards.countdowns.start(name, self.nanos(now + delay));
        }
    }

    /// Voids every copy, and every lookup under way.
    pub(crate) fn reset(&self) {
        if let Some(shards) = self.shards.get() {
            shards.changes.reset();
        }
    }

    /// Resets, and frees the memory at once.
    pub(crate) fn clear(&self) {
        self.reset();
        if let Some(Shards { shards, .. }) = self.shards.get() {
            let empty = |shard: &RwLock<Shard>| {
                std::mem::replace(&mut *shard.write(), Shard::new(self.limit / SHARDS))
            };
            tasks::drop_elsewhere(Vec::from_iter(shards.iter().map(empty)));
        }
    }

    pub(super) fn trust_until(&self, until: std::time::Instant) {
        self.trusted.store(self.nanos(until.into()), SeqCst);
    }

    pub(super) fn distrust(&self) {
        self.trusted.store(Nanos::MIN, SeqCst);
        self.reset();
        for shard in self.shards.get().iter().flat_map(|shards| &*shards.shards) {
            let Shard {
                copies, removed, ..
            } = &mut *shard.write();
            removed.extend(copies.drain().map(|(_, copy)| copy));
        }
    }

    #[inline]
    fn is_current(&self, shards: &Shards, copy: &LocalCopy, now: Nanos) -> bool {
        let trusted = self.trusted.load(SeqCst);
        // Heartbeats go by the real clock, which a test's may be ahead of.
        (now < trusted || self.nanos(clock::now().into()) < trusted)
            && shards
                .changes
                .are_unchanged(copy.depends_on(), &copy.checked)
    }

    #[inline]
    fn nanos(&self, at: Instant) -> Nanos {
        match at.checked_duration_since(self.created) {
            Some(later) => later.as_nanos() as Nanos,
            None => -((self.created - at).as_nanos() as Nanos),
        }
    }

    fn instant(&self, nanos: Nanos) -> Instant {
        let distance = Duration::from_nanos(nanos.unsigned_abs());
        if nanos < 0 {
            self.created - distance
        } else {
            self.created + distance
        }
    }
}

/// The last reference to a cache can be one of its own background tasks.
impl Drop for Copies {
    fn drop(&mut self) {
        if let Some(shards) = self.shards.take() {
            tasks::drop_elsewhere(shards);
        }
    }
}

impl Shards {
    fn new(limit: usize) -> Self {
        let shard = |_| RwLock::new(Shard::new(limit / SHARDS));
        Self {
            shards: Box::new(std::array::from_fn(shard)),
            hasher: Hasher::default(),
            changes: Changes::new(),
            countdowns: Countdowns::new(),
        }
    }

    #[inline]
    fn settle(&self, now: Nanos) {
        self.countdowns.settle(now, |name| self.void(name));
    }

    fn void(&self, name: &Name) {
        match name {
            Name::Tag(tag) => self.changes.note(NameHash::of_tag(tag)),
            Name::Entry(key) => {
                self.changes.note(NameHash::of_key(key));
                let Shard {
                    copies, removed, ..
                } = &mut *self.of(key).write();
                removed.extend(copies.remove(key).map(|(_, copy)| copy));
            }
        }
    }

    #[inline]
    fn of(&self, key: &str) -> &RwLock<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }
}
