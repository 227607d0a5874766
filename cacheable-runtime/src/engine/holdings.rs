//! All that one caller holds and that others may be waiting for: locks, loads, the lead of a flight,
//! and permits. It is given up when the caller ends, however that is, or when it stalls.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use smol_str::SmolStr;

use super::acquire_queue::AcquirePermit;
use super::flight::RunningLoad;
use super::leader::LeaderPermit;
use super::load_queue::Demand;
use super::permits::{Covered, LoadPermit};
use super::query::Query;
use super::state::Engine;
use super::upkeep::renewals::Renewal;
use super::upkeep::watchdog::{OnStall, PollMonitor, Watchdog};
use crate::error::Error;
use crate::key::Key;
use crate::list::{ByKey, PerKey};
use crate::runtime::{clock, entry_clock};
use crate::store::{
    Acquired, Claim, Ending, ExpectedSize, Fence, Mode, Name, Owner, Release, Replies, Token,
    Writer,
};
use crate::table::HashMap;

pub(crate) struct Holdings(Arc<PollMonitor<Shared>>);

/// The watchdog can reach this too.
pub(crate) struct Shared {
    engine: Arc<Engine>,
    writer: Writer,
    state: Mutex<State>,
}

struct State {
    /// Names this try at the locks. It is known before they are asked for, so a lost reply can be undone.
    owner: Owner,
    /// Whether a command that takes a lock has not been answered yet.
    is_asking: bool,
    /// Whether such a command has failed in a way that may yet let it run.
    in_doubt: bool,
    /// Whether a reader's body has begun, so that an end without a value is a failure.
    is_loading: bool,
    keys: ByKey<HeldKey>,
    leader: Option<LeaderPermit>,
    permit: Option<Arc<LoadPermit>>,
    acquire_permit: Option<Box<AcquirePermit>>,
    renewal: Renewal,
    /// The versions that came with the last tries at the locks, and when each was asked for.
    tag_versions: Vec<(SmolStr, Token, Instant)>,
}

#[derive(Default)]
pub(super) struct HeldKey {
    /// Whether the lock is this caller's, or may be.
    pub(super) needs_unlock: bool,
    /// What to commit under: the caller's own token, or that of the holder beside which it loads.
    pub(super) fence: Option<Fence>,
    /// Whether the lock was just granted, and so is renewed already. `set_fence` must not add it again.
    is_renewed: bool,
    pub(super) load: Option<RunningLoad>,
    /// Whether the store was down when this key last needed it.
    pub(super) is_in_outage: bool,
    is_stale_reload: bool,
    /// Whether it refreshes a value that has no lock to cool down in.
    pub(super) refreshes_copy: bool,
}

impl Holdings {
    pub(crate) fn new(engine: &Arc<Engine>, writer: Writer) -> Self {
        Self(PollMonitor::new(Shared {
            engine: engine.clone(),
            writer,
            state: Mutex::new(State {
                owner: Owner::new(writer),
                is_asking: false,
                in_doubt: false,
                is_loading: false,
                keys: ByKey::default(),
                leader: None,
                permit: None,
                acquire_permit: None,
                renewal: Renewal::new(&engine.renewals),
                tag_versions: Vec::new(),
            }),
        }))
    }

    /// Whatever the caller awaits must run under this, so that the watchdog sees if it stalls.
    pub(crate) fn monitor(&self) -> Arc<PollMonitor<Shared>> {
        self.0.clone()
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.watched.engine
    }

    pub(super) fn writer(&self) -> Writer {
        self.0.watched.writer
    }

    pub(super) fn owner(&self) -> Owner {
        self.state().owner
    }

    pub(super) fn set_leader(&self, permit: Option<LeaderPermit>) {
        self.state().leader = permit;
    }

    /// Whether this caller leads. Asking also shows the watchdog that it is at work.
    pub(super) fn is_leader(&self) -> bool {
        self.state()
            .leader
            .as_ref()
            .is_some_and(LeaderPermit::renew)
    }

    /// Its permit under `max_loads`, or its request for one.
    pub(crate) fn permit(&self) -> Option<Arc<LoadPermit>> {
        self.state().permit.clone()
    }

    /// Whether it has the permit that a body of `query` needs, or can take one without queueing.
    pub(crate) fn try_permit_for(&self, query: &Query, covered: Covered) -> bool {
        let demand = self.engine().permits.demand(query, covered);
        demand.is_none_or(|demand| self.try_permit(demand))
    }

    pub(super) fn try_permit(&self, demand: Demand) -> bool {
        match self.permit() {
            Some(request) if request.is_queued() => false,
            Some(permit) if permit.is_granted() => true,
            // It has none, or the watchdog has taken it back.
            _ => {
                let permit = self.engine().permits.try_acquire(demand);
                self.set_permit(permit.clone());
                permit.is_some()
            }
        }
    }

