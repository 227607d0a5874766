//! The values of `local = "only"`, whose entries are local copies and nothing else.
//!
//! The same notifications void them. They have no lock, so the callers in this process share one load
//! through their flight, and the pause after a failed refresh is noted on the copy.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Copies, CopyPermit};
use crate::engine::{Engine, Found, Miss, Query, Verdict};
use crate::entry::Entry;
use crate::key::Key;
use crate::runtime::entry_clock;

pub(crate) fn find(engine: &Engine, query: &Query) -> Result<Verdict, Miss> {
    let copies = engine.copies();
    let kept = copies.read(query.key.text(), |copy, _| {
        let entry = copy.value.get().downcast_ref::<Entry>()?;
        Some((entry.clone(), copies.instant(copy.fresh_until)))
    });
    let verdict = kept.and_then(|(entry, fresh_until)| {
        if let Err(unsuitable) = query.check(&entry) {
            unsuitable.report(&engine.report, &query.key);
            return None;
        }
        let stale = entry.stale().min(query.policy.stale);
        let found = Found::kept_here(entry, Some(fresh_until));
        match entry_clock::now().checked_duration_since(fresh_until) {
            None => Some(Verdict::Fresh(found)),
            Some(overdue) => (overdue < stale).then_some(Verdict::Stale(found)),
        }
    });
    verdict.ok_or_else(|| {
        tracing::debug!(key = %query.key, "miss: this process has no current copy");
        // Without its subscription, a process can keep nothing.
        let failure = engine.notifications.failure.lock().clone();
        failure.map_or(Miss::NoCopy, Miss::of_error)
    })
}

/// Returns whether the permit was still valid.
pub(crate) fn keep(copies: &Copies, key: &Key, entry: &Entry, permit: CopyPermit) -> bool {
    let is_kept = copies.keep_entry(key, entry, permit);
    if !is_kept {
        tracing::debug!(%key, "not stored: a write came first, or this process cannot hear of evictions");
    }
    is_kept
}

/// A refresh has failed, and the next must wait.
pub(crate) fn cool_down(copies: &Copies, key: &str, pause: Duration) {
    let until = copies.nanos(entry_clock::now() + pause);
    copies.read(key, |copy, _| {
        Some(copy.cools_down_until.swap(until, SeqCst))
    });
}

pub(crate) fn is_cooling_down(copies: &Copies, key: &str) -> bool {
    copies.read(key, |copy, now| {
        Some(now < copy.cools_down_until.load(SeqCst))
    }) == Some(true)
}
