//! Copies of values in this process.
//!
//! A copy must not outlast an eviction, even one that overtakes the reply that it is made from:
//!
//! 1. A reader sends a lookup, and Redis answers with the old value.
//! 2. An eviction runs, and its notification arrives. There is no copy to drop yet.
//! 3. The reply arrives.
//!
//! So a reader notes a [`Stamp`] before it sends, every change stamps its key or tag, and a copy is
//! kept and served only while none of its names has a newer stamp than its own.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::RwLock;
use quick_cache::unsync::Cache;
use quick_cache::{Lifecycle, Weighter};
use smallvec::SmallVec;
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::entry::{AnyValue, Entry, Part};
use crate::key::Key;
use crate::origin::Fact;
use crate::runtime::entry_clock::{self, Instant};
use crate::runtime::{Hasher, clock, tasks};
use crate::store::Name;

/// Keys share this many stamps, and so do tags, so that memory does not grow with evictions. When two
/// collide, a change of one can cost the other a lookup, or with `local = "only"` a load.
const STRIPES: usize = 1 << 14;

/// Each shard gets an equal part of the limit, and no copy can be larger than that.
const SHARDS: usize = 16;

/// What a copy costs besides its value and names: table slots, their slack, and allocations.
const OVERHEAD: usize = 352;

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
    changes: AtomicU64,
    /// The count of changes when the subscription last began or broke. Any before it may be unknown.
    reset: AtomicU64,
    /// Until when the heartbeat vouches for the subscription.
    trusted: AtomicI64,
    created: Instant,
}

/// Nanoseconds since [`Copies::created`]: half the size of an `Instant`, and quicker to compare.
/// A paused clock can be earlier than that.
type Nanos = i64;

struct Shards {
    /// Sharded here, so that a hit clones the value under the lock and counts no reference.
    shards: Box<[RwLock<Shard>; SHARDS]>,
    hasher: Hasher,
    /// For each stripe, the count of changes at its last one.
    changed: Box<[AtomicU64]>,
}

#[repr(align(128))]
struct Shard {
    copies: Cache<SmolStr, LocalCopy, BySize, Hasher, CollectEvicted>,
    /// Removed on the library's thread, which runs no `Drop` of the user's. The next caller that adds
    /// a copy drops them, so they stay within the limit.
    removed: Vec<LocalCopy>,
}

pub(crate) struct LocalCopy {
    pub(crate) value: Box<AnyValue>,
    pub(crate) version: u32,
    pub(crate) is_absence: bool,
    pub(crate) is_tracked: bool,
    /// Most have one, which says whose entry it is.
    pub(crate) facts: SmallVec<[Fact; 1]>,
    changes: u64,
    made: Nanos,
    fresh_until: Nanos,
    /// For a value that stays in this process: the end of the pause after a failed refresh.
    cools_down_until: AtomicI64,
    /// Boxed, because most copies have none, and a hit is as slow as the memory that it touches.
    names: Option<Box<Names>>,
    weight: u32,
}

struct Names {
    tags: Box<[SmolStr]>,
    /// Of its tags and its parts.
    stripes: Box<[u16]>,
}

impl LocalCopy {
    pub(crate) fn tags(&self) -> impl Iterator<Item = &str> {
        self.names
            .iter()
            .flat_map(|names| &names.tags)
            .map(SmolStr::as_str)
    }
}

