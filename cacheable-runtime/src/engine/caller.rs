//! One caller's standing with the keys that it has missed: which it awaits, leads and is to load.
//!
//! The resolver decides what happens next. This keeps the keys and the holdings in step with that.

use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::flight::RunningLoad;
use super::holdings::{Holdings, Shared};
use super::leader::Group;
use super::load_queue::Demand;
use super::missing::{Missing, Need, Status};
use super::permits::Covered;
use super::query::Query;
use super::state::Engine;
use super::upkeep::watchdog::PollMonitor;
use super::verdict::Miss;
use super::wait::boxed_or_pending;
use crate::store::{Fence, Writer};

pub(super) struct Caller<'a> {
    pub(super) engine: &'a Arc<Engine>,
    /// In the order of their names, so that callers with the same keys await the same one.
    pub(super) keys: SmallVec<[Missing<'a>; 1]>,
    /// The position of the one key that it waits for.
    pub(super) awaited: usize,
    /// The callers of that key with whom it shares a leader.
    group: Option<Arc<Group>>,
    /// Made only when it first leads or asks, since most followers never do.
    holdings: Option<Holdings>,
    covered: Covered,
}

impl<'a> Caller<'a> {
    pub(super) fn join(
        engine: &'a Arc<Engine>,
        queries: &'a [Query],
        misses: impl IntoIterator<Item = (usize, Need, Miss)>,
        covered: Covered,
    ) -> Self {
        let join = |(index, need, miss): (usize, _, _)| {
            let Query { key, policy } = &queries[index];
            let flights = &engine.notifications.flights;
            let waiter = flights.join(key.text(), policy.origin.lane(), &miss);
            Missing::new(index, &queries[index], waiter, need, miss)
        };
        let mut keys = SmallVec::<[Missing; 1]>::from_iter(misses.into_iter().map(join));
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

    pub(super) fn awaited(&self) -> &Missing<'a> {
        &self.keys[self.awaited]
    }

    pub(super) fn await_key(&mut self, at: usize) {
        if std::mem::replace(&mut self.awaited, at) != at {
            self.resign();
            self.group = None;
        }
    }

