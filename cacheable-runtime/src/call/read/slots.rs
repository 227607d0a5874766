//! One read up to its body. Each of its keys has a slot, which a hit or another caller's load may fill.

use std::sync::Arc;

use super::bypass::{first_state, may_be_uncommitted};
use crate::call::context::tracker::Tracker;
use crate::call::context::written::Written;
use crate::call::context::{self, Active};
use crate::call::target::{Queries, Target};
use crate::call::typed::values::Values;
use crate::engine::{CopyPermit, lookup};
use crate::engine::{Found, Miss, Need, Query, Resolver, Verdict, Verdicts};
use crate::entry::Entry;
use crate::list::PerKey;
use crate::policy::{Home, Tracking};
use crate::stats::Event;

/// What is asked, and of which cache.
pub(crate) struct Call {
    pub(crate) engine: Active,
    pub(crate) queries: Queries,
    /// Of the body around this call.
    pub(crate) tracker: Option<Arc<Tracker>>,
    /// Whether it is inside a cached body. A value that may lag is then not used, or it would be stored anew.
    is_nested: bool,
    /// What the writers around this call are writing.
    written: Option<Arc<Written>>,
}

/// What the call has in hand for each key. A key that it has missed also has a `KeyRecord` in the engine.
pub(crate) struct Slots {
    /// One for each query.
    pub(super) states: PerKey<Slot>,
    /// `None` unless the call's hits are to be verified.
    pub(crate) samples: Option<Box<Samples>>,
    pub(super) first_miss: Option<Event>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slot {
    Missing,
    /// The entry is of another type.
    OtherType,
    /// The key is loaded without the cache.
    Uncached,
    /// The same for a `refresh`, whose entry must go all the same.
    ToEvict,
    Stale,
    Answered,
}

#[derive(Default)]
pub(crate) struct Samples {
    /// Each with the position of its key.
    pub(crate) hits: Vec<(usize, Entry)>,
}

/// Each with the position of its key.
pub(crate) type Misses = Vec<(usize, Need, Miss)>;

impl Call {
    /// `None` if the call is to run its body and nothing else.
    pub(crate) fn open(target: Option<Target>, values: &dyn Values) -> Option<(Self, Slots)> {
        let frame = context::frame();
        let tracker = frame.as_ref().and_then(|frame| frame.tracker.as_ref());
        let Some(Target {
            cache,
            mut queries,
            is_sampled,
            has_transaction,
        }) = target
        else {
            tracing::debug!("not cached: `condition` is false");
            return None;
        };
        let Some(engine) = cache.0 else {
            for Query { key, .. } in queries.iter() {
                tracing::debug!(%key, "not cached: the cache is disabled");
            }
            return None;
        };
        let written = Written::current();
        let mut states = PerKey::with_capacity(queries.len());
        for query in queries.iter_mut() {
            if query.policy.tracking == Tracking::IfNested && engine.nesting.has(&query.key) {
                query.policy.tracking = Tracking::Required;
            }
            let reason = may_be_uncommitted(&engine, query, has_transaction, written.as_deref());
            if let Some((frame, tracker)) = frame.as_ref().zip(tracker) {
                // Evictions of the body's own key reach it anyway.
                if !frame.is_for(&engine, &query.key) {
                    tracker.announce(query);
                }
                if reason.is_some() {
                    tracker.note_uncommitted_part();
                }
            }
            states.push(first_state(&engine, query, frame.as_deref(), reason));
        }
        if states.iter().all(|slot| *slot == Slot::Uncached) {
            return None;
        }
        let Query { key, policy } = &queries[0];
        // A recursive function would otherwise run as if it had no cache at all.
        let is_recursion = || {
            frame
                .as_ref()
                .is_some_and(|frame| frame.is_verifying(&engine, key))
        };
        let is_sampled = is_sampled
            .unwrap_or_else(|| engine.tunings.samples(engine.tunings.of(key)))
            && !is_recursion()
            && (policy.home == Home::Store || values.has_equality());
        let samples = is_sampled.then(Box::default);
        Some((
            Self {
                engine,
                queries,
                tracker: tracker.cloned(),
                is_nested: frame.is_some(),
                written,
            },
            Slots {
                states,
                samples,
                first_miss: None,
            },
        ))
    }

    pub(crate) fn is_refresh(&self) -> bool {
        self.queries[0].policy.is_refresh
    }

