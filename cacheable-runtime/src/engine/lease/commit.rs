//! Storing values under a lease.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Lease;
use crate::engine::{Found, Query};
use crate::entry::{Content, Entry};
use crate::error::Error;
use crate::stats::Event;
use crate::store::{Commit, Committed, Extension, Name, Token, Writer};

/// A value that is ready to be stored.
pub(crate) struct Draft {
    pub(crate) content: Content,
    pub(crate) fresh: Duration,
    pub(crate) stale: Duration,
}

impl Lease {
    /// Stores each draft whose fence still stands, and returns what was stored. The first query's
    /// value also goes to its waiters here, stored or not.
    pub(crate) async fn commit(
        mut self,
        drafts: Vec<(&Query, Option<Draft>)>,
        writer: Writer,
    ) -> Vec<Option<Found>> {
        self.stop_clock();
        let entries = Vec::from_iter(
            drafts
                .iter()
                .map(|(query, draft)| Some(self.seal(query, draft.as_ref()?))),
        );
        let (places, commits): (Vec<usize>, Vec<_>) = drafts
            .iter()
            .zip(&entries)
            .enumerate()
            .filter_map(|(place, ((query, draft), entry))| {
                Some((place, self.fence(query, draft.as_ref()?, entry.as_ref()?)?))
            })
            .unzip();
        let sent_at = Instant::now();
        let replies = self.engine.store.commit(&commits, writer).await;

        let mut stored = Vec::from_iter(drafts.iter().map(|_| None));
        let mut tag_lives = HashMap::<_, Duration>::default();
        for ((place, commit), reply) in places.into_iter().zip(commits).zip(replies) {
            let query = drafts[place].0;
            if self.conclude(query, reply, writer)
                && let Some(entry) = entries[place].clone()
            {
                for tag in &query.policy.tags {
                    let life = tag_lives.entry(tag.text()).or_default();
                    *life = commit.life.max(*life);
                }
                let keep = self
                    .sent
                    .0
                    .map(|(stamp, _)| (stamp, sent_at + (commit.life - entry.stale())));
                stored[place] = Some(Found { entry, keep });
            }
        }
        if let Some(Some(entry)) = entries.first()
            && let Some(load) = self.load.take()
        {
            load.finish(entry);
        }
        self.outlive_entries(tag_lives).await;
        stored
    }

    fn seal(&self, Query { policy, .. }: &Query, draft: &Draft) -> Entry {
        let version = |tag| self.versions.get(tag).map_or("", Token::as_str);
        let tags = policy
            .tags
            .iter()
            .map(|tag| (tag.text().as_str(), version(tag.text())));
        Entry::build(&draft.content, policy.version, draft.stale, tags)
    }

    /// `None` unless the token and every tag's version were seen before the body.
    fn fence(&self, query: &Query, draft: &Draft, entry: &Entry) -> Option<Commit> {
        let key = query.key.text().clone();
        let token = self.tokens.get(&key)?.clone();
        let has_versions = query
            .policy
            .tags
            .iter()
            .all(|tag| self.versions.contains_key(tag.text()));
        has_versions.then(|| Commit {
            key,
            token,
            bytes: entry.bytes().clone(),
            life: draft.fresh + draft.stale,
        })
    }

    /// Tells those who should know how a commit went, and returns whether it stored.
    fn conclude(
        &mut self,
        Query { key, .. }: &Query,
        reply: Result<Committed, Error>,
        writer: Writer,
    ) -> bool {
        if reply.is_ok() {
            self.locks.remove(key.text());
        }
        match writer {
            Writer::Put => self
                .engine
                .audience
                .changed(&Name::Entry(key.text().clone())),
            // With a load attached, its waiters are woken when they have its value.
            Writer::Load
                if self
                    .load
                    .as_ref()
                    .is_some_and(|load| load.is_for(key.text())) => {}
            Writer::Load => self.engine.audience.flights.wake(key.text()),
        }
        match &reply {
            Ok(Committed::Stored) => tracing::debug!(%key, "stored"),
            Ok(Committed::TokenLost) => {
                self.engine.counters.count(key, Event::RefusedCommit);
                tracing::debug!(%key, "not stored: a write or another load came first, or the lease ran out");
            }
            Ok(Committed::Foreign) => self.engine.report_clash(key),
            Err(error) => self.engine.report_failure(key, error),
        }
        matches!(reply, Ok(Committed::Stored))
    }

    /// If this fails, the entries turn into misses when their tags expire.
    async fn outlive_entries(&self, tag_lives: HashMap<&SmolStr, Duration>) {
        let extension = |(tag, life): (&SmolStr, _)| {
            Some(Extension {
                name: Name::Tag(tag.clone()),
                token: self.versions.get(tag)?.clone(),
                life,
            })
        };
        let extensions = Vec::from_iter(tag_lives.into_iter().filter_map(extension));
        if !extensions.is_empty() {
            self.engine.store.extend(&extensions).await;
        }
    }
}
