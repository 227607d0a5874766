//! The right to store values under some keys, fenced by their locks' tokens and their tags' versions.
//!
//! Those are seen *before* the body starts. Every write deletes or replaces one, so a value that was
//! read before a write cannot be stored after it.
//!
//! A lease comes from a miss, or from `put`. It pins its `tags`, takes each `value` from the body, adds its `result_tags`,
//! and ends in `commit`, after which it can `answer` the waiters. `holdings` is the part of it that the watchdog can reach.

mod answer;
mod commit;
pub(super) mod holdings;
pub(super) mod put;
mod result_tags;
mod tags;
pub(super) mod value;

use std::sync::Arc;
use std::time::Instant;

use self::holdings::{Holdings, Monitor};
use self::result_tags::ResultTags;
use self::tags::PinnedTags;
use self::value::{Draft, Loaded, Reach};
use super::copies::{Stamp, local_only};
use super::flight::running_load::RunningLoad;
use super::miss::record::{KeyRecord, Lock, Need, Stage};
use super::{Covered, Engine, LoadOutcome, LoadPermit, Query, Subscription};
use crate::entry::Birth;
use crate::error::ErrorKind;
use crate::key::Key;
use crate::list::PerKey;
use crate::policy::Home;
use crate::runtime::{clock, entry_clock};
use crate::stats::{Event, Timing};
use crate::store::{Ending, Writer, life_under_mark};
use crate::table::HashMap;

/// Dropping it unlocks whatever was not committed: after an error, a panic or a cancellation.
pub(crate) struct Lease {
    holdings: Holdings,
    pub(crate) records: PerKey<KeyRecord>,
    tags: PinnedTags,
    /// What its entries record of the time before the body.
    birth: Birth,
    /// No later than when the body began.
    began: Instant,
    /// The drafts that have tags from their values, each with the index of its record.
    awaiting_tags: Vec<(usize, Draft)>,
    /// For the values of `local = "only"` that a writer has marked, by position: when those marks end. Other values' locks know that.
    marked_until: HashMap<usize, entry_clock::Instant>,
    /// `None` until a reader's body begins. From then on, a key that ends without a value has failed.
    body: Option<BodyStart>,
    /// The template that the body is timed under, while it runs.
    timed_as: Option<&'static str>,
}

/// What a copy of the body's values is checked against, before it is kept.
#[derive(Clone, Copy)]
struct BodyStart {
    /// If the caller keeps local copies.
    stamp: Option<Stamp>,
    /// With the time, if the cache has an `outage_ttl`.
    outage_stamp: Option<(Stamp, entry_clock::Instant)>,
}

impl Lease {
    pub(super) fn new(holdings: Holdings, mut records: PerKey<KeyRecord>) -> Self {
        records.sort_unstable_by_key(|record| record.position);
        Self {
            holdings,
            records,
            tags: PinnedTags::default(),
            birth: Birth::default(),
            began: clock::now(),
            awaiting_tags: Vec::new(),
            marked_until: HashMap::default(),
            body: None,
            timed_as: None,
        }
    }

    /// For a body that is to store nothing, as when it only verifies hits.
    pub(crate) fn without_keys(engine: &Arc<Engine>) -> Self {
        Self::new(Holdings::new(engine, Writer::Load), PerKey::new())
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.holdings.monitor()
    }

    pub(crate) fn permit(&self) -> Option<Arc<LoadPermit>> {
        self.holdings.permit()
    }

    /// Returns whether it has the permit that a body of `query` needs, or has just taken one without queueing.
    pub(crate) fn try_permit(&self, query: &Query, covered: Covered) -> bool {
        let demand = self.holdings.engine().permits.demand(query, covered);
        demand.is_none_or(|demand| self.holdings.try_permit(demand))
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.body?.stamp
    }

    /// The last thing before a reader's body, which is timed under `key`'s template.
    pub(crate) async fn begin_body(&mut self, queries: &[Query], key: &Key) {
        let engine = self.holdings.engine();
        let query_of = |record: &KeyRecord| &queries[record.position];
        let keeps_copies = self
            .records
            .iter()
            .any(|record| query_of(record).policy.keeps_copies());
        let outage_copies = engine.notifications.outage_copies.as_ref();
        let start = BodyStart {
            stamp: keeps_copies.then(|| engine.copies().stamp()),
            outage_stamp: outage_copies.map(|kept| (kept.copies.stamp(), entry_clock::now())),
        };
        let storable = self.records.iter().filter(|record| record.fence.is_some());
        let tags = storable
            .flat_map(|record| &query_of(record).policy.tags)
            .collect();
        self.tags.pin(&self.holdings, tags).await;
        if self
            .records
            .iter()
            .any(|record| record.home == Home::Process)
        {
            let kept_here = self
                .records
                .iter()
                .map(|record| (record.position, query_of(record)));
            self.marked_until =
                Box::pin(local_only::marked_until(engine, kept_here.collect())).await;
        }
        self.birth = engine.birth();
        self.began = clock::now();

        for record in self.records.iter_mut().filter(|record| record.is_loading()) {
            let key = &queries[record.position].key;
            engine.report.count(key, Event::Load);
            tracing::debug!(%key, locked = record.lock != Lock::NotHeld, "loading");
            record.load.iter_mut().for_each(RunningLoad::begin);
        }
        engine.report.count(key, Event::BodyStarted);
        self.timed_as = Some(key.template());
        self.body = Some(start);
    }

