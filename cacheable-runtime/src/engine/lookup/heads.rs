//! How the tags and parts of some entries stand in the store.
//!
//! Each part keeps "a write wins" by itself. So does an entry that was built from the same bytes as
//! a lookup finds now, and evictions need to know nothing of it.

use std::time::Duration;

use smol_str::SmolStr;

use super::verdict::Miss;
use crate::engine::Engine;
use crate::engine::Query;
use crate::entry::{Entry, Part};
use crate::error::Error;
use crate::store::{ExpectedSize, Identity, Life, Name, Record};
use crate::table::HashMap;

/// A name that is not here has not been read yet.
#[derive(Default)]
pub(crate) struct Heads {
    entries: HashMap<SmolStr, Head>,
    tags: HashMap<SmolStr, Head>,
}

pub(crate) enum Head {
    /// A tag's version, or the first bytes of an entry.
    Read(Option<Record>),
    Failed(Error),
    /// Until it is delivered, the store may hold what this process has overwritten.
    EvictionQueued,
}

impl Heads {
    pub(crate) fn get(&self, part: Part<'_>) -> Option<&Head> {
        match part {
            Part::Entry { key, .. } => self.entries.get(key),
            Part::Tag { tag, .. } => self.tags.get(tag),
        }
    }

    /// Whether all that `entry` depends on is as it was when that was loaded.
    pub(super) fn check(&self, engine: &Engine, query: &Query, entry: &Entry) -> Result<(), Miss> {
        entry.depends_on().try_for_each(|part| match self.get(part) {
            Some(Head::Read(Some(head))) if part.is(head) => Ok(()),
            Some(Head::Failed(error)) => Err(Miss::of_failure(engine, query, error.clone())),
            Some(Head::EvictionQueued) => Err(eviction_queued(query)),
            Some(Head::Read(_)) | None => {
                let identity = Identity::of(entry.bytes());
                Err(match part {
                    Part::Tag { tag, .. } => {
                        tracing::debug!(key = %query.key, tag, "miss: a tag of the entry was evicted or has expired");
                        Miss::Evicted(identity)
                    }
                    Part::Entry { key: part, .. } => {
                        tracing::debug!(key = %query.key, part, "miss: a part of the entry was evicted, has changed or has expired");
                        Miss::PartChanged(identity)
                    }
                })
            }
        })
    }

    /// The least remaining life of all that `entry` depends on, as far as that was read. A mark may have cut any short.
    pub(super) fn least_life(&self, entry: &Entry) -> Duration {
        let life = |part| match self.get(part)? {
            Head::Read(head) => head.as_ref()?.life,
            Head::Failed(_) | Head::EvictionQueued => None,
        };
        entry
            .depends_on()
            .filter_map(life)
            .fold(Duration::MAX, Duration::min)
    }

    fn insert(&mut self, name: Name, head: Head) {
        match name {
            Name::Entry(key) => self.entries.insert(key, head),
            Name::Tag(tag) => self.tags.insert(tag, head),
        };
    }

    pub(crate) fn note(
        &mut self,
        names: &[Name],
        replies: impl IntoIterator<Item = Result<Option<Record>, Error>>,
    ) {
        for (name, reply) in names.iter().zip(replies) {
            self.insert(name.clone(), reply.map_or_else(Head::Failed, Head::Read));
        }
    }
}

/// One round trip.
pub(crate) async fn read(engine: &Engine, mut names: Vec<Name>, life: Life, heads: &mut Heads) {
    for name in names.extract_if(.., |name| engine.evictions.holds_any([name.clone()])) {
        heads.insert(name, Head::EvictionQueued);
    }
    if names.iter().any(|name| matches!(name, Name::Entry(_))) {
        heads.note(&names, engine.store.heads(&names, life).await);
    } else if !names.is_empty() {
        // Tags alone need no script, and can be folded with other lookups.
        heads.note(
            &names,
            engine.store.lookup(&names, life, ExpectedSize::SMALL).await,
        );
    }
}

pub(super) fn eviction_queued(query: &Query) -> Miss {
    tracing::debug!(key = %query.key, "miss: an eviction of the key, its tag or its part is still queued");
    Miss::EvictionQueued
}
