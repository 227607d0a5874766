//! Looks keys up: in this process's copies, and in the store together with their tags and parts.

use std::time::Duration;

use smallvec::SmallVec;

use super::heads::{Head, Heads};
use super::query::Query;
use super::state::Engine;
use super::verdict::{self, Found, Miss, Parsed, Sent, Verdict};
use crate::entry::{Entry, Part};
use crate::error::Error;
use crate::list::PerKey;
use crate::local::{LocalCopy, Stamp};
use crate::runtime::entry_clock;
use crate::store::{ExpectedSize, Life, Name, Record};
use crate::table::HashSet;

/// One for each query, in order.
pub(crate) type Verdicts = PerKey<Verdict>;

/// What the store said, not yet judged.
struct Reading {
    /// One for each query.
    entries: PerKey<Parsed>,
    heads: Heads,
    sent: Option<Sent>,
}

impl Engine {
    /// Calls `read` with the local copy of a key, if there is one that this reader may have.
    #[inline]
    pub(crate) fn read_copy<T>(
        &self,
        query: &Query,
        read: impl FnOnce(&LocalCopy) -> Option<T>,
    ) -> Option<T> {
        self.copies().read(&query.key, query.policy.local, |copy| {
            query.check(copy).ok().and_then(|()| read(copy))
        })
    }

    /// What this process has kept of a key, if `miss` is due to an outage.
    pub(crate) fn kept_in_outage(&self, query: &Query, miss: &Miss) -> Option<Found> {
        miss.outage()
            .and(self.notifications.outage_copies.as_ref())?
            .get(query)
    }

    /// Waits for the first try at subscribing, so that the first lookup can already fill a copy.
    pub(crate) async fn prepare_copies(&self) {
        self.interest_of_copies
            .get_or_init(|| self.notifications.add_interest());
        self.listen();
        let _hold = entry_clock::hold();
        self.notifications.first_attempt().await;
    }

    /// One round trip, unless an entry has parts, or a tag or a stale window that its reader does not.
    /// With `needs_life`, each entry comes with when it stops being fresh.
    pub(crate) async fn lookup(&self, queries: &[&Query], needs_life: bool) -> Verdicts {
        if queries
            .first()
            .is_some_and(|query| query.policy.is_local_only)
        {
            return queries
                .iter()
                .map(|query| self.look_up_here(query))
                .collect();
        }
        let life = queries.iter().map(|query| query.life()).fold(
            if needs_life {
                Life::Exact
            } else {
                Life::Unread
            },
            Life::max,
        );
        // In a block, so that the future of a hit does not hold the reading twice.
        let rest = {
            let reading = self.read(queries, life).await;
            if reading.is_complete() {
                return self.judge(queries, reading);
            }
            Box::pin(self.complete(queries, reading))
        };
        rest.await
    }

    /// The same for one key that has no tags and keeps no copy. Most hits are such, and this spares them the lists.
    pub(crate) async fn lookup_plain(&self, query: &Query) -> Verdicts {
        let is_queued = self.has_queued_eviction(query);
        let (name, size) = ([query.entry_name()], self.sizes.expected(&query.key));
        // In a block, so that the future does not hold the entry while it waits.
        let rest = {
            let reply = self.store.lookup(&name, query.life(), size).await.pop();
            let parsed = self.parse_reply(query, reply.unwrap_or(Ok(None)), is_queued);
            match parsed {
                Ok((entry, life)) if entry.stands_alone() && !lacks_life(&entry, life) => {
                    self.sizes.note(&query.key, entry.bytes().len());
                    return Verdicts::from_buf([verdict::by_age(query, entry, life, None)]);
                }
                Err(miss) => return Verdicts::from_buf([Verdict::Missed(miss)]),
                parsed => {
                    let reading = Reading::of(PerKey::from_buf([parsed]), None);
                    Box::pin(async move { self.complete(&[query], reading).await })
                }
            }
        };
        rest.await
    }

    /// Judges entries that came with the reply to a try at their locks, like those of any lookup.
    pub(super) async fn examine<'q>(
        &self,
        found: Vec<(&'q Query, Record)>,
        sent: Option<Sent>,
    ) -> Verdicts {
        if found.is_empty() {
            return Verdicts::new();
        }
        let parse = |(query, record): (&'q Query, _)| {
            (query, self.parse_reply(query, Ok(Some(record)), false))
        };
        let (queries, entries): (Vec<_>, _) = found.into_iter().map(parse).unzip();
        Box::pin(self.complete(&queries, Reading::of(entries, sent))).await
    }

    /// Whether each entry suits its reader, and its tags and parts are still as it records them.
    pub(super) async fn are_current(&self, entries: Vec<(&Query, &Entry)>) -> Vec<bool> {
        // These are not stored, so they have no life to run out.
        let record = |entry: &Entry| Record {
            bytes: entry.bytes().clone(),
            life: Some(Duration::MAX),
        };
        let records = entries
            .into_iter()
            .map(|(query, entry)| (query, record(entry)));
        let verdicts = self.examine(records.collect(), None).await;
        verdicts
            .iter()
            .map(|verdict| matches!(verdict, Verdict::Fresh(_)))
            .collect()
    }

