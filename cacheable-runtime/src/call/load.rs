//! One read from its body on: which keys the body runs for, and what becomes of their values.

use std::sync::Arc;
use std::task::Context;

use super::context::{self, Frame};
use super::draft::Unstored;
use super::layout::Flaw;
use super::slots::{Call, Slot, Slots};
use super::tracker::{Tracked, Tracker};
use super::values::Values;
use super::write::guard::WriteGuard;
use crate::engine::{
    CommitStatus, Draft, Engine, EvictionTarget, Holdings, Lease, Outcome, Query, Reach, Sample,
};
use crate::entry::Comparison;
use crate::key::Key;
use crate::list::PerKey;
use crate::report::Problem;
use crate::stats::Event;
use crate::store::Writer;

/// The body must run. Keys are named by their positions, in order.
pub(super) struct Load {
    lease: Lease,
    /// All that the body is asked for.
    pub(super) asked: PerKey<usize>,
    /// Those that it may store.
    leased: PerKey<usize>,
    /// The hits that it verifies.
    samples: Vec<(usize, Sample)>,
    /// Made when the body begins, which with `spawn` is in another task.
    frame: Option<Arc<Frame>>,
    drafts: PerKey<Draft>,
    /// The key of each draft, and how far it may go.
    drafted: PerKey<(usize, Reach)>,
    outcomes: PerKey<Outcome>,
    /// The keys whose entries must go, unless they are replaced.
    outdated: PerKey<usize>,
}

impl Load {
    /// Serves the stale values that this call does not refresh. `None` if the body need not run.
    pub(super) fn plan(
        call: &Call,
        leased: Option<(Holdings, PerKey<usize>)>,
        slots: &mut Slots,
        values: &mut dyn Values,
    ) -> Option<Box<Self>> {
        let (holdings, leased) = leased.unzip();
        let mut leased = leased.unwrap_or_default();
        leased.sort_unstable();
        if let Some(holdings) = holdings
            .as_ref()
            .filter(|_| call.queries[0].policy.is_local_only && !call.is_refresh())
        {
            leased.retain(|at| !take_new_copy(call, *at, holdings, slots, values));
        }
        for (at, slot) in slots.states.iter_mut().enumerate() {
            if *slot == Slot::Stale && leased.binary_search(&at).is_err() {
                let key = &call.queries[at].key;
                tracing::debug!(%key, "serving the stale value: it is being refreshed, or a refresh has just failed");
                call.engine.report.count(key, Event::StaleHit);
                *slot = Slot::Answered;
            }
        }
        let mut asked = slots.positions(|slot| slot != Slot::Answered);
        let mut samples = slots
            .samples
            .take()
            .map(|samples| samples.hits)
            .unwrap_or_default();
        if asked.is_empty() && samples.is_empty() {
            return None;
        }
        let holdings = holdings.unwrap_or_else(|| Holdings::new(&call.engine, Writer::Load));
        if !samples.is_empty()
            && !holdings.try_permit_for(&call.queries[0], context::covered_limits(&call.engine))
        {
            samples.clear();
        }
        asked.extend(samples.iter().map(|(at, _)| *at));
        asked.sort_unstable();
        (!asked.is_empty()).then(|| {
            Box::new(Self {
                lease: Lease::new(holdings),
                asked,
                leased,
                samples,
                frame: None,
                drafts: PerKey::new(),
                drafted: PerKey::new(),
                outcomes: PerKey::new(),
                outdated: PerKey::new(),
            })
        })
    }

    /// The last thing before the body.
    pub(super) async fn begin(&mut self, call: &Call) {
        let Query { key, policy } = &call.queries[self.asked[0]];
        let (monitor, leased) = (self.lease.holdings.monitor(), call.queries_at(&self.leased));
        monitor
            .run(std::pin::pin!(self.lease.begin(&leased, key)))
            .await;

        let own = self
            .leased
            .iter()
            .chain(self.samples.iter().map(|(at, _)| at));
        let mut frame = Frame::new(
            &call.engine,
            own.map(|&at| call.queries[at].key.clone()).collect(),
        );
        frame.permit = self.lease.holdings.permit();
        frame.tracker = policy.is_tracked.then(|| Tracker::new(&call.engine));
        frame.verifies = (!self.samples.is_empty()).then(|| key.template());
        self.frame = Some(Arc::new(frame));
    }

