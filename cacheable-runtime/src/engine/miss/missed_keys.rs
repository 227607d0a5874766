//! The keys that one call has missed: which of them it awaits, leads and is to load.
//!
//! The resolver decides what happens next. This keeps the records and the holdings in step with that.

use std::sync::Arc;

use super::record::{KeyRecord, Need, Stage};
use crate::engine::copies::local_only;
use crate::engine::flight::leader::Group;
use crate::engine::flight::running_load::RunningLoad;
use crate::engine::flight::waiter::Waiter;
use crate::engine::lease::holdings::{Holdings, Monitor};
use crate::engine::limits::demand::Demand;
use crate::engine::{Covered, Engine, Lease, Miss, Query};
use crate::list::PerKey;
use crate::policy::Home;
use crate::store::{Fence, Writer};

/// Dropping it gives up all that the call holds.
pub(super) struct MissedKeys<'a> {
    pub(super) engine: &'a Arc<Engine>,
    /// In the order of their names, so that callers with the same keys await the same one. Throughout this
    /// folder, `at` is an index into these.
    ///
    /// Not inline, because every call's future has room for this, and one of over 1 KiB is slow to allocate.
    pub(super) keys: Vec<MissedKey<'a>>,
    /// The one key that the call waits for.
    pub(super) awaited: usize,
    /// The callers of that key with whom it shares a leader.
    group: Option<Arc<Group>>,
    /// Made only when the call first leads or asks, since most followers never do.
    holdings: Option<Holdings>,
    /// Which limits the bodies around this call have a permit for already.
    covered: Covered,
}

/// A key's record, with its query and its seat in the flight.
pub(super) struct MissedKey<'a> {
    pub(super) record: KeyRecord,
    pub(super) query: &'a Query,
    pub(super) waiter: Waiter,
}

impl MissedKey<'_> {
    pub(super) fn has_answer(&self) -> bool {
        self.record.takes_answers() && self.waiter.has_answer()
    }
}

impl<'a> MissedKeys<'a> {
    pub(super) fn join(
        engine: &'a Arc<Engine>,
        queries: &'a [Query],
        misses: impl IntoIterator<Item = (usize, Need, Miss)>,
        covered: Covered,
    ) -> Self {
        let join = |(position, need, miss): (usize, Need, Miss)| {
            let query = &queries[position];
            MissedKey {
                waiter: engine.notifications.flights.join(
                    query.key.text(),
                    &query.policy,
                    miss.sighting(),
                ),
                record: KeyRecord::new(position, query, need, miss),
                query,
            }
        };
        let mut keys = Vec::from_iter(misses.into_iter().map(join));
        keys.sort_by_key(|key| key.query.key.text());
        // Two ids can have one key. The second is loaded uncached, or it would wait for the first.
        keys.dedup_by_key(|key| key.query.key.text());
        Self {
            engine,
            keys,
            awaited: 0,
            group: None,
            holdings: None,
            covered,
        }
    }

    /// Ends the call's part in the flights, and moves the keys that it is to load into a lease. `None` if there are none.
    pub(super) fn take_lease(&mut self) -> Option<Lease> {
        let holdings = self.holdings.take()?;
        holdings.set_leader(None);
        holdings.end_turn_to_acquire();
        let mut loading = PerKey::new();
        for MissedKey { mut record, .. } in self.keys.drain(..) {
            match record.is_loading() {
                true => loading.push(record),
                false => holdings.withdraw([&mut record]),
            }
        }
        (!loading.is_empty()).then(|| Lease::new(holdings, loading))
    }

