//! Takes a caller from its misses to a value for each, or to a lease under which to load the rest.
//!
//! This is the only reader of the store's replies to a try at a lock. `docs/architecture.md` has a
//! diagram of the states.
//!
//! A caller with several keys takes all of their locks or none, and holds none while it waits, so no
//! two callers can deadlock. It waits for one key at a time, the *awaited* key.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::unconstrained;

use super::admission::{Decision, LockState, locks_at_once};
use super::caller::Caller;
use super::holdings::Holdings;
use super::missing::{Missing, Need, Status};
use super::notifications::{Epoch, Interest};
use super::permits::Covered;
use super::query::Query;
use super::share;
use super::state::Engine;
use super::ticket::Ticket;
use super::verdict::{Found, Miss};
use super::wait::WaitClock;
use crate::error::Error;
use crate::list::PerKey;
use crate::runtime::clock;
use crate::store::{Acquired, Mode};

/// What the resolver needs its caller to do.
pub(crate) enum Step {
    /// Call [`MissResolver::offer_answers`], and go on.
    Answers,
    /// The `wait` is over, or the store is down. Give up, or go on: to load beside the holders, or in
    /// turn with the other callers in this process.
    Obstacle(Error),
    /// Run the body for the queries at these positions, if any. Any other that has no answer keeps its stale value.
    Done(Option<(Holdings, PerKey<usize>)>),
}

#[derive(Clone, Copy)]
enum State {
    /// Picks the next state from what is still missing.
    Choose,
    /// Sleeps until the awaited key has an answer, or this caller leads its callers.
    Follow,
    /// Sleeps while this process is asking for too many other locks.
    AwaitTurn,
    /// Asks the store for the locks. Without a permit under `max_loads`, it only looks at them.
    Acquire,
    /// Takes the locks from whoever holds them, for `refresh`.
    Seize,
    /// Sleeps, as the leader, until the awaited key's lock may have changed since `look`.
    Wait {
        look: Ticket,
        epoch: Epoch,
        next_look_in: Duration,
    },
    /// Sleeps, holding no lock, until the caller has a permit.
    Queue {
        look: Ticket,
    },
    TimedOut,
    /// It waits for no lock from now on.
    StopWaiting,
    Finished,
}

pub(crate) struct MissResolver<'a> {
    caller: Caller<'a>,
    state: State,
    clock: WaitClock,
    /// Whether the caller waits for nobody, and loads beside whoever holds a lock. That comes from
    /// `lock = false`, from the end of its `wait`, or from being admitted beside one key's holder.
    loads_beside: bool,
    has_told_of_outage: bool,
    /// How often it has given locks back without getting any further. See [`locks_at_once`].
    collisions: u32,
    /// Kept from one wait for a lock to the next, so that the look between them does not end the subscription.
    interest: Option<Interest>,
}

/// The lock of the caller's key at this position, as the look with this ticket found it.
type SeenLock = (usize, Ticket, LockState);

impl<'a> MissResolver<'a> {
    /// There is at least one miss, each with the position of its query. All wait by the same policy.
    pub(crate) fn new(
        engine: &'a Arc<Engine>,
        queries: &'a [Query],
        misses: impl IntoIterator<Item = (usize, Need, Miss)>,
        covered: Covered,
    ) -> Self {
        engine.listen();
        let caller = Caller::join(engine, queries, misses, covered);
        let query = caller.awaited().query;
        Self {
            caller,
            state: State::Choose,
            clock: WaitClock::new(engine, query),
            loads_beside: !query.policy.waits(),
            has_told_of_outage: false,
            collisions: 0,
            interest: None,
        }
    }

    pub(crate) fn next(&mut self) -> impl Future<Output = Step> {
        // Unconstrained, or this would stay pending under another executor's `block_on`, which never refills tokio's budget.
        unconstrained(self.run())
    }

    async fn run(&mut self) -> Step {
        loop {
            if self.caller.keys.iter().any(Missing::has_answer) {
                return Step::Answers;
            }
            if let Some(error) = self.untold_outage() {
                return Step::Obstacle(error);
            }
            // The larger steps are boxed, so that the many callers who only follow or queue stay small.
            self.state = match self.state {
                State::Choose => self.choose(),
                State::Follow => self.follow().await,
                State::AwaitTurn => self.caller.monitor().run(pin!(self.await_turn())).await,
                State::Acquire => self.caller.monitor().run(Box::pin(self.acquire())).await,
                State::Seize => self.caller.monitor().run(Box::pin(self.seize())).await,
                State::Wait {
                    look,
                    epoch,
                    next_look_in,
                } => {
                    self.caller
                        .monitor()
                        .run(Box::pin(self.wait(look, epoch, next_look_in)))
                        .await
                }
                State::Queue { look } => self.caller.monitor().run(pin!(self.queue(look))).await,
                State::StopWaiting => self.stop_waiting(),
                State::TimedOut => return self.time_out(),
                State::Finished => return self.finish(),
            };
        }
    }

