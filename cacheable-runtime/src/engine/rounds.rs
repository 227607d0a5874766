//! Decides how many of one process's waiters for a key may load.
//!
//! The lock's holder loads alone. If it ends without a value, one waiter takes over. From the second
//! such ending in a row, each process lets more load beside the holder, so that a body which keeps
//! failing answers a crowd in a logarithmic number of rounds instead of one caller at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::store::{Attempt, Token};

/// A moment in the life of one flight. Later ones are greater.
pub(super) type Ticket = u64;

/// What the store said about the lock.
pub(super) enum Sight {
    Held(Attempt),
    Busy {
        attempt: Attempt,
        age: Duration,
    },
    /// Nothing: this process must keep order by itself.
    Blind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It has the lock or, without a store, is the only one in this process.
    Alone,
    Beside,
}

#[derive(Default)]
pub(super) struct Rounds {
    clock: Ticket,
    /// When each load that is running in this process began.
    loads: BTreeMap<Ticket, Instant>,
    attempt: Option<Attempt>,
    /// The rounds seen since the last value, the present one included.
    round: u32,
    /// How many more may load in this round.
    places: usize,
    /// Whether the last load here ended without a value.
    failing: bool,
    /// When this round began. Its places are for those who were waiting by then: otherwise, after a
    /// long run of failures, every new caller would load just as the backend recovers.
    began: Ticket,
}

impl Rounds {
    pub(super) fn tick(&mut self) -> Ticket {
        self.clock += 1;
        self.clock
    }

    /// Whether and how the caller who saw this may load.
    pub(super) fn admit(
        &mut self,
        arrived: Ticket,
        sight: Sight,
        takeover_after: Duration,
    ) -> Option<Role> {
        let is_idle = self.is_idle(takeover_after);
        let (attempt, holds, takes_over) = match sight {
            Sight::Held(attempt) => (Some(attempt), true, false),
            Sight::Busy { attempt, age } => {
                (Some(attempt), false, is_idle && age >= takeover_after)
            }
            Sight::Blind => (None, false, is_idle),
        };
        if takes_over || (attempt.is_some() && attempt != self.attempt) {
            self.next_round();
        }
        self.attempt = attempt;
        let has_place = self.take_place(arrived);
        match self.attempt {
            _ if holds => Some(Role::Alone),
            None if takes_over && !self.failing => Some(Role::Alone),
            _ => (takes_over || has_place).then_some(Role::Beside),
        }
    }

    /// A free place for a waiter, with the token to load under. The store need not be asked again.
    pub(super) fn take_pass(&mut self, arrived: Ticket) -> Option<Option<Token>> {
        let token = self.attempt.as_ref().map(|attempt| attempt.token.clone());
        self.take_place(arrived).then_some(token)
    }

    /// How long until every load in this process is presumed hung.
    pub(super) fn idle_in(&self, takeover_after: Duration) -> Duration {
        let newest = self.loads.last_key_value();
        newest.map_or(Duration::ZERO, |(_, began)| {
            takeover_after.saturating_sub(began.elapsed())
        })
    }

    pub(super) fn is_idle(&self, takeover_after: Duration) -> bool {
        self.idle_in(takeover_after).is_zero()
    }

    pub(super) fn begin_load(&mut self) -> Ticket {
        let ticket = self.tick();
        self.loads.insert(ticket, Instant::now());
        ticket
    }

    pub(super) fn end_load(&mut self, load: Ticket) {
        self.loads.remove(&load);
    }

    pub(super) fn note_failure(&mut self) {
        self.failing = true;
    }

    pub(super) fn start_afresh(&mut self) {
        (self.attempt, self.round, self.places, self.failing) = (None, 0, 0, false);
    }

    fn next_round(&mut self) {
        self.round = self.round.saturating_add(1);
        self.began = self.tick();
        self.places = match self.round {
            ..=2 => 0,
            round if self.failing => 2usize.saturating_pow(round - 2),
            // Evictions or other processes ended those rounds. One value will do for all here.
            _ => 1,
        };
    }

    fn take_place(&mut self, arrived: Ticket) -> bool {
        let is_free = self.places > 0 && arrived < self.began;
        self.places -= usize::from(is_free);
        is_free
    }
}