    pub(super) fn set_permit(&self, permit: Option<Arc<LoadPermit>>) {
        let mut state = self.state();
        if let Some((leader, request)) = state.leader.as_ref().zip(permit.as_ref()) {
            leader.queue_for_all(request);
        }
        state.permit = permit;
    }

    /// Ends when it is this caller's turn to ask for the locks of so many keys.
    pub(super) async fn turn_to_acquire(&self, keys: usize) {
        let permit = || Box::new(self.engine().acquire_queue.join(keys));
        // If the watchdog has taken its permit, it queues again. A runtime that is far behind would
        // otherwise let a whole burst through at once.
        poll_fn(|context| {
            self.state()
                .acquire_permit
                .get_or_insert_with(permit)
                .poll_granted(context)
        })
        .await;
    }

    pub(super) fn end_turn_to_acquire(&self) {
        let _permit = self.state().acquire_permit.take();
    }

    pub(super) fn key(&self, key: &SmolStr) -> MappedMutexGuard<'_, HeldKey> {
        MutexGuard::map(self.state(), |state| state.keys.get_or_default(key))
    }

    /// Sets what `key` is to be committed under, and keeps that token alive.
    pub(super) fn set_fence(&self, key: &SmolStr, fence: Fence) {
        let State { keys, renewal, .. } = &mut *self.state();
        let held = keys.get_or_default(key);
        if !std::mem::take(&mut held.is_renewed) {
            renewal.add(Name::Entry(key.clone()), fence.token.clone());
        }
        held.fence = Some(fence);
    }

    /// Tries for the locks, and leaves the reading of the replies to the resolver. It reads the
    /// versions of `tags` in the same round trip.
    pub(super) async fn acquire(
        &self,
        claims: &[Claim],
        tags: &[SmolStr],
        mode: Mode,
        size: ExpectedSize,
    ) -> Replies<Acquired> {
        let keys = || claims.iter().map(|claim| &claim.key);
        if !self.engine().unlocks.is_empty() {
            Box::pin(self.engine().unlocks.deliver_for(keys())).await;
        }
        let owner = self.prepare_unlock(keys(), mode);
        let acquire = self.engine().store.acquire(claims, owner, mode, size);
        let replies = if tags.is_empty() {
            acquire.await
        } else {
            Box::pin(join(acquire, self.read_tags(tags, owner))).await.0
        };
        self.end_turn_to_acquire();
        self.note_replies(keys().zip(&replies), |reply| match reply {
            Acquired::Held(attempt) => Some(&attempt.fence.token),
            _ => None,
        });
        replies
    }

    /// A tag that this fails for is asked for again before the body, which reports it.
    async fn read_tags(&self, tags: &[SmolStr], owner: Owner) {
        let asked = clock::now();
        let replies = self.engine().store.tag_versions(tags, owner).await;
        let versions = tags
            .iter()
            .zip(replies)
            .filter_map(|(tag, reply)| Some((tag.clone(), reply.ok()??, asked)));
        self.state().tag_versions.extend(versions);
    }

    /// The last version of each tag. Nothing has renewed these, so one that may expire soon is left out.
    pub(super) fn take_tag_versions(&self) -> HashMap<SmolStr, Token> {
        let most_age = self.engine().limits.lease / 3;
        std::mem::take(&mut self.state().tag_versions)
            .into_iter()
            .filter(|(_, _, asked)| clock::since(*asked) < most_age)
            .map(|(tag, version, _)| (tag, version))
            .collect()
    }

    /// Takes the locks for a put. Only a token that is confirmed here can fence its commit. Returns
    /// why one could not be taken.
    pub(crate) async fn seize(&self, queries: &[&Query]) -> Option<Error> {
        let keys = Vec::from_iter(queries.iter().map(|query| query.key.text().clone()));
        let owner = self.prepare_unlock(keys.iter(), Mode::Each);
        let replies = self.engine().store.seize(&keys, owner).await;
        self.note_replies(keys.iter().zip(&replies), Option::as_ref);
        let mut failure = None;
        for (Query { key, .. }, reply) in queries.iter().zip(replies) {
            match reply {
                Ok(Some(token)) => self.set_fence(key.text(), token.into()),
                Ok(None) => _ = failure.get_or_insert(self.engine().report.clash(key)),
                Err(error) => {
                    self.engine().report.store_failure(key, &error);
                    failure = Some(error);
                }
            }
        }
        failure
    }

    /// To be called just before a reader's body.
    pub(super) fn begin_loads(&self) {
        let mut state = self.state();
        state.is_loading = true;
        state
            .keys
            .values_mut()
            .flat_map(|key| &mut key.load)
            .for_each(RunningLoad::begin);
    }

    /// For a key that has no lock, and turns out not to need loading.
    pub(crate) fn give_up_load(&self, key: &Key) {
        let _load = self.key(key.text()).load.take();
    }

    /// Gives up every lock and load, for a caller that must wait after all.
    pub(super) fn withdraw(&self) {
        self.release_keys();
        // The unlocks that are on their way must not undo the next try.
        self.state().owner = Owner::new(self.writer());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.watched.state.lock()
    }

    /// A command that times out or is cancelled may still take its locks, so they count as taken from
    /// before it is sent. They are renewed from then on too, since the reply may be long in coming.
    fn prepare_unlock<'k>(&self, keys: impl Iterator<Item = &'k SmolStr>, mode: Mode) -> Owner {
        let mut state = self.state();
        let keys = PerKey::from_iter(keys.filter(|_| mode != Mode::Look));
        let token = state.owner.start_of_tokens();
        state
            .renewal
            .add_until_confirmed(keys.iter().map(|&key| Name::Entry(key.clone())), &token);
        for key in keys {
            let key = state.keys.get_or_default(key);
            (key.needs_unlock, key.is_stale_reload) = (true, mode == Mode::StaleReload);
        }
        state.is_asking = true;
        state.owner
    }

    fn note_replies<'r, T: 'r>(
        &self,
        replies: impl Iterator<Item = (&'r SmolStr, &'r Result<T, Error>)>,
        granted_token: impl Fn(&T) -> Option<&Token>,
    ) {
        let state = &mut *self.state();
        state.is_asking = false;
        let mut granted = PerKey::new();
        for (key, reply) in replies {
            let in_doubt = reply.as_ref().is_err_and(Error::is_in_doubt);
            let token = reply.as_ref().ok().and_then(&granted_token);
            state.in_doubt |= in_doubt;
            if let Some(held) = state.keys.get_mut(key) {
                (held.is_renewed, held.needs_unlock) =
                    (token.is_some(), in_doubt || token.is_some());
            }
            granted.extend(token.map(|token| (Name::Entry(key.clone()), token.clone())));
        }
        state.renewal.confirm(granted);
    }

    fn release_keys(&self) {
        let cool_down = self.engine().limits.lease / 3;
        let mut state = self.state();
        self.0
            .watched
            .queue_unlocks(&state, |key| match state.is_loading {
                false => Ending::Withdrawn,
                true if key.is_stale_reload => Ending::CoolDown(entry_clock::now(), cool_down),
                true => Ending::Failed,
            });
        let has_failed =
            |key: &HeldKey| state.is_loading && key.refreshes_copy && key.load.is_some();
        for (name, _) in state.keys.iter().filter(|(_, key)| has_failed(key)) {
            self.engine().copies().cool_down(name, cool_down);
        }
        // Only now, since ending a load wakes a waiter, which then delivers the unlock itself.
        state.keys = ByKey::default();
        state.renewal.clear();
        state.tag_versions = Vec::new();
        state.in_doubt = false;
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        self.set_permit(None);
        self.end_turn_to_acquire();
        self.release_keys();
        self.set_leader(None);
    }
}