    /// Gives `accept` each new answer with the position of its query. One that it cannot decode
    /// leaves its key missing.
    pub(crate) fn offer_answers(&mut self, accept: &mut dyn FnMut(usize, &Found) -> bool) {
        for key in self
            .caller
            .keys
            .iter_mut()
            .filter(|key| key.takes_answers())
        {
            if let Some(found) = key.waiter.take_answer(key.query.policy.keeps_copies())
                && key.query.check(&found.entry).is_ok()
                && accept(key.index, &found)
            {
                (key.status, self.collisions) = (Status::Answered, 0);
            }
        }
        if self.caller.awaited().status == Status::Answered {
            self.state = State::Choose;
        }
    }

    fn choose(&mut self) -> State {
        let caller = &mut self.caller;
        if caller.awaited().is_open(Need::Replacement) {
            return State::Seize;
        }
        let Some(first) = caller.open(Need::Value).next() else {
            let can_refresh = caller.open(Need::StaleReload).next().is_some();
            return if can_refresh {
                State::Acquire
            } else {
                State::Finished
            };
        };
        if caller.has_loads() {
            return State::Acquire;
        }
        if !caller.awaited().is_open(Need::Value) {
            caller.await_key(first);
        }
        if !self.loads_beside && !caller.lead() {
            State::Follow
        } else if caller.holdings().permit().is_some() {
            // The database would stand idle while a caller with a permit waited.
            State::Acquire
        } else {
            State::AwaitTurn
        }
    }

    async fn await_turn(&mut self) -> State {
        let keys = self.caller.open(Need::Value).count();
        tokio::select! {
            biased;
            () = self.caller.holdings().turn_to_acquire(keys) => {}
            // Nobody may be loading the key, so this is no timeout yet.
            () = self.clock.over() => {}
        }
        State::Acquire
    }

    async fn follow(&mut self) -> State {
        self.caller.give_up_permits();
        self.interest = None;
        let (group, key) = (self.caller.group(), self.caller.awaited());
        self.clock.start(self.caller.engine, &key.query.key);
        let permit = tokio::select! {
            biased;
            permit = group.follow(&self.caller.engine.watchdog, || key.waiter.has_answer()) => permit,
            () = self.clock.over() => return State::TimedOut,
            () = self.caller.until_deadlocked() => return State::StopWaiting,
        };
        self.caller
            .keys
            .iter_mut()
            .for_each(Missing::forget_failure);
        if permit.is_some() {
            self.caller.holdings().set_leader(permit);
        }
        State::Choose
    }

