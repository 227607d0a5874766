//! How the tags and parts of some entries stand in the store.
//!
//! Each part keeps "a write wins" by itself. So does an entry that was built from the same bytes as
//! a lookup finds now, and evictions need to know nothing of it.

use smol_str::SmolStr;

use super::state::Engine;
use crate::entry::Part;
use crate::error::Error;
use crate::store::{ExpectedSize, Life, Name, Record};
use crate::table::HashMap;

/// A name that is not here has not been read yet.
#[derive(Default)]
pub(super) struct Heads {
    entries: HashMap<SmolStr, Head>,
    tags: HashMap<SmolStr, Head>,
}

pub(super) enum Head {
    /// A tag's version, or the first bytes of an entry.
    Read(Option<Record>),
    Failed(Error),
    /// Until it is delivered, the store may hold what this process has overwritten.
    EvictionQueued,
}

impl Heads {
    pub(super) fn get(&self, part: Part<'_>) -> Option<&Head> {
        match part {
            Part::Entry { key, .. } => self.entries.get(key),
            Part::Tag { tag, .. } => self.tags.get(tag),
        }
    }

    fn insert(&mut self, name: Name, head: Head) {
        match name {
            Name::Entry(key) => self.entries.insert(key, head),
            Name::Tag(tag) => self.tags.insert(tag, head),
        };
    }

    pub(super) fn note(
        &mut self,
        names: &[Name],
        replies: impl IntoIterator<Item = Result<Option<Record>, Error>>,
    ) {
        for (name, reply) in names.iter().zip(replies) {
            self.insert(name.clone(), reply.map_or_else(Head::Failed, Head::Read));
        }
    }
}

impl Engine {
    /// One round trip.
    pub(super) async fn read_heads(&self, mut names: Vec<Name>, heads: &mut Heads) {
        for name in names.extract_if(.., |name| self.evictions.holds_any([name.clone()])) {
            heads.insert(name, Head::EvictionQueued);
        }
        if names.iter().any(|name| matches!(name, Name::Entry(_))) {
            heads.note(&names, self.store.heads(&names).await);
        } else if !names.is_empty() {
            // Tags alone need no script, and can be folded with other lookups.
            heads.note(
                &names,
                self.store
                    .lookup(&names, Life::Unread, ExpectedSize::SMALL)
                    .await,
            );
        }
    }
}