    pub(super) fn poll_body(&self, context: &Context<'_>, poll: &mut dyn FnMut(&mut Context<'_>)) {
        if let Some(frame) = &self.frame {
            self.lease
                .holdings
                .monitor()
                .poll(context, |context| frame.enter(|| poll(context)));
        }
    }

    /// Once the body's answers are in `values`: verifies the hits, and drafts the rest.
    pub(super) fn end_body(&mut self, call: &Call, slots: &Slots, values: &mut dyn Values) {
        let tracker = self.frame.take().and_then(|frame| frame.tracker.clone());
        let tracked = tracker.map(|tracker| tracker.finish(&call.queries[0], self.leased.len()));
        for (at, sample) in std::mem::take(&mut self.samples) {
            verify(call, at, &sample, tracked.as_ref(), values);
        }
        self.outdated = slots.positions(|slot| slot == Slot::Evicted);
        for &at in &self.leased {
            let query = &call.queries[at];
            let draft = match values.flaw(at) {
                Some(flaw) => Err(report_flaw(&call.engine, &query.key, flaw)),
                None => values.draft(at, &call.engine, query),
            };
            // A stale entry whose row is gone is evicted, or it would be served to the end of its window.
            let is_gone = matches!(draft, Err(Unstored::Absent)) && slots.states[at] == Slot::Stale;
            if is_gone || call.is_refresh() {
                self.outdated.push(at);
            }
            // Only an eviction reaches the values that other processes keep, and it takes this one's too.
            let is_kept = !(call.is_refresh() && query.policy.is_local_only);
            if let Some(mut draft) = draft.ok().filter(|_| is_kept) {
                tracked
                    .iter()
                    .for_each(|tracked| tracked.limit(&call.engine, &query.key, &mut draft));
                self.drafted.push((at, draft.reach));
                self.drafts.push(draft);
            }
        }
    }

    /// Tells why nothing is stored.
    pub(super) fn end_failed_body(&self, call: &Call) {
        for &at in &self.asked {
            tracing::debug!(key = %call.queries[at].key, "not stored: the body returned an `Err`");
        }
    }

    pub(super) async fn commit(&mut self, call: &Call) {
        let monitor = self.lease.holdings.monitor();
        let steps = async {
            let target = |at: &usize| EvictionTarget::Entry(call.queries[*at].key.clone());
            let mut guard = WriteGuard::begin(
                &call.engine,
                self.outdated.iter().map(target).collect(),
                None,
            );
            let queries = self.drafted.iter().map(|(at, _)| &call.queries[*at]);
            self.outcomes = self
                .lease
                .commit(queries.zip(self.drafts.drain(..)).collect())
                .await;
            if !self.outdated.is_empty() {
                let is_stored = |at: &&usize| {
                    self.drafted
                        .binary_search_by_key(*at, |(at, _)| *at)
                        .is_ok_and(|place| self.outcomes[place].is_stored())
                };
                guard.targets = self
                    .outdated
                    .iter()
                    .filter(|at| !is_stored(at))
                    .map(target)
                    .collect();
                guard.finish().await;
            }
        };
        monitor.run(std::pin::pin!(steps)).await;
    }

    /// Passes on what was stored: to the body around this call, and to local copies.
    pub(super) fn finish(&self, call: &Call, slots: &Slots, values: &mut dyn Values) {
        for (&(at, reach), outcome) in self.drafted.iter().zip(&self.outcomes) {
            let query = &call.queries[at];
            if let Some(tracker) = &call.tracker {
                tracker.settle_load(query, reach, outcome);
            }
            if let (CommitStatus::Stored, Some(stamp)) = (&outcome.status, self.lease.stamp) {
                call.keep_copy(
                    at,
                    &outcome.entry,
                    stamp.permit(outcome.fresh_until),
                    values,
                );
            }
            if outcome.is_stored() && slots.states[at] == Slot::Unreadable {
                call.engine
                    .report
                    .replaced_other_type(&query.key, values.type_name());
            }
        }
    }
}

/// For `local = "only"`: takes the copy of a load that has ended since the lookup. Other values learn of
/// such a load from the reply to their lock.
fn take_new_copy(
    call: &Call,
    at: usize,
    holdings: &Holdings,
    slots: &mut Slots,
    values: &mut dyn Values,
) -> bool {
    let (key, Some(is_absence)) = (&call.queries[at].key, call.read_copy(at, values)) else {
        return false;
    };
    if std::mem::replace(&mut slots.states[at], Slot::Answered) == Slot::Stale {
        call.engine
            .report
            .count_hit(key, Event::LocalHit, is_absence);
    }
    holdings.give_up_load(key);
    true
}

fn verify(
    call: &Call,
    at: usize,
    sample: &Sample,
    tracked: Option<&Tracked>,
    values: &mut dyn Values,
) {
    let (query, is_flawed) = (&call.queries[at], values.flaw(at).is_some());
    let is_comparable =
        !is_flawed && tracked.is_none_or(|tracked| tracked.agrees_with(&sample.entry));
    if let Some(comparison) = is_comparable
        .then(|| values.compare(at, &sample.entry, &query.policy))
        .flatten()
    {
        call.engine.report.count(&query.key, Event::Verified);
        if let Comparison::Differs(field) = comparison {
            call.engine.suspect(query, sample, field);
        }
    }
    // The body around this call has the entry as its part, and must be built from that very value.
    if let Some(tracker) = &call.tracker
        && (is_flawed || !values.decode(at, &sample.entry))
    {
        tracker.announce(Some(&query.key));
    }
}

fn report_flaw(engine: &Engine, key: &Key, flaw: Flaw) -> Unstored {
    let (problem, message) = match flaw {
        Flaw::SeveralRows => (
            Problem::SeveralRows,
            "a batch's body returned differing rows for one id; they are all returned, but that id is not cached; \
             return a list of rows, and write `batch(id in ids, group_by = |row| …)`",
        ),
        Flaw::NoCollection => (
            Problem::NoCollection,
            "a batch's body returned `None`, which may be a failure, so nothing from that call is stored; return an empty \
             collection for no rows, and an `Err` for a failure",
        ),
        Flaw::UnaskedRow => (
            Problem::UnaskedRow,
            "a batch's body returned a row for an id that it was not given, as a database that ignores case or accents does; \
             every row is returned, but nothing from that call is stored; spell the ids as the database does, or return \
             each as it was given",
        ),
    };
    engine.report.problem(key, problem, message);
    Unstored::Other(message)
}
