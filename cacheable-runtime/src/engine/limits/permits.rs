//! The permits of the limits: a caller needs one before it takes a lock, and keeps it through its body.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::deadlock::STEP;
use super::demand::{Demand, LoadOutcome, RequestId, Template};
use super::load_queue::LoadQueue;
use super::news::{Gauge, tell_of_deadlock};
use super::room::Room;
use crate::engine::Limits;
use crate::engine::query::Query;
use crate::policy::FunctionId;
use crate::report::Reporter;
use crate::runtime::{Worker, clock};
use crate::stats::{Event, Timing};
use crate::table::{HashMap, trim};

/// The time between ticks while nothing is queued.
const IDLE_TICK: Duration = Duration::from_millis(100);

pub(crate) struct Permits {
    has_total_limit: bool,
    report: Arc<Reporter>,
    state: Mutex<PermitsState>,
}

struct PermitsState {
    room: Room,
    queue: LoadQueue,
    waiting: HashMap<RequestId, Waiting>,
    /// Those that have just been given permits, and are woken outside the lock.
    started: Vec<Waiting>,
    gauge: Gauge,
    worker: Worker,
}

struct Waiting {
    template: Template,
    callers: usize,
    since: Instant,
    task: Option<Waker>,
}

/// A permit, or a position in the queue for one. Dropping it gives up either.
pub(crate) struct LoadPermit {
    permits: Arc<Permits>,
    id: RequestId,
    /// What it covers for the calls inside its body.
    pub(crate) covers: Covered,
}

/// The limits that a nested call does not wait for, because a load around it holds a permit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Covered {
    /// There is no load around it.
    #[default]
    NotNested,
    /// The loads around it hold no permit.
    Nothing,
    /// Under a permit of the cache's alone. The call's own function still has its limit.
    CacheLimit,
    /// Under a permit of some function's. Otherwise two functions that call each other could deadlock.
    AllLimits,
}

impl Permits {
    pub(crate) fn new(limits: &Limits, report: Arc<Reporter>) -> Arc<Self> {
        Arc::new(Self {
            has_total_limit: limits.max_loads.is_some() || limits.is_adaptive,
            report,
            state: Mutex::new(PermitsState {
                room: Room::new(limits),
                queue: LoadQueue::default(),
                waiting: HashMap::default(),
                started: Vec::new(),
                gauge: Gauge::default(),
                worker: Worker::default(),
            }),
        })
    }

    /// `None` if a load of this query needs no permit.
    pub(crate) fn demand(&self, query: &Query, covered: Covered) -> Option<Demand> {
        let function = query.policy.max_loads.map(|max| {
            let by_template = || FunctionId::of_template(query.key.template());
            (
                query
                    .policy
                    .function
                    .map_or_else(by_template, FunctionId::of),
                max,
            )
        });
        let demand = Demand {
            template: query.key.template(),
            function: function.filter(|_| covered < Covered::AllLimits),
            counts_in_total: self.has_total_limit && covered < Covered::CacheLimit,
            is_nested: covered != Covered::NotNested,
        };
        (demand.function.is_some() || demand.counts_in_total).then_some(demand)
    }

    /// A permit, if one is free. It jumps no queue, since a free permit goes to a queued request at once.
    pub(crate) fn try_acquire(self: &Arc<Self>, demand: Demand) -> Option<Arc<LoadPermit>> {
        let id = self.change(|state, now| {
            let id = state.queue.next_id();
            state
                .room
                .admits(id, demand, now)
                .then(|| state.room.start(id, demand, now))?;
            state.worker.start(|| self.clone().tick_until_idle());
            Some(id)
        })?;
        Some(self.permit(id, demand))
    }

    pub(crate) fn enqueue(self: &Arc<Self>, demand: Demand) -> Arc<LoadPermit> {
        let template = demand.template;
        self.report.counters.add(template, Event::QueuedLoad, 1);
        self.report.counters.add(template, Event::CallerQueued, 1);
        let id = self.change(|state, since| {
            let id = state.queue.push(demand, since);
            state.waiting.insert(
                id,
                Waiting {
                    template,
                    callers: 1,
                    since,
                    task: None,
                },
            );
            state.worker.start(|| self.clone().tick_until_idle());
            id
        });
        self.permit(id, demand)
    }

    fn permit(self: &Arc<Self>, id: RequestId, demand: Demand) -> Arc<LoadPermit> {
        Arc::new(LoadPermit {
            permits: self.clone(),
            id,
            covers: demand
                .function
                .map_or(Covered::CacheLimit, |_| Covered::AllLimits),
        })
    }

