//! The right to store values under some keys, fenced by their locks' tokens.
//!
//! A token is seen *before* the body starts. Every write deletes or replaces it, so a value that was
//! read before a write cannot be stored after it.

mod claim;
mod commit;

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::flight::Load;
use super::lookup::Sent;
use super::renewal::Renewal;
use super::{Engine, Query};
use crate::key::Key;
use crate::stats::{Event, Timing};
use crate::store::{Ending, Extension, Name, Owner, Release, Token};
pub(crate) use claim::Claimed;
pub(crate) use commit::Draft;

/// Dropping it unlocks whatever was not committed: after an error, a panic or a cancellation.
pub(crate) struct Lease {
    engine: Arc<Engine>,
    owner: Owner,
    /// The locks that this lease has or may have.
    locks: HashSet<SmolStr>,
    /// Whether a command that takes a lock may still be on its way.
    in_doubt: bool,
    tokens: HashMap<SmolStr, Token>,
    versions: HashMap<SmolStr, Token>,
    is_beside: bool,
    is_refresh: bool,
    sent: Sent,
    ending: Ending,
    /// The template that the load is timed under, and its start.
    began: Option<(&'static str, Instant)>,
    renewal: Option<Renewal>,
    /// The flights in this process that know of this load.
    loads: HashMap<SmolStr, Load>,
}

impl Lease {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            owner: Owner::new_v4(),
            locks: HashSet::default(),
            in_doubt: false,
            tokens: HashMap::default(),
            versions: HashMap::default(),
            is_beside: false,
            is_refresh: false,
            sent: Sent(None),
            ending: Ending::Withdrawn,
            began: None,
            renewal: None,
            loads: HashMap::default(),
        }
    }

    /// Whether the caller was let through without holding the lock.
    pub(crate) fn is_beside(&self) -> bool {
        self.is_beside
    }

    /// Loads without the lock, under its holder's token. Taking it would void the holder.
    pub(crate) fn stand_beside(&mut self, query: &Query, token: Option<Token>) {
        self.is_beside = true;
        self.tokens
            .extend(token.map(|token| (query.key.text().clone(), token)));
    }

    pub(super) fn attach(&mut self, query: &Query, load: Load) {
        self.loads.insert(query.key.text().clone(), load);
    }

    /// Claims a key for which the store cannot be used, unless this process is loading it already.
    pub(crate) fn claim_here(&mut self, query: &Query) -> bool {
        let key = query.key.text();
        let load = Load::if_idle(
            self.engine.audience.flights.join(key),
            self.engine.limits.takeover_after,
        );
        self.loads.extend(load.map(|load| (key.clone(), load)));
        self.loads.contains_key(key)
    }

    /// Notes the versions that the tags have before the body reads anything.
    pub(crate) async fn pin_tags(&mut self, tags: Vec<&Key>) {
        let tags = HashSet::from_iter(tags);
        if tags.is_empty() {
            return;
        }
        let names = Vec::from_iter(tags.iter().map(|tag| tag.text().clone()));
        for (tag, reply) in tags
            .into_iter()
            .zip(self.engine.store.tag_versions(&names, self.owner).await)
        {
            match reply {
                Ok(Some(version)) => _ = self.versions.insert(tag.text().clone(), version),
                Ok(None) => self.engine.report_clash(tag),
                Err(error) => self.engine.report_failure(tag, &error),
            }
        }
        self.renew();
    }

    /// The last thing before a reader's body.
    pub(crate) async fn begin(&mut self, queries: &[&Query]) {
        self.sent = self.engine.sending(queries);
        self.renew();
        let fenced = queries
            .iter()
            .filter(|query| self.tokens.contains_key(query.key.text()));
        let tags = fenced.flat_map(|query| &query.policy.tags).collect();
        self.pin_tags(tags).await;
        for query in queries {
            self.engine.counters.count(&query.key, Event::Load);
            tracing::debug!(key = %query.key, locked = self.locks.contains(query.key.text()), "loading");
        }
        self.ending = if self.is_refresh {
            Ending::CoolDown(self.engine.limits.lease / 3)
        } else {
            Ending::Failed
        };
        self.began = queries
            .first()
            .map(|query| (query.key.template(), Instant::now()));
        self.loads.values_mut().for_each(Load::begin);
    }

    fn renew(&mut self) {
        let life = self.engine.limits.lease;
        let locks = self
            .tokens
            .iter()
            .map(|(key, token)| (Name::Entry(key.clone()), token));
        let tags = self
            .versions
            .iter()
            .map(|(tag, version)| (Name::Tag(tag.clone()), version));
        let held = locks.chain(tags).map(|(name, token)| Extension {
            name,
            token: token.clone(),
            life,
        });
        self.renewal = self.engine.keep_renewing(held.collect());
    }

    fn stop_clock(&mut self) {
        if let Some((template, began)) = self.began.take() {
            self.engine
                .counters
                .time(template, Timing::Load, began.elapsed());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_clock();
        let (owner, ending) = (self.owner, self.ending);
        let releases = self.locks.drain().map(|key| Release { key, owner, ending });
        // Queued before `loads` are dropped and wake a waiter, which then delivers it itself.
        self.engine.unlock_later(releases.collect(), self.in_doubt);
    }
}