    async fn acquire(&mut self) -> State {
        let (engine, has_permit) = (self.caller.engine, self.caller.try_permit());
        if has_permit && self.take_free_place() {
            return State::Choose;
        }
        let (mode, positions) = self.keys_to_acquire(has_permit);
        // Before the check for queued evictions, so that one queued after it still voids a copy.
        let sent = engine.sending(positions.iter().map(|&at| self.caller.keys[at].query));
        let takes_handovers = !self.loads_beside && mode != Mode::StaleReload;
        let (mut locks, mut asked, mut claims) = (
            PerKey::new(),
            PerKey::new(),
            PerKey::with_capacity(positions.len()),
        );
        for at in positions {
            let key = &mut self.caller.keys[at];
            let look = key.waiter.look();
            match key.next_claim(takes_handovers) {
                Some(claim) if !engine.has_queued_eviction(key.query) => {
                    claims.push(claim);
                    asked.push((at, look));
                }
                _ => locks.push((at, look, LockState::StoreUnusable)),
            }
        }
        let (epoch, size) = (
            engine.notifications.epoch(),
            engine.sizes.expected(&self.caller.awaited().query.key),
        );
        let tags = self.caller.tags_of(
            asked
                .iter()
                .map(|(at, _)| *at)
                .filter(|_| mode != Mode::Look),
        );
        let replies = self
            .caller
            .holdings()
            .acquire(&claims, &tags, mode, size)
            .await;

        let (mut entries, mut handovers, mut any_free) = (Vec::new(), Vec::new(), false);
        for ((at, look), reply) in asked.into_iter().zip(replies) {
            let key = &mut self.caller.keys[at];
            match reply {
                Ok(Acquired::Held(attempt)) => locks.push((at, look, LockState::Held(attempt))),
                Ok(Acquired::Busy(holder))
                    if mode != Mode::StaleReload && key.is_contested(&holder) =>
                {
                    locks.push((at, look, LockState::StoreUnusable));
                }
                Ok(Acquired::Busy(holder)) => locks.push((at, look, LockState::Busy(holder))),
                Ok(Acquired::Entry(record)) => entries.push((at, look, record)),
                Ok(Acquired::Handover(handover)) => handovers.push((at, handover)),
                // Another key is busy, or the caller has no permit. It asks again after the wait.
                Ok(Acquired::Free) => any_free = true,
                Ok(Acquired::Foreign) => {
                    engine.report.clash(&key.query.key);
                    locks.push((at, look, LockState::StoreUnusable));
                }
                Err(error) => key.note_miss(engine.failed(key.query, error)),
            }
        }
        // A load in this process has ended meanwhile, with a value that the store did not get.
        let has_answer = |(at, ..): &SeenLock| self.caller.keys[*at].has_answer();
        if mode != Mode::StaleReload && locks.iter().any(has_answer) {
            self.caller.withdraw();
            return State::Choose;
        }
        let needs_permit =
            !has_permit && (any_free || !locks.is_empty() || self.caller.has_loads());
        let next = match self.admit(locks, has_permit) {
            Some(busy) => self.start_waiting(busy, epoch),
            None if needs_permit => self.start_queueing(),
            None => State::Choose,
        };
        if !entries.is_empty() {
            Box::pin(share::entries(
                engine,
                &mut self.caller.keys,
                &entries,
                sent,
            ))
            .await;
        }
        if !handovers.is_empty() {
            Box::pin(share::handovers(
                engine,
                &mut self.caller.keys,
                handovers,
                sent,
            ))
            .await;
        }
        for (at, ..) in entries {
            // Somebody else has just replaced the stale entry.
            if mode == Mode::StaleReload && !self.caller.keys[at].store_has_failed() {
                self.caller.keep_stale(at);
            }
        }
        next
    }

    async fn seize(&mut self) -> State {
        if !self.caller.try_permit() {
            return self.start_queueing();
        }
        self.caller.seize().await;
        State::Finished
    }

    async fn wait(&mut self, look: Ticket, epoch: Epoch, next_look_in: Duration) -> State {
        let Missing { query, waiter, .. } = self.caller.awaited();
        tokio::select! {
            biased;
            () = waiter.changed_since(Some(look)) => {}
            () = self.caller.engine.notifications.subscription_changed_since(epoch) => {}
            () = self.clock.over() => {}
            () = self.caller.until_deadlocked() => return State::StopWaiting,
            // A holder that stays this long is loading, and has not collided with this caller.
            () = clock::sleep(next_look_in) => self.collisions = 0,
        }
        self.clock.warn_if_long(self.caller.engine, &query.key);
        if self.clock.is_over() {
            State::TimedOut
        } else {
            State::Choose
        }
    }

    async fn queue(&mut self, look: Ticket) -> State {
        let Some(request) = self.caller.holdings().permit() else {
            return State::Choose;
        };
        // Callers without a leader would all ask the store at each change, so they await only answers.
        let (key, look) = (
            self.caller.awaited(),
            Some(look).filter(|_| !self.loads_beside),
        );
        tokio::select! {
            biased;
            () = request.dequeued() => State::Choose,
            () = self.clock.over() => State::TimedOut,
            () = key.waiter.changed_since(look), if key.need != Need::Replacement => State::Choose,
        }
    }

    fn stop_waiting(&mut self) -> State {
        self.loads_beside = true;
        self.caller.resign();
        State::Choose
    }

    fn time_out(&mut self) -> Step {
        let is_queued = self.caller.is_queued();
        self.state = if is_queued {
            State::Choose
        } else {
            self.stop_waiting()
        };
        Step::Obstacle(self.clock.time_out(
            self.caller.engine,
            self.caller.awaited().query,
            is_queued,
        ))
    }

    fn finish(&mut self) -> Step {
        let loading = PerKey::from_iter(self.caller.loading().map(|key| key.index));
        let holdings = self.caller.take_holdings().filter(|_| !loading.is_empty());
        Step::Done(holdings.map(|holdings| (holdings, loading)))
    }

