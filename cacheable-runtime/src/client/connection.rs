//! One connection: a task on its callers' runtime that drives a pipeline.
//!
//! That runtime may stop polling the task, and then nothing inside the task can help its callers. So
//! the task has no timer, and its requests are kept where the library's thread can watch and fail them.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::address::Address;
use super::dialer::Dialer;
use super::liveness::{Observation, Overdue, Phase};
use super::moves::Moves;
use super::pipeline::{End, Pipeline};
use super::progress::{Activity, Progress};
use super::request::{Purpose, Request};
use crate::error::Error;
use crate::runtime::tasks::SpawnerId;

/// The task and the pool each have one. Dropping either closes the connection, and fails its requests.
pub(super) struct Connection(Arc<SharedConnection>);

struct SharedConnection {
    /// `None` once it is closed.
    open: Mutex<Option<Open>>,
    progress: Arc<Progress>,
    moves: Moves,
}

struct Open {
    pipeline: Pipeline,
    task: Waker,
    was_polled: bool,
    phase: Phase,
}

impl Connection {
    pub(super) fn pair(
        requests: mpsc::UnboundedReceiver<Request>,
        purpose: Purpose,
        moves: Moves,
    ) -> (Self, Self) {
        let shared = Arc::new(SharedConnection {
            open: Mutex::new(Some(Open {
                pipeline: Pipeline::new(requests, purpose),
                task: Waker::noop().clone(),
                was_polled: false,
                phase: Phase::Connecting,
            })),
            progress: Arc::default(),
            moves,
        });
        (Self(shared.clone()), Self(shared))
    }

    async fn run(&self, dialer: &Dialer, address: &Address, lost: Option<u32>) -> End {
        let open = async {
            let mut socket = dialer.open(address, &self.0.progress).await?;
            if let Some(lost) = lost {
                dialer.identify(&mut socket, address, lost).await?;
            }
            Ok(socket)
        };
        // Tokio has no other way to tell that a runtime lacks the IO driver than to panic.
        let mut opening = pin!(AssertUnwindSafe(open).catch_unwind());
        let mut socket = match self.drive(|_, cx| opening.as_mut().poll(cx)).await {
            Some(Ok(Ok(socket))) => socket,
            Some(Ok(Err(error))) => return End::Outage(error),
            Some(Err(_panic)) => {
                dialer.runtimes.avoid_current_for_good();
                return End::Closed;
            }
            None => return End::Closed,
        };
        let turns = self.drive(|open, cx| {
            open.phase = Phase::Connected;
            open.pipeline
                .turn(cx, &mut socket, address)
                .map_or_else(Poll::Ready, |()| Poll::Pending)
        });
        turns.await.unwrap_or(End::Closed)
    }

    /// Polls `work` until it ends, or the connection is closed.
    async fn drive<T>(
        &self,
        mut work: impl FnMut(&mut Open, &mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let polls = poll_fn(|cx| match &mut *self.0.open.lock() {
            Some(open) => {
                open.was_polled = true;
                open.task.clone_from(cx.waker());
                work(open, cx).map(Some)
            }
            None => Poll::Ready(None),
        });
        // On a budget, a busy turn could stop short of a reply, which would then pass for silence.
        tokio::task::coop::unconstrained(polls).await
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.open.try_lock().is_some_and(|open| open.is_none())
    }

    pub(super) fn is_idle(&self) -> bool {
        let open = self.0.open.try_lock();
        open.is_some_and(|open| open.as_ref().is_none_or(|open| open.pipeline.is_idle()))
    }

    pub(super) fn take_activity(&self) -> Activity {
        self.0.progress.take()
    }

    /// `None` if it has no request, or is in the middle of a turn. A silent task is woken, so that the
    /// next sample tells whether it runs.
    pub(super) fn sample(&self, activity: Activity) -> Option<Observation> {
        let mut open = self.0.open.try_lock()?;
        let open = open.as_mut().filter(|open| !open.pipeline.is_idle())?;
        if activity == Activity::None {
            open.task.wake_by_ref();
        }
        Some(Observation {
            activity,
            was_polled: std::mem::take(&mut open.was_polled),
            phase: open.phase,
            command_bytes_in_flight: open.pipeline.command_bytes_in_flight(),
        })
    }

    /// Returns whether any request was overdue.
    pub(super) fn fail_overdue(&self, overdue: &Overdue, error: &Error) -> bool {
        let mut open = self.0.open.lock();
        open.as_mut()
            .is_some_and(|open| open.pipeline.fail_overdue(overdue, error))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.moves.add();
        let open = self.0.open.lock().take();
        if let Some(open) = open {
            open.task.wake_by_ref();
        }
    }
}

/// The task's end of a connection.
pub(super) struct ConnectionTask {
    connection: Connection,
    dialer: Arc<Dialer>,
    /// Its runtime, until the connection has ended.
    runs_on: Option<SpawnerId>,
}

impl ConnectionTask {
    pub(super) fn new(connection: Connection, dialer: Arc<Dialer>, runtime: SpawnerId) -> Self {
        Self {
            connection,
            dialer,
            runs_on: Some(runtime),
        }
    }

    /// `lost` is how many connections the address has lost. A check has none, and does not ask the server who it is.
    pub(super) async fn run(&mut self, address: &Address, lost: Option<u32>) -> End {
        let end = self.connection.run(&self.dialer, address, lost).await;
        self.runs_on = None;
        end
    }
}

/// A runtime that shuts down drops the task. Callers in `Handle::block_on` go on, and must try again elsewhere.
impl Drop for ConnectionTask {
    fn drop(&mut self) {
        if let Some(runtime) = self.runs_on.filter(|_| !self.connection.is_idle()) {
            self.dialer.runtimes.avoid_for_a_while(runtime);
        }
    }
}
