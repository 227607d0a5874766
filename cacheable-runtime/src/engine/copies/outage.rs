//! The values that a process keeps for `outage_ttl` while Redis is down.
//!
//! They are copies like those of `local`, so this process's own writes void them. But nothing tells
//! it of other processes' writes, which is why they are brief, and are read only after a lookup has failed.

use std::time::Duration;

use super::{Copies, Stamp};
use crate::engine::lookup::verdict::Found;
use crate::engine::query::Query;
use crate::entry::Entry;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::entry_clock;

pub(crate) struct OutageCopies {
    ttl: Duration,
    pub(crate) copies: Copies,
}

impl OutageCopies {
    pub(crate) fn new(ttl: Duration, memory_limit: usize) -> Self {
        let copies = Copies::new(memory_limit);
        copies.trust_until(clock::now() + FOREVER);
        Self { ttl, copies }
    }

    pub(crate) fn get(&self, query: &Query) -> Option<Found> {
        let copy = self.copies.fresh(&query.key, self.ttl, |_| true)?;
        let entry = copy.get().downcast_ref::<Entry>()?.clone();
        query.check(&entry).ok()?;
        Some(Found::kept_here(entry, None))
    }

    /// Returns `false` if a write has come since `body_began`, or Redis is back, or the time is up.
    pub(crate) fn keep(
        &self,
        query: &Query,
        entry: &Entry,
        fresh: Duration,
        (body_began, at): (Stamp, entry_clock::Instant),
    ) -> bool {
        let permit = body_began.permit(at + fresh.min(self.ttl));
        self.copies.keep_entry(query, entry, permit)
    }
}
