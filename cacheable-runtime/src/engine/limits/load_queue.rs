//! Decides which load starts next under `max_loads`. It does no I/O and reads no clock.
//!
//! A queue that served in order of arrival would start each load just as its caller gives up, so
//! nothing would ever be stored. This one starts the load that most callers wait for, and among those
//! the one whose last caller came most recently. So that nobody waits for ever, every few permits go
//! to the oldest request instead, once that has waited longer than callers with a deadline do.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use crate::policy::FunctionId;
use crate::table::{HashMap, trim};

/// A request that has waited this long is overdue.
const OVERDUE: Duration = Duration::from_secs(1);

/// One in this many permits goes to the oldest request, while that is overdue.
const OVERDUE_SHARE: u8 = 4;

/// Later requests have greater ids.
pub(crate) type RequestId = u64;

/// The limits that a load counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    /// Its function, with that function's `max_loads`.
    pub(crate) function: Option<(FunctionId, NonZeroU32)>,
    /// Whether it counts against the cache's `max_loads`.
    pub(super) counts_in_total: bool,
    /// Whether it is asked for inside another cached body, which holds a lock meanwhile.
    pub(crate) is_nested: bool,
}

pub(crate) struct LoadQueue {
    max_total: usize,
    running_in_total: usize,
    running_by_function: HashMap<FunctionId, u32>,
    /// Each with when it got its permit.
    running: HashMap<RequestId, (Demand, Instant)>,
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

struct Line {
    by_priority: BTreeSet<Priority>,
    by_age: BTreeSet<RequestId>,
    /// How many permits in a row have passed its overdue request by.
    passed_over: u8,
    /// When it last could have had a permit.
    had_room: Instant,
}

impl LoadQueue {
    pub(crate) fn new(max_total: usize) -> Self {
        Self {
            max_total,
            running_in_total: 0,
            running_by_function: HashMap::default(),
            running: HashMap::default(),
            queued: HashMap::default(),
            lines: HashMap::default(),
            last_id: 0,
        }
    }

    /// A permit, if one is free. It jumps no queue, since a free permit goes to a queued request at once.
    pub(super) fn try_start(&mut self, demand: Demand, now: Instant) -> Option<RequestId> {
        self.has_room(demand).then(|| {
            let id = self.next_id();
            self.start(id, demand, now);
            id
        })
    }