    pub(super) fn queries_at(&self, positions: &[usize]) -> PerKey<&Query> {
        positions.iter().map(|&at| &self.queries[at]).collect()
    }

    #[inline]
    pub(super) fn read_copies(&self, slots: &mut Slots, values: &mut dyn Values) {
        if !self.queries[0].policy.keeps_copies() || slots.samples.is_some() || self.is_refresh() {
            return;
        }
        for (at, slot) in slots.states.iter_mut().enumerate() {
            if *slot == Slot::Missing
                && let Some(is_absence) = self.read_copy(at, values)
            {
                self.engine
                    .report
                    .count_hit(&self.queries[at].key, Event::LocalHit, is_absence);
                *slot = Slot::Answered;
            }
        }
    }

    /// Returns whether the copy is an absence, if there is one.
    pub(crate) fn read_copy(&self, at: usize, values: &mut dyn Values) -> Option<bool> {
        // A copy does not know its parts by name, so inside a writer only the entry can tell if it has one of those.
        let find = || lookup::copy(&self.engine, &self.queries[at], self.written.is_some());
        let copy = (!self.is_nested).then(find)??;
        values.read_copy(at, &copy).then_some(copy.is_absence)
    }

    /// One verdict for each slot that is missing, or none for a `refresh`.
    pub(crate) async fn look_up(&self, slots: &Slots) -> Verdicts {
        let needs_life = self.tracker.is_some();
        if let ([query], [Slot::Missing]) = (&*self.queries, &*slots.states)
            && query.is_plain()
            && !needs_life
        {
            return lookup::find_plain(&self.engine, query).await;
        }
        let mut asked = PerKey::with_capacity(self.queries.len());
        for (query, slot) in self.queries.iter().zip(&slots.states) {
            if *slot == Slot::Missing {
                asked.push(query);
            }
        }
        if self.is_refresh() {
            return Verdicts::new();
        }
        if let Some(tracker) = &self.tracker
            && self.queries[0].policy.home == Home::Process
        {
            Box::pin(tracker.add_witnesses(&self.engine, &asked)).await;
        }
        lookup::find(&self.engine, &asked, needs_life).await
    }

    /// Fills the slots of the hits, and returns the rest.
    pub(super) fn take_verdicts(
        &self,
        verdicts: &[Verdict],
        slots: &mut Slots,
        values: &mut dyn Values,
    ) -> Misses {
        let mut verdicts = verdicts.iter();
        let mut misses = Vec::new();
        for at in 0..slots.states.len() {
            if slots.states[at] != Slot::Missing {
                continue;
            }
            let outcome = match verdicts.next() {
                Some(verdict) => self.take_verdict(at, verdict, slots, values),
                None => Err((Need::Replacement, Miss::NotLookedUp)),
            };
            if let Err((need, miss)) = outcome {
                misses.push((at, need, miss));
            }
        }
        misses
    }

    fn take_verdict(
        &self,
        at: usize,
        verdict: &Verdict,
        slots: &mut Slots,
        values: &mut dyn Values,
    ) -> Result<(), (Need, Miss)> {
        let query = &self.queries[at];
        let slot = &mut slots.states[at];
        let miss = match verdict {
            Verdict::Fresh(found) | Verdict::Stale(found) | Verdict::KeptInOutage(found, _)
                if self.is_being_written(found) =>
            {
                tracing::debug!(key = %query.key, "not cached: the call is inside a writer of a tag or a part of its entry");
                self.tracker
                    .iter()
                    .for_each(|tracker| tracker.note_uncommitted_part());
                *slot = Slot::Uncached;
                return Ok(());
            }
            Verdict::Fresh(found) if self.take(at, found, values) => {
                self.count_hit(at, found);
                *slot = Slot::Answered;
                if let Some(Samples { hits }) = slots.samples.as_deref_mut() {
                    hits.push((at, found.entry.clone()));
                }
                return Ok(());
            }
            Verdict::Fresh(found) => {
                if !found.entry.is_absence() && self.may_use(found) && !values.has_result_tags() {
                    *slot = Slot::OtherType;
                }
                Miss::of(&found.entry)
            }
            Verdict::Stale(found) if !self.is_nested && self.take(at, found, values) => {
                *slot = Slot::Stale;
                return Err((Need::StaleReload, Miss::of_stale(&found.entry)));
            }
            Verdict::Stale(found) => Miss::of_stale(&found.entry),
            Verdict::KeptInOutage(found, _) if self.take(at, found, values) => {
                self.count_hit(at, found);
                *slot = Slot::Answered;
                return Ok(());
            }
            Verdict::KeptInOutage(_, error) => Miss::Outage(error.clone()),
            Verdict::Missed(miss) => miss.clone(),
        };
        let event = miss.event(&self.engine, query);
        self.engine.report.count(&query.key, event);
        slots.first_miss.get_or_insert(event);
        Err((Need::Value, miss))
    }

