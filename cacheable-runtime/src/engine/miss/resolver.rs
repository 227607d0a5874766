//! Takes a call from its misses to a value for each key, or to a lease under which to load the rest.
//!
//! It is a loop over [`Step`]s. Every sleep ends back in `Choose`, which looks at what is still
//! missing, so no step needs to know why another has ended.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::unconstrained;

use super::missed_keys::{MissedKey, MissedKeys};
use super::record::{Need, Stage};
use super::wait::WaitClock;
use crate::engine::flight::moment::Moment;
use crate::engine::lease::put;
use crate::engine::upkeep::notifications::Epoch;
use crate::engine::{Covered, Engine, Found, Interest, Lease, Miss, Query};
use crate::error::Error;
use crate::list::PerKey;
use crate::runtime::clock;

/// Why the resolver has returned to its call, since only the call knows the value's type and the user's options.
pub(crate) enum Pause {
    /// Call [`Resolver::offer_answers`], and go on.
    Answers,
    /// The `wait` is over, or the store is down. Give up, or go on: to load beside the holders, or in
    /// turn with the other callers in this process.
    Obstacle(Error),
    /// Call [`Resolver::into_lease`]. A key that has no answer and is not in the lease keeps its stale value.
    Done,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Picks the next step from what is still missing.
    Choose,
    /// Sleeps until the awaited key has an answer, or it is this call's turn to lead.
    Follow,
    /// Sleeps while this process is asking for too many other locks.
    AwaitTurnToAcquire,
    /// Asks the store for the locks. Without a permit under `max_loads`, it only looks at them.
    Acquire,
    /// Takes the locks from whoever holds them, for `refresh`.
    Seize,
    /// Sleeps, as the leader, until the awaited key's lock may have changed.
    Wait(Wait),
    /// Sleeps, holding no lock, until the call has a permit or the lock has changed since this look.
    Queue(Moment),
    TimedOut,
    Finished,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// Just before the lock was last looked at.
    pub(super) look: Moment,
    /// The subscription's epoch at that look. If it has changed since, a notification may have been missed.
    pub(super) epoch: Epoch,
    pub(super) next_look_in: Duration,
}