    /// While loads keep failing, admission lets several callers load at once. Each uses the token that
    /// was last seen, rather than ask the store in turn.
    fn take_free_place(&mut self) -> bool {
        let key = self.caller.awaited();
        let place =
            (key.is_open(Need::Value) && !self.loads_beside).then(|| key.waiter.take_place());
        let Some((load, fence)) = place.flatten() else {
            return false;
        };
        self.loads_beside = true;
        self.caller.add_load(self.caller.awaited, load, fence);
        true
    }

    /// The keys that the caller needs come first. Stale ones follow when it has no more to wait for.
    fn keys_to_acquire(&mut self, has_permit: bool) -> (Mode, PerKey<usize>) {
        let caller = &mut self.caller;
        let mut needed = PerKey::from_iter(caller.open(Need::Value));
        if needed.is_empty() {
            let mut stale = Vec::from_iter(caller.open(Need::StaleReload));
            // Without a permit it serves the old values rather than queue.
            for at in Vec::from_iter(
                stale.extract_if(.., |at| !(has_permit && caller.start_refresh(*at))),
            ) {
                caller.keep_stale(at);
            }
            (Mode::StaleReload, stale.into())
        } else if !has_permit {
            (Mode::Look, needed)
        } else if self.loads_beside {
            (Mode::Each, needed)
        } else {
            needed.truncate(locks_at_once(caller.loading().count(), self.collisions));
            (Mode::AllOrNone, needed)
        }
    }

    /// Puts each lock to its flight's admission. Returns the one to wait for, if there is one.
    /// A caller without a permit starts no load.
    fn admit(&mut self, locks: PerKey<SeenLock>, has_permit: bool) -> Option<SeenLock> {
        let (caller, mut busy) = (&mut self.caller, Vec::new());
        for (at, look, lock) in locks {
            let (Missing { waiter, need, .. }, fence) = (&caller.keys[at], lock.fence().cloned());
            waiter.note_lock(look, &lock);
            if *need == Need::StaleReload {
                let may_refresh = waiter.state().admission.may_refresh(&lock);
                if may_refresh {
                    caller.mark_loading(at, fence)
                } else {
                    caller.keep_stale(at)
                }
            } else if !has_permit {
                if !self.loads_beside && waiter.would_wait(&lock) {
                    busy.push((at, look, lock));
                }
            } else if let Some((decision, load)) = waiter.admit(&lock) {
                self.loads_beside |= decision == Decision::LoadBeside;
                caller.add_load(at, load, fence);
            } else {
                busy.push((at, look, lock));
            }
        }
        if self.loads_beside {
            for (at, _, lock) in busy.drain(..) {
                caller.add_load(
                    at,
                    caller.keys[at].waiter.start_load(),
                    lock.fence().cloned(),
                );
            }
        }
        busy.into_iter()
            .min_by_key(|(at, ..)| (*at != caller.awaited, *at))
    }

    fn start_waiting(&mut self, (at, look, lock): SeenLock, epoch: Epoch) -> State {
        self.collisions += u32::from(self.caller.has_loads());
        self.caller.withdraw();
        self.caller.give_up_permits();
        self.caller.await_key(at);
        if !self.caller.lead() {
            return State::Follow;
        }
        let (engine, Missing { query, waiter, .. }) = (self.caller.engine, self.caller.awaited());
        self.clock.start(engine, &query.key);
        if matches!(lock, LockState::Busy(_)) {
            self.interest
                .get_or_insert_with(|| engine.notifications.add_interest());
        }
        State::Wait {
            look,
            epoch,
            next_look_in: self.clock.next_look_in(engine, waiter, &lock),
        }
    }

    fn start_queueing(&mut self) -> State {
        self.caller.withdraw();
        self.caller.enqueue();
        self.interest = None;
        // Drawn anew, because giving loads back counts as a change of their locks.
        State::Queue {
            look: self.caller.awaited().waiter.look(),
        }
    }

    fn untold_outage(&mut self) -> Option<Error> {
        if self.has_told_of_outage {
            return None;
        }
        let error = self.caller.keys.iter().find_map(Missing::outage).cloned();
        self.has_told_of_outage = error.is_some();
        error
    }
}

impl Drop for MissResolver<'_> {
    fn drop(&mut self) {
        self.clock
            .stop(self.caller.engine, &self.caller.awaited().query.key);
    }
}