    /// `None` if there is no miss.
    pub(crate) fn resolver(&self, misses: Misses) -> Option<Resolver<'_>> {
        (!misses.is_empty()).then(|| {
            let covered = context::covered_limits(&self.engine);
            Resolver::new(&self.engine, &self.queries, misses, covered)
        })
    }

    /// Returns whether this caller can use the value that another has loaded.
    pub(crate) fn take_answer(
        &self,
        at: usize,
        found: &Found,
        slots: &mut Slots,
        values: &mut dyn Values,
    ) -> bool {
        let is_taken = self.take(at, found, values);
        if is_taken && std::mem::replace(&mut slots.states[at], Slot::Answered) == Slot::Stale {
            self.count_hit(at, found);
        }
        is_taken
    }

    /// Makes `found` the answer at this position, unless it is of no use here.
    pub(crate) fn take(&self, at: usize, found: &Found, values: &mut dyn Values) -> bool {
        let key = &self.queries[at].key;
        let entry = &found.entry;
        if !self.may_use(found) {
            return false;
        }
        if !values.decode(at, entry) {
            let reason = if entry.is_absence() {
                "is an absence, which this function cannot return"
            } else if values.has_result_tags() {
                "lacks a tag that its value gives, or was written for another type"
            } else {
                "was written for another type, or an older shape of this one"
            };
            tracing::debug!(%key, r#type = values.type_name(), "miss: the entry {reason}");
            return false;
        }
        if !found.may_lag {
            self.engine.expiries.note_hit(&self.queries[at], entry);
        }
        if let Some(permit) = found.copy {
            self.keep_copy(at, entry, permit, values);
        }
        if let Some(tracker) = &self.tracker {
            tracker.settle(&self.engine, &self.queries[at], found);
        }
        if entry.is_tracked()
            && entry.lists_all_parts()
            && self.queries[at].policy.tracking == Tracking::IfNested
        {
            self.engine.nesting.note(key);
        }
        true
    }

    pub(super) fn keep_copy(
        &self,
        at: usize,
        entry: &Entry,
        permit: CopyPermit,
        values: &mut dyn Values,
    ) {
        let (value, footprint) = values
            .to_copy(at)
            .unwrap_or_else(|| (Arc::new(entry.detached()), entry.footprint()));
        self.engine
            .copies()
            .keep(&self.queries[at], entry, permit, value, footprint);
    }

    fn may_use(&self, found: &Found) -> bool {
        !(found.may_lag && self.is_nested || self.is_being_written(found))
    }

    #[inline]
    fn is_being_written(&self, found: &Found) -> bool {
        self.written
            .as_ref()
            .is_some_and(|written| written.reaches(&found.entry))
    }

    fn count_hit(&self, at: usize, found: &Found) {
        let source = if found.may_lag {
            Event::LocalHit
        } else {
            Event::SharedHit
        };
        self.engine
            .report
            .count_hit(&self.queries[at].key, source, found.entry.is_absence());
    }
}

impl Slots {
    /// Whether every key has its answer, and none is to be verified.
    #[inline]
    pub(super) fn are_final(&self) -> bool {
        self.samples.is_none() && self.are_answered()
    }

    #[inline]
    pub(super) fn are_answered(&self) -> bool {
        self.states.iter().all(|slot| *slot == Slot::Answered)
    }

    /// Whether every key has a value, if only a stale one.
    pub(super) fn has_values(&self) -> bool {
        self.states
            .iter()
            .all(|slot| matches!(slot, Slot::Stale | Slot::Answered))
    }

    pub(crate) fn positions(&self, is_wanted: fn(Slot) -> bool) -> PerKey<usize> {
        (0..self.states.len())
            .filter(|&at| is_wanted(self.states[at]))
            .collect()
    }
}
