//! Decides which load starts next under a limit. It does no I/O and reads no clock.
//!
//! A queue that served in order of arrival would start each load just as its caller gives up, so
//! nothing would ever be stored. This one starts the load that most callers wait for, and among those
//! the one whose last caller came most recently. So that nobody waits for ever, every few permits go
//! to the oldest request instead, once that has waited longer than callers with a deadline do.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::demand::{Demand, RequestId};
use crate::table::{HashMap, trim};

/// A request that has waited this long is overdue.
const OVERDUE: Duration = Duration::from_secs(1);

/// One in this many permits goes to the oldest request, while that is overdue.
const OVERDUE_SHARE: u8 = 4;

#[derive(Default)]
pub(super) struct LoadQueue {
    queued: HashMap<RequestId, Queued>,
    /// The queued requests, by what they wait for. There is about one line for each function.
    lines: HashMap<Demand, Line>,
    /// Gives ids to requests, and puts their callers' arrivals in order.
    last_id: u64,
}

struct Queued {
    demand: Demand,
    priority: Priority,
    since: Instant,
}

/// The greatest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    callers: usize,
    last_arrival: u64,
    id: RequestId,
}

#[derive(Default)]
struct Line {
    by_priority: BTreeSet<Priority>,
    by_age: BTreeSet<RequestId>,
    /// How many permits in a row have passed its overdue request by.
    passed_over: u8,
}

pub(super) struct LineEnds {
    pub(super) demand: Demand,
    pub(super) oldest: RequestId,
    pub(super) newest: RequestId,
    /// That of the oldest.
    pub(super) waiting_since: Instant,
}

impl LoadQueue {
    pub(super) fn push(&mut self, demand: Demand, since: Instant) -> RequestId {
        let id = self.next_id();
        let priority = Priority {
            callers: 1,
            last_arrival: id,
            id,
        };
        self.queued.insert(
            id,
            Queued {
                demand,
                priority,
                since,
            },
        );
        let line = self.lines.entry(demand).or_default();
        line.by_priority.insert(priority);
        line.by_age.insert(id);
        id
    }

    /// Notes how many callers wait for a queued request.
    pub(super) fn set_callers(&mut self, id: RequestId, callers: usize) {
        let arrival = self.next_id();
        if let Some(Queued {
            demand, priority, ..
        }) = self.queued.get_mut(&id)
            && let Some(line) = self.lines.get_mut(demand)
        {
            line.by_priority.remove(priority);
            if callers > priority.callers {
                priority.last_arrival = arrival;
            }
            priority.callers = callers;
            line.by_priority.insert(*priority);
        }
    }

    /// Picks the best of the requests that have room, if there is one.
    pub(super) fn pick(
        &mut self,
        has_room: impl Fn(Demand) -> bool,
        now: Instant,
    ) -> Option<RequestId> {
        let open = self.lines.iter().filter(|(demand, _)| has_room(**demand));
        let open = Vec::from_iter(open.map(|(_, line)| line));
        let best = open
            .iter()
            .filter_map(|line| line.by_priority.last())
            .max()?
            .id;
        let oldest = *open.iter().filter_map(|line| line.by_age.first()).min()?;
        let Queued { demand, since, .. } = self.queued.get(&oldest)?;
        let is_overdue = now - *since >= OVERDUE;
        let passed_over = &mut self.lines.get_mut(demand)?.passed_over;
        *passed_over = if is_overdue {
            (*passed_over + 1) % OVERDUE_SHARE
        } else {
            0
        };
        Some(if is_overdue && *passed_over == 0 {
            oldest
        } else {
            best
        })
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = LineEnds> {
        self.lines.iter().filter_map(|(&demand, line)| {
            let oldest = *line.by_age.first()?;
            Some(LineEnds {
                demand,
                oldest,
                newest: *line.by_age.last()?,
                waiting_since: self.queued.get(&oldest)?.since,
            })
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    pub(super) fn remove(&mut self, id: RequestId) -> Option<Demand> {
        let Queued {
            demand, priority, ..
        } = self.queued.remove(&id)?;
        trim(&mut self.queued);
        let line = self.lines.get_mut(&demand)?;
        line.by_priority.remove(&priority);
        line.by_age.remove(&id);
        if line.by_age.is_empty() {
            self.lines.remove(&demand);
        }
        Some(demand)
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::clock;

    const ANY: Demand = Demand {
        template: "any",
        function: None,
        counts_in_total: true,
        is_nested: false,
    };

    const OTHER: Demand = Demand {
        template: "other",
        ..ANY
    };

    fn start(queue: &mut LoadQueue, with_room: Demand, now: Instant) -> Option<RequestId> {
        queue
            .pick(|demand| demand == with_room, now)
            .inspect(|id| _ = queue.remove(*id))
    }

    #[test]
    fn most_callers_go_first_and_then_the_newest() {
        let mut queue = LoadQueue::default();
        let now = clock::now();
        let [a, b, c, d, e] = [(); 5].map(|()| queue.push(ANY, now));
        queue.push(OTHER, now);
        for (id, callers) in [(b, 2), (a, 2), (c, 5), (d, 9), (d, 1)] {
            queue.set_callers(id, callers);
        }
        let order = std::iter::from_fn(|| start(&mut queue, ANY, now));
        assert_eq!(Vec::from_iter(order), [c, a, b, d, e]);
    }

    #[test]
    fn overdue_requests_get_through_a_stream_that_fills_the_capacity() {
        let mut queue = LoadQueue::default();
        let now = clock::now();
        let old = [(); 3].map(|()| queue.push(ANY, now));
        let mut serve_a_newcomer = |now| {
            queue.push(ANY, now);
            start(&mut queue, ANY, now).unwrap()
        };
        assert!((0..100).all(|_| !old.contains(&serve_a_newcomer(now))));
        let later = Vec::from_iter((0..12).map(|_| serve_a_newcomer(now + OVERDUE)));
        assert_eq!([later[3], later[7], later[11]], old);
    }

    #[test]
    fn another_functions_permits_do_not_keep_an_overdue_request_waiting() {
        let mut queue = LoadQueue::default();
        let now = clock::now();
        let later = now + OVERDUE;
        let old = queue.push(ANY, now);
        let mut started = [None; 2];
        for _ in 0..OVERDUE_SHARE {
            started = [ANY, OTHER].map(|demand| {
                queue.push(demand, later);
                start(&mut queue, demand, later)
            });
        }
        assert_eq!(started[0], Some(old));
    }

    #[test]
    fn requests_that_leave_leave_nothing() {
        let mut queue = LoadQueue::default();
        let now = clock::now();
        for id in Vec::from_iter((0..1000).map(|_| queue.push(ANY, now))) {
            queue.remove(id);
        }
        assert!(queue.is_empty() && queue.lines.is_empty() && queue.queued.capacity() < 500);
    }
}
