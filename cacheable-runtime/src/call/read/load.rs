//! One read from its body on: which keys the body runs for, and what becomes of their values.

use std::pin::pin;
use std::sync::Arc;
use std::task::Context;

use super::slots::{Call, Slot, Slots};
use crate::call::context::guard::WriteGuard;
use crate::call::context::tracked::Tracked;
use crate::call::context::tracker::Tracker;
use crate::call::context::{self, Frame};
use crate::call::typed::draft::Unstored;
use crate::call::typed::layout::Flaw;
use crate::call::typed::values::Values;
use crate::call::write::put::store_or_evict;
use crate::engine::{CommitStatus, Draft, Engine, KeyRecord, Lease, Need, Query, Verdicts};
use crate::engine::{locking_lookup, suspect};
use crate::entry::{Comparison, Entry};
use crate::key::Key;
use crate::list::PerKey;
use crate::policy::{Home, Tracking};
use crate::report::Problem;
use crate::stats::Event;

/// The body must run.
pub(super) struct Load {
    /// With a record of each key that the body may store.
    lease: Lease,
    /// The positions of all that the body is asked for, in order: also of keys that pass the cache by, and of the samples.
    pub(super) asked: PerKey<usize>,
    /// The hits that it verifies.
    samples: Vec<(usize, Entry)>,
    /// Made when the body begins, which with `spawn` is in another task.
    frame: Option<Arc<Frame>>,
}

