//! Tags that come from the loaded value, and whose versions so cannot be read before the body.
//!
//! 1. The body reads a post with its author's old name.
//! 2. A writer renames the author, and evicts the tag `user:7`.
//! 3. The body ends, and the tag gets a new version.
//!
//! That version would vouch for the old name. So it counts only if the store can tell that the tag has had no eviction since
//! the body began. Both sides measure that as a length of time, and no two clocks need agree.

use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::commit::COMMIT_LAG;
use super::holdings::Holdings;
use super::value::Draft;
use crate::error::Error;
use crate::key::Key;
use crate::runtime::{clock, entry_clock};
use crate::store::{Name, Token, WantedWitness, Witness};
use crate::table::HashMap;

/// No tag has this version. An entry that records it is a miss, but is still handed to the waiters that are old enough for it.
const EVICTED: &str = "evicted";

/// A reply cannot tell whether an eviction just before the body was really before it, unless that reply was quick.
const MOST_TRIES: usize = 3;

/// A tag that is not here has no version, so nothing can be stored with it.
#[derive(Default)]
pub(super) struct ResultTags {
    by_tag: HashMap<SmolStr, ResultTag>,
    /// Why a version could not be read.
    pub(super) failure: Option<Error>,
}

struct ResultTag {
    version: Token,
    /// No later than when an entry with that version becomes a miss.
    ends: entry_clock::Instant,
    has_met_mark: bool,
}

impl ResultTags {
    /// For the drafts of a body that began `then`. Nearly always it takes one round trip.
    pub(super) async fn read(holdings: &Holdings, drafts: &[&Draft], then: Instant) -> Self {
        let mut lives = HashMap::<&Key, Duration>::default();
        for draft in drafts {
            for tag in &draft.tags {
                let life = lives.entry(tag).or_default();
                *life = draft.life().max(*life);
            }
        }
        let mut tags = Self::default();
        let mut in_doubt = Vec::from_iter(lives);
        for _ in 0..MOST_TRIES {
            if !in_doubt.is_empty() {
                in_doubt = tags.ask(holdings, in_doubt, then).await;
            }
        }
        tags
    }

    /// Returns those that count as evicted only because the reply took its time.
    async fn ask<'k>(
        &mut self,
        holdings: &Holdings,
        tags: Vec<(&'k Key, Duration)>,
        then: Instant,
    ) -> Vec<(&'k Key, Duration)> {
        let engine = holdings.engine();
        let asked = entry_clock::now();
        let least_elapsed = clock::since(then);
        // A body that outlasts the traces can rely only on a version that is older than itself. So these must last until the next has ended.
        let wanted = Vec::from_iter(tags.iter().map(|(tag, life)| WantedWitness {
            name: Name::Tag(tag.text().clone()),
            life: *life + COMMIT_LAG + 2 * least_elapsed,
        }));
        let replies = engine.store.witnesses(&wanted, holdings.owner()).await;
        let elapsed = clock::since(then);
        let mut in_doubt = Vec::new();
        for ((tag, life), reply) in tags.into_iter().zip(replies) {
            match reply {
                Ok(Some(witness)) => {
                    if (least_elapsed..elapsed).contains(&witness.unevicted_for) {
                        in_doubt.push((tag, life));
                    }
                    let judged = ResultTag::judge(tag, &witness, life, asked, elapsed);
                    self.by_tag.insert(tag.text().clone(), judged);
                }
                Ok(None) => self.failure = Some(engine.report.clash(tag)),
                Err(error) => {
                    engine.report.store_failure(tag, &error);
                    self.failure = Some(error);
                }
            }
        }
        in_doubt
    }

    pub(super) fn version(&self, tag: &Key) -> Option<&Token> {
        Some(&self.by_tag.get(tag.text())?.version)
    }

    /// Whether the body may have missed a write of one of these that was still to land.
    pub(super) fn have_met_mark(&self, tags: &[Key]) -> bool {
        self.of(tags).any(|tag| tag.has_met_mark)
    }

    pub(super) fn first_end(&self, tags: &[Key]) -> Option<entry_clock::Instant> {
        self.of(tags).map(|tag| tag.ends).min()
    }

    fn of(&self, tags: &[Key]) -> impl Iterator<Item = &ResultTag> {
        tags.iter().filter_map(|tag| self.by_tag.get(tag.text()))
    }
}

impl ResultTag {
    /// For entries of this `life`, whose body began at most `elapsed` before the store answered.
    fn judge(
        tag: &Key,
        witness: &Witness,
        life: Duration,
        asked: entry_clock::Instant,
        elapsed: Duration,
    ) -> Self {
        let Some(version) = witness
            .head
            .version()
            .filter(|_| witness.unevicted_for > elapsed)
        else {
            tracing::debug!(%tag, "a tag of the value may have been evicted while the body ran");
            return Self {
                version: EVICTED.into(),
                ends: asked,
                has_met_mark: true,
            };
        };
        let left = witness.head.life.unwrap_or_default().min(life);
        Self {
            version: version.into(),
            ends: asked + left,
            has_met_mark: witness.unmarked_for <= elapsed || left < life,
        }
    }
}
