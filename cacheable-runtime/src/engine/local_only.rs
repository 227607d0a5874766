//! Looks up the values of `local = "only"`.
//!
//! Their entries are local copies and nothing else, so the same notifications void them. A miss is
//! resolved as if the store could not be used: the callers in this process share one load, without a lock.

use super::query::Query;
use super::state::Engine;
use super::verdict::{Found, Miss, Verdict};
use crate::entry::Entry;
use crate::runtime::entry_clock::{self};

impl Engine {
    pub(super) fn look_up_here(&self, query: &Query) -> Verdict {
        let kept = self
            .copies()
            .read_overdue(query.key.text(), |copy, fresh_until| {
                Some((copy.value.downcast_ref::<Entry>()?.clone(), fresh_until))
            });
        let verdict = kept.and_then(|(entry, fresh_until)| {
            let suits = query.check(&entry);
            suits
                .inspect_err(|unsuitable| unsuitable.report(&self.report, &query.key))
                .ok()?;
            let stale = entry.stale().min(query.policy.stale);
            let found = Found::kept_here(entry, Some(fresh_until));
            match entry_clock::now().checked_duration_since(fresh_until) {
                None => Some(Verdict::Fresh(found)),
                Some(overdue) => (overdue < stale).then_some(Verdict::Stale(found)),
            }
        });
        verdict.unwrap_or_else(|| {
            tracing::debug!(key = %query.key, "miss: this process has no current copy");
            Verdict::Missed(Miss::StoreUnusable(
                self.notifications.failure.lock().clone(),
            ))
        })
    }
}