impl Load {
    /// Serves the stale values that this call does not reload. `None` if the body need not run.
    pub(super) fn plan(
        call: &Call,
        mut lease: Option<Lease>,
        slots: &mut Slots,
        values: &mut dyn Values,
    ) -> Option<Box<Self>> {
        if let Some(lease) = &mut lease {
            lease
                .records
                .retain(|record| !take_new_copy(call, record, slots, values));
        }
        let records = lease.as_ref().map_or(&[][..], |lease| &lease.records);
        for (at, slot) in slots.states.iter_mut().enumerate() {
            if *slot == Slot::Stale
                && records
                    .binary_search_by_key(&at, |record| record.position)
                    .is_err()
            {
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
        let lease = lease.unwrap_or_else(|| Lease::without_keys(&call.engine));
        if !samples.is_empty()
            && !lease.try_permit(&call.queries[0], context::covered_limits(&call.engine))
        {
            samples.clear();
        }
        asked.extend(samples.iter().map(|(at, _)| *at));
        asked.sort_unstable();
        (!asked.is_empty()).then(|| Self::new(lease, asked, samples))
    }

    /// Like [`Call::look_up`], but sets `load` if the lookup has taken the lock too.
    pub(super) async fn look_up(
        call: &Call,
        slots: &Slots,
        load: &mut Option<Box<Self>>,
    ) -> Verdicts {
        if let ([query], [Slot::Missing]) = (&*call.queries, &*slots.states)
            && locking_lookup::is_worthwhile(&call.engine, query)
            && let covered = context::covered_limits(&call.engine)
            && let Some((verdict, lease)) =
                Box::pin(locking_lookup::find(&call.engine, query, covered)).await
        {
            *load = lease.map(|lease| Self::new(lease, PerKey::from_buf([0]), Vec::new()));
            return Verdicts::from_buf([verdict]);
        }
        call.look_up(slots).await
    }

    fn new(lease: Lease, asked: PerKey<usize>, samples: Vec<(usize, Entry)>) -> Box<Self> {
        Box::new(Self {
            lease,
            asked,
            samples,
            frame: None,
        })
    }

    /// The last thing before the body.
    pub(super) async fn begin(&mut self, call: &Call) {
        let Query { key, policy } = &call.queries[self.asked[0]];
        let monitor = self.lease.monitor();
        monitor
            .run(pin!(self.lease.begin_body(&call.queries, key)))
            .await;

        let leased = self.lease.records.iter().map(|record| record.position);
        let own = leased.chain(self.samples.iter().map(|(at, _)| *at));
        let mut frame = Frame::new(
            &call.engine,
            own.map(|at| call.queries[at].key.clone()).collect(),
        );
        frame.permit = self.lease.permit();
        // With a zero `ttl` it leaves no entry to follow, so its calls count as those of the body around it.
        let outer = call.tracker.clone().filter(|_| policy.has_zero_ttl());
        frame.tracker = match policy.tracking {
            Tracking::Off => outer,
            Tracking::IfNested | Tracking::Required => Some(Tracker::new(&call.engine, outer)),
        };
        frame.verifies = (!self.samples.is_empty()).then(|| key.template());
        self.frame = Some(Arc::new(frame));
    }

    pub(super) fn poll_body(&self, context: &Context<'_>, poll: &mut dyn FnMut(&mut Context<'_>)) {
        if let Some(frame) = &self.frame {
            self.lease
                .monitor()
                .poll(context, |context| frame.enter(|| poll(context)));
        }
    }

    /// Once the body's answers are in `values`: verifies the hits, and drafts the rest.
    pub(super) fn end_body(&mut self, call: &Call, slots: &Slots, values: &mut dyn Values) {
        let tracker = self.frame.take().and_then(|frame| frame.tracker.clone());
        let tracked = tracker
            .filter(|_| call.queries[0].policy.tracking != Tracking::Off)
            .map(|tracker| tracker.finish(self.lease.records.len()));
        if let Some(outer) = &call.tracker
            && tracked.as_ref().is_some_and(Tracked::has_uncommitted_part)
        {
            outer.note_uncommitted_part();
        }
        for (at, sample) in std::mem::take(&mut self.samples) {
            verify(call, at, &sample, tracked.as_ref(), values);
        }
        self.lease.end_body(&call.queries, |record| {
            draft(call, record, tracked.as_ref(), values)
        });
        for at in slots.positions(|slot| slot == Slot::ToEvict) {
            self.lease.add_replacement(at, &call.queries[at]);
        }
    }

    pub(super) fn end_failed_body(&mut self, call: &Call) {
        self.lease.end_failed_body();
        for &at in &self.asked {
            tracing::debug!(key = %call.queries[at].key, "not stored: the body returned an `Err`");
        }
    }

    pub(super) async fn commit(&mut self, call: &Call) {
        let monitor = self.lease.monitor();
        let guard = WriteGuard::new(&call.engine, Vec::new());
        monitor
            .run(pin!(store_or_evict(&mut self.lease, &call.queries, guard)))
            .await;
    }

    /// Passes on what was stored: to the body around this call, and to local copies.
    pub(super) fn finish(&self, call: &Call, slots: &Slots, values: &mut dyn Values) {
        for record in &self.lease.records {
            let at = record.position;
            let query = &call.queries[at];
            if let Some(tracker) = &call.tracker {
                tracker.settle_load(&call.engine, query, record);
            }
            if let Some((loaded, stamp)) = record.loaded().zip(self.lease.stamp())
                && matches!(loaded.status, CommitStatus::Stored)
            {
                call.keep_copy(at, &loaded.entry, stamp.permit(loaded.fresh_until), values);
            }
            if record.is_stored() && slots.states[at] == Slot::OtherType {
                call.engine
                    .report
                    .replaced_other_type(&query.key, values.type_name());
            }
        }
    }
}

/// For `local = "only"`: takes the copy of a load that has ended since the lookup, and returns whether there
/// was one. Other values learn of such a load from the reply to their lock.
fn take_new_copy(
    call: &Call,
    record: &KeyRecord,
    slots: &mut Slots,
    values: &mut dyn Values,
) -> bool {
    let at = record.position;
    let wants_copy = record.home == Home::Process && record.need != Need::Replacement;
    let Some(is_absence) = wants_copy.then(|| call.read_copy(at, values)).flatten() else {
        return false;
    };
    if std::mem::replace(&mut slots.states[at], Slot::Answered) == Slot::Stale {
        call.engine
            .report
            .count_hit(&call.queries[at].key, Event::LocalHit, is_absence);
    }
    true
}

fn draft(
    call: &Call,
    record: &mut KeyRecord,
    tracked: Option<&Tracked>,
    values: &mut dyn Values,
) -> Option<Draft> {
    let query = &call.queries[record.position];
    let draft = match values.flaw(record.position) {
        Some(flaw) => Err(report_flaw(&call.engine, &query.key, flaw)),
        None => values.draft(record.position, &call.engine, query),
    };
    // A stale entry whose row is gone is evicted, or it would be served to the end of its window.
    if record.need == Need::StaleReload && matches!(draft, Err(Unstored::Absent)) {
        record.need = Need::Replacement;
    }
    if let (Err(Unstored::ZeroTtl), Some(outer)) = (&draft, &call.tracker) {
        outer.settle_as_own(&call.engine, query, tracked);
    }
    // Only an eviction reaches the values that other processes keep, and it would take this process's new one too.
    if record.need == Need::Replacement && record.home == Home::Process {
        return None;
    }
    match tracked {
        Some(tracked) => tracked.limit(&call.engine, query, draft.ok()?),
        None => draft.ok(),
    }
}

fn verify(
    call: &Call,
    at: usize,
    sample: &Entry,
    tracked: Option<&Tracked>,
    values: &mut dyn Values,
) {
    let query = &call.queries[at];
    let is_flawed = values.flaw(at).is_some();
    let is_comparable = !is_flawed && tracked.is_none_or(|tracked| tracked.agrees_with(sample));
    if let Some(comparison) = is_comparable
        .then(|| values.compare(at, sample, &query.policy))
        .flatten()
    {
        call.engine.report.count(&query.key, Event::Verified);
        if let Comparison::Differs(field) = comparison {
            suspect(&call.engine, query, sample, field);
        }
    }
    // The body around this call has the entry as its part, and must be built from that very value.
    if let Some(tracker) = &call.tracker
        && (is_flawed || !values.decode(at, sample))
    {
        tracker.announce(query);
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