    pub(super) fn awaited(&self) -> &MissedKey<'a> {
        &self.keys[self.awaited]
    }

    pub(super) fn await_key(&mut self, at: usize) {
        if std::mem::replace(&mut self.awaited, at) != at {
            self.resign();
            self.group = None;
        }
    }

    /// The keys that the call has neither a value for nor is to load.
    pub(super) fn open(&self, need: Need) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(move |&at| self.keys[at].record.is_open(need))
    }

    /// How many keys it is to load so far.
    pub(super) fn loads(&self) -> usize {
        self.keys
            .iter()
            .filter(|key| key.record.is_loading())
            .count()
    }

    /// Every step that may hold something runs under this.
    pub(super) fn monitor(&mut self) -> Monitor {
        self.holdings().monitor()
    }

    pub(super) fn holdings(&mut self) -> &Holdings {
        self.holdings_and_keys().0
    }

    pub(super) fn holdings_and_keys(&mut self) -> (&Holdings, &mut [MissedKey<'a>]) {
        let writer = match self.awaited().record.need {
            Need::Value | Need::StaleReload => Writer::Load,
            Need::Replacement => Writer::Refresh,
        };
        let new = || Holdings::new(self.engine, writer);
        (self.holdings.get_or_insert_with(new), &mut self.keys)
    }

    pub(super) fn group(&mut self) -> Arc<Group> {
        let group = self
            .group
            .take()
            .unwrap_or_else(|| self.awaited().waiter.group(self.demand()));
        self.group.insert(group).clone()
    }

    /// Returns whether the call leads the callers of the awaited key: still, or from now on.
    pub(super) fn try_lead(&mut self) -> bool {
        if self.holdings.as_ref().is_some_and(Holdings::renew_lead) {
            return true;
        }
        let Some(lead) = self.group().try_lead() else {
            return false;
        };
        self.holdings().set_leader(Some(lead));
        true
    }

    pub(super) fn resign(&self) {
        if let Some(holdings) = &self.holdings {
            holdings.set_leader(None);
        }
    }

    /// Returns whether the call has the permit that it needs under `max_loads`, or has just taken one.
    pub(super) fn try_permit(&mut self) -> bool {
        self.demand()
            .is_none_or(|demand| self.holdings().try_permit(demand))
    }

    /// Asks for a permit, unless the call has already.
    pub(super) fn enqueue(&mut self) {
        let key = &self.awaited().query.key;
        let request = self.holdings().permit().or_else(|| {
            tracing::debug!(%key, "queued: as many loads are running as the limit allows");
            Some(self.engine.permits.enqueue(self.demand()?))
        });
        self.holdings().set_permit(request);
    }

    /// Whether the call, or its leader, waits for a permit rather than for a load.
    pub(super) fn is_queued(&self) -> bool {
        let request = self.holdings.as_ref().and_then(Holdings::permit);
        request.is_some_and(|request| request.is_queued())
            || self.awaited().waiter.group(self.demand()).is_queued()
    }

    pub(super) fn give_up_permit_and_turn(&self) {
        if let Some(holdings) = &self.holdings {
            holdings.set_permit(None);
            holdings.end_turn_to_acquire();
        }
    }

    /// The call is to load this key, and to commit under `fence`.
    pub(super) fn register_load(&mut self, at: usize, load: RunningLoad, fence: Option<Fence>) {
        let (holdings, keys) = self.holdings_and_keys();
        holdings.add_load(&mut keys[at].record, load);
        self.mark_to_load(at, fence);
    }

    /// The same for a key whose flight counts the load already.
    pub(super) fn mark_to_load(&mut self, at: usize, fence: Option<Fence>) {
        let (holdings, keys) = self.holdings_and_keys();
        keys[at].record.stage = Stage::Loading;
        if let Some(fence) = fence {
            holdings.set_fence(&mut keys[at].record, fence);
        }
    }

    /// Returns whether the call is the one in its process to try for the reload of a stale key.
    pub(super) fn try_stale_reload(&mut self, at: usize) -> bool {
        let copies = self.engine.copies();
        let (holdings, keys) = self.holdings_and_keys();
        let MissedKey { record, waiter, .. } = &mut keys[at];
        if record.home == Home::Process && local_only::is_cooling_down(copies, &record.key) {
            return false;
        }
        if record.load.is_none()
            && let Some(load) = waiter.start_load_if_idle()
        {
            holdings.add_load(record, load);
        }
        record.load.is_some()
    }

    pub(super) fn keep_stale(&mut self, at: usize) {
        let record = &mut self.keys[at].record;
        record.stage = Stage::KeepsStale;
        record.load = None;
    }

    /// Gives back every lock and load, in order to wait.
    pub(super) fn withdraw(&mut self) {
        let (holdings, keys) = self.holdings_and_keys();
        holdings.withdraw(keys.iter_mut().map(|key| &mut key.record));
        holdings.begin_anew();
        keys.iter_mut().for_each(|key| key.record.reopen());
    }

    fn demand(&self) -> Option<Demand> {
        self.engine
            .permits
            .demand(self.awaited().query, self.covered)
    }
}

impl Drop for MissedKeys<'_> {
    fn drop(&mut self) {
        if let Some(holdings) = &self.holdings {
            holdings.withdraw(self.keys.iter_mut().map(|key| &mut key.record));
        }
    }
}
