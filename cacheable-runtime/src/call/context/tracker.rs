//! Collects the parts of a value with `track`: the entries that the cached calls in its body have read.
//!
//! A call announces its keys when it starts, and settles each once it has its entry. So a call that
//! fails, is dropped or passes the cache by needs no code of its own: its key stays unsettled.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{Draft, Engine, Found, KeyRecord, Query, Reach};
use crate::entry::{Entry, Part, Parts};
use crate::key::Key;
use crate::policy::Home;
use crate::report::Problem;
use crate::runtime::entry_clock::{self, Instant};
use crate::table::{HashMap, HashSet};

/// Entries and tags together. So many are still checked in one round trip.
const MOST_PARTS: usize = 16_000;

/// Each entry of a batch lists all the parts of its body.
const MOST_PARTS_IN_A_BATCH: usize = 1_200_000;

pub(crate) struct Tracker {
    engine: Arc<Engine>,
    state: Mutex<TrackerState>,
}

#[derive(Default)]
struct TrackerState {
    parts: Parts,
    fresh_until: Option<Instant>,
    /// How many calls of each key have no entry so far. `None` is for those with a false `condition`.
    unsettled: HashMap<Option<Key>, usize>,
    /// A part that no other process could check.
    kept_here: Option<Key>,
    has_outage: bool,
    /// Whether a part was read inside its own writer, or in a transaction.
    has_uncommitted_part: bool,
}

/// What a body was built from, once it has ended.
pub(crate) struct Tracked {
    parts: Arc<Parts>,
    /// What is left of the freshness of its oldest part.
    fresh: Duration,
    reach: Reach,
    obstacle: Option<(Problem, String)>,
    /// Then not even its waiters may have it.
    pub(crate) has_uncommitted_part: bool,
}

impl Tracker {
    pub(crate) fn new(engine: &Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.clone(),
            state: Mutex::default(),
        })
    }

    /// Another cache's entries are not where a reader of this one looks.
    pub(crate) fn can_follow(&self, engine: &Arc<Engine>) -> bool {
        Arc::ptr_eq(&self.engine, engine)
    }

    pub(crate) fn announce(&self, key: Option<&Key>) {
        *self.state.lock().unsettled.entry(key.cloned()).or_default() += 1;
    }

    pub(crate) fn note_uncommitted_part(&self) {
        self.state.lock().has_uncommitted_part = true;
    }

    /// An entry without `fresh_until` is not stored, as when it was voided. What is built from it is then a miss at once, but it
    /// is still committed, so that the waiters of other processes are handed it.
    pub(crate) fn settle(&self, Query { key, policy }: &Query, found: &Found) {
        let state = &mut *self.state.lock();
        if state.parts.len() <= MOST_PARTS {
            state.parts.extend(found.entry.as_parts(key.text()));
        }
        state.has_outage |= found.is_in_outage;
        let fresh_until = found.fresh_until.unwrap_or_else(entry_clock::now);
        state.fresh_until = Some(
            state
                .fresh_until
                .map_or(fresh_until, |other| other.min(fresh_until)),
        );
        let key = Some(key.clone());
        if policy.home == Home::Process {
            state.kept_here.clone_from(&key);
        }
        match state.unsettled.get_mut(&key) {
            Some(calls @ 2..) => *calls -= 1,
            _ => _ = state.unsettled.remove(&key),
        }
    }

    /// For a key that the call has loaded. A value that only its waiters may have leaves its key unsettled.
    pub(crate) fn settle_load(&self, query: &Query, record: &KeyRecord) {
        if let Some(loaded) = record
            .loaded()
            .filter(|loaded| loaded.reach > Reach::Waiters)
        {
            self.settle(query, &loaded.found(record.is_in_outage));
        }
    }

    /// For a body that has loaded so many entries by the policy of `query`.
    pub(crate) fn finish(&self, query: &Query, entries: usize) -> Tracked {
        let state = std::mem::take(&mut *self.state.lock());
        let obstacle = state.obstacle(query, entries);
        let is_storable = obstacle.is_none();
        Tracked {
            fresh: state
                .fresh_until
                .map_or(Duration::MAX, |until| until - entry_clock::now()),
            reach: match is_storable {
                false => Reach::Waiters,
                true if state.has_outage => Reach::Process,
                true => Reach::Store,
            },
            parts: Arc::new(if is_storable {
                state.parts
            } else {
                Parts::default()
            }),
            obstacle,
            has_uncommitted_part: state.has_uncommitted_part,
        }
    }
}

impl TrackerState {
    fn obstacle(&self, query: &Query, entries: usize) -> Option<(Problem, String)> {
        if self.parts.len() > MOST_PARTS {
            let cause = format!(
                "it has more than {MOST_PARTS} parts, counting their tags; split it up, or give it a tag in place of `track`"
            );
            return Some((Problem::TooManyParts, cause));
        }
        if self.parts.len() * entries > MOST_PARTS_IN_A_BATCH {
            let cause = format!(
                "each id of a batch lists all of the batch's parts, which makes more than {MOST_PARTS_IN_A_BATCH}; ask for fewer ids at a time"
            );
            return Some((Problem::TooManyParts, cause));
        }
        let cause = match (self.unsettled.keys().next(), &self.kept_here) {
            (Some(Some(part)), _) => format!(
                "its body's call for `{part}` left no entry to check, as after an `Err`, `unless`, a zero `ttl` or a \
                 timeout, on another cache, or while `tune` has it off; let that call be cached, or give this value a tag in place of `track`"
            ),
            (Some(None), _) => "a call in its body has a false `condition`, and so left no entry to check; let that call be \
                                cached, or give this value a tag in place of `track`"
                .to_owned(),
            (None, Some(part)) if query.policy.home == Home::Store => format!(
                "its part `{part}` stays in this process, where no other could check it; make this value `local = \"only\"` too"
            ),
            (None, _) => return None,
        };
        Some((Problem::Untrackable, cause))
    }
}

impl Tracked {
    pub(crate) fn limit(&self, engine: &Engine, key: &Key, draft: &mut Draft) {
        draft.parts = Some(self.parts.clone());
        draft.reach = draft.reach.min(self.reach);
        draft.fresh = draft.fresh.min(self.fresh);
        // Such an entry is never fresh. But its being there tells waiters that the next load is newer than they are.
        if draft.fresh.is_zero() && draft.stale.is_zero() {
            draft.stale = engine.limits.lease;
        }
        if let Some((problem, cause)) = &self.obstacle {
            engine.report.problem(
                key,
                *problem,
                format_args!("a value with `track` is returned but not cached: {cause}"),
            );
        }
    }

    /// Whether the body has read what `entry` was built from, as far as they have the same parts.
    pub(crate) fn agrees_with(&self, entry: &Entry) -> bool {
        let now = HashSet::from_iter(self.parts.iter());
        let names = HashSet::from_iter(now.iter().copied().map(Part::name));
        self.obstacle.is_none()
            && entry
                .parts()
                .all(|part| now.contains(&part) || !names.contains(&part.name()))
    }
}
