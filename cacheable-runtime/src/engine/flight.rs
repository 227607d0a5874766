//! The callers in this process that have missed one key.
//!
//! One at a time has the *turn* and talks to the store; the rest sleep until there is an answer for
//! them. An answer is only for those who arrived before it was asked for:
//!
//! 1. A's body reads the old row.
//! 2. A write commits, and its eviction returns.
//! 3. B arrives, and finds A loading. A's value would undo the write for B.

use std::collections::hash_map::Entry as Slot;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::lookup::Harvest;
use super::rounds::{Rounds, Ticket};
use crate::background::{self, Task};

pub(super) type Turn = OwnedSemaphorePermit;

#[derive(Default)]
pub(super) struct Flights(Arc<Mutex<Table>>);

/// Each flight with its number of seats.
type Table = HashMap<SmolStr, (Arc<Flight>, usize)>;

struct Flight {
    key: SmolStr,
    table: Arc<Mutex<Table>>,
    rounds: Mutex<Rounds>,
    /// The queue for the turn, and when its holder was last seen at work.
    queue: Mutex<(Arc<Semaphore>, Instant)>,
    /// Looks after the queue on behalf of all in it, so that a waiter needs no timer of its own.
    watchdog: OnceLock<Task>,
    answer: Mutex<Option<(Ticket, Harvest)>>,
    answered: Notify,
    /// Rung when the lock may have changed hands. Only the turn's holder listens.
    bell: Notify,
}

/// One caller's place in a flight. The flight ends with its last seat.
pub(super) struct Seat {
    flight: Arc<Flight>,
    pub(super) arrived: Ticket,
}

pub(super) enum Woken {
    Answer(Ticket, Harvest),
    Turn(Turn),
    Late,
}

impl Flights {
    pub(super) fn join(&self, key: &SmolStr) -> Seat {
        let mut table = self.0.lock();
        let (flight, seats) = table
            .entry(key.clone())
            .or_insert_with(|| (Flight::new(key, &self.0), 0));
        *seats += 1;
        let flight = flight.clone();
        drop(table);
        let arrived = flight.rounds.lock().tick();
        Seat { flight, arrived }
    }

    pub(super) fn wake(&self, key: &str) {
        if let Some((flight, _)) = self.0.lock().get(key) {
            flight.bell.notify_waiters();
        }
    }

    pub(super) fn wake_all(&self) {
        self.0
            .lock()
            .values()
            .for_each(|(flight, _)| flight.bell.notify_waiters());
    }
}

impl Flight {
    fn new(key: &SmolStr, table: &Arc<Mutex<Table>>) -> Arc<Self> {
        Arc::new(Self {
            key: key.clone(),
            table: table.clone(),
            rounds: Mutex::default(),
            queue: Mutex::new(new_queue()),
            watchdog: OnceLock::new(),
            answer: Mutex::new(None),
            answered: Notify::new(),
            bell: Notify::new(),
        })
    }
}

fn new_queue() -> (Arc<Semaphore>, Instant) {
    (Arc::new(Semaphore::new(1)), Instant::now())
}

