//! Gives each value of a lease, stored or not, to the waiters in this process for whom it is recent enough.
//! The later ones get a stored entry from the store.

use std::time::Duration;

use super::commit::fenced;
use super::value::{CommitStatus, Loaded, Reach};
use super::{BodyStart, Lease};
use crate::engine::copies::local_only;
use crate::engine::flight::moment::Moment;
use crate::engine::miss::record::Stage;
use crate::engine::{Engine, Found, Query};
use crate::policy::Home;
use crate::store::{Condition, Extension};
use crate::table::HashMap;

impl Lease {
    pub(super) async fn answer_waiters(&mut self, queries: &[Query]) {
        // A put has no waiters of its own.
        let Some(body) = self.body else { return };
        let mut confirmed = self.confirm_unstored(queries).await;
        let engine = self.holdings.engine();
        for record in &mut self.records {
            let Stage::Loaded(loaded) = &mut record.stage else {
                continue;
            };
            let Some(load) = record.load.take() else {
                continue;
            };
            let query = &queries[record.position];
            let before_keeping = load.next_moment();
            let is_kept = loaded.reach >= Reach::Process
                && (body.keep_local_only(engine, query, loaded)
                    || record.is_in_outage && body.keep_in_outage(engine, query, loaded));
            let found = Found {
                may_lag: is_kept,
                ..loaded.found(record.is_in_outage)
            };
            // Whoever had arrived by then could as well have read a value that is kept.
            let recent_until = is_kept
                .then_some(before_keeping)
                .or(confirmed.remove(&record.position));
            load.finish(found, recent_until);
        }
    }

    /// Asks whether the values that are too large to store still have their tokens and tag versions. One that
    /// has is recent enough for every caller that has arrived by now, unless it has parts or tags of its own. Returns that
    /// moment for the position of each.
    async fn confirm_unstored(&self, queries: &[Query]) -> HashMap<usize, Moment> {
        let engine = self.holdings.engine();
        let mut confirmed = HashMap::default();
        let mut checks = Vec::new();
        let mut position_of_check = Vec::new();
        for record in &self.records {
            let query = &queries[record.position];
            if let Some((loaded, fence)) = fenced(record, Reach::Waiters)
                && !loaded.entry.is_tracked()
                && loaded.entry.tags().count() == query.policy.tags.len()
                && let Some(now) = record.load.as_ref().map(|load| load.next_moment())
                && !engine.has_queued_eviction(query)
            {
                // An extension that adds no life only tells whether the token is there.
                let lock = Extension {
                    name: query.entry_name(),
                    token: fence.token.clone(),
                    life: Duration::ZERO,
                    condition: Condition::Always,
                };
                checks.extend(self.tags.extensions(query, Duration::ZERO).chain([lock]));
                position_of_check.resize(checks.len(), record.position);
                confirmed.insert(record.position, now);
            }
        }
        if !checks.is_empty() {
            let replies = engine.store.extend(&checks).await;
            for (position, reply) in position_of_check.into_iter().zip(replies) {
                if !matches!(reply, Ok(Some(_))) {
                    confirmed.remove(&position);
                }
            }
        }
        confirmed
    }
}

impl BodyStart {
    fn keep_local_only(self, engine: &Engine, query: &Query, loaded: &mut Loaded) -> bool {
        let Some(stamp) = self.stamp.filter(|_| query.policy.home == Home::Process) else {
            return false;
        };
        let permit = stamp.permit(loaded.fresh_until);
        let is_kept = local_only::keep(engine.copies(), query, &loaded.entry, permit);
        loaded.status = if is_kept {
            engine
                .expiries
                .note_stored(&query.key, &loaded.entry, loaded.fresh_until);
            CommitStatus::KeptHere
        } else {
            CommitStatus::Voided
        };
        is_kept
    }

    /// If the cache has an `outage_ttl`.
    fn keep_in_outage(self, engine: &Engine, query: &Query, loaded: &Loaded) -> bool {
        let copies = engine.notifications.outage_copies.as_ref();
        let fresh = loaded.life - loaded.entry.stale();
        copies
            .zip(self.outage_stamp)
            .is_some_and(|(copies, began)| copies.keep(query, &loaded.entry, fresh, began))
    }
}
