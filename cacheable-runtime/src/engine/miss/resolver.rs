//! Takes a call from its misses to a value for each key, or to a lease under which to load the rest.
//!
//! It is a loop over the states of [`Next`]. Every sleep ends back in `Choose`, which looks at what is still
//! missing, so no step needs to know why another has ended.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::unconstrained;

use super::record::{Need, Stage};
use super::standing::{MissedKey, Standing};
use super::wait::WaitClock;
use crate::engine::flight::moment::Moment;
use crate::engine::lease::put;
use crate::engine::upkeep::notifications::Epoch;
use crate::engine::{Covered, Engine, Found, Interest, Lease, Miss, Query};
use crate::error::Error;
use crate::list::PerKey;
use crate::runtime::clock;

/// What the resolver needs the call to do, since only the call knows the value's type and the user's options.
pub(crate) enum Step {
    /// Call [`Resolver::offer_answers`], and go on.
    Answers,
    /// The `wait` is over, or the store is down. Give up, or go on: to load beside the holders, or in
    /// turn with the other callers in this process.
    Obstacle(Error),
    /// Call [`Resolver::into_lease`]. A key that has no answer and is not in the lease keeps its stale value.
    Done,
}

#[derive(Clone, Copy)]
pub(super) enum Next {
    /// Picks the next state from what is still missing.
    Choose,
    /// Sleeps until the awaited key has an answer, or it is this call's turn to lead.
    Follow,
    /// Sleeps while this process is asking for too many other locks.
    AwaitTurn,
    /// Asks the store for the locks. Without a permit under `max_loads`, it only looks at them.
    Acquire,
    /// Takes the locks from whoever holds them, for `refresh`.
    Seize,
    /// Sleeps, as the leader, until the awaited key's lock may have changed.
    Wait(Wait),
    /// Sleeps, holding no lock, until the call has a permit or the lock has changed since this look.
    Queue(Moment),
    TimedOut,
    /// The call waits for no lock from now on.
    StopWaiting,
    Finished,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// Just before the lock was last looked at.
    pub(super) look: Moment,
    /// Of the subscription at that look. If that has changed since, a notification may have been missed.
    pub(super) epoch: Epoch,
    pub(super) next_look_in: Duration,
}

pub(crate) struct Resolver<'a> {
    pub(super) standing: Standing<'a>,
    next: Next,
    pub(super) clock: WaitClock<'a>,
    /// Whether the call waits for nobody, and loads beside whoever holds a lock. That comes from
    /// `lock = false`, from the end of its `wait`, or from being admitted beside one key's holder.
    pub(super) loads_beside: bool,
    has_told_of_outage: bool,
    /// How often a batch has given locks back without getting any further. It then asks for fewer at once.
    pub(super) collisions: u32,
    /// Keeps the process subscribed from one wait for a lock to the next.
    pub(super) interest: Option<Interest>,
}

impl<'a> Resolver<'a> {
    /// There is at least one miss, each with the position of its query. All wait by the same policy.
    pub(crate) fn new(
        engine: &'a Arc<Engine>,
        queries: &'a [Query],
        misses: impl IntoIterator<Item = (usize, Need, Miss)>,
        covered: Covered,
    ) -> Self {
        engine.listen();
        let standing = Standing::join(engine, queries, misses, covered);
        let query = standing.awaited().query;
        Self {
            standing,
            next: Next::Choose,
            clock: WaitClock::new(engine, query),
            loads_beside: !query.policy.waits(),
            has_told_of_outage: false,
            collisions: 0,
            interest: None,
        }
    }

    pub(crate) fn step(&mut self) -> impl Future<Output = Step> {
        // Unconstrained, or this would stay pending under another executor's `block_on`, which never refills tokio's budget.
        unconstrained(self.run())
    }

    /// Gives `accept` each new answer with the position of its query. An answer that it cannot decode
    /// leaves its key missing.
    pub(crate) fn offer_answers(&mut self, accept: &mut dyn FnMut(usize, &Found) -> bool) {
        for MissedKey {
            record,
            query,
            waiter,
        } in &mut self.standing.keys
        {
            if record.takes_answers()
                && let Some(found) = waiter.take_answer(query.policy.keeps_copies())
                && query.check(&found.entry).is_ok()
                && accept(record.position, &found)
            {
                record.stage = Stage::Answered;
                self.collisions = 0;
            }
        }
        if matches!(self.standing.awaited().record.stage, Stage::Answered) {
            self.next = Next::Choose;
        }
    }

    /// `None` if the call has nothing to load.
    pub(crate) fn into_lease(mut self) -> Option<Lease> {
        self.standing.take_lease()
    }

    async fn run(&mut self) -> Step {
        loop {
            if self.standing.keys.iter().any(MissedKey::has_answer) {
                return Step::Answers;
            }
            if let Some(error) = self.take_untold_outage() {
                return Step::Obstacle(error);
            }
            // A step in which others may be waiting for this call runs under its monitor, so that the watchdog
            // sees if the call is not polled. The larger steps are boxed, so that the many who only follow stay small.
            self.next = match self.next {
                Next::Choose => self.choose(),
                Next::Follow => self.follow().await,
                Next::AwaitTurn => self.standing.monitor().run(pin!(self.await_turn())).await,
                Next::Acquire => self.standing.monitor().run(Box::pin(self.acquire())).await,
                Next::Seize => self.standing.monitor().run(Box::pin(self.seize())).await,
                Next::Wait(wait) => self.standing.monitor().run(Box::pin(self.wait(wait))).await,
                Next::Queue(look) => self.standing.monitor().run(pin!(self.queue(look))).await,
                Next::StopWaiting => self.stop_waiting(),
                Next::TimedOut => return self.time_out(),
                Next::Finished => return Step::Done,
            };
        }
    }