    /// Takes the value of each key that the body was to load. A key for which `draft` gives none stores nothing.
    pub(crate) fn end_body(
        &mut self,
        queries: &[Query],
        mut draft: impl FnMut(&mut KeyRecord) -> Option<Draft>,
    ) {
        self.end_timer_and_permit(LoadOutcome::Value);
        for at in 0..self.records.len() {
            let record = &mut self.records[at];
            match record.is_loading().then(|| draft(record)).flatten() {
                Some(draft) if draft.tags.is_empty() => {
                    self.add_header(at, draft, queries, &ResultTags::default())
                }
                Some(draft) => self.awaiting_tags.push((at, draft)),
                None => {}
            }
        }
    }

    async fn add_result_tags(&mut self, queries: &[Query]) {
        let drafts = std::mem::take(&mut self.awaiting_tags);
        let subscription = self.holdings.engine().notifications.subscription();
        // A store that has just failed would cost a second timeout.
        let can_be_kept = |(at, draft): &&(usize, Draft)| match self.records[*at].home {
            Home::Store => draft.reach == Reach::Store && self.records[*at].fence.is_some(),
            Home::Process => subscription == Subscription::Up,
        };
        let to_keep = Vec::from_iter(drafts.iter().filter(can_be_kept).map(|(_, draft)| draft));
        let tags = ResultTags::read(&self.holdings, &to_keep, self.began).await;
        for (at, draft) in drafts {
            self.add_header(at, draft, queries, &tags);
        }
    }

    /// Makes `draft` the value of the record at this index.
    fn add_header(
        &mut self,
        at: usize,
        mut draft: Draft,
        queries: &[Query],
        result_tags: &ResultTags,
    ) {
        let engine = self.holdings.engine();
        let lease = engine.limits.lease;
        let record = &mut self.records[at];
        if let Some(&end) = self.marked_until.get(&record.position) {
            draft.cut_short(life_under_mark(end - entry_clock::now(), lease));
        }
        // A value that stays here is kept without the versions, so it must allow for any mark.
        if result_tags.have_met_mark(&draft.tags) || result_tags.failure.is_some() {
            draft.cut_short(lease);
        }
        let birth = self
            .birth
            .under(record.fence.as_ref().map_or("", |fence| &fence.token));
        let version_of = |tag: &Key| self.tags.version(tag).or(result_tags.version(tag));
        let mut loaded = Loaded::new(engine, &queries[record.position], &draft, version_of, birth);
        if let Some(end) = result_tags.first_end(&draft.tags) {
            loaded.ends_by(end);
        }
        let mut failures = self.tags.failure.iter().chain(&result_tags.failure);
        record.is_in_outage |= failures.any(|error| error.kind() == ErrorKind::Unavailable)
            && !(loaded.has_tag_versions && record.fence.is_some());
        record.stage = Stage::Loaded(Box::new(loaded));
    }

    /// The body has returned an `Err`.
    pub(crate) fn end_failed_body(&mut self) {
        let loads = self
            .records
            .iter()
            .filter_map(|record| record.load.as_ref());
        let outcome = match loads.map(|load| load.follows_a_failure).min() {
            Some(true) => LoadOutcome::RepeatedError,
            Some(false) | None => LoadOutcome::Error,
        };
        self.end_timer_and_permit(outcome);
    }

    /// The next load can start while this one's values are stored.
    fn end_timer_and_permit(&mut self, outcome: LoadOutcome) {
        if let Some(template) = self.timed_as.take() {
            let counters = &self.holdings.engine().report.counters;
            counters.add(template, Event::BodyEnded, 1);
            let took = clock::since(self.began);
            counters.time(template, Timing::Load, took);
            if let Some(permit) = self.permit() {
                permit.note_end(took, outcome);
            }
        }
        self.holdings.set_permit(None);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_timer_and_permit(LoadOutcome::Dropped);
        if self.body.is_none() {
            return self.holdings.withdraw(&mut self.records);
        }
        // After a reload of a stale value has failed, callers are served that value for a while before the next.
        let engine = self.holdings.engine();
        let pause = engine.limits.lease / 3;
        for record in &self.records {
            if record.need == Need::StaleReload
                && record.home == Home::Process
                && record.load.is_some()
            {
                local_only::cool_down(engine.copies(), &record.key, pause);
            }
        }
        self.holdings
            .release(&mut self.records, |record| match record.need {
                Need::StaleReload => Ending::CoolDown(entry_clock::now(), pause),
                Need::Value | Need::Replacement => Ending::Failed,
            });
    }
}
