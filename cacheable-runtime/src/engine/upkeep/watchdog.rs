//! Notices callers that others wait for, and whose futures nobody polls.
//!
//! A future that is neither polled nor dropped keeps whatever it holds:
//!
//! 1. A buffered stream starts a call, which takes a lock.
//! 2. The stream's consumer stops polling it, to handle an earlier item.
//! 3. For that item it calls the same key, and waits for the lock.
//!
//! Such a future differs from a slow one in that it has been woken, and is still not polled.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use crate::runtime::{Worker, clock};

/// Time is counted in ticks, so that it stands still while the whole process does.
const TICK: Duration = Duration::from_millis(100);

/// Longer than a busy runtime takes to get to a task, and short enough to take over within a second.
const TICKS_TO_STALL: u8 = 7;

pub(crate) trait Check: Send + Sync {
    /// Returns whether to be called at the next tick too.
    fn tick(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Watchdog(Mutex<NewChecks>);

/// Those that have been asked for since the last tick.
#[derive(Default)]
struct NewChecks {
    checks: Vec<Weak<dyn Check>>,
    worker: Worker,
}

impl Watchdog {
    pub(crate) fn check(self: &Arc<Self>, check: Weak<dyn Check>) {
        let mut new = self.0.lock();
        new.checks.push(check);
        new.worker.start(|| self.clone().tick_until_idle());
    }

    async fn tick_until_idle(self: Arc<Self>) {
        let mut checks = Vec::new();
        loop {
            clock::sleep(TICK).await;
            {
                let mut new = self.0.lock();
                checks.extend(std::mem::take(&mut new.checks));
                if !new.worker.goes_on_if(!checks.is_empty()) {
                    return;
                }
            }
            checks.retain(|check| check.upgrade().is_some_and(|check| check.tick()));
        }
    }
}

pub(crate) trait OnStall: Send + Sync + 'static {
    fn watchdog(&self) -> &Arc<Watchdog>;
    fn on_stall(&self);
}

/// Stands between a future and its task's waker, to see each wake-up and each poll.
pub(crate) struct PollMonitor<T> {
    pub(crate) watched: T,
    state: Mutex<MonitorState>,
}

#[derive(Default)]
struct MonitorState {
    task: Option<Waker>,
    is_polling: bool,
    /// How long the future has been woken and not polled. `None` if it has not been woken.
    unpolled_ticks: Option<u8>,
    is_checked: bool,
}

impl<T: OnStall> PollMonitor<T> {
    pub(crate) fn new(watched: T) -> Arc<Self> {
        Arc::new(Self {
            watched,
            state: Mutex::default(),
        })
    }

    pub(crate) fn run<F: Future + Unpin>(
        self: Arc<Self>,
        mut future: F,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| self.poll(context, |context| Pin::new(&mut future).poll(context)))
    }

    pub(crate) fn poll<O>(
        self: &Arc<Self>,
        context: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> O,
    ) -> O {
        self.begin_poll(context.waker());
        let output = poll(&mut Context::from_waker(&Waker::from(self.clone())));
        self.state.lock().is_polling = false;
        output
    }

    fn begin_poll(&self, task: &Waker) {
        let mut state = self.state.lock();
        state.is_polling = true;
        state.unpolled_ticks = None;
        state
            .task
            .get_or_insert_with(|| task.clone())
            .clone_from(task);
    }
}

impl<T: OnStall> Wake for PollMonitor<T> {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.unpolled_ticks.get_or_insert(0);
        let is_checked = std::mem::replace(&mut state.is_checked, true);
        let task = state.task.take();
        drop(state);
        if !is_checked {
            self.watched.watchdog().check(Arc::<Self>::downgrade(&self));
        }
        if let Some(task) = task {
            task.wake();
        }
    }
}

impl<T: OnStall> Check for PollMonitor<T> {
    fn tick(&self) -> bool {
        let mut state = self.state.lock();
        // A body that computes for long in one poll is slow, not stalled.
        let elapsed = u8::from(!state.is_polling);
        let ticks = state.unpolled_ticks.map(|ticks| ticks + elapsed);
        let has_stalled = ticks >= Some(TICKS_TO_STALL);
        state.unpolled_ticks = ticks.filter(|_| !has_stalled);
        state.is_checked = state.unpolled_ticks.is_some();
        let is_checked = state.is_checked;
        drop(state);
        if has_stalled {
            self.watched.on_stall();
        }
        is_checked
    }
}
