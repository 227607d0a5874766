//! The values of `local = "only"`, whose entries are local copies and nothing else.
//!
//! The same notifications void them. They have no lock, so the callers in this process share one load
//! through their flight, and the pause after a failed refresh is noted on the copy.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Copies, CopyPermit};
use crate::engine::{Engine, Found, Miss, Query, Subscription, Verdict};
use crate::entry::Entry;
use crate::runtime::clock::FOREVER;
use crate::runtime::entry_clock::{self, Instant};
use crate::table::{HashMap, HashSet};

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

/// For a body that is about to load these: when the marks end of each whose key or tags have any. The store must be
/// asked, since a writer may have begun before this process subscribed.
pub(crate) async fn marked_until(
    engine: &Engine,
    queries: Vec<(usize, &Query)>,
) -> HashMap<usize, Instant> {
    let names_of = |query: &Query| Vec::from_iter(query.tag_names().chain([query.entry_name()]));
    // Without the subscription, nothing is kept anyway.
    if engine.notifications.subscription() != Subscription::Up {
        return queries
            .iter()
            .map(|(at, _)| (*at, entry_clock::now()))
            .collect();
    }
    let names = HashSet::from_iter(queries.iter().flat_map(|(_, query)| names_of(query)));
    let names = Vec::from_iter(names);
    let replies = engine.store.marked_for(&names).await;
    let left = HashMap::from_iter(names.iter().zip(replies));
    let until = |(at, query): &(usize, &Query)| {
        let of_name = |name| left.get(&name)?.clone().unwrap_or(Some(Duration::ZERO));
        let longest = names_of(query).into_iter().filter_map(of_name).max()?;
        Some((*at, entry_clock::now() + longest.min(FOREVER)))
    };
    queries.iter().filter_map(until).collect()
}

/// Returns whether the permit was still valid.
pub(crate) fn keep(copies: &Copies, query: &Query, entry: &Entry, permit: CopyPermit) -> bool {
    let is_kept = copies.keep_entry(query, entry, permit);
    if !is_kept {
        tracing::debug!(key = %query.key, "not stored: a write came first, or this process cannot hear of evictions");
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
