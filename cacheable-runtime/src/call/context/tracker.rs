//! Collects the parts of a value: the entries that the cached calls in its body have read.
//!
//! A call announces its keys when it starts, and settles each once it has its entry. So a call that
//! fails, is dropped or is refused needs no code of its own: its key stays unsettled. A call that
//! passes the cache by on purpose announces nothing, and so counts as a query of the body's own.

use std::sync::Arc;

use parking_lot::Mutex;

use super::tracked::{MOST_PARTS, Tracked};
use crate::engine::{Engine, Found, KeyRecord, Query, Reach, Witnessed};
use crate::entry::{Part, Parts};
use crate::error::ErrorKind;
use crate::key::Key;
use crate::policy::Home;
use crate::runtime::entry_clock::{self, Instant};
use crate::table::HashMap;

pub(crate) struct Tracker {
    engine: Arc<Engine>,
    /// For a body that leaves no entry to follow, as a put's does not: the tracker of the body around it, which is told everything too.
    outer: Option<Arc<Tracker>>,
    calls: Mutex<Calls>,
}

/// What the cached calls of one body have come to so far.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) parts: Parts,
    pub(super) fresh_until: Option<Instant>,
    /// When the first part ends whose witness may outlast it.
    pub(super) ends: Option<Instant>,
    /// How many calls of each key have no entry.
    pub(super) unsettled: HashMap<Key, usize>,
    pub(super) has_outage: bool,
    /// Whether a part was read inside its own writer, or in a transaction.
    pub(super) has_uncommitted_part: bool,
}

impl Tracker {
    pub(crate) fn new(engine: &Arc<Engine>, outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.clone(),
            outer,
            calls: Mutex::default(),
        })
    }

    pub(crate) fn announce(&self, Query { key, policy }: &Query) {
        if !policy.has_zero_ttl() {
            self.tell_all(|calls| *calls.unsettled.entry(key.clone()).or_default() += 1);
        }
    }

    pub(crate) fn note_uncommitted_part(&self) {
        self.tell_all(|calls| calls.has_uncommitted_part = true);
    }

    /// An entry without `fresh_until` is not stored, as when it was voided. What is built from it is then a miss at once, but it
    /// is still committed, so that the waiters of other processes are handed it.
    pub(crate) fn settle(
        &self,
        engine: &Arc<Engine>,
        query @ Query { key, policy }: &Query,
        found: &Found,
    ) {
        // The store has witnesses in place of a value that stays here, and of its policy's tags.
        let witnessed = match policy.home {
            Home::Store => 0,
            Home::Process => 1 + policy.tags.len(),
        };
        let fresh_until = found.fresh_until.unwrap_or_else(entry_clock::now);
        self.tell(engine, |calls| {
            calls.add(
                found.entry.as_parts(key.text()).skip(witnessed),
                fresh_until,
            );
            calls.has_outage |= found.is_in_outage;
            if policy.home == Home::Process {
                calls.end_by(fresh_until + found.entry.stale());
            }
            calls.settle(query);
        });
    }

    /// For a value that has given itself a zero `ttl`, and whose body has come to `tracked`. It counts as a query of this body's own.
    pub(crate) fn settle_as_own(
        &self,
        engine: &Arc<Engine>,
        query: &Query,
        tracked: Option<&Tracked>,
    ) {
        self.tell(engine, |calls| {
            if tracked.is_none_or(|tracked| tracked.pass_on(calls)) {
                calls.settle(query);
            }
        });
    }

    /// For a key that the call has loaded. A value that only its waiters may have leaves its key unsettled.
    pub(crate) fn settle_load(&self, engine: &Arc<Engine>, query: &Query, record: &KeyRecord) {
        let Some(loaded) = record
            .loaded()
            .filter(|loaded| loaded.reach > Reach::Waiters)
        else {
            return;
        };
        let mut found = loaded.found(record.is_in_outage);
        // Its witnesses vouch for it, also if no copy was kept.
        if record.home == Home::Process {
            found.fresh_until = Some(loaded.fresh_until);
        }
        self.settle(engine, query, &found);
    }

    /// For parts with `local = "only"`, before they are looked for.
    pub(crate) async fn add_witnesses(&self, engine: &Arc<Engine>, queries: &[&Query]) {
        for witnessed in Witnessed::read(engine, queries).await {
            match witnessed.failure {
                Some(ErrorKind::Unavailable) => self.tell(engine, |calls| calls.has_outage = true),
                Some(_) => self.announce(witnessed.query),
                None => {}
            }
            // Without a witness the part is listed all the same, so that this process's own writes void what it keeps.
            self.tell(engine, |calls| {
                calls.add([witnessed.part()], witnessed.ends)
            });
        }
    }

    /// For a body that has ended, and has given so many entries.
    pub(crate) fn finish(&self, entries: usize) -> Tracked {
        Tracked::new(std::mem::take(&mut *self.calls.lock()), entries)
    }

    fn tell_all(&self, note: impl Fn(&mut Calls)) {
        self.outwards()
            .for_each(|tracker| note(&mut tracker.calls.lock()));
    }

    /// Another cache's entries are not where a reader of this one looks, so there the call stays unsettled.
    fn tell(&self, engine: &Arc<Engine>, note: impl Fn(&mut Calls)) {
        let of_engine = self
            .outwards()
            .filter(|tracker| Arc::ptr_eq(&tracker.engine, engine));
        of_engine.for_each(|tracker| note(&mut tracker.calls.lock()));
    }

    fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |tracker| tracker.outer.as_deref())
    }
}

impl Calls {
    fn settle(&mut self, Query { key, policy }: &Query) {
        match self.unsettled.get_mut(key) {
            _ if policy.has_zero_ttl() => {}
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.unsettled.remove(key),
        }
    }

    pub(super) fn end_by(&mut self, end: Instant) {
        self.ends = Some(self.ends.map_or(end, |other| other.min(end)));
    }

    pub(super) fn add<'p>(
        &mut self,
        parts: impl IntoIterator<Item = Part<'p>>,
        fresh_until: Instant,
    ) {
        if self.parts.len() <= MOST_PARTS {
            self.parts.extend(parts);
        }
        self.fresh_until = Some(
            self.fresh_until
                .map_or(fresh_until, |other| other.min(fresh_until)),
        );
    }
}
