//! The right to store values under some keys, fenced by their locks' tokens and their tags' versions.
//!
//! Those are seen *before* the body starts. Every write deletes or replaces one, so a value that was
//! read before a write cannot be stored after it.

use std::time::Instant;

use smol_str::SmolStr;

use super::holdings::Holdings;
use super::query::Query;
use super::upkeep::renewals::Renewal;
use crate::error::Error;
use crate::key::Key;
use crate::local::Stamp;
use crate::runtime::{clock, entry_clock};
use crate::stats::{Event, Timing};
use crate::store::{Name, Token};
use crate::table::{HashMap, HashSet};

/// Dropping it unlocks whatever was not committed: after an error, a panic or a cancellation.
pub(crate) struct Lease {
    pub(crate) holdings: Holdings,
    /// The version that each tag had before the body.
    pub(super) tag_versions: HashMap<SmolStr, Token>,
    /// Separate from the locks' renewal, so that a tag is not renewed behind those of a huge batch.
    tag_renewal: Option<Renewal>,
    /// Why a tag's version could not be read, or a put's lock could not be taken.
    pub(crate) failure: Option<Error>,
    /// Taken just before the body, if its caller keeps local copies.
    pub(crate) stamp: Option<Stamp>,
    /// The same with the time, if the cache has an `outage_ttl`.
    pub(super) outage_stamp: Option<(Stamp, entry_clock::Instant)>,
    /// The template that the load is timed under, and its start.
    timer: Option<(&'static str, Instant)>,
}

impl Lease {
    pub(crate) fn new(holdings: Holdings) -> Self {
        Self {
            holdings,
            tag_versions: HashMap::default(),
            tag_renewal: None,
            failure: None,
            stamp: None,
            outage_stamp: None,
            timer: None,
        }
    }

    /// Notes the versions that the tags have before the body reads anything.
    pub(crate) async fn pin_tags(&mut self, mut tags: HashSet<&Key>) {
        let mut known = self.holdings.take_tag_versions();
        tags.retain(|tag| match known.remove(tag.text()) {
            Some(version) => {
                self.pin_tag(tag, version);
                false
            }
            None => true,
        });
        if tags.is_empty() {
            return;
        }
        let engine = &self.holdings.engine().clone();
        let names = Vec::from_iter(tags.iter().map(|tag| tag.text().clone()));
        let replies = engine
            .store
            .tag_versions(&names, self.holdings.owner())
            .await;
        for (tag, reply) in tags.into_iter().zip(replies) {
            match reply {
                Ok(Some(version)) => self.pin_tag(tag, version),
                Ok(None) => _ = self.failure.get_or_insert(engine.report.clash(tag)),
                Err(error) => {
                    engine.report.store_failure(tag, &error);
                    self.failure = Some(error);
                }
            }
        }
    }

    fn pin_tag(&mut self, tag: &Key, version: Token) {
        self.tag_renewal
            .get_or_insert_with(|| Renewal::new(&self.holdings.engine().renewals))
            .add(Name::Tag(tag.text().clone()), version.clone());
        self.tag_versions.insert(tag.text().clone(), version);
    }

    /// The last thing before a reader's body, which loads `queries` and is timed under `key`'s template.
    pub(crate) async fn begin(&mut self, queries: &[&Query], key: &Key) {
        let engine = self.holdings.engine();
        self.stamp = engine.stamp_for(queries.iter().copied());
        self.outage_stamp = engine
            .notifications
            .outage_copies
            .as_ref()
            .map(|kept| (kept.copies.stamp(), entry_clock::now()));
        let storable = queries
            .iter()
            .filter(|query| self.holdings.key(query.key.text()).fence.is_some());
        let tags = storable.flat_map(|query| &query.policy.tags).collect();
        self.pin_tags(tags).await;

        let report = &self.holdings.engine().report;
        for Query { key, .. } in queries {
            report.count(key, Event::Load);
            let locked = self.holdings.key(key.text()).needs_unlock;
            tracing::debug!(%key, locked, "loading");
        }
        report.count(key, Event::BodyStarted);
        self.timer = Some((key.template(), clock::now()));
        self.holdings.begin_loads();
    }

    /// Stops the timer, and lets the next load start while this one's values are stored.
    pub(crate) fn end_body(&mut self) {
        if let Some((template, began)) = self.timer.take() {
            let counters = &self.holdings.engine().report.counters;
            counters.add(template, Event::BodyEnded, 1);
            counters.time(template, Timing::Load, clock::since(began));
        }
        self.holdings.set_permit(None);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_body();
    }
}
