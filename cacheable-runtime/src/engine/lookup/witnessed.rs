//! Finds something in the store by which any process can check a part that stays in this one, as with `local = "only"`.

use std::time::Duration;

use bytes::Bytes;

use crate::engine::{Engine, Query};
use crate::entry::Part;
use crate::error::ErrorKind;
use crate::runtime::entry_clock::{self, Instant};
use crate::store::{Name, Owner, Record, WantedWitness, Writer};

/// For a part whose `ttl` is longer, or is known only from its value.
const LONGEST_STAND_IN: Duration = Duration::from_secs(24 * 60 * 60);

const NO_WITNESS: Record = Record {
    bytes: Bytes::new(),
    life: Some(Duration::MAX),
};

/// The key of a query, or one of its tags.
pub(crate) struct Witnessed<'q> {
    pub(crate) query: &'q Query,
    pub(crate) ends: Instant,
    /// Why the store has given no witness.
    pub(crate) failure: Option<ErrorKind>,
    name: Name,
    head: Record,
}

impl<'q> Witnessed<'q> {
    /// One round trip.
    pub(crate) async fn read(engine: &Engine, queries: &[&'q Query]) -> Vec<Self> {
        let mut asked_for = Vec::new();
        let mut wanted = Vec::new();
        for &query in queries.iter().filter(|query| !query.policy.has_zero_ttl()) {
            let life = query.policy.ttl.life().min(LONGEST_STAND_IN);
            let names = query.tag_names().chain([query.entry_name()]);
            wanted.extend(names.map(|name| WantedWitness { name, life }));
            asked_for.resize(wanted.len(), query);
        }
        let asked = entry_clock::now();
        let owner = Owner::new(Writer::Load);
        let replies = engine.store.witnesses(&wanted, owner).await;
        let all = asked_for.into_iter().zip(wanted).zip(replies);
        all.map(|((query, WantedWitness { name, life }), reply)| {
            let (head, failure) = match reply {
                Ok(Some(witness)) => (witness.head, None),
                Ok(None) => (NO_WITNESS, Some(ErrorKind::Refused)),
                Err(error) => (NO_WITNESS, Some(error.kind())),
            };
            Self {
                query,
                ends: asked + head.life.unwrap_or_default().min(life),
                failure,
                name,
                head,
            }
        })
        .collect()
    }

    pub(crate) fn part(&self) -> Part<'_> {
        match &self.name {
            Name::Entry(key) => Part::Entry {
                key,
                identity: &self.head.bytes,
            },
            Name::Tag(tag) => Part::Tag {
                tag,
                version: self.head.version().unwrap_or_default(),
            },
        }
    }
}