impl Seat {
    pub(super) fn rounds(&self) -> MutexGuard<'_, Rounds> {
        self.flight.rounds.lock()
    }

    pub(super) fn try_turn(&self) -> Option<Turn> {
        self.queue().try_acquire_owned().ok()
    }

    /// Sleeps until there is an answer newer than `after`, the turn is free, or `deadline` passes.
    pub(super) async fn wait(&self, after: Ticket, deadline: Option<Instant>) -> Woken {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        let mut late = deadline.map(|deadline| Box::pin(background::sleep(left(deadline))));
        loop {
            tokio::select! {
                biased;
                (ticket, harvest) = self.answer(after) => return Woken::Answer(ticket, harvest),
                turn = self.queue().acquire_owned() => match turn {
                    Ok(turn) => return Woken::Turn(turn),
                    Err(_replaced) => {}
                },
                Some(()) = OptionFuture::from(late.as_mut()) => return Woken::Late,
            }
        }
    }

    /// A future that is neither polled nor dropped could keep the turn for ever. So the queue starts
    /// anew whenever nobody has been seen at work for `limit`.
    pub(super) fn guard_queue(&self, limit: Duration) {
        self.flight.watchdog.get_or_init(|| {
            Task::spawn(replace_stalled_queues(Arc::downgrade(&self.flight), limit))
        });
    }

    pub(super) fn answer_after(&self, after: Ticket) -> Option<(Ticket, Harvest)> {
        self.flight
            .answer
            .lock()
            .as_ref()
            .filter(|(ticket, _)| *ticket > after)
            .cloned()
    }

    pub(super) async fn answer(&self, after: Ticket) -> (Ticket, Harvest) {
        loop {
            let answered = self.flight.answered.notified();
            if let Some(answer) = self.answer_after(after) {
                return answer;
            }
            answered.await;
        }
    }

    /// Gives `harvest` to those who arrived before `asked`.
    pub(super) fn share(&self, asked: Ticket, harvest: &Harvest) {
        let mut answer = self.flight.answer.lock();
        if answer.as_ref().is_none_or(|(ticket, _)| *ticket < asked) {
            *answer = Some((asked, harvest.clone()));
            drop(answer);
            self.flight.answered.notify_waiters();
        }
    }

    /// Called by the turn's holder before it asks the store, so that no ring is missed.
    pub(super) fn listen(&self) -> Notified<'_> {
        self.flight.queue.lock().1 = Instant::now();
        self.flight.bell.notified()
    }

    pub(super) fn ring(&self) {
        self.flight.bell.notify_waiters();
    }

    fn queue(&self) -> Arc<Semaphore> {
        self.flight.queue.lock().0.clone()
    }
}

async fn replace_stalled_queues(flight: Weak<Flight>, limit: Duration) {
    let mut pause = limit;
    loop {
        tokio::time::sleep(pause).await;
        let Some(flight) = flight.upgrade() else {
            return;
        };
        let mut queue = flight.queue.lock();
        if queue.1.elapsed() >= limit {
            std::mem::replace(&mut *queue, new_queue()).0.close();
        }
        pause = limit.saturating_sub(queue.1.elapsed());
    }
}

impl Clone for Seat {
    fn clone(&self) -> Self {
        if let Some((_, seats)) = self.flight.table.lock().get_mut(&self.flight.key) {
            *seats += 1;
        }
        Self {
            flight: self.flight.clone(),
            arrived: self.arrived,
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut table = self.flight.table.lock();
        if let Slot::Occupied(mut slot) = table.entry(self.flight.key.clone()) {
            slot.get_mut().1 -= 1;
            if slot.get().1 == 0 {
                slot.remove();
                super::trim(&mut table);
            }
        }
    }
}

/// A load that is running in this process. Dropped without a value, it counts as a failure.
pub(super) struct Load {
    seat: Seat,
    id: Ticket,
    began: Option<Ticket>,
    has_value: bool,
}

impl Load {
    pub(super) fn new(seat: &Seat) -> Self {
        let id = seat.rounds().begin_load();
        Self {
            seat: seat.clone(),
            id,
            began: None,
            has_value: false,
        }
    }

    /// Without a store, this stands in for the lock.
    pub(super) fn if_idle(seat: Seat, takeover_after: Duration) -> Option<Self> {
        let is_idle = seat.rounds().is_idle(takeover_after);
        is_idle.then(|| Self::new(&seat))
    }

    /// Called just before the body, whose value is for everyone who is here by now.
    pub(super) fn begin(&mut self) {
        self.began = Some(self.seat.rounds().tick());
    }

    pub(super) fn finish(mut self, harvest: &Harvest) {
        self.has_value = true;
        if let Some(began) = self.began {
            self.seat.share(began, harvest);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let mut rounds = self.seat.rounds();
        rounds.end_load(self.id);
        if self.has_value || self.began.is_none() {
            rounds.start_afresh();
        } else {
            rounds.note_failure();
        }
        drop(rounds);
        self.seat.ring();
    }
}
