//! Decoded copies in this process.
//!
//! A copy must not outlast an eviction, even one that overtakes the reply that it is made from:
//!
//! 1. A reader sends a lookup, and Redis answers with the old value.
//! 2. An eviction runs, and its news arrives. There is no copy to drop yet.
//! 3. The reply arrives.
//!
//! So a reader notes a [`Stamp`] before it sends, every change stamps its key or tag, and a copy is
//! served only while none of its names has a newer stamp than its own.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use smallvec::SmallVec;
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::entry::Entry;
use crate::key::Key;
use crate::policy::Policy;
use crate::store::Name;

/// Names share this many stamps, so that memory does not grow with evictions. When two collide, a
/// change of one costs the other a lookup.
const STRIPES: usize = 1 << 14;

/// Each shard gets an equal part of the limit, and no copy can be larger than that.
const SHARDS: usize = 16;

/// What a copy costs besides its value and names: table slots, their slack, and allocations.
const OVERHEAD: usize = 320;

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
    /// Nanoseconds after `born` until which the heartbeat vouches for the subscription.
    trusted: AtomicU64,
    born: Instant,
}

struct Shelf {
    copies: Cache<SmolStr, Arc<LocalCopy>, BySize>,
    changed: Box<[AtomicU64]>,
}

pub(crate) struct LocalCopy<V: ?Sized = dyn Any + Send + Sync> {
    pub(crate) label: Label,
    pub(crate) value: V,
}

/// Everything about a copy but its value.
pub(crate) struct Label {
    stamp: Stamp,
    stripes: SmallVec<[u16; 4]>,
    tags: Box<[SmolStr]>,
    version: u32,
    made: Instant,
    fresh_until: Instant,
    weight: usize,
    pub(crate) is_absence: bool,
}

impl Label {
    pub(crate) fn new(
        key: &Key,
        entry: &Entry,
        stamp: Stamp,
        fresh_until: Instant,
        footprint: usize,
    ) -> Self {
        let tags: Box<[SmolStr]> = entry.tags().map(|(name, _)| name.into()).collect();
        let names = || std::iter::once(key.text()).chain(&tags);
        Self {
            stamp,
            stripes: names().map(|name| stripe(name)).collect(),
            weight: OVERHEAD + footprint + names().map(|name| name.len()).sum::<usize>(),
            version: entry.version(),
            made: Instant::now(),
            fresh_until,
            is_absence: entry.is_absence(),
            tags,
        }
    }

    fn suits(&self, policy: &Policy) -> bool {
        self.version == policy.version
            && policy.tags.iter().all(|tag| self.tags.contains(tag.text()))
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<SmolStr, Arc<LocalCopy>> for BySize {
    fn weight(&self, _: &SmolStr, copy: &Arc<LocalCopy>) -> u64 {
        copy.label.weight as u64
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

    pub(crate) fn get(
        &self,
        key: &Key,
        policy: &Policy,
        max_age: Duration,
    ) -> Option<Arc<LocalCopy>> {
        let shelf = self.shelf.get()?;
        let copy = shelf.copies.get(key.text())?;
        let (label, now) = (&copy.label, Instant::now());
        let is_young = now < label.fresh_until && now - label.made < max_age;
        (is_young && label.suits(policy) && self.is_current(shelf, label, now)).then_some(copy)
    }

    pub(crate) fn keep(&self, key: &Key, copy: Arc<LocalCopy>) {
        if let Some(shelf) = self.shelf.get()
            && self.is_current(shelf, &copy.label, copy.label.made)
        {
            shelf.copies.insert(key.text().clone(), copy);
        }
    }

    pub(crate) fn invalidate(&self, name: &Name) {
        let Some(shelf) = self.shelf.get() else {
            return;
        };
        shelf.changed[usize::from(stripe(name.text()))].fetch_max(self.tick(), SeqCst);
        if let Name::Entry(key) = name {
            shelf.copies.remove(key);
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
        if let Some(shelf) = self.shelf.get() {
            shelf.copies.clear();
        }
    }

    fn is_current(&self, shelf: &Shelf, label: &Label, now: Instant) -> bool {
        let is_older = |change: &AtomicU64| change.load(SeqCst) <= label.stamp.0;
        self.nanos(now) < self.trusted.load(SeqCst)
            && is_older(&self.reset)
            && label
                .stripes
                .iter()
                .all(|&stripe| is_older(&shelf.changed[usize::from(stripe)]))
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst) + 1
    }

    fn nanos(&self, at: Instant) -> u64 {
        (at - self.born).as_nanos() as u64
    }
}

impl Shelf {
    fn new(limit: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .weight_capacity(limit as u64)
            .build()
            .expect("the capacity is set");
        Self {
            copies: Cache::with_options(
                options,
                BySize,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
            changed: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(),
        }
    }
}

fn stripe(name: &str) -> u16 {
    (xxh3_64(name.as_bytes()) % STRIPES as u64) as u16
}
