//! What the parts of a body that has ended allow its values.

use std::sync::Arc;
use std::time::Duration;

use super::tracker::Calls;
use super::written::Written;
use crate::engine::{Draft, Engine, Query, Reach};
use crate::entry::{Entry, Part, Parts};
use crate::key::Key;
use crate::policy::Home;
use crate::report::Problem;
use crate::runtime::entry_clock::{self, Instant};
use crate::table::HashSet;

/// Entries and tags together. So many are still checked in one round trip.
pub(super) const MOST_PARTS: usize = 16_000;

/// Each entry of a batch lists all the parts of its body.
const MOST_PARTS_IN_A_BATCH: usize = 1_200_000;

const COSTLY_PARTS_IN_A_BATCH: usize = 50_000;

const OPT_OUT: &str =
    "write `track = false`, and give this value a tag that its parts' writers evict";

pub(crate) struct Tracked {
    /// `None` if there are none, or too many.
    parts: Option<Arc<Parts>>,
    is_costly: bool,
    /// Those of its oldest parts.
    fresh_until: Option<Instant>,
    ends: Option<Instant>,
    has_outage: bool,
    obstacle: Option<Obstacle>,
}

/// Why a value cannot follow its parts.
enum Obstacle {
    /// Not even its waiters may have it then.
    UncommittedPart,
    TooManyParts,
    TooManyInBatch,
    NoEntry(Key),
}

impl Tracked {
    pub(super) fn new(calls: Calls, entries: usize) -> Self {
        let count = calls.parts.len();
        let too_many = match count {
            _ if count > MOST_PARTS => Some(Obstacle::TooManyParts),
            _ if count * entries > MOST_PARTS_IN_A_BATCH => Some(Obstacle::TooManyInBatch),
            _ => None,
        };
        let uncommitted = calls
            .has_uncommitted_part
            .then_some(Obstacle::UncommittedPart);
        let no_entry = calls.unsettled.into_keys().next().map(Obstacle::NoEntry);
        Self {
            parts: (count > 0 && too_many.is_none()).then(|| Arc::new(calls.parts)),
            is_costly: count * entries > COSTLY_PARTS_IN_A_BATCH,
            fresh_until: calls.fresh_until,
            ends: calls.ends,
            has_outage: calls.has_outage,
            obstacle: uncommitted.or(too_many).or(no_entry),
        }
    }

    /// For a put. Only a process that does not yet know the reader to have parts uses such an entry, so these need not be all.
    pub(crate) fn into_parts(self) -> Option<Arc<Parts>> {
        self.parts
    }

    /// Makes its parts those of the body around it. Returns whether that is all that the value depends on.
    pub(super) fn pass_on(&self, calls: &mut Calls) -> bool {
        if let Some((parts, fresh_until)) = self.parts.as_ref().zip(self.fresh_until) {
            calls.add(parts.iter(), fresh_until);
        }
        self.ends.into_iter().for_each(|end| calls.end_by(end));
        calls.has_outage |= self.has_outage;
        self.obstacle.is_none()
    }

    pub(crate) fn has_uncommitted_part(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::UncommittedPart))
    }

    /// For a reader. `None` if the value is only for its own caller.
    pub(crate) fn limit(
        &self,
        engine: &Engine,
        Query { key, policy }: &Query,
        mut draft: Draft,
    ) -> Option<Draft> {
        if self.parts.is_some() {
            engine.nesting.note(key);
        }
        if self.is_costly && self.obstacle.is_none() {
            let message = format_args!(
                "each id of this batch lists all of the batch's parts, over {COSTLY_PARTS_IN_A_BATCH} in all, and misses when any of them does; \
                 join the rows in the query and take their tags from the result, or {OPT_OUT}"
            );
            engine.report.log_once(key, Problem::CostlyParts, message);
        }
        if let Some(obstacle) = &self.obstacle {
            obstacle.report(engine, key);
            draft.reach = Reach::Waiters;
        } else if self.has_outage {
            draft.reach = draft.reach.min(Reach::Process);
        }
        // An empty list still shows that the value depends on more than its key and tags.
        draft.parts = self
            .parts
            .clone()
            .or_else(|| self.obstacle.is_some().then(Arc::default));
        draft.lists_all_parts = true;
        let left = |end: Option<Instant>| end.map_or(Duration::MAX, |end| end - entry_clock::now());
        draft.fresh = draft.fresh.min(left(self.fresh_until));
        let ends = match policy.home {
            Home::Store => self.ends,
            // No lookup would show that a part has expired, as a mark can make it do early.
            Home::Process => self.fresh_until,
        };
        draft.stale = draft.stale.min(left(ends).saturating_sub(draft.fresh));
        // A part that was loaded in an outage has not learnt of a mark.
        if self.has_outage && policy.home == Home::Process {
            draft.cut_short(engine.limits.lease);
        }
        // Such an entry is never fresh. But its being there tells waiters that the next load is newer than they are.
        if draft.fresh.is_zero() && draft.stale.is_zero() {
            draft.stale = engine.limits.lease;
        }
        (!self.has_uncommitted_part()).then_some(draft)
    }

    /// Whether the body has read what `entry` was built from, as far as they have the same parts.
    pub(crate) fn agrees_with(&self, entry: &Entry) -> bool {
        let now = HashSet::from_iter(self.parts.iter().flat_map(|parts| parts.iter()));
        let names = HashSet::from_iter(now.iter().copied().map(Part::name));
        self.obstacle.is_none()
            && entry
                .parts()
                .all(|part| now.contains(&part) || !names.contains(&part.name()))
    }
}

impl Obstacle {
    fn report(&self, engine: &Engine, key: &Key) {
        let (problem, cause) = match self {
            // That lasts only as long as the writer does.
            Self::UncommittedPart if Written::current().is_some() => {
                return tracing::debug!(%key, "not stored: a part was read inside its writer");
            }
            Self::UncommittedPart => (
                Problem::Untrackable,
                "its body makes a cached call in a transaction, or inside a writer of that key; make that call outside".to_owned(),
            ),
            Self::TooManyParts => (
                Problem::TooManyParts,
                format!("it has more than {MOST_PARTS} parts, counting their tags; split it up"),
            ),
            Self::TooManyInBatch => (
                Problem::TooManyParts,
                format!(
                    "each id of a batch lists all of the batch's parts, which makes more than {MOST_PARTS_IN_A_BATCH}; ask for fewer ids at a time"
                ),
            ),
            Self::NoEntry(part) => (
                Problem::Untrackable,
                format!(
                    "its body's call for `{part}` left no entry to check, as after an `Err`, `unless`, a zero `null_ttl`, a passed deadline or a \
                     timeout, on another cache, or while `tune` has it off; let that call be cached"
                ),
            ),
        };
        let message = format_args!(
            "a value is returned but not cached, as it could outlive its parts: {cause}, or {OPT_OUT}"
        );
        engine.report.problem(key, problem, message);
    }
}
