//! The versions that a lease's tags had before its body. Evicting a tag deletes its version, so an entry
//! that records the old one is a miss.

use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::holdings::Holdings;
use crate::engine::upkeep::renewals::Renewal;
use crate::engine::{Engine, Query};
use crate::error::Error;
use crate::key::Key;
use crate::runtime::clock;
use crate::store::{Condition, Extension, Name, Owner, Token};
use crate::table::{HashMap, HashSet};

/// The versions that were read beside a try at the locks, each with when it was asked for.
#[derive(Default)]
pub(super) struct EarlyVersions(Vec<(SmolStr, Token, Instant)>);

#[derive(Default)]
pub(super) struct PinnedTags {
    versions: HashMap<SmolStr, Token>,
    /// Separate from the locks' renewal, so that a tag is not renewed behind those of a huge batch.
    renewal: Option<Renewal>,
    /// Why a tag's version could not be read.
    pub(super) failure: Option<Error>,
}

impl EarlyVersions {
    /// A tag that this fails for is asked for again before the body, which reports the failure.
    pub(super) async fn read(engine: &Engine, tags: &[SmolStr], owner: Owner) -> Self {
        let asked = clock::now();
        let replies = engine.store.tag_versions(tags, owner).await;
        let versions = tags
            .iter()
            .zip(replies)
            .filter_map(|(tag, reply)| Some((tag.clone(), reply.ok()??, asked)));
        Self(versions.collect())
    }

    pub(super) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// The last version of each tag. Nothing has renewed these, so one that may expire soon is left out.
    fn into_usable(self, lease: Duration) -> HashMap<SmolStr, Token> {
        let young = self
            .0
            .into_iter()
            .filter(|(_, _, asked)| clock::since(*asked) < lease / 3);
        young.map(|(tag, version, _)| (tag, version)).collect()
    }
}

impl PinnedTags {
    /// Notes the versions that the tags have now, and keeps them alive. It takes a round trip unless all came with the locks.
    pub(super) async fn pin(&mut self, holdings: &Holdings, mut tags: HashSet<&Key>) {
        let engine = holdings.engine();
        let mut early = holdings
            .take_tag_versions()
            .into_usable(engine.limits.lease);
        tags.retain(|tag| match early.remove(tag.text()) {
            Some(version) => {
                self.insert(engine, tag, version);
                false
            }
            None => true,
        });
        if tags.is_empty() {
            return;
        }
        let names = Vec::from_iter(tags.iter().map(|tag| tag.text().clone()));
        let replies = engine.store.tag_versions(&names, holdings.owner()).await;
        for (tag, reply) in tags.into_iter().zip(replies) {
            match reply {
                Ok(Some(version)) => self.insert(engine, tag, version),
                Ok(None) => _ = self.failure.get_or_insert(engine.report.clash(tag)),
                Err(error) => {
                    engine.report.store_failure(tag, &error);
                    self.failure = Some(error);
                }
            }
        }
    }

    pub(super) fn version(&self, tag: &Key) -> Option<&Token> {
        self.versions.get(tag.text())
    }

    /// What gives each tag of `query` at least this life, if it still has its version.
    pub(super) fn extensions(
        &self,
        query: &Query,
        life: Duration,
    ) -> impl Iterator<Item = Extension> {
        query.policy.tags.iter().filter_map(move |tag| {
            Some(Extension {
                name: Name::Tag(tag.text().clone()),
                token: self.version(tag)?.clone(),
                life,
                condition: Condition::Always,
            })
        })
    }

    fn insert(&mut self, engine: &Engine, tag: &Key, version: Token) {
        let renewal = self
            .renewal
            .get_or_insert_with(|| Renewal::new(&engine.renewals));
        renewal.add(Name::Tag(tag.text().clone()), version.clone());
        self.versions.insert(tag.text().clone(), version);
    }
}
