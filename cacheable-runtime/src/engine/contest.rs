//! One caller's way from a miss to an entry or to a lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::flight::{Load, Seat, Turn, Woken};
use super::rounds::{Role, Sight, Ticket};
use super::{Claimed, Engine, Found, Harvest, Lease, Lookup, Miss, Query};
use crate::background;
use crate::error::{Error, ErrorKind};
use crate::stats::{Event, Timing};
use crate::store::{Holder, Mode, Rejected, Token};

/// Without a subscription, the pause between checks doubles from the first to the last.
const FIRST_POLL: Duration = Duration::from_millis(4);
const LAST_POLL: Duration = Duration::from_millis(250);

/// After this many unusable entries in a row, the caller stops looking at new ones and loads.
const MOST_REJECTIONS: u8 = 4;

pub(crate) enum Step {
    /// An entry to try, and any that were loaded with it. A caller that cannot decode it goes on.
    Found(Found, Option<Harvest>),
    Load(Box<Lease>),
    /// The `wait` is over. The next step is a load beside the holder.
    TimedOut(Error),
    /// The next step is a load, in turn with the other callers in this process.
    Unavailable(Error),
}

pub(crate) struct Contest<'a> {
    pub(crate) engine: &'a Arc<Engine>,
    pub(crate) query: &'a Query,
    seat: Seat,
    turn: Option<Turn>,
    /// What was last learnt about the entry.
    miss: Miss,
    /// Answers up to this ticket are not for this caller, or have been tried.
    tried: Ticket,
    deadline: Option<Instant>,
    waiting_since: Option<Instant>,
    polls: u8,
    rejections: u8,
    patient: bool,
    knows_of_outage: bool,
}

impl<'a> Contest<'a> {
    pub(crate) fn join(
        engine: &'a Arc<Engine>,
        query: &'a Query,
        miss: Miss,
        deadline: Option<Instant>,
    ) -> Self {
        engine.subscribe();
        let seat = engine.audience.flights.join(query.key.text());
        Self {
            engine,
            query,
            tried: seat.arrived,
            seat,
            turn: None,
            miss,
            deadline,
            waiting_since: None,
            polls: 0,
            rejections: 0,
            patient: query.policy.waits(),
            knows_of_outage: false,
        }
    }

    pub(crate) async fn next(&mut self) -> Step {
        loop {
            if let Some(error) = self.news_of_outage() {
                return Step::Unavailable(error);
            }
            if self.patient && self.turn.is_none() {
                self.turn = self.seat.try_turn();
            }
            let woken = if self.patient && self.turn.is_none() {
                self.note_waiting();
                self.seat.guard_queue(self.engine.limits.takeover_after);
                Some(self.seat.wait(self.tried, self.deadline).await)
            } else if let Some((ticket, harvest)) = self.seat.answer_after(self.tried) {
                Some(Woken::Answer(ticket, harvest))
            } else {
                // Boxed, so that the many who only wait stay small.
                match Box::pin(self.scout()).await {
                    Scouted::Step(step) => return step,
                    Scouted::Woken(woken) => woken,
                }
            };
            match woken {
                Some(Woken::Answer(ticket, harvest)) => {
                    self.tried = ticket;
                    if let Some(found) = harvest.get(self.query) {
                        return Step::Found(found, Some(harvest));
                    }
                }
                Some(Woken::Turn(turn)) => self.turn = Some(turn),
                Some(Woken::Late) => return Step::TimedOut(self.time_out()),
                None => {}
            }
        }
    }

    /// For a caller that has a stale value: the lease, if nobody else is refreshing it, or a new entry.
    pub(crate) async fn refresh(&mut self) -> Option<Step> {
        self.turn = Some(self.seat.try_turn()?);
        if !self
            .seat
            .rounds()
            .is_idle(self.engine.limits.takeover_after)
        {
            return None;
        }
        let (mut lease, asked) = (Lease::new(self.engine), self.seat.rounds().tick());
        match lease.claim_one(self.query, &self.miss, Mode::Refresh).await {
            Claimed::Held(_) => Some(self.load(lease)),
            Claimed::Busy(holder) if holder.age >= self.engine.limits.takeover_after => {
                Some(self.load_beside(lease, Some(holder.attempt.token)))
            }
            Claimed::Entry(Lookup::Fresh(found)) => Some(self.found(found, asked)),
            // A full Redis would otherwise serve the old value to the end of its window.
            Claimed::Blind | Claimed::Entry(Lookup::Missed(Miss::Blind(_))) => {
                Some(self.load(lease))
            }
            _ => None,
        }
    }