    async fn tick_until_idle(self: Arc<Self>) {
        let mut pause = Some(IDLE_TICK);
        while let Some(length) = pause {
            clock::sleep(length).await;
            pause = self.change(|state, now| {
                for probe in state.room.tick(&state.queue, now) {
                    state.start(probe, now);
                }
                let is_idle = state.room.is_idle() && state.queue.is_empty();
                let length = if state.queue.is_empty() {
                    IDLE_TICK
                } else {
                    STEP
                };
                state.worker.goes_on_if(!is_idle).then_some(length)
            });
        }
    }

    /// After any change, the permits that are free go to the queue's best requests.
    fn change<T>(&self, change: impl FnOnce(&mut PermitsState, Instant) -> T) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let now = clock::now();
        let result = change(state, now);
        while let Some(id) = state.queue.pick(|demand| state.room.has_room(demand), now) {
            state.start(id, now);
        }
        let news = state
            .room
            .adaptive
            .as_mut()
            .and_then(|limit| state.gauge.follow(limit));
        let started = std::mem::take(&mut state.started);
        drop(guard);
        started
            .into_iter()
            .for_each(|waiting| self.end_wait(waiting));
        if let Some(news) = news {
            news.tell(&self.report);
        }
        result
    }

    fn end_wait(
        &self,
        Waiting {
            template,
            callers,
            since,
            task,
        }: Waiting,
    ) {
        self.report
            .counters
            .add(template, Event::CallerDequeued, callers as u64);
        self.report
            .counters
            .time(template, Timing::Queue, clock::since(since));
        if let Some(task) = task {
            task.wake();
        }
    }
}

impl PermitsState {
    /// Gives a queued request its permit.
    fn start(&mut self, id: RequestId, now: Instant) {
        if let Some(demand) = self.queue.remove(id) {
            self.room.start(id, demand, now);
        }
        let waiting = self.stop_waiting(id);
        self.started.extend(waiting);
    }

    fn stop_waiting(&mut self, id: RequestId) -> Option<Waiting> {
        let waiting = self.waiting.remove(&id);
        trim(&mut self.waiting);
        waiting
    }
}

impl LoadPermit {
    pub(crate) fn is_granted(&self) -> bool {
        self.permits.state.lock().room.is_running(self.id)
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.permits.state.lock().waiting.contains_key(&self.id)
    }

    /// Ends when the request has left the queue.
    pub(crate) fn dequeued(&self) -> impl Future<Output = ()> {
        poll_fn(
            |context| match self.permits.state.lock().waiting.get_mut(&self.id) {
                Some(waiting) => {
                    waiting.task = Some(context.waker().clone());
                    Poll::Pending
                }
                None => Poll::Ready(()),
            },
        )
    }

    /// Notes how many callers wait for this load, its own caller included.
    pub(crate) fn set_callers(&self, callers: usize) {
        let mut state = self.permits.state.lock();
        let Some(waiting) = state.waiting.get_mut(&self.id) else {
            return;
        };
        let template = waiting.template;
        let before = std::mem::replace(&mut waiting.callers, callers);
        state.queue.set_callers(self.id, callers);
        drop(state);
        let event = if callers > before {
            Event::CallerQueued
        } else {
            Event::CallerDequeued
        };
        self.permits
            .report
            .counters
            .add(template, event, callers.abs_diff(before) as u64);
    }

    /// Its body has run for so long.
    pub(crate) fn note_end(&self, took: Duration, outcome: LoadOutcome) {
        let yielded = self.permits.change(|state, now| {
            let yielded = state.room.note_end(self.id, took, outcome, now)?;
            Some((
                yielded,
                BTreeSet::from_iter(state.queue.lines().map(|line| line.demand.template)),
            ))
        });
        if let Some((yielded, queued)) = yielded {
            tell_of_deadlock(&self.permits.report, &yielded, queued);
        }
    }

    pub(crate) fn give_up(&self) {
        let waiting = self.permits.change(|state, _| {
            if state.room.remove(self.id) {
                return None;
            }
            state.queue.remove(self.id);
            state.stop_waiting(self.id)
        });
        if let Some(waiting) = waiting {
            self.permits.end_wait(waiting);
        }
    }
}

impl Drop for LoadPermit {
    fn drop(&mut self) {
        self.give_up();
    }
}
