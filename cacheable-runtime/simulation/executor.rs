//! Tasks and timers on simulated time. Each test thread has a world of its own.
//!
//! Time passes only while no task is ready. Of those that are, a random one runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

/// More polls than this at one moment are a loop that never waits.
const LIVELOCK: u64 = 5_000_000;

/// Since the run began.
pub(super) type Time = Duration;

/// A simulated thread, which can be frozen or killed with all of its tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Thread(usize);

#[derive(Default)]
struct ThreadState {
    frozen_until: Time,
    is_dead: bool,
}

struct Task {
    thread: Thread,
    /// `None` while it is being polled.
    future: Option<LocalBoxFuture<'static, ()>>,
    waker: Waker,
    is_ready: bool,
}

#[derive(Default)]
struct World {
    threads: Vec<ThreadState>,
    tasks: Vec<Option<Task>>,
    free_places: Vec<usize>,
    ready: Vec<usize>,
    /// Each with the thread that set it, since a waker of the library's may spawn a task in that process.
    timers: BTreeMap<(Time, u64), (Thread, Waker)>,
    timers_made: u64,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static WOKEN: RefCell<Vec<usize>> = RefCell::default();
    static NOW: Cell<Time> = Cell::default();
    static POLLS: Cell<u64> = Cell::default();
    static CURRENT: Cell<Thread> = Cell::default();
}

/// Runs `main` to its end in a new world, and drops whatever is left of that.
pub(super) fn run<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> T {
    fastrand::seed(seed);
    let _end = EndOfTheWorld;
    let output = Rc::new(Cell::new(None));
    let result = output.clone();
    Thread::start().spawn(async move { result.set(Some(main.await)) });
    let mut polls_before_now = 0;
    loop {
        if let Some(output) = output.take() {
            return output;
        }
        match WORLD.with_borrow_mut(World::pick) {
            Some(place) => {
                POLLS.set(polls() + 1);
                assert!(
                    polls() - polls_before_now < LIVELOCK,
                    "a task spins, and never waits"
                );
                poll(place);
            }
            None => {
                let timer = WORLD.with_borrow_mut(|world| world.timers.pop_first());
                let ((due, _), (thread, waker)) = timer.expect("every task waits for ever");
                if NOW.replace(due) < due {
                    polls_before_now = polls();
                }
                CURRENT.set(thread);
                waker.wake();
            }
        }
    }
}

pub(super) fn now() -> Time {
    NOW.get()
}

/// How often any task has been polled, which is about what the run has cost.
pub(super) fn polls() -> u64 {
    POLLS.get()
}

fn poll(place: usize) {
    let Some((mut future, waker, is_dead)) = WORLD.with_borrow_mut(|world| world.begin_poll(place))
    else {
        return;
    };
    if is_dead
        || future
            .poll_unpin(&mut Context::from_waker(&waker))
            .is_ready()
    {
        drop(future);
        WORLD.with_borrow_mut(|world| {
            world.tasks[place] = None;
            world.free_places.push(place);
        });
    } else {
        WORLD.with_borrow_mut(|world| world.tasks[place].as_mut().unwrap().future = Some(future));
    }
}

impl World {
    fn pick(&mut self) -> Option<usize> {
        WOKEN.with_borrow_mut(|woken| {
            // Tokio's `watch` wakes its receivers in an order that no seed fixes.
            woken.sort_unstable();
            for place in woken.drain(..) {
                if let Some(Some(task)) = self.tasks.get_mut(place)
                    && !std::mem::replace(&mut task.is_ready, true)
                {
                    self.ready.push(place);
                }
            }
        });
        let choice = fastrand::choice(0..self.ready.len())?;
        Some(self.ready.swap_remove(choice))
    }