    /// Asks the store, and if it is not yet this caller's time to load, sleeps until there is news.
    async fn scout(&mut self) -> Scouted {
        let mut lease = Lease::new(self.engine);
        let pass = self.seat.rounds().take_pass(self.seat.arrived);
        if let Some(token) = pass {
            return Scouted::Step(self.load_beside(lease, token));
        }
        let seat = self.seat.clone();
        let (bell, asked) = (seat.listen(), seat.rounds().tick());
        let holder = match self.claim(&mut lease).await {
            Claimed::Entry(Lookup::Fresh(found)) => return Scouted::Step(self.found(found, asked)),
            Claimed::Entry(Lookup::Stale(Found { entry, .. })) => {
                return self.reject(Miss::of_stale(&entry));
            }
            Claimed::Entry(Lookup::Missed(miss)) => return self.reject(miss),
            Claimed::Held(attempt) => {
                self.admit(Sight::Held(attempt));
                return Scouted::Step(self.load(lease));
            }
            Claimed::Busy(holder) => Some(holder),
            Claimed::Blind | Claimed::Skipped => None,
        };
        let sight = holder.as_ref().map_or(Sight::Blind, |holder| Sight::Busy {
            attempt: holder.attempt.clone(),
            age: holder.age,
        });
        let role = if self.patient {
            self.admit(sight)
        } else {
            Some(Role::Beside)
        };
        match role {
            Some(Role::Alone) => return Scouted::Step(self.load(lease)),
            Some(Role::Beside) => {
                let token = holder.map(|holder| holder.attempt.token);
                return Scouted::Step(self.load_beside(lease, token));
            }
            None => {}
        }
        self.note_waiting();
        self.rejections = 0;
        let (nap, woken) = self.nap(holder.as_ref());
        Scouted::Woken(tokio::select! {
            biased;
            (ticket, harvest) = seat.answer(self.tried) => Some(Woken::Answer(ticket, harvest)),
            () = bell => self.is_late().then_some(Woken::Late),
            () = background::sleep(nap) => woken,
        })
    }

    /// A caller whose lookup has just failed does not spend a second timeout on the lock.
    async fn claim(&mut self, lease: &mut Lease) -> Claimed {
        if let Miss::Blind(_) = self.miss {
            self.miss = Miss::Seen(Rejected::Nothing);
            return Claimed::Blind;
        }
        let any = (self.rejections >= MOST_REJECTIONS).then(Miss::of_any);
        lease
            .claim_one(self.query, any.as_ref().unwrap_or(&self.miss), Mode::Each)
            .await
    }

    fn admit(&self, sight: Sight) -> Option<Role> {
        self.seat
            .rounds()
            .admit(self.seat.arrived, sight, self.engine.limits.takeover_after)
    }

    /// How long to sleep if no bell rings, and what it means to wake from that.
    fn nap(&mut self, holder: Option<&Holder>) -> (Duration, Option<Woken>) {
        let takeover_after = self.engine.limits.takeover_after;
        let idle_in = self.seat.rounds().idle_in(takeover_after);
        let hung_in = holder.map_or(Duration::ZERO, |holder| {
            takeover_after.saturating_sub(holder.age)
        });
        let check_in = match holder {
            Some(holder) if self.engine.audience.is_subscribed() => holder.lease_left,
            Some(holder) => holder.lease_left.min(self.next_poll()),
            None => LAST_POLL,
        };
        // Half, so that those in the queue see the turn's holder at work.
        let nap =
            check_in.min(idle_in.max(hung_in)).min(takeover_after / 2) + Duration::from_millis(1);
        match self
            .deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
        {
            Some(left) if left <= nap => (left, Some(Woken::Late)),
            _ => (nap, None),
        }
    }

    fn next_poll(&mut self) -> Duration {
        self.polls = self.polls.saturating_add(1);
        LAST_POLL.min(FIRST_POLL.saturating_mul(2u32.saturating_pow(u32::from(self.polls) - 1)))
    }

    fn is_late(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| deadline <= Instant::now())
    }

    fn found(&mut self, found: Found, asked: Ticket) -> Step {
        self.seat.rounds().start_afresh();
        self.seat
            .share(asked, &Harvest::new([(self.query, &found.entry)]));
        self.tried = asked;
        // In case the caller comes back for another.
        self.reject(Miss::of(&found.entry));
        Step::Found(found, None)
    }

    fn reject(&mut self, miss: Miss) -> Scouted {
        self.rejections = self.rejections.saturating_add(1);
        self.miss = miss;
        Scouted::Woken(None)
    }

    fn load(&mut self, mut lease: Lease) -> Step {
        lease.attach(self.query, Load::new(&self.seat));
        self.turn = None;
        Step::Load(Box::new(lease))
    }

    fn load_beside(&mut self, mut lease: Lease, token: Option<Token>) -> Step {
        lease.stand_beside(self.query, token);
        self.load(lease)
    }

    fn news_of_outage(&mut self) -> Option<Error> {
        let Miss::Blind(Some(error)) = &self.miss else {
            return None;
        };
        let is_news = error.kind() == ErrorKind::Unavailable
            && !std::mem::replace(&mut self.knows_of_outage, true);
        is_news.then(|| error.clone())
    }

    fn note_waiting(&mut self) {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(Instant::now());
            self.engine.counters.count(&self.query.key, Event::Wait);
            tracing::debug!(key = %self.query.key, "waiting for another caller's load");
        }
    }

    fn time_out(&mut self) -> Error {
        (self.patient, self.turn) = (false, None);
        let (key, wait) = (&self.query.key, self.query.policy.wait.unwrap_or_default());
        self.engine.counters.count(key, Event::Timeout);
        tracing::debug!(%key, ?wait, "the wait for another caller's load is over");
        Error::new(
            ErrorKind::WaitTimeout,
            format_args!("another caller's load of `{key}` took more than {wait:?}"),
        )
    }
}

enum Scouted {
    Step(Step),
    Woken(Option<Woken>),
}

impl Drop for Contest<'_> {
    fn drop(&mut self) {
        if let Some(since) = self.waiting_since {
            self.engine
                .counters
                .time(self.query.key.template(), Timing::Wait, since.elapsed());
        }
    }
}