    fn choose(&mut self) -> Next {
        let standing = &mut self.standing;
        // A `refresh` wants nobody's value, so it neither leads nor follows.
        if standing.awaited().record.is_open(Need::Replacement) {
            return Next::Seize;
        }
        // Once every key has a value or is to be loaded, the stale ones get their one try.
        let Some(first) = standing.open(Need::Value).next() else {
            return match standing.open(Need::StaleReload).next() {
                Some(_) => Next::Acquire,
                None => Next::Finished,
            };
        };
        // A batch that has some of its locks must not sleep, so it asks for the rest at once.
        if standing.loads() > 0 {
            return Next::Acquire;
        }
        if !standing.awaited().record.is_open(Need::Value) {
            standing.await_key(first);
        }
        if !self.loads_beside && !standing.try_lead() {
            Next::Follow
        } else if standing.holdings().permit().is_some() {
            // The database would stand idle while a caller with a permit waited for its turn.
            Next::Acquire
        } else {
            Next::AwaitTurn
        }
    }

    async fn follow(&mut self) -> Next {
        // A follower holds nothing, and its leader has the subscription.
        self.standing.give_up_permits();
        self.interest = None;
        let group = self.standing.group();
        let engine = self.standing.engine;
        let MissedKey { query, waiter, .. } = self.standing.awaited();
        self.clock.start(&query.key);
        let lead = tokio::select! {
            biased;
            lead = group.follow(&engine.watchdog, || waiter.has_answer()) => lead,
            () = self.clock.over() => return Next::TimedOut,
            () = self.standing.until_deadlocked() => return Next::StopWaiting,
        };
        for key in &mut self.standing.keys {
            key.record.forget_failure();
        }
        if lead.is_some() {
            self.standing.holdings().set_leader(lead);
        }
        Next::Choose
    }

    async fn await_turn(&mut self) -> Next {
        let keys = self.standing.open(Need::Value).count();
        tokio::select! {
            biased;
            () = self.standing.holdings().turn_to_acquire(keys) => {}
            // Nobody may be loading the key, so this is no timeout yet.
            () = self.clock.over() => {}
        }
        Next::Acquire
    }

    async fn seize(&mut self) -> Next {
        if !self.standing.try_permit() {
            return self.start_queueing();
        }
        let (holdings, keys) = self.standing.holdings_and_keys();
        let records = keys.iter_mut().map(|key| (key.query, &mut key.record));
        put::seize(holdings, PerKey::from_iter(records)).await;
        // Other callers in this process may share its value, as they would any load's.
        for at in 0..self.standing.keys.len() {
            let load = self.standing.keys[at].waiter.start_load();
            self.standing.start_loading(at, load, None);
        }
        Next::Finished
    }

    async fn wait(&mut self, wait: Wait) -> Next {
        let engine = self.standing.engine;
        let MissedKey { query, waiter, .. } = self.standing.awaited();
        tokio::select! {
            biased;
            () = waiter.changed_since(Some(wait.look)) => {}
            () = engine.notifications.subscription_changed_since(wait.epoch) => {}
            () = self.clock.over() => {}
            () = self.standing.until_deadlocked() => return Next::StopWaiting,
            // A holder that stays this long is loading, and has not collided with this call.
            () = clock::sleep(wait.next_look_in) => self.collisions = 0,
        }
        self.clock.warn_if_long(&query.key);
        if self.clock.is_over() {
            Next::TimedOut
        } else {
            Next::Choose
        }
    }

    /// A queued call holds no lock, or other processes would wait behind this one's queue.
    pub(super) fn start_queueing(&mut self) -> Next {
        self.standing.withdraw();
        self.standing.enqueue();
        self.interest = None;
        // A new look, because giving loads back counts as a change of their locks.
        Next::Queue(self.standing.awaited().waiter.look())
    }

    async fn queue(&mut self, look: Moment) -> Next {
        let Some(request) = self.standing.holdings().permit() else {
            return Next::Choose;
        };
        let MissedKey { record, waiter, .. } = self.standing.awaited();
        // Callers without a leader would all ask the store at each change, so they await only answers.
        let look = Some(look).filter(|_| !self.loads_beside);
        tokio::select! {
            biased;
            () = request.dequeued() => Next::Choose,
            () = self.clock.over() => Next::TimedOut,
            () = waiter.changed_since(look), if record.need != Need::Replacement => Next::Choose,
        }
    }

    fn stop_waiting(&mut self) -> Next {
        self.loads_beside = true;
        self.standing.resign();
        Next::Choose
    }

    /// While the key is queued there is no load to run beside, so a call that goes on then waits on.
    fn time_out(&mut self) -> Step {
        let is_queued = self.standing.is_queued();
        self.next = if is_queued {
            Next::Choose
        } else {
            self.stop_waiting()
        };
        let query = self.standing.awaited().query;
        Step::Obstacle(self.clock.time_out(query, is_queued))
    }

    /// The call is told once, so that `on_unavailable` can answer it.
    fn take_untold_outage(&mut self) -> Option<Error> {
        if self.has_told_of_outage {
            return None;
        }
        let error = self
            .standing
            .keys
            .iter()
            .find_map(|key| key.record.outage());
        self.has_told_of_outage = error.is_some();
        error.cloned()
    }
}