/// Whichever call makes room drops the copy, and a panic in another function's value must not fail it.
impl Drop for LocalCopy {
    fn drop(&mut self) {
        let value = std::mem::replace(&mut self.value, Box::new(()));
        _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<SmolStr, LocalCopy> for BySize {
    fn weight(&self, _: &SmolStr, copy: &LocalCopy) -> u64 {
        copy.weight.into()
    }
}

/// Hands the copies that make room for a new one to its caller, to be dropped outside the lock.
#[derive(Clone)]
struct CollectEvicted;

impl Lifecycle<SmolStr, LocalCopy> for CollectEvicted {
    type RequestState = Vec<LocalCopy>;

    fn on_evict(&self, evicted: &mut Vec<LocalCopy>, _: SmolStr, copy: LocalCopy) {
        evicted.push(copy);
    }
}

impl Copies {
    pub(crate) fn new(limit: usize) -> Self {
        let [changes, reset] = Default::default();
        Self {
            limit,
            shards: OnceLock::new(),
            changes,
            reset,
            trusted: Nanos::MIN.into(),
            created: entry_clock::now(),
        }
    }

    /// Taken before a lookup or a load whose result may become a copy.
    pub(crate) fn stamp(&self) -> Stamp {
        self.shards.get_or_init(|| Shards::new(self.limit));
        Stamp {
            changes: self.changes.load(SeqCst),
        }
    }

    /// Calls `read` with the key's copy, if that is fresh and younger than `max_age`.
    #[inline]
    pub(crate) fn read<T>(
        &self,
        key: &Key,
        max_age: Duration,
        read: impl FnOnce(&LocalCopy) -> Option<T>,
    ) -> Option<T> {
        let shards = self.shards.get()?;
        let now = self.nanos(entry_clock::now());
        let shard = shards.of(key.text()).read();
        let copy = shard.copies.get(key.text())?;
        let is_young =
            now < copy.fresh_until && i128::from(now - copy.made) < max_age.as_nanos() as i128;
        (is_young && self.is_current(shards, copy, now)).then(|| read(copy))?
    }

    /// Calls `read` with the key's copy, however old, and with when it stops being fresh.
    pub(crate) fn read_overdue<T>(
        &self,
        key: &str,
        read: impl FnOnce(&LocalCopy, Instant) -> Option<T>,
    ) -> Option<T> {
        let shards = self.shards.get()?;
        let (now, shard) = (self.nanos(entry_clock::now()), shards.of(key).read());
        let copy = shard.copies.get(key)?;
        self.is_current(shards, copy, now)
            .then(|| read(copy, self.instant(copy.fresh_until)))?
    }

    pub(crate) fn cool_down(&self, key: &str, pause: Duration) {
        let until = self.nanos(entry_clock::now() + pause);
        self.read_overdue(key, |copy, _| {
            Some(copy.cools_down_until.swap(until, SeqCst))
        });
    }

    pub(crate) fn is_cooling_down(&self, key: &str) -> bool {
        self.read_overdue(key, |copy, _| Some(copy.cools_down_until.load(SeqCst)))
            > Some(self.nanos(entry_clock::now()))
    }

    /// Keeps an entry as it is. The footprint of a value that it holds is a guess, and never rules it out.
    pub(crate) fn keep_entry(&self, key: &Key, entry: &Entry, permit: CopyPermit) -> bool {
        let most = if entry.is_held() {
            self.limit / SHARDS / 2
        } else {
            usize::MAX
        };
        self.keep(
            key,
            entry,
            permit,
            Box::new(entry.clone()),
            entry.footprint().min(most),
        )
    }

    /// Keeps `value`, which takes about `footprint` bytes and was made from `entry`. Returns whether
    /// the permit was still valid.
    pub(crate) fn keep(
        &self,
        key: &Key,
        entry: &Entry,
        permit: CopyPermit,
        value: Box<AnyValue>,
        footprint: usize,
    ) -> bool {
        let Some(shards) = self.shards.get() else {
            return false;
        };
        let (names, stripes) = (
            entry
                .tags()
                .map(|(tag, _)| size_of::<SmolStr>() + tag.len()),
            stripes_of(entry),
        );
        let facts = SmallVec::from_iter(entry.facts());
        let weight = OVERHEAD
            + size_of_val(&*facts)
            + footprint
            + key.text().len()
            + names.sum::<usize>()
            + size_of_val(&*stripes);
        let copy = LocalCopy {
            value,
            version: entry.version(),
            is_absence: entry.is_absence(),
            is_tracked: entry.is_tracked(),
            facts,
            changes: permit.changes,
            made: self.nanos(entry_clock::now()),
            fresh_until: self.nanos(permit.fresh_until),
            cools_down_until: Nanos::MIN.into(),
            names: (!stripes.is_empty()).then(|| {
                Box::new(Names {
                    tags: entry.tags().map(|(tag, _)| tag.into()).collect(),
                    stripes,
                })
            }),
            weight: weight.try_into().unwrap_or(u32::MAX),
        };
        // Under the lock, a change of the key either has its stamp in place or is yet to remove
        // the copy. So a hit need check only the tags and parts.
        let mut shard = shards.of(key.text()).write();
        let mut unwanted = std::mem::take(&mut shard.removed);
        let is_valid = copy.made < copy.fresh_until
            && shards.is_unchanged(stripe(key.text()), copy.changes)
            && self.is_current(shards, &copy, copy.made);
        if is_valid {
            shard
                .copies
                .insert_with_lifecycle(key.text().clone(), copy, &mut unwanted);
        } else {
            unwanted.push(copy);
        }
        drop(shard);
        drop(unwanted);
        is_valid
    }

    pub(crate) fn invalidate(&self, name: &Name) {
        let Some(shards) = self.shards.get() else {
            return;
        };
        let stripe = match name {
            Name::Entry(key) => stripe(key),
            Name::Tag(tag) => stripe_of_tag(tag),
        };
        shards.changed[stripe].fetch_max(self.count_change(), SeqCst);
        if let Name::Entry(key) = name {
            let Shard { copies, removed } = &mut *shards.of(key).write();
            removed.extend(copies.remove(key).map(|(_, copy)| copy));
        }
    }

    /// Voids every copy, and every lookup under way.
    pub(crate) fn reset(&self) {
        self.reset.fetch_max(self.count_change(), SeqCst);
    }

    /// Resets, and frees the memory at once.
    pub(crate) fn clear(&self) {
        self.reset();
        if let Some(Shards { shards, .. }) = self.shards.get() {
            let empty = |shard: &RwLock<Shard>| {
                std::mem::replace(&mut *shard.write(), Shard::new(self.limit))
            };
            tasks::drop_elsewhere(Vec::from_iter(shards.iter().map(empty)));
        }
    }

    pub(crate) fn trust_until(&self, until: std::time::Instant) {
        self.trusted.store(self.nanos(until.into()), SeqCst);
    }

    pub(crate) fn distrust(&self) {
        self.trusted.store(Nanos::MIN, SeqCst);
        self.reset();
        for shard in self.shards.get().iter().flat_map(|shards| &*shards.shards) {
            let Shard { copies, removed } = &mut *shard.write();
            removed.extend(copies.drain().map(|(_, copy)| copy));
        }
    }

    #[inline]
    fn is_current(&self, shards: &Shards, copy: &LocalCopy, now: Nanos) -> bool {
        let trusted = self.trusted.load(SeqCst);
        // Heartbeats go by the real clock, which a test's may be ahead of.
        (now < trusted || self.nanos(clock::now().into()) < trusted)
            && self.reset.load(SeqCst) <= copy.changes
            && copy.names.as_ref().is_none_or(|names| {
                names
                    .stripes
                    .iter()
                    .all(|&stripe| shards.is_unchanged(stripe.into(), copy.changes))
            })
    }

    fn count_change(&self) -> u64 {
        self.changes.fetch_add(1, SeqCst) + 1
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

impl Shard {
    fn new(limit_of_all: usize) -> Self {
        let limit = (limit_of_all / SHARDS) as u64;
        Self {
            copies: Cache::with(limit, BySize, Hasher::default(), CollectEvicted),
            removed: Vec::new(),
        }
    }
}

impl Shards {
    fn new(limit: usize) -> Self {
        let shard = |_| RwLock::new(Shard::new(limit));
        Self {
            shards: Box::new(std::array::from_fn(shard)),
            hasher: Hasher::default(),
            changed: (0..2 * STRIPES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline]
    fn of(&self, key: &str) -> &RwLock<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    fn is_unchanged(&self, stripe: usize, since: u64) -> bool {
        self.changed[stripe].load(SeqCst) <= since
    }
}

fn stripes_of(entry: &Entry) -> Box<[u16]> {
    let parts = entry.parts().map(|part| match part {
        Part::Entry { key, .. } => stripe(key),
        Part::Tag { tag, .. } => stripe_of_tag(tag),
    });
    let all = entry.tags().map(|(tag, _)| stripe_of_tag(tag)).chain(parts);
    all.map(|stripe| stripe as u16).collect()
}

fn stripe(name: &str) -> usize {
    xxh3_64(name.as_bytes()) as usize % STRIPES
}

/// Tags have stripes of their own, since keys are evicted far more often.
fn stripe_of_tag(tag: &str) -> usize {
    STRIPES + stripe(tag)
}
