//! The callers in this process that have missed one key.
//!
//! One at a time has the *turn* and talks to the store; the rest sleep until there is an answer for
//! them. An answer is only for those who arrived before it was asked for:
//!
//! 1. A's body reads the old row.
//! 2. A write commits, and its eviction returns.
//! 3. B arrives, and finds A loading. A's value would undo the write for B.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};

use super::lookup::Harvest;
use super::rounds::{Rounds, Ticket};
use crate::background;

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
    answer: watch::Sender<Option<(Ticket, Harvest)>>,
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
            answer: watch::Sender::new(None),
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
    pub(super) async fn wait(
        &self,
        after: Ticket,
        deadline: Option<Instant>,
        takeover_after: Duration,
    ) -> Woken {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let is_last = left.is_some_and(|left| left <= takeover_after);
            tokio::select! {
                biased;
                (ticket, harvest) = self.answer(after) => return Woken::Answer(ticket, harvest),
                turn = self.queue().acquire_owned() => match turn {
                    Ok(turn) => return Woken::Turn(turn),
                    Err(_replaced) => {}
                },
                () = background::sleep(left.unwrap_or(takeover_after).min(takeover_after)) => match is_last {
                    true => return Woken::Late,
                    false => self.replace_stalled_queue(takeover_after),
                },
            }
        }
    }

    pub(super) async fn answer(&self, after: Ticket) -> (Ticket, Harvest) {
        let mut answers = self.flight.answer.subscribe();
        loop {
            if let Some(answer) = answers
                .borrow_and_update()
                .as_ref()
                .filter(|(ticket, _)| *ticket > after)
            {
                return answer.clone();
            }
            // The sender lives as long as this seat.
            _ = answers.changed().await;
        }
    }

    /// Gives `harvest` to those who arrived before `asked`.
    pub(super) fn share(&self, asked: Ticket, harvest: &Harvest) {
        self.flight.answer.send_if_modified(|answer| {
            let is_newer = answer.as_ref().is_none_or(|(ticket, _)| *ticket < asked);
            if is_newer {
                *answer = Some((asked, harvest.clone()));
            }
            is_newer
        });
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

    /// A future that is neither polled nor dropped could keep the turn for ever.
    fn replace_stalled_queue(&self, limit: Duration) {
        let mut queue = self.flight.queue.lock();
        if queue.1.elapsed() >= limit {
            std::mem::replace(&mut *queue, new_queue()).0.close();
        }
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
