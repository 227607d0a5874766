//! Decoded copies in this process.
//!
//! A copy must not outlast an eviction, even one that overtakes the reply that it is made from:
//!
//! 1. A reader sends a lookup, and Redis answers with the old value.
//! 2. An eviction runs, and its news arrives. There is no copy to drop yet.
//! 3. The reply arrives.
//!
//! So a reader notes a [`Stamp`] before it sends, every change stamps its key or tag, and a copy is
//! kept and served only while none of its names has a newer stamp than its own.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use parking_lot::RwLock;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::entry::Entry;
use crate::key::Key;
use crate::policy::Policy;
use crate::store::Name;

/// Names share this many stamps, so that memory does not grow with evictions. When two collide, a
/// change of one can cost the other a lookup.
const STRIPES: usize = 1 << 14;

/// Each shard gets an equal part of the limit, and no copy can be larger than that.
const SHARDS: usize = 16;

/// What a copy costs besides its value and names: table slots, their slack, and allocations.
const OVERHEAD: usize = 320;

pub(crate) type AnyValue = dyn Any + Send + Sync;

/// A moment in the order of changes.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(u64);

pub(crate) struct Copies {
    limit: usize,
    /// Made at first use: most caches never keep a copy.
    shelf: OnceLock<Shelf>,
    clock: AtomicU64,
    /// When the subscription last began or broke. Anything may have changed before.
    reset: AtomicU64,
    /// Until when the heartbeat vouches for the subscription.
    trusted: AtomicU64,
    born: Instant,
}

/// Nanoseconds since [`Copies::born`]: half the size of an `Instant`, and quicker to compare.
type Nanos = u64;

struct Shelf {
    /// Sharded here, so that a hit clones the value under the lock and counts no reference.
    shards: [Shard; SHARDS],
    hasher: RandomState,
    changed: Box<[AtomicU64]>,
}

#[repr(align(128))]
struct Shard(RwLock<Cache<SmolStr, LocalCopy, BySize>>);

struct LocalCopy {
    value: Box<AnyValue>,
    stamp: Stamp,
    made: Nanos,
    fresh_until: Nanos,
    /// Each with its stripe.
    tags: Box<[(SmolStr, usize)]>,
    weight: u32,
    version: u32,
    is_absence: bool,
}

impl LocalCopy {
    fn suits(&self, policy: &Policy) -> bool {
        let has = |tag: &Key| self.tags.iter().any(|(name, _)| name == tag.text());
        self.version == policy.version && policy.tags.iter().all(has)
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<SmolStr, LocalCopy> for BySize {
    fn weight(&self, _: &SmolStr, copy: &LocalCopy) -> u64 {
        copy.weight.into()
    }
}

impl Copies {
    pub(crate) fn new(limit: usize) -> Self {
        let [clock, reset, trusted] = Default::default();
        Self {
            limit,
            shelf: OnceLock::new(),
            clock,
            reset,
            trusted,
            born: Instant::now(),
        }
    }

    /// Taken before a lookup or a load whose result may become a copy.
    pub(crate) fn stamp(&self) -> Stamp {
        self.shelf.get_or_init(|| Shelf::new(self.limit));
        Stamp(self.clock.load(SeqCst))
    }

    /// Calls `read` with a usable copy's value, and whether that is an absence.
    #[inline]
    pub(crate) fn read<T>(
        &self,
        key: &Key,
        policy: &Policy,
        max_age: Duration,
        read: impl FnOnce(&AnyValue, bool) -> Option<T>,
    ) -> Option<T> {
        let shelf = self.shelf.get()?;
        let now = self.nanos(Instant::now());
        let shard = shelf.shard(key.text()).read();
        let copy = shard.get(key.text())?;
        let age = now.saturating_sub(copy.made);
        let is_young = now < copy.fresh_until && u128::from(age) < max_age.as_nanos();
        let is_usable = is_young && copy.suits(policy) && self.is_current(shelf, copy, now);
        is_usable.then(|| read(&*copy.value, copy.is_absence))?
    }

    /// Keeps `value`, which takes about `footprint` bytes and was decoded from `entry`.
    pub(crate) fn keep(
        &self,
        key: &Key,
        entry: &Entry,
        (stamp, fresh_until): (Stamp, Instant),
        value: Box<AnyValue>,
        footprint: usize,
    ) {
        let Some(shelf) = self.shelf.get() else {
            return;
        };
        let names = entry
            .tags()
            .map(|(tag, _)| size_of::<(SmolStr, usize)>() + tag.len());
        let weight = OVERHEAD + footprint + key.text().len() + names.sum::<usize>();
        let copy = LocalCopy {
            value,
            stamp,
            made: self.nanos(Instant::now()),
            fresh_until: self.nanos(fresh_until),
            tags: entry
                .tags()
                .map(|(tag, _)| (tag.into(), stripe(tag)))
                .collect(),
            weight: weight.try_into().unwrap_or(u32::MAX),
            version: entry.version(),
            is_absence: entry.is_absence(),
        };
        // Under the lock, a change of the key either has its stamp in place or is yet to remove
        // the copy. So a hit need check only the tags.
        let mut shard = shelf.shard(key.text()).write();
        if shelf.is_unchanged(stripe(key.text()), stamp) && self.is_current(shelf, &copy, copy.made)
        {
            shard.insert(key.text().clone(), copy);
        }
    }

    pub(crate) fn invalidate(&self, name: &Name) {
        let Some(shelf) = self.shelf.get() else {
            return;
        };
        shelf.changed[stripe(name.text())].fetch_max(self.tick(), SeqCst);
        if let Name::Entry(key) = name {
            shelf.shard(key).write().remove(key);
        }
    }

    /// Voids every copy, and every lookup under way.
    pub(crate) fn reset(&self) {
        self.reset.fetch_max(self.tick(), SeqCst);
    }

    pub(crate) fn trust_until(&self, until: Instant) {
        self.trusted.store(self.nanos(until), SeqCst);
    }

    pub(crate) fn distrust(&self) {
        self.trusted.store(0, SeqCst);
        self.reset();
        for Shard(shard) in self.shelf.get().iter().flat_map(|shelf| &shelf.shards) {
            shard.write().clear();
        }
    }

    #[inline]
    fn is_current(&self, shelf: &Shelf, copy: &LocalCopy, now: Nanos) -> bool {
        now < self.trusted.load(SeqCst)
            && self.reset.load(SeqCst) <= copy.stamp.0
            && copy
                .tags
                .iter()
                .all(|&(_, stripe)| shelf.is_unchanged(stripe, copy.stamp))
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst) + 1
    }

    #[inline]
    fn nanos(&self, at: Instant) -> Nanos {
        (at - self.born).as_nanos() as Nanos
    }
}

impl Shelf {
    fn new(limit: usize) -> Self {
        let shard = |_| {
            Shard(RwLock::new(Cache::with_weighter(
                (limit / SHARDS) as u64,
                BySize,
            )))
        };
        Self {
            shards: std::array::from_fn(shard),
            hasher: RandomState::default(),
            changed: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline]
    fn shard(&self, key: &str) -> &RwLock<Cache<SmolStr, LocalCopy, BySize>> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS].0
    }

    fn is_unchanged(&self, stripe: usize, since: Stamp) -> bool {
        self.changed[stripe].load(SeqCst) <= since.0
    }
}

fn stripe(name: &str) -> usize {
    xxh3_64(name.as_bytes()) as usize % STRIPES
}
