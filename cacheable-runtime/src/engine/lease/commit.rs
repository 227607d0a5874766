//! Storing values under a lease.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Lease;
use crate::engine::{Found, Harvest, Query};
use crate::entry::{Content, Entry};
use crate::error::Error;
use crate::key::Key;
use crate::stats::Event;
use crate::store::{Commit, Committed, Extension, Name, Token, Writer};

/// A value that is ready to be stored.
pub(crate) struct Draft {
    pub(crate) content: Content,
    pub(crate) fresh: Duration,
    pub(crate) stale: Duration,
}

/// A draft with its header, and how long the store is to keep it.
struct Sealed<'q> {
    query: &'q Query,
    entry: Entry,
    life: Duration,
}

impl Lease {
    /// Stores each draft whose fence still stands, and returns those entries. Stored or not, all go
    /// to the callers that wait for them in this process.
    pub(crate) async fn commit(
        mut self,
        drafts: Vec<(&Query, Draft)>,
        writer: Writer,
    ) -> Vec<Found> {
        self.stop_clock();
        let sealed = Vec::from_iter(
            drafts
                .into_iter()
                .map(|(query, draft)| self.seal(query, &draft)),
        );
        let (mut stored, commits): (Vec<_>, Vec<_>) = sealed
            .iter()
            .filter_map(|sealed| Some((sealed, self.fence(sealed)?)))
            .unzip();
        let sent_at = Instant::now();
        let mut replies = self.engine.store.commit(&commits, writer).await.into_iter();
        stored.retain(|sealed| {
            replies
                .next()
                .is_some_and(|reply| self.conclude(sealed.query, reply, writer))
        });
        self.share(&sealed);
        self.outlive_entries(&stored).await;
        let found = |Sealed { entry, life, .. }: &Sealed| Found {
            entry: entry.clone(),
            keep: self
                .sent
                .0
                .map(|(stamp, _)| (stamp, sent_at + (*life - entry.stale()))),
        };
        stored.into_iter().map(found).collect()
    }

    fn seal<'q>(&self, query: &'q Query, draft: &Draft) -> Sealed<'q> {
        let version = |tag| self.versions.get(tag).map_or("", Token::as_str);
        let tags = query
            .policy
            .tags
            .iter()
            .map(|tag| (tag.text().as_str(), version(tag.text())));
        let entry = Entry::build(&draft.content, query.policy.version, draft.stale, tags);
        Sealed {
            query,
            entry,
            life: draft.fresh + draft.stale,
        }
    }

    /// `None` unless the token and every tag's version were seen before the body.
    fn fence(&self, Sealed { query, entry, life }: &Sealed) -> Option<Commit> {
        let key = query.key.text().clone();
        let token = self.tokens.get(&key)?.clone();
        let is_pinned = |tag: &Key| self.versions.contains_key(tag.text());
        query.policy.tags.iter().all(is_pinned).then(|| Commit {
            key,
            token,
            bytes: entry.bytes().clone(),
            life: *life,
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
        let audience = &self.engine.audience;
        match writer {
            Writer::Put => audience.changed(&Name::Entry(key.text().clone())),
            // Those waiters are woken when they have the value.
            Writer::Load if self.loads.contains_key(key.text()) => {}
            Writer::Load => audience.flights.wake(key.text()),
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

    fn share(&mut self, sealed: &[Sealed]) {
        let harvest = Harvest::new(sealed.iter().map(|sealed| (sealed.query, &sealed.entry)));
        for Sealed { query, .. } in sealed {
            if let Some(load) = self.loads.remove(query.key.text()) {
                load.finish(&harvest);
            }
        }
    }

    /// If this fails, the entries turn into misses when their tags expire.
    async fn outlive_entries(&self, stored: &[&Sealed<'_>]) {
        let mut tag_lives = HashMap::<_, Duration>::default();
        for Sealed { query, life, .. } in stored {
            for tag in &query.policy.tags {
                let longest = tag_lives.entry(tag.text()).or_default();
                *longest = (*life).max(*longest);
            }
        }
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