    /// The positions of the keys that it has neither a value for nor is to load.
    pub(super) fn open(&self, need: Need) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(move |&at| self.keys[at].is_open(need))
    }

    pub(super) fn loading(&self) -> impl Iterator<Item = &Missing<'a>> {
        self.keys.iter().filter(|key| key.status == Status::Loading)
    }

    pub(super) fn has_loads(&self) -> bool {
        self.loading().next().is_some()
    }

    /// The distinct tags of the keys at these positions, unless it has waited: a leader that only looks
    /// again would ask for them in vain.
    pub(super) fn tags_of(&self, positions: impl Iterator<Item = usize>) -> Vec<SmolStr> {
        let keys = positions.map(|at| &self.keys[at]).filter(|key| {
            !key.query.policy.tags.is_empty() && key.waiter.state().seen_tokens.is_none()
        });
        let mut tags = Vec::from_iter(
            keys.flat_map(|key| &key.query.policy.tags)
                .map(|tag| tag.text().clone()),
        );
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    /// Every step that may hold something runs under this.
    pub(super) fn monitor(&mut self) -> Arc<PollMonitor<Shared>> {
        self.holdings().monitor()
    }

    pub(super) fn holdings(&mut self) -> &Holdings {
        let writer = if self.awaited().need == Need::Replacement {
            Writer::Put
        } else {
            Writer::Load
        };
        self.holdings
            .get_or_insert_with(|| Holdings::new(self.engine, writer))
    }

    pub(super) fn take_holdings(&mut self) -> Option<Holdings> {
        self.resign();
        self.holdings.take().inspect(Holdings::end_turn_to_acquire)
    }

    pub(super) fn group(&mut self) -> Arc<Group> {
        let group = self
            .group
            .take()
            .unwrap_or_else(|| self.awaited().waiter.group(self.demand()));
        self.group.insert(group).clone()
    }

    /// Whether it leads the callers of the awaited key, or now does.
    pub(super) fn lead(&mut self) -> bool {
        if self.holdings.as_ref().is_some_and(Holdings::is_leader) {
            return true;
        }
        let Some(permit) = self.group().try_lead() else {
            return false;
        };
        self.holdings().set_leader(Some(permit));
        true
    }

    pub(super) fn resign(&self) {
        self.holdings
            .iter()
            .for_each(|holdings| holdings.set_leader(None));
    }

    /// Whether it has the permit that it needs under `max_loads`, or can take one now.
    pub(super) fn try_permit(&mut self) -> bool {
        self.demand()
            .is_none_or(|demand| self.holdings().try_permit(demand))
    }

    /// Asks for a permit, unless it has already.
    pub(super) fn enqueue(&mut self) {
        let key = &self.awaited().query.key;
        let request = self.holdings().permit().or_else(|| {
            tracing::debug!(%key, "queued: as many loads are running as `max_loads` allows");
            Some(self.engine.permits.enqueue(self.demand()?, key.template()))
        });
        self.holdings().set_permit(request);
    }

    /// Whether it, or its leader, waits for a permit rather than for a load.
    pub(super) fn is_queued(&mut self) -> bool {
        let request = self.holdings.as_ref().and_then(Holdings::permit);
        request.is_some_and(|request| request.is_queued()) || self.group().is_queued()
    }

    /// Ends if the load that it waits for may be waiting for the permit of a body around it.
    pub(super) fn until_deadlocked(&self) -> impl Future<Output = ()> {
        let is_under_a_permit = matches!(self.covered, Covered::CacheLimit | Covered::AllLimits);
        boxed_or_pending(is_under_a_permit.then(|| self.engine.permits.until_stuck()))
    }

    pub(super) fn give_up_permits(&self) {
        if let Some(holdings) = &self.holdings {
            holdings.set_permit(None);
            holdings.end_turn_to_acquire();
        }
    }

    pub(super) fn add_load(&mut self, at: usize, load: RunningLoad, fence: Option<Fence>) {
        let name = self.keys[at].query.key.text();
        self.holdings().key(name).load = Some(load);
        self.mark_loading(at, fence);
    }

    /// Without a fence the key is loaded, but cannot be stored.
    pub(super) fn mark_loading(&mut self, at: usize, fence: Option<Fence>) {
        self.keys[at].status = Status::Loading;
        let Missing {
            query,
            is_in_outage,
            ..
        } = self.keys[at];
        self.holdings().key(query.key.text()).is_in_outage = is_in_outage;
        if let Some(fence) = fence {
            self.holdings().set_fence(query.key.text(), fence);
        }
    }

    /// Takes every lock as a put does, whoever holds it.
    pub(super) async fn seize(&mut self) {
        let queries = Vec::from_iter(
            self.keys
                .iter()
                .map(|key| key.query)
                .filter(|query| !query.policy.is_local_only),
        );
        if let Some(error) = self.holdings().seize(&queries).await {
            self.keys[self.awaited].note_miss(Miss::StoreUnusable(Some(error)));
        }
        for at in 0..self.keys.len() {
            self.add_load(at, self.keys[at].waiter.start_load(), None);
        }
    }

    /// Whether it is the one caller in its process to try for the refresh of a stale key.
    pub(super) fn start_refresh(&mut self, at: usize) -> bool {
        let Query { key, policy } = self.keys[at].query;
        let name = key.text();
        if policy.is_local_only {
            if self.engine.copies().is_cooling_down(name) {
                return false;
            }
            self.holdings().key(name).refreshes_copy = true;
        }
        let earlier = self.holdings().key(name).load.take();
        let load = earlier.or_else(|| self.keys[at].waiter.start_load_if_idle());
        let is_started = load.is_some();
        self.holdings().key(name).load = load;
        is_started
    }

    pub(super) fn keep_stale(&mut self, at: usize) {
        self.keys[at].status = Status::KeepsStale;
        let name = self.keys[at].query.key.text();
        self.holdings().key(name).load = None;
    }

    /// Gives back every lock and load, in order to wait.
    pub(super) fn withdraw(&mut self) {
        self.holdings().withdraw();
        self.keys.iter_mut().for_each(Missing::reopen);
    }

    fn demand(&self) -> Option<Demand> {
        self.engine
            .permits
            .demand(self.awaited().query, self.covered)
    }
}