    /// Also returns whether the task is only to be dropped. `None` if its thread is frozen.
    fn begin_poll(&mut self, place: usize) -> Option<(LocalBoxFuture<'static, ()>, Waker, bool)> {
        let task = self.tasks[place].as_mut()?;
        task.is_ready = false;
        let waker = task.waker.clone();
        let thread = &self.threads[task.thread.0];
        if now() < thread.frozen_until && !thread.is_dead {
            self.add_timer(thread.frozen_until, waker);
            return None;
        }
        CURRENT.set(task.thread);
        Some((task.future.take()?, waker, thread.is_dead))
    }

    fn add_timer(&mut self, due: Time, waker: Waker) -> (Time, u64) {
        self.timers_made += 1;
        self.timers
            .insert((due, self.timers_made), (Thread::current(), waker));
        (due, self.timers_made)
    }
}

impl Thread {
    pub(super) fn start() -> Self {
        WORLD.with_borrow_mut(|world| {
            world.threads.push(ThreadState::default());
            Self(world.threads.len() - 1)
        })
    }

    pub(super) fn current() -> Self {
        CURRENT.get()
    }

    pub(super) fn spawn(self, future: impl Future<Output = ()> + 'static) {
        let waker = WORLD.with_borrow_mut(|world| {
            let place = world.free_places.pop().unwrap_or_else(|| {
                world.tasks.push(None);
                world.tasks.len() - 1
            });
            let waker = Waker::from(Arc::new(TaskWaker(place)));
            world.tasks[place] = Some(Task {
                thread: self,
                future: Some(future.boxed_local()),
                waker: waker.clone(),
                is_ready: false,
            });
            waker
        });
        waker.wake();
    }

    /// Runs `future` as a task of this thread from now on. Dropping the result cancels it.
    pub(super) fn call<T: 'static>(
        self,
        future: impl Future<Output = T> + 'static,
    ) -> impl Future<Output = T> + Unpin {
        let (task, output) = future.remote_handle();
        self.spawn(task);
        output
    }

    pub(super) fn freeze(self, length: Duration) {
        WORLD.with_borrow_mut(|world| {
            let until = &mut world.threads[self.0].frozen_until;
            *until = (now() + length).max(*until);
        });
    }

    /// Its tasks are dropped and never polled again, and so is any that their destructors spawn on it.
    pub(super) fn kill(self) {
        WORLD.with_borrow_mut(|world| {
            world.threads[self.0].is_dead = true;
            let own = world
                .tasks
                .iter()
                .flatten()
                .filter(|task| task.thread == self);
            own.for_each(|task| task.waker.wake_by_ref());
        });
    }

    pub(super) fn tasks(self) -> usize {
        WORLD.with_borrow(|world| {
            world
                .tasks
                .iter()
                .flatten()
                .filter(|task| task.thread == self)
                .count()
        })
    }
}

struct TaskWaker(usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| woken.push(self.0));
    }
}

/// Leaves nothing of one run to the next, also after a panic.
struct EndOfTheWorld;

impl Drop for EndOfTheWorld {
    fn drop(&mut self) {
        // A destructor can spawn one more task.
        while WORLD.with_borrow(|world| !world.tasks.is_empty()) {
            drop(WORLD.take());
        }
        WOKEN.take();
        NOW.take();
        POLLS.take();
    }
}

pub(super) struct Sleep {
    end: Time,
    timer: Option<(Time, u64)>,
}

pub(super) fn sleep(length: Duration) -> Sleep {
    sleep_until(now() + length)
}

pub(super) fn sleep_until(end: Time) -> Sleep {
    Sleep { end, timer: None }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if now() >= self.end {
            return Poll::Ready(());
        }
        let waker = context.waker().clone();
        let _earlier_waker = WORLD.with_borrow_mut(|world| match self.timer {
            Some(timer) => world.timers.insert(timer, (Thread::current(), waker)),
            None => {
                self.timer = Some(world.add_timer(self.end, waker));
                None
            }
        });
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self
            .timer
            .and_then(|timer| WORLD.with_borrow_mut(|world| world.timers.remove(&timer)));
    }
}
