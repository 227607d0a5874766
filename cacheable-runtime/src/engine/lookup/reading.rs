//! What the store has said of some entries and of what they depend on, before it is judged.

use std::time::Duration;

use smallvec::SmallVec;

use super::heads::{self, Heads, eviction_queued};
use super::verdict::{self, Miss, Parsed, Sent};
use crate::engine::{Engine, Query};
use crate::entry::{Entry, Part};
use crate::error::Error;
use crate::list::PerKey;
use crate::store::{ExpectedSize, Life, Name, Record};
use crate::table::HashSet;

pub(super) struct Reading {
    /// One for each query.
    pub(super) entries: PerKey<Parsed>,
    pub(super) heads: Heads,
    pub(super) sent: Option<Sent>,
}

impl Reading {
    pub(super) fn of(entries: PerKey<Parsed>, sent: Option<Sent>) -> Self {
        Self {
            entries,
            heads: Heads::default(),
            sent,
        }
    }

    /// The entries and their readers' tags, in one round trip.
    pub(super) async fn fetch(engine: &Engine, queries: &[&Query], life: Life) -> Self {
        let sent = (life == Life::Exact).then(|| Sent::now(engine, queries.iter().copied()));
        let queued = Vec::from_iter(
            (0..queries.len()).filter(|&at| engine.has_queued_eviction(queries[at])),
        );
        let names = names_of(queries);
        let size = queries.first().map_or(ExpectedSize::SMALL, |query| {
            engine.sizes.expected(&query.key)
        });
        let mut replies = engine
            .clears
            .beside(names.len(), engine.store.lookup(&names, life, size))
            .await
            .into_iter();
        let mut reading = Self::of(PerKey::with_capacity(queries.len()), sent);
        for ((at, query), reply) in queries.iter().enumerate().zip(&mut replies) {
            let is_queued = queued.binary_search(&at).is_ok();
            reading
                .entries
                .push(parse_reply(engine, query, reply, is_queued));
        }
        // The queued eviction may be of a tag that another query's entry has too.
        if queued.is_empty() {
            reading.heads.note(&names[queries.len()..], replies);
        }
        reading
    }

    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        !self.lacks_life() && self.depends_on().all(|part| self.heads.get(part).is_some())
    }

    /// Reads what the entries have turned out to need.
    pub(super) async fn fetch_the_rest(&mut self, engine: &Engine, queries: &[&Query]) {
        if self.lacks_life() {
            *self = Self::fetch(engine, queries, Life::Exact).await;
        }
        let parts = HashSet::from_iter(self.depends_on()).into_iter();
        let unread = parts.filter(|part| self.heads.get(*part).is_none());
        let life = self.sent.map_or(Life::Unread, |_| Life::Exact);
        heads::read(
            engine,
            unread.map(Part::name).collect(),
            life,
            &mut self.heads,
        )
        .await;
    }

    fn lacks_life(&self) -> bool {
        let mut entries = self.entries.iter().flatten();
        entries.any(|(entry, life)| lacks_life(entry, *life))
    }

    fn depends_on(&self) -> impl Iterator<Item = Part<'_>> {
        self.entries
            .iter()
            .flatten()
            .flat_map(|(entry, _)| entry.depends_on())
    }
}

/// An entry with a stale window cannot be judged without its remaining life.
pub(super) fn lacks_life(entry: &Entry, life: Option<Duration>) -> bool {
    life.is_none() && !entry.stale().is_zero()
}

/// `is_queued` must be asked before sending. Afterwards the eviction may be gone from the queue, but
/// have reached the store later than this read. And the read may have found a new master, for which the
/// recent evictions were then queued again.
#[inline]
pub(super) fn parse_reply(
    engine: &Engine,
    query: &Query,
    reply: Result<Option<Record>, Error>,
    is_queued: bool,
) -> Parsed {
    match reply {
        Err(error) => Err(Miss::of_failure(engine, query, error)),
        Ok(_) if is_queued || engine.has_queued_eviction(query) => Err(eviction_queued(query)),
        Ok(record) => verdict::parse(engine, query, record),
    }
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