pub(crate) struct Resolver<'a> {
    pub(super) missed: MissedKeys<'a>,
    next: Step,
    pub(super) clock: WaitClock<'a>,
    /// Whether the call waits for nobody, and loads beside whoever holds a lock. That comes from
    /// `lock = false`, from the end of its `wait`, or from being admitted beside one key's holder.
    pub(super) loads_beside: bool,
    has_told_of_outage: bool,
    /// How often a batch has given locks back without getting any further. It then asks for fewer at once.
    pub(super) collisions: u32,
    /// Keeps the process subscribed from one wait for a lock to the next.
    pub(super) interest: Option<Interest>,
    /// The last clear that can have returned before the call began. If later ones counted too, a run of them would starve it.
    last_clear: u64,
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
        let missed = MissedKeys::join(engine, queries, misses, covered);
        let query = missed.awaited().query;
        // A lookup that has failed has not brought the number up to date.
        let last_clear = match missed.awaited().record.miss.error() {
            None => engine.notifications.last_clear.number(),
            Some(_) => u64::MAX,
        };
        Self {
            missed,
            last_clear,
            next: Step::Choose,
            clock: WaitClock::new(engine, query),
            loads_beside: !query.policy.waits(),
            has_told_of_outage: false,
            collisions: 0,
            interest: None,
        }
    }

    pub(crate) fn resume(&mut self) -> impl Future<Output = Pause> {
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
        } in &mut self.missed.keys
        {
            if record.takes_answers()
                && let Some(found) = waiter.take_answer(query.policy.keeps_copies())
                && query.check(&found.entry).is_ok()
                && self
                    .missed
                    .engine
                    .end_for(&found.entry, self.last_clear)
                    .is_none()
                && accept(record.position, &found)
            {
                record.stage = Stage::Answered;
                self.collisions = 0;
            }
        }
        if matches!(self.missed.awaited().record.stage, Stage::Answered) {
            self.next = Step::Choose;
        }
    }

    /// `None` if the call has nothing to load.
    pub(crate) fn into_lease(mut self) -> Option<Lease> {
        self.missed.take_lease()
    }

    async fn run(&mut self) -> Pause {
        loop {
            if self.missed.keys.iter().any(MissedKey::has_answer) {
                return Pause::Answers;
            }
            if let Some(error) = self.take_untold_outage() {
                return Pause::Obstacle(error);
            }
            // A step in which others may be waiting for this call runs under its monitor, so that the watchdog
            // sees if the call is not polled. The larger steps are boxed, so that the many who only follow stay small.
            self.next = match self.next {
                Step::Choose => self.choose(),
                Step::Follow => self.follow().await,
                Step::AwaitTurnToAcquire => {
                    self.missed
                        .monitor()
                        .run(pin!(self.await_turn_to_acquire()))
                        .await
                }
                Step::Acquire => self.missed.monitor().run(Box::pin(self.acquire())).await,
                Step::Seize => self.missed.monitor().run(Box::pin(self.seize())).await,
                Step::Wait(wait) => self.missed.monitor().run(Box::pin(self.wait(wait))).await,
                Step::Queue(look) => self.missed.monitor().run(pin!(self.queue(look))).await,
                Step::TimedOut => return self.time_out(),
                Step::Finished => return Pause::Done,
            };
        }
    }

    fn choose(&mut self) -> Step {
        let missed = &mut self.missed;
        // A `refresh` wants nobody's value, so it neither leads nor follows.
        if missed.awaited().record.is_open(Need::Replacement) {
            return Step::Seize;
        }
        // Once every key has a value or is to be loaded, the stale ones get their one try.
        let Some(first) = missed.open(Need::Value).next() else {
            return match missed.open(Need::StaleReload).next() {
                Some(_) => Step::Acquire,
                None => Step::Finished,
            };
        };
        // A batch that has some of its locks must not sleep, so it asks for the rest at once.
        if missed.loads() > 0 {
            return Step::Acquire;
        }
        if !missed.awaited().record.is_open(Need::Value) {
            missed.await_key(first);
        }
        if !self.loads_beside && !missed.try_lead() {
            Step::Follow
        } else if missed.holdings().permit().is_some() {
            // The database would stand idle while a caller with a permit waited for its turn.
            Step::Acquire
        } else {
            Step::AwaitTurnToAcquire
        }
    }

    async fn follow(&mut self) -> Step {
        // A follower holds nothing, and its leader has the subscription.
        self.missed.give_up_permit_and_turn();
        self.interest = None;
        let group = self.missed.group();
        let engine = self.missed.engine;
        let MissedKey { query, waiter, .. } = self.missed.awaited();
        self.clock.start(&query.key);
        let lead = tokio::select! {
            biased;
            lead = group.follow(&engine.watchdog, || waiter.has_answer()) => lead,
            () = self.clock.over() => return Step::TimedOut,
        };
        for key in &mut self.missed.keys {
            key.record.forget_failure();
        }
        if lead.is_some() {
            self.missed.holdings().set_leader(lead);
        }
        Step::Choose
    }

    async fn await_turn_to_acquire(&mut self) -> Step {
        let keys = self.missed.open(Need::Value).count();
        tokio::select! {
            biased;
            () = self.missed.holdings().turn_to_acquire(keys) => {}
            // Perhaps nobody is loading the key, so the call asks before it times out.
            () = self.clock.over() => {}
        }
        Step::Acquire
    }

    async fn seize(&mut self) -> Step {
        if !self.missed.try_permit() {
            return self.start_queueing();
        }
        let (holdings, keys) = self.missed.holdings_and_keys();
        let records = keys.iter_mut().map(|key| (key.query, &mut key.record));
        put::seize(holdings, PerKey::from_iter(records)).await;
        // Other callers in this process may share its value, as they would any load's.
        for at in 0..self.missed.keys.len() {
            let load = self.missed.keys[at].waiter.start_load();
            self.missed.register_load(at, load, None);
        }
        Step::Finished
    }

    async fn wait(&mut self, wait: Wait) -> Step {
        let engine = self.missed.engine;
        let MissedKey { query, waiter, .. } = self.missed.awaited();
        tokio::select! {
            biased;
            () = waiter.changed_since(Some(wait.look)) => {}
            () = engine.notifications.subscription_changed_since(wait.epoch) => {}
            () = self.clock.over() => {}
            // A holder that stays this long is loading, and has not collided with this call.
            () = clock::sleep(wait.next_look_in) => self.collisions = 0,
        }
        self.clock.warn_if_long(&query.key);
        if self.clock.is_over() {
            Step::TimedOut
        } else {
            Step::Choose
        }
    }

    /// A queued call holds no lock, or other processes would wait behind this one's queue.
    pub(super) fn start_queueing(&mut self) -> Step {
        self.missed.withdraw();
        self.missed.enqueue();
        self.interest = None;
        // A new look, because giving loads back counts as a change of their locks.
        Step::Queue(self.missed.awaited().waiter.look())
    }

    async fn queue(&mut self, look: Moment) -> Step {
        let Some(request) = self.missed.holdings().permit() else {
            return Step::Choose;
        };
        let MissedKey { record, waiter, .. } = self.missed.awaited();
        // Callers without a leader would all ask the store at each change, so they await only answers.
        let look = Some(look).filter(|_| !self.loads_beside);
        tokio::select! {
            biased;
            () = request.dequeued() => Step::Choose,
            () = self.clock.over() => Step::TimedOut,
            () = waiter.changed_since(look), if record.need != Need::Replacement => Step::Choose,
        }
    }

    /// A call that is queued has no load to run beside, so it stays queued unless `on_timeout` ends it.
    fn time_out(&mut self) -> Pause {
        let is_queued = self.missed.is_queued();
        if !is_queued {
            self.loads_beside = true;
            self.missed.resign();
        }
        self.next = Step::Choose;
        let query = self.missed.awaited().query;
        Pause::Obstacle(self.clock.time_out(query, is_queued))
    }

    /// The call is told once, so that `on_unavailable` can answer it.
    fn take_untold_outage(&mut self) -> Option<Error> {
        if self.has_told_of_outage {
            return None;
        }
        let error = self.missed.keys.iter().find_map(|key| key.record.outage());
        self.has_told_of_outage = error.is_some();
        error.cloned()
    }
}
