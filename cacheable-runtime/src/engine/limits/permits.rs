//! The permits of `max_loads`: a caller needs one before it takes a lock, and keeps it through its body.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::load_queue::{Demand, LoadQueue, RequestId};
use crate::engine::query::Query;
use crate::engine::upkeep::watchdog::{Check, Watchdog};
use crate::policy::FunctionId;
use crate::report::Reporter;
use crate::runtime::clock;
use crate::stats::{Event, Timing};
use crate::table::{HashMap, trim};

const STUCK_CHECK: Duration = Duration::from_millis(250);

pub(crate) struct Permits {
    has_total_limit: bool,
    takeover_after: Duration,
    report: Arc<Reporter>,
    watchdog: Arc<Watchdog>,
    state: Mutex<PermitsState>,
}

struct PermitsState {
    queue: LoadQueue,
    waiting: HashMap<RequestId, Waiting>,
    /// Whether the watchdog is looking for hung loads.
    is_checked: bool,
}

struct Waiting {
    template: &'static str,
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
    pub(crate) fn new(
        max_loads: Option<usize>,
        takeover_after: Duration,
        report: Arc<Reporter>,
        watchdog: Arc<Watchdog>,
    ) -> Arc<Self> {
        Arc::new(Self {
            has_total_limit: max_loads.is_some(),
            takeover_after,
            report,
            watchdog,
            state: Mutex::new(PermitsState {
                queue: LoadQueue::new(max_loads.unwrap_or(usize::MAX)),
                waiting: HashMap::default(),
                is_checked: false,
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
            function: function.filter(|_| covered < Covered::AllLimits),
            counts_in_total: self.has_total_limit && covered < Covered::CacheLimit,
            is_nested: covered != Covered::NotNested,
        };
        (demand.function.is_some() || demand.counts_in_total).then_some(demand)
    }

    /// For a caller that waits for a lock inside a body with a permit. Ends if that may be a deadlock:
    ///
    /// 1. `team` holds its lock, and calls `user`, which is at its limit and queues.
    /// 2. Every running body of `user` calls `team`, and waits for that lock.
    pub(crate) async fn until_stuck(&self) {
        while !self.state.lock().queue.is_stuck(clock::now()) {
            clock::sleep(STUCK_CHECK).await;
        }
    }

    pub(crate) fn try_acquire(self: &Arc<Self>, demand: Demand) -> Option<Arc<LoadPermit>> {
        let id = self.change(|state, now| state.queue.try_start(demand, now))?;
        Some(self.permit(id, demand))
    }

    pub(crate) fn enqueue(
        self: &Arc<Self>,
        demand: Demand,
        template: &'static str,
    ) -> Arc<LoadPermit> {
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
            id
        });
        self.permit(id, demand)
    }

    fn permit(self: &Arc<Self>, id: RequestId, demand: Demand) -> Arc<LoadPermit> {
        if !std::mem::replace(&mut self.state.lock().is_checked, true) {
            self.watchdog.check(Arc::<Self>::downgrade(self));
        }
        Arc::new(LoadPermit {
            permits: self.clone(),
            id,
            covers: demand
                .function
                .map_or(Covered::CacheLimit, |_| Covered::AllLimits),
        })
    }

    /// After any change, the permits that are free go to the queue's best requests.
    fn change<T>(&self, change: impl FnOnce(&mut PermitsState, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = clock::now();
        let result = change(&mut state, now);
        let mut started = Vec::new();
        while let Some(id) = state.queue.start_next(now) {
            started.extend(state.stop_waiting(id));
        }
        drop(state);
        started
            .into_iter()
            .for_each(|waiting| self.end_wait(waiting));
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
    fn stop_waiting(&mut self, id: RequestId) -> Option<Waiting> {
        let waiting = self.waiting.remove(&id);
        trim(&mut self.waiting);
        waiting
    }
}

impl Check for Permits {
    fn tick(&self) -> bool {
        self.change(|state, now| {
            state.queue.remove_hung(self.takeover_after, now);
            state.is_checked = !state.queue.is_empty();
            state.is_checked
        })
    }
}

impl LoadPermit {
    pub(crate) fn is_granted(&self) -> bool {
        self.permits.state.lock().queue.is_running(self.id)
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

    pub(crate) fn give_up(&self) {
        let waiting = self.permits.change(|state, _| {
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
