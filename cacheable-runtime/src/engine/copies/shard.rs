//! A share of the copies, under one lock and one limit.

use quick_cache::unsync::Cache;
use quick_cache::{Lifecycle, Weighter};
use smol_str::SmolStr;

use super::LocalCopy;
use crate::runtime::Hasher;

/// A full shard is swept each time this share of it has been added. That is less than the 3% which the table leaves to newcomers.
const SWEEPS_PER_FILL: u64 = 64;

#[repr(align(128))]
pub(super) struct Shard {
    pub(super) copies: Cache<SmolStr, LocalCopy, BySize, Hasher, CollectEvicted>,
    /// Removed on the library's thread, which runs no `Drop` of the user's. The next caller that adds
    /// a copy drops them, so they stay within the limit.
    pub(super) removed: Vec<LocalCopy>,
    added_since_sweep: u64,
}

impl Shard {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            copies: Cache::with(limit as u64, BySize, Hasher::default(), CollectEvicted),
            removed: Vec::new(),
            added_since_sweep: 0,
        }
    }

    /// The table knows nothing of expiry, and would keep copies that were once popular in place of new ones. So those that
    /// have ended go first. Whatever makes room is added to `unwanted`, to be dropped outside the lock.
    pub(super) fn insert(
        &mut self,
        key: SmolStr,
        copy: LocalCopy,
        has_ended: impl Fn(&LocalCopy) -> bool,
        unwanted: &mut Vec<LocalCopy>,
    ) {
        let copies = &mut self.copies;
        let weight = u64::from(copy.weight);
        self.added_since_sweep += weight;
        let step = copies.capacity() / SWEEPS_PER_FILL;
        let is_nearly_full = copies.weight() + weight + 2 * step > copies.capacity();
        if is_nearly_full && self.added_since_sweep >= step {
            self.added_since_sweep = 0;
            let ended = copies.iter().filter(|(_, copy)| has_ended(copy));
            for key in Vec::from_iter(ended.map(|(key, _)| key.clone())) {
                unwanted.extend(copies.remove(&key).map(|(_, copy)| copy));
            }
        }
        copies.insert_with_lifecycle(key, copy, unwanted);
    }
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<SmolStr, LocalCopy> for BySize {
    fn weight(&self, _: &SmolStr, copy: &LocalCopy) -> u64 {
        copy.weight.into()
    }
}

#[derive(Clone)]
pub(super) struct CollectEvicted;

impl Lifecycle<SmolStr, LocalCopy> for CollectEvicted {
    type RequestState = Vec<LocalCopy>;

    fn on_evict(&self, evicted: &mut Vec<LocalCopy>, _: SmolStr, copy: LocalCopy) {
        evicted.push(copy);
    }
}