    /// To be taken before anything is sent or loaded that these readers may keep a copy of.
    pub(super) fn stamp_for<'q>(
        &self,
        mut queries: impl Iterator<Item = &'q Query>,
    ) -> Option<Stamp> {
        let keeps_copies = queries.any(|query| query.policy.keeps_copies());
        keeps_copies.then(|| self.copies().stamp())
    }

    pub(super) fn sending<'q>(&self, queries: impl Iterator<Item = &'q Query>) -> Sent {
        Sent {
            at: entry_clock::now(),
            stamp: self.stamp_for(queries),
        }
    }

    /// Whether this process has yet to evict the key or one of its tags. Until it has, the store may
    /// hold a value from before one of its own writes.
    #[inline]
    pub(super) fn has_queued_eviction(&self, query: &Query) -> bool {
        !self.evictions.is_empty()
            && self
                .evictions
                .holds_any(query.tag_names().chain([query.entry_name()]))
    }

    pub(super) fn failed(&self, query: &Query, error: Error) -> Miss {
        self.report.store_failure(&query.key, &error);
        Miss::StoreUnusable(Some(error))
    }

    async fn read(&self, queries: &[&Query], life: Life) -> Reading {
        let sent = (life == Life::Exact).then(|| self.sending(queries.iter().copied()));
        let queued =
            Vec::from_iter((0..queries.len()).filter(|&at| self.has_queued_eviction(queries[at])));
        let names = names_of(queries);
        let size = queries
            .first()
            .map_or(ExpectedSize::SMALL, |query| self.sizes.expected(&query.key));
        let mut replies = self.store.lookup(&names, life, size).await.into_iter();
        let mut reading = Reading::of(PerKey::with_capacity(queries.len()), sent);
        for ((at, query), reply) in queries.iter().enumerate().zip(&mut replies) {
            let is_queued = queued.binary_search(&at).is_ok();
            reading
                .entries
                .push(self.parse_reply(query, reply, is_queued));
        }
        // The queued eviction may be of a tag that another query's entry has too.
        if queued.is_empty() {
            reading.heads.note(&names[queries.len()..], replies);
        }
        reading
    }

    /// `is_queued` must be asked before sending. Afterwards the eviction may be gone from the queue, but
    /// have reached the store later than this read.
    #[inline]
    fn parse_reply(
        &self,
        query: &Query,
        reply: Result<Option<Record>, Error>,
        is_queued: bool,
    ) -> Parsed {
        match reply {
            Err(error) => Err(self.failed(query, error)),
            Ok(_) if is_queued => Err(eviction_queued(query)),
            Ok(record) => verdict::parse(self, query, record),
        }
    }

    /// Reads what the entries turned out to need, and judges them.
    async fn complete(&self, queries: &[&Query], mut reading: Reading) -> Verdicts {
        if reading.lacks_life() {
            reading = self.read(queries, Life::Exact).await;
        }
        let unread = HashSet::from_iter(reading.depends_on()).into_iter();
        let unread = unread
            .filter(|part| reading.heads.get(*part).is_none())
            .map(Part::name)
            .collect();
        self.read_heads(unread, &mut reading.heads).await;
        self.judge(queries, reading)
    }

    #[inline]
    fn judge(&self, queries: &[&Query], reading: Reading) -> Verdicts {
        let mut verdicts = Verdicts::with_capacity(queries.len());
        for (query, parsed) in queries.iter().zip(reading.entries) {
            let verdict = parsed.and_then(|(entry, life)| {
                self.sizes.note(&query.key, entry.bytes().len());
                self.check_heads(query, &entry, &reading.heads)?;
                Ok(verdict::by_age(query, entry, life, reading.sent))
            });
            verdicts.push(verdict.unwrap_or_else(Verdict::Missed));
        }
        verdicts
    }

    fn check_heads(&self, query: &Query, entry: &Entry, heads: &Heads) -> Result<(), Miss> {
        entry.depends_on().try_for_each(|part| match heads.get(part) {
            Some(Head::Read(Some(head))) if part.is(head) => Ok(()),
            Some(Head::Failed(error)) => Err(self.failed(query, error.clone())),
            Some(Head::EvictionQueued) => Err(eviction_queued(query)),
            Some(Head::Read(_)) | None => {
                match part {
                    Part::Tag { tag, .. } => tracing::debug!(key = %query.key, tag, "miss: a tag of the entry was evicted or has expired"),
                    Part::Entry { key: part, .. } => tracing::debug!(key = %query.key, part, "miss: a part of the entry was evicted, has changed or has expired"),
                }
                Err(Miss::of(entry))
            }
        })
    }
}

impl Reading {
    fn of(entries: PerKey<Parsed>, sent: Option<Sent>) -> Self {
        Self {
            entries,
            heads: Heads::default(),
            sent,
        }
    }

    fn lacks_life(&self) -> bool {
        let mut entries = self.entries.iter().flatten();
        entries.any(|(entry, life)| lacks_life(entry, *life))
    }

    #[inline]
    fn is_complete(&self) -> bool {
        !self.lacks_life() && self.depends_on().all(|part| self.heads.get(part).is_some())
    }

    fn depends_on(&self) -> impl Iterator<Item = Part<'_>> {
        self.entries
            .iter()
            .flatten()
            .flat_map(|(entry, _)| entry.depends_on())
    }
}

/// An entry with a stale window cannot be judged without its remaining life.
fn lacks_life(entry: &Entry, life: Option<Duration>) -> bool {
    life.is_none() && !entry.stale().is_zero()
}

fn eviction_queued(query: &Query) -> Miss {
    tracing::debug!(key = %query.key, "miss: an eviction of the key, its tag or its part is still queued");
    Miss::StoreUnusable(None)
}

/// The entries, then each distinct tag.
#[inline]
fn names_of(queries: &[&Query]) -> SmallVec<[Name; 2]> {
    let mut names = SmallVec::with_capacity(queries.len());
    for query in queries {
        names.push(query.entry_name());
    }
    let mut seen = None;
    for tag in queries.iter().flat_map(|query| &query.policy.tags) {
        if seen.get_or_insert_with(HashSet::default).insert(tag) {
            names.push(Name::Tag(tag.text().clone()));
        }
    }
    names
}