    pub(crate) fn push(&mut self, demand: Demand, now: Instant) -> RequestId {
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
                since: now,
            },
        );
        let line = self.lines.entry(demand).or_insert_with(|| Line {
            by_priority: BTreeSet::new(),
            by_age: BTreeSet::new(),
            passed_over: 0,
            had_room: now,
        });
        line.by_priority.insert(priority);
        line.by_age.insert(id);
        id
    }

    /// Notes how many callers wait for a queued request.
    pub(crate) fn set_callers(&mut self, id: RequestId, callers: usize) {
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

    /// Gives a permit to the best queued request that has room, if there is one.
    pub(super) fn start_next(&mut self, now: Instant) -> Option<RequestId> {
        let open = Vec::from_iter(
            self.lines
                .keys()
                .copied()
                .filter(|demand| self.has_room(*demand)),
        );
        let lines = || open.iter().map(|demand| &self.lines[demand]);
        let best = lines().filter_map(|line| line.by_priority.last()).max()?.id;
        let oldest = *lines().filter_map(|line| line.by_age.first()).min()?;
        for demand in &open {
            self.lines.get_mut(demand)?.had_room = now;
        }
        let Queued { demand, since, .. } = self.queued.get(&oldest)?;
        let is_overdue = now - *since >= OVERDUE;
        let passed_over = &mut self.lines.get_mut(demand)?.passed_over;
        *passed_over = if is_overdue {
            (*passed_over + 1) % OVERDUE_SHARE
        } else {
            0
        };
        let id = if is_overdue && *passed_over == 0 {
            oldest
        } else {
            best
        };
        let demand = self.dequeue(id)?;
        self.start(id, demand, now);
        Some(id)
    }

    /// Forgets a request, whether it is queued or has a permit.
    pub(crate) fn remove(&mut self, id: RequestId) {
        let Some((demand, _)) = self.running.remove(&id) else {
            self.dequeue(id);
            return;
        };
        self.running_in_total -= usize::from(demand.counts_in_total);
        if let Some((function, _)) = demand.function {
            self.running_by_function
                .entry(function)
                .and_modify(|running| *running -= 1);
        }
    }

    /// Takes back the permits that have been held for `age`, so that hung loads do not block the rest.
    pub(super) fn remove_hung(&mut self, age: Duration, now: Instant) {
        let hung = self
            .running
            .iter()
            .filter(|(_, (_, since))| now - *since >= age);
        for id in Vec::from_iter(hung.map(|(id, _)| *id)) {
            self.remove(id);
        }
    }

    /// Whether a nested request has been unable to get any permit for a while. The body around it holds
    /// a lock, and the permits' holders may be waiting for that very lock.
    pub(super) fn is_stuck(&self, now: Instant) -> bool {
        self.lines
            .iter()
            .any(|(demand, line)| demand.is_nested && now - line.had_room >= OVERDUE)
    }

    pub(crate) fn is_running(&self, id: RequestId) -> bool {
        self.running.contains_key(&id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.queued.is_empty()
    }

    fn has_room(&self, demand: Demand) -> bool {
        let has_own_room = |(function, max)| {
            self.running_by_function
                .get(&function)
                .is_none_or(|running| *running < NonZeroU32::get(max))
        };
        demand.function.is_none_or(has_own_room)
            && !(demand.counts_in_total && self.running_in_total >= self.max_total)
    }

    fn start(&mut self, id: RequestId, demand: Demand, now: Instant) {
        self.running.insert(id, (demand, now));
        self.running_in_total += usize::from(demand.counts_in_total);
        if let Some((function, _)) = demand.function {
            *self.running_by_function.entry(function).or_default() += 1;
        }
    }

    fn dequeue(&mut self, id: RequestId) -> Option<Demand> {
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

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::clock;

    const ANY: Demand = Demand {
        function: None,
        counts_in_total: true,
        is_nested: false,
    };

    fn limited(function: &'static str, max: u32) -> Demand {
        Demand {
            function: Some((FunctionId::of_template(function), max.try_into().unwrap())),
            ..ANY
        }
    }

    /// Lets one request after another run and end.
    fn run(queue: &mut LoadQueue, now: Instant) -> impl Iterator<Item = RequestId> {
        std::iter::from_fn(move || queue.start_next(now).inspect(|id| queue.remove(*id)))
    }

    #[test]
    fn most_callers_go_first_and_then_the_newest() {
        let mut queue = LoadQueue::new(1);
        let now = clock::now();
        let [a, b, c, d, e] = [(); 5].map(|()| queue.push(ANY, now));
        for (id, callers) in [(b, 2), (a, 2), (c, 5), (d, 9), (d, 1)] {
            queue.set_callers(id, callers);
        }
        assert_eq!(Vec::from_iter(run(&mut queue, now)), [c, a, b, d, e]);
    }

    #[test]
    fn a_load_needs_room_under_both_limits() {
        let mut queue = LoadQueue::new(2);
        let now = clock::now();
        let first = queue.try_start(limited("a", 1), now).unwrap();
        assert_eq!(queue.try_start(limited("a", 1), now), None);
        let [other, blocked] =
            [limited("b", 5), limited("a", 1)].map(|demand| queue.push(demand, now));
        assert_eq!(
            [queue.start_next(now), queue.start_next(now)],
            [Some(other), None]
        );
        assert_eq!(queue.try_start(ANY, now), None);
        let nested = Demand {
            counts_in_total: false,
            ..limited("b", 5)
        };
        assert!(queue.try_start(nested, now).is_some());

        queue.remove(first);
        assert_eq!(queue.start_next(now), Some(blocked));
    }

    #[test]
    fn overdue_requests_get_through_a_stream_that_fills_the_capacity() {
        let mut queue = LoadQueue::new(1);
        let now = clock::now();
        let old = [(); 3].map(|()| queue.push(ANY, now));
        let mut serve_a_newcomer = |now| {
            queue.push(ANY, now);
            run(&mut queue, now).next().unwrap()
        };
        assert!((0..100).all(|_| !old.contains(&serve_a_newcomer(now))));
        let later = Vec::from_iter((0..12).map(|_| serve_a_newcomer(now + OVERDUE)));
        assert_eq!([later[3], later[7], later[11]], old);
    }

    #[test]
    fn another_functions_permits_do_not_keep_an_overdue_request_waiting() {
        let mut queue = LoadQueue::new(usize::MAX);
        let now = clock::now();
        let demands = [limited("a", 1), limited("b", 1)];
        let later = now + OVERDUE;
        let mut running = demands.map(|demand| queue.try_start(demand, now).unwrap());
        let old = queue.push(demands[0], now);
        for _ in 0..OVERDUE_SHARE {
            for (demand, running) in demands.into_iter().zip(&mut running) {
                queue.push(demand, later);
                queue.remove(*running);
                *running = queue.start_next(later).unwrap();
            }
        }
        assert_eq!(running[0], old);
    }

    #[test]
    fn a_hung_load_stops_counting_once_and_for_all() {
        let mut queue = LoadQueue::new(1);
        let now = clock::now();
        let age = Duration::from_secs(30);
        let hung = queue.try_start(ANY, now).unwrap();
        queue.remove_hung(age, now + age / 2);
        assert_eq!(queue.try_start(ANY, now), None);
        queue.remove_hung(age, now + age);
        assert!(queue.try_start(ANY, now + age).is_some());
        queue.remove(hung);
        assert_eq!(queue.try_start(ANY, now + age), None);
    }

    #[test]
    fn requests_that_leave_leave_nothing() {
        let mut queue = LoadQueue::new(1);
        let now = clock::now();
        for id in Vec::from_iter((0..1000).map(|_| queue.push(ANY, now))) {
            queue.remove(id);
        }
        assert!(queue.is_empty() && queue.lines.is_empty() && queue.queued.capacity() < 500);
    }
}
