//! Reads entries, and judges everything about them that does not depend on the caller's type.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Engine, Query};
use crate::entry::Entry;
use crate::error::Error;
use crate::key::Key;
use crate::local::Stamp;
use crate::policy::{FOREVER, Policy};
use crate::store::{Name, Record, Rejected};

pub(crate) type Lookups = SmallVec<[Lookup; 1]>;

pub(crate) enum Lookup {
    Fresh(Found),
    /// Past its `ttl`, and within the reader's `stale`.
    Stale(Found),
    Missed(Miss),
}

pub(crate) struct Found {
    pub(crate) entry: Entry,
    /// What a local copy of it must respect. `None` if none may be made.
    pub(crate) keep: Option<(Stamp, Instant)>,
}

/// The entries that one reply or one run of a body gave, for the callers that waited for it.
#[derive(Clone)]
pub(crate) struct Harvest(Arc<HashMap<SmolStr, Entry>>);

impl Harvest {
    pub(super) fn new<'e>(entries: impl IntoIterator<Item = (&'e Query, &'e Entry)>) -> Self {
        let entries = entries
            .into_iter()
            .map(|(query, entry)| (query.key.text().clone(), entry.clone()));
        Self(Arc::new(entries.collect()))
    }

    pub(crate) fn get(&self, query: &Query) -> Option<Found> {
        let entry = self.0.get(query.key.text())?;
        mismatch(&query.policy, entry).is_none().then(|| Found {
            entry: entry.clone(),
            keep: None,
        })
    }
}

#[derive(Clone)]
pub(crate) enum Miss {
    Seen(Rejected),
    /// The store cannot be used for this key: it failed, the key is foreign, or this process has
    /// an eviction of it that is still undelivered.
    Blind(Option<Error>),
}

/// When a command was sent, which is the latest that its reply is sure to be true for.
#[derive(Clone, Copy)]
pub(super) struct Sent(pub(super) Option<(Stamp, Instant)>);

/// What the store said, not yet judged.
struct Reading {
    /// One for each query.
    records: SmallVec<[Parsed; 1]>,
    versions: Versions,
    sent: Sent,
}

/// An entry with its remaining life, if that was asked for.
type Parsed = Result<(Entry, Option<Duration>), Miss>;

/// A tag that is not here was not read. `Err(None)` is one whose eviction is queued.
type Versions = HashMap<SmolStr, Result<Option<Record>, Option<Error>>>;

impl Reading {
    fn lacks_life(&self) -> bool {
        let mut entries = self.records.iter().flatten();
        entries.any(|(entry, life)| life.is_none() && !entry.stale().is_zero())
    }

    fn unread_tags(&self) -> impl Iterator<Item = &str> {
        let tags = self
            .records
            .iter()
            .flatten()
            .flat_map(|(entry, _)| entry.tags());
        tags.map(|(tag, _)| tag)
            .filter(|tag| !self.versions.contains_key(*tag))
    }

    fn note_versions(
        &mut self,
        tags: &[Name],
        replies: impl IntoIterator<Item = Result<Option<Record>, Error>>,
    ) {
        for (tag, reply) in tags.iter().zip(replies) {
            self.versions
                .insert(tag.text().clone(), reply.map_err(Some));
        }
    }
}

impl Miss {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self::Seen(Rejected::entry(entry.bytes(), None))
    }

    pub(crate) fn of_any() -> Self {
        Self::Seen(Rejected::Everything)
    }

    pub(crate) fn of_stale(entry: &Entry) -> Self {
        Self::Seen(Rejected::entry(entry.bytes(), Some(entry.stale())))
    }
}

impl Engine {
    /// One round trip, unless an entry has a tag or a stale window that its reader does not.
    pub(crate) async fn lookup(&self, queries: &[&Query]) -> Lookups {
        let timed = queries
            .iter()
            .any(|query| query.policy.needs_remaining_life());
        let rest = {
            let reading = self.read(queries, timed).await;
            if reading.lacks_life() || reading.unread_tags().next().is_some() {
                Box::pin(self.complete(queries, reading))
            } else {
                return self.judge(queries, reading);
            }
        };
        rest.await
    }

    /// Judges entries that came with a reply to something else, like those of any lookup.
    pub(super) async fn examine(
        &self,
        queries: &[&Query],
        records: Vec<Record>,
        sent: Sent,
    ) -> Lookups {
        let records = queries
            .iter()
            .zip(records)
            .map(|(query, record)| parse(query, Some(record)));
        let reading = Reading {
            records: records.collect(),
            versions: Versions::default(),
            sent,
        };
        Box::pin(self.complete(queries, reading)).await
    }

    async fn read(&self, queries: &[&Query], timed: bool) -> Reading {
        let sent = self.sending(queries);
        // Asked before sending: afterwards, the eviction may have gone out behind the read.
        let blocked = Vec::from_iter((0..queries.len()).filter(|&at| self.is_blocked(queries[at])));
        let names = names_of(queries);
        let mut replies = self.store.lookup(&names, timed).await.into_iter();
        let mut reading = Reading {
            records: SmallVec::with_capacity(queries.len()),
            versions: Versions::default(),
            sent,
        };
        for ((at, query), reply) in queries.iter().enumerate().zip(&mut replies) {
            reading.records.push(match reply {
                Err(error) => Err(self.blind(query, error)),
                Ok(_) if blocked.binary_search(&at).is_ok() => Err(self.blocked(query)),
                Ok(record) => parse(query, record),
            });
        }
        // A blocked query's tag may be queued for eviction, and another's entry may have it too.
        if blocked.is_empty() {
            reading.note_versions(&names[queries.len()..], replies);
        }
        reading
    }

