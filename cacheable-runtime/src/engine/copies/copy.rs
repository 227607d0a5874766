//! One value that this process keeps.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64};

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::changes::NameHash;
use crate::entry::{AnyValue, Entry, Part};
use crate::key::Key;
use crate::origin::Fact;

/// What a copy costs besides its value and names: table slots, their slack, and allocations.
const OVERHEAD: usize = 376;

/// Nanoseconds since the cache was made: half the size of an `Instant`, and quicker to compare.
/// A paused clock can be earlier than that.
pub(super) type Nanos = i64;

pub(crate) struct LocalCopy {
    pub(super) value: CopyValue,
    pub(crate) version: u32,
    pub(crate) lists_all_parts: bool,
    /// Most have one, which says whose entry it is.
    pub(crate) facts: SmallVec<[Fact; 1]>,
    /// How many changes there had been when it was last known to be current.
    pub(super) checked: AtomicU64,
    pub(super) made: Nanos,
    pub(super) fresh_until: Nanos,
    /// When the reader that made it has no more use for it.
    pub(super) ends: Nanos,
    /// For a value of `local = "only"`: the end of the pause after a failed refresh.
    pub(super) cools_down_until: AtomicI64,
    /// Boxed, because most copies have none, and a hit is as slow as the memory that it touches.
    names: Option<Box<Names>>,
    pub(super) weight: u32,
}

struct Names {
    tags: Box<[SmolStr]>,
    /// Of its tags and its parts.
    hashes: Box<[NameHash]>,
}

/// Shared, so that the user's `Clone`, which may block, runs under no lock.
#[derive(Clone)]
pub(crate) struct CopyValue {
    /// `None` only while it is dropped.
    value: Option<Arc<AnyValue>>,
    pub(crate) is_absence: bool,
}

impl LocalCopy {
    /// `value` takes about `footprint` bytes, and was made from `entry`.
    pub(super) fn new(key: &Key, entry: &Entry, value: Arc<AnyValue>, footprint: usize) -> Self {
        let tags = Box::from_iter(entry.tags().map(|(tag, _)| SmolStr::from(tag)));
        let hashes = Box::from_iter(entry.depends_on().map(|part| match part {
            Part::Entry { key, .. } => NameHash::of_key(key),
            Part::Tag { tag, .. } => NameHash::of_tag(tag),
        }));
        let facts = SmallVec::from_iter(entry.facts());
        let texts = key.text().len() + tags.iter().map(SmolStr::len).sum::<usize>();
        let lists = size_of_val(&*facts) + size_of_val(&*tags) + size_of_val(&*hashes);
        Self {
            value: CopyValue {
                value: Some(value),
                is_absence: entry.is_absence(),
            },
            version: entry.version(),
            lists_all_parts: entry.lists_all_parts(),
            facts,
            checked: AtomicU64::new(0),
            made: 0,
            fresh_until: 0,
            ends: 0,
            cools_down_until: Nanos::MIN.into(),
            names: (!hashes.is_empty()).then(|| Box::new(Names { tags, hashes })),
            weight: (OVERHEAD + footprint + texts + lists)
                .try_into()
                .unwrap_or(u32::MAX),
        }
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = &str> {
        let tags = self.names.iter().flat_map(|names| &names.tags);
        tags.map(SmolStr::as_str)
    }

    pub(crate) fn stands_alone(&self) -> bool {
        self.names.is_none()
    }

    /// The names besides its key whose change voids it.
    #[inline]
    pub(super) fn depends_on(&self) -> &[NameHash] {
        self.names.as_ref().map_or(&[], |names| &names.hashes)
    }
}

impl CopyValue {
    /// The caller's own type, or an [`Entry`].
    #[inline]
    pub(crate) fn get(&self) -> &AnyValue {
        self.value.as_deref().unwrap_or(&())
    }
}

/// Whichever call makes room drops a copy, and a panic in another function's value must not fail it.
impl Drop for CopyValue {
    #[inline]
    fn drop(&mut self) {
        let value = self.value.take();
        _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    }
}