impl Shared {
    fn queue_unlocks(&self, state: &State, ending: impl Fn(&HeldKey) -> Ending) {
        let locked = state.keys.iter().filter(|(_, key)| key.needs_unlock);
        let releases = locked.map(|(name, key)| Release {
            key: name.clone(),
            owner: state.owner,
            fence: key.fence.clone(),
            ending: ending(key),
        });
        self.engine
            .unlocks
            .queue(releases.collect(), state.is_asking || state.in_doubt);
    }
}

/// The tokens stay in their locks, so the caller can still commit if it resumes in time.
impl OnStall for Shared {
    fn watchdog(&self) -> &Arc<Watchdog> {
        &self.engine.watchdog
    }

    fn on_stall(&self) {
        let mut state = self.state.lock();
        self.queue_unlocks(&state, |_| Ending::Stalled);
        state.renewal.only_while_vacant();
        (state.leader, state.acquire_permit) = (None, None);
        state.permit.iter().for_each(|permit| permit.give_up());
        state
            .keys
            .iter()
            .flat_map(|(_, key)| &key.load)
            .for_each(RunningLoad::step_aside);
        let loaded = state
            .keys
            .iter()
            .find(|(_, key)| key.load.is_some())
            .map(|(key, _)| key.clone());
        drop(state);
        if let Some(key) = loaded {
            tracing::debug!(%key, "the future that loads this key is not being polled, so a waiter may take over");
        }
    }
}