    /// Reads what the entries turned out to need.
    async fn complete(&self, queries: &[&Query], mut reading: Reading) -> Lookups {
        if reading.lacks_life() {
            reading = self.read(queries, true).await;
        }
        let mut tags = Vec::from_iter(HashSet::from_iter(
            reading.unread_tags().map(|tag| Name::Tag(tag.into())),
        ));
        for tag in tags.extract_if(.., |tag| self.backlog.holds_any([tag.clone()])) {
            reading.versions.insert(tag.text().clone(), Err(None));
        }
        if !tags.is_empty() {
            reading.note_versions(&tags, self.store.lookup(&tags, false).await);
        }
        self.judge(queries, reading)
    }

    pub(super) fn sending(&self, queries: &[&Query]) -> Sent {
        let local = queries.iter().any(|query| query.policy.local);
        Sent(local.then(|| (self.copies().stamp(), Instant::now())))
    }

    pub(super) fn is_blocked(&self, query: &Query) -> bool {
        if self.backlog.is_empty() {
            return false;
        }
        let tags = query
            .policy
            .tags
            .iter()
            .map(|tag| Name::Tag(tag.text().clone()));
        self.backlog
            .holds_any(tags.chain([Name::Entry(query.key.text().clone())]))
    }

    pub(super) fn blocked(&self, query: &Query) -> Miss {
        tracing::debug!(key = %query.key, "miss: an eviction of the key or its tag is still queued");
        Miss::Blind(None)
    }

    pub(super) fn blind(&self, query: &Query, error: Error) -> Miss {
        self.report_failure(&query.key, &error);
        Miss::Blind(Some(error))
    }

    #[inline]
    fn judge(&self, queries: &[&Query], reading: Reading) -> Lookups {
        let mut lookups = Lookups::with_capacity(queries.len());
        for (query, record) in queries.iter().zip(reading.records) {
            let lookup = record.and_then(|(entry, life)| {
                self.check_tags(query, &entry, &reading.versions)?;
                check_age(query, entry, life, reading.sent)
            });
            lookups.push(lookup.unwrap_or_else(Lookup::Missed));
        }
        lookups
    }

    fn check_tags(&self, query: &Query, entry: &Entry, versions: &Versions) -> Result<(), Miss> {
        entry.tags().try_for_each(|(tag, version)| match versions.get(tag) {
            Some(Ok(Some(current))) if current.is_version(version) => Ok(()),
            Some(Err(Some(error))) => Err(self.blind(query, error.clone())),
            Some(Err(None)) => Err(self.blocked(query)),
            _ => {
                tracing::debug!(key = %query.key, tag, "miss: a tag of the entry was evicted or has expired");
                Err(Miss::of(entry))
            }
        })
    }
}

/// The entries, then each distinct tag.
#[inline]
fn names_of(queries: &[&Query]) -> SmallVec<[Name; 2]> {
    let mut names = SmallVec::with_capacity(queries.len());
    let mut tags = Vec::new();
    for Query { key, policy } in queries {
        names.push(Name::Entry(key.text().clone()));
        tags.extend(policy.tags.iter().map(Key::text));
    }
    tags.sort_unstable();
    tags.dedup();
    for tag in tags {
        names.push(Name::Tag(tag.clone()));
    }
    names
}

#[inline]
fn parse(Query { key, policy }: &Query, record: Option<Record>) -> Parsed {
    let Some(Record { bytes, life }) = record else {
        tracing::debug!(%key, "miss: there is no entry");
        return Err(Miss::Seen(Rejected::Nothing));
    };
    let entry = Entry::parse(bytes).map_err(|bytes| {
        tracing::debug!(%key, "miss: the key holds a damaged entry, or one of a format that this build lacks");
        Miss::Seen(Rejected::entry(&bytes, None))
    })?;
    if let Some(reason) = mismatch(policy, &entry) {
        tracing::debug!(%key, "miss: {reason}");
        return Err(Miss::of(&entry));
    }
    Ok((entry, life))
}

/// Why an entry was not written for a reader with this policy.
fn mismatch(policy: &Policy, entry: &Entry) -> Option<&'static str> {
    if entry.version() != policy.version {
        return Some("the entry has another `version`");
    }
    let has_tags = policy
        .tags
        .iter()
        .all(|own| entry.tags().any(|(tag, _)| tag == own.text()));
    (!has_tags).then_some("the entry lacks one of this reader's tags")
}

#[inline]
fn check_age(
    query: &Query,
    entry: Entry,
    life: Option<Duration>,
    Sent(sent): Sent,
) -> Result<Lookup, Miss> {
    let life = life.map(|life| life.min(2 * FOREVER));
    let overdue = life
        .and_then(|life| entry.stale().checked_sub(life))
        .filter(|_| !entry.stale().is_zero());
    match overdue {
        None => {
            let keep = sent
                .zip(life)
                .map(|((stamp, at), life)| (stamp, at + (life - entry.stale())));
            Ok(Lookup::Fresh(Found { entry, keep }))
        }
        Some(overdue) if overdue < query.policy.stale => {
            Ok(Lookup::Stale(Found { entry, keep: None }))
        }
        Some(_) => {
            tracing::debug!(key = %query.key, "miss: the entry is past its `ttl`");
            Err(Miss::of_stale(&entry))
        }
    }
}
