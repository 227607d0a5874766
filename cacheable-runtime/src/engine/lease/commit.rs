//! Stores a lease's values, each only if its lock still has its token.

use std::time::Duration;

use futures_util::future::join;

use super::Lease;
use super::holdings::Holdings;
use super::value::{CommitStatus, Loaded, Reach};
use crate::engine::miss::record::{KeyRecord, Lock, Stage};
use crate::engine::{Engine, Query};
use crate::error::{Error, ErrorKind};
use crate::list::PerKey;
use crate::runtime::{clock, entry_clock};
use crate::stats::Event;
use crate::store::{Commit, Committed, Extension, Fence, Mark, Writer};
use crate::table::HashMap;

/// A tag is extended while its entry is committed, and may get there this much sooner.
pub(super) const COMMIT_LAG: Duration = Duration::from_millis(250);

impl Lease {
    /// Afterwards each record's value says what has become of it.
    pub(crate) async fn commit(&mut self, queries: &[Query]) {
        if !self.awaiting_tags.is_empty() {
            Box::pin(self.add_result_tags(queries)).await;
        }
        let extensions = self.extensions_of_tags(queries);
        if extensions.is_empty() {
            store(&self.holdings, &mut self.records, queries).await;
        } else {
            Box::pin(self.store_and_extend(queries, &extensions)).await;
        }
        self.answer_waiters(queries).await;
    }

    /// In one round trip, unless the commit is so slow that the tags would end before their entries.
    async fn store_and_extend(&mut self, queries: &[Query], extensions: &[Extension]) {
        let began = clock::now();
        let sent = entry_clock::now();
        let extend = || self.holdings.engine().store.extend(extensions);
        let ((), mut lives) =
            join(store(&self.holdings, &mut self.records, queries), extend()).await;
        if clock::since(began) > COMMIT_LAG {
            lives = extend().await;
        }
        // A marked tag ends early, and nobody is told when. So no copy may outlast it.
        let tags = extensions.iter().map(|extension| extension.name.text());
        let lives = HashMap::from_iter(tags.zip(lives.into_iter().map(|life| life.ok().flatten())));
        for record in &mut self.records {
            let Stage::Loaded(loaded) = &mut record.stage else {
                continue;
            };
            for life in queries[record.position]
                .policy
                .tags
                .iter()
                .filter_map(|tag| lives.get(tag.text()))
            {
                loaded.ends_by(sent + life.unwrap_or_default().min(loaded.life));
            }
        }
    }

    /// What makes the tags outlast their entries. If that fails, those are misses once a tag expires.
    fn extensions_of_tags(&self, queries: &[Query]) -> Vec<Extension> {
        let mut extensions = Vec::new();
        for record in &self.records {
            if let Some((loaded, _)) = fenced(record, Reach::Store) {
                extensions.extend(
                    self.tags
                        .extensions(&queries[record.position], loaded.life + COMMIT_LAG),
                );
            }
        }
        // Each tag once, with the longest life that it needs.
        extensions
            .sort_unstable_by(|a, b| a.name.text().cmp(b.name.text()).then(b.life.cmp(&a.life)));
        extensions.dedup_by(|a, b| a.name == b.name);
        extensions
    }
}

/// A value of this reach, if its token and every tag's version were seen before the body.
pub(super) fn fenced(record: &KeyRecord, reach: Reach) -> Option<(&Loaded, &Fence)> {
    let loaded = record
        .loaded()
        .filter(|loaded| loaded.reach == reach && loaded.has_tag_versions);
    loaded.zip(record.fence.as_ref())
}

async fn store(holdings: &Holdings, records: &mut [KeyRecord], queries: &[Query]) {
    let engine = holdings.engine();
    let with_commit = records.iter_mut().filter_map(|record| {
        let (loaded, fence) = fenced(record, Reach::Store)?;
        let commit = Commit {
            key: record.key.clone(),
            fence: fence.clone(),
            bytes: loaded.entry.bytes().clone(),
            life: loaded.life,
            ends_by: loaded
                .deadline
                .and_then(|deadline| deadline.checked_add(loaded.entry.stale())),
        };
        engine
            .sizes
            .note(&queries[record.position].key, commit.bytes.len());
        Some((record, commit))
    });
    let (sent, commits): (PerKey<_>, PerKey<_>) = with_commit.unzip();
    let changes = engine.store.lineage().changes();
    let asked = entry_clock::now();
    let replies = engine.store.commit(&commits, holdings.writer()).await;
    for (record, reply) in sent.into_iter().zip(replies) {
        let query = &queries[record.position];
        if reply.is_ok() {
            record.lock = Lock::NotHeld;
        }
        record.is_in_outage =
            matches!(&reply, Err(error) if error.kind() == ErrorKind::Unavailable);
        match (holdings.writer(), &reply) {
            (Writer::Load, _) => {}
            // If a failover loses the put, an eviction stands in for it.
            (_, Ok(Committed::Stored { .. })) => {
                let mark = Mark::new(query.entry_name(), holdings.owner(), engine.limits.lease);
                engine.evictions.note_delivery(mark, changes);
            }
            _ => engine.notifications.changed(&query.entry_name()),
        }
        if let Stage::Loaded(loaded) = &mut record.stage {
            if let Ok(Committed::Stored { cut_to: Some(life) }) = reply {
                loaded.ends_by(asked + life.min(loaded.life));
            }
            loaded.status = status_of(engine, query, reply);
            if loaded.is_stored() {
                engine
                    .expiries
                    .note_stored(&query.key, &loaded.entry, loaded.fresh_until);
            }
        }
    }
}

fn status_of(
    engine: &Engine,
    Query { key, .. }: &Query,
    reply: Result<Committed, Error>,
) -> CommitStatus {
    let report = &engine.report;
    match reply {
        Ok(Committed::Stored { cut_to }) => {
            match cut_to {
                Some(life) => {
                    tracing::debug!(%key, ?life, "stored, but only briefly: a writer has marked the key")
                }
                None => tracing::debug!(%key, "stored"),
            }
            CommitStatus::Stored
        }
        Ok(Committed::TokenLost) => {
            report.count(key, Event::RefusedCommit);
            tracing::debug!(%key, "not stored: a write or another load came first, or the lease ran out");
            CommitStatus::Voided
        }
        Ok(Committed::Foreign) => CommitStatus::Failed(report.clash(key)),
        Err(error) => {
            report.store_failure(key, &error);
            CommitStatus::Failed(error)
        }
    }
}
