//! Runs a load as a task of its own, for `spawn`. If the runtime does not, its caller does.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

use crate::runtime::clock;
use crate::runtime::tasks::Spawner;

/// A task that has not begun by now, although its caller is being polled, is on a runtime that the
/// caller blocks.
const TIME_TO_BEGIN: Duration = Duration::from_millis(250);

/// Dropping it leaves the task running.
pub(crate) struct SpawnedLoad<F: Future> {
    /// The load, while no task has it. Whoever takes it from here runs it.
    idle: Arc<Mutex<Option<Pin<Box<F>>>>>,
    ended: oneshot::Receiver<std::thread::Result<F::Output>>,
}

impl<F: Future<Output: Send> + Send + 'static> SpawnedLoad<F> {
    pub(crate) fn start(runtime: &Spawner, load: F) -> Self {
        let idle = Arc::new(Mutex::new(Some(Box::pin(load))));
        let (end, ended) = oneshot::channel();
        let shared = idle.clone();
        runtime.spawn(async move {
            let Some(load) = shared.lock().take() else {
                return;
            };
            // A runtime that shuts down drops its tasks, but not a caller in `Handle::block_on`.
            let running = PassedOn::on_drop(load, |load| *shared.lock() = Some(load));
            let outcome = AssertUnwindSafe(running).catch_unwind().await;
            _ = end.send(outcome);
        });
        Self { idle, ended }
    }

    pub(crate) async fn join(self) -> F::Output {
        let mut ended = unconstrained(self.ended).fuse();
        let mut outcome = clock::timeout(TIME_TO_BEGIN, &mut ended).await;
        loop {
            if let Some(Ok(outcome)) = outcome {
                return outcome.unwrap_or_else(|panic| resume_unwind(panic));
            }
            let idle = self.idle.lock().take();
            if let Some(load) = idle {
                // The runtime may only have been busy, so if the caller gives up, the load becomes a task again.
                return PassedOn::on_drop(load, spawn_again).await;
            }
            outcome = Some((&mut ended).await);
        }
    }
}

fn spawn_again<F: Future + Send + 'static>(load: Pin<Box<F>>) {
    if let Some(runtime) = Spawner::of_caller() {
        runtime.spawn(load.map(drop));
    }
}

/// A future that is given to a closure if it is dropped before its end.
struct PassedOn<F, To: FnMut(Pin<Box<F>>)> {
    future: Option<Pin<Box<F>>>,
    to: To,
}

impl<F, To: FnMut(Pin<Box<F>>)> PassedOn<F, To> {
    fn on_drop(future: Pin<Box<F>>, to: To) -> Self {
        let future = Some(future);
        Self { future, to }
    }
}

impl<F: Future, To: FnMut(Pin<Box<F>>) + Unpin> Future for PassedOn<F, To> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out, so that it is gone if it panics.
        let Some(mut future) = self.future.take() else {
            return Poll::Pending;
        };
        let poll = future.as_mut().poll(context);
        self.future = poll.is_pending().then_some(future);
        poll
    }
}

impl<F, To: FnMut(Pin<Box<F>>)> Drop for PassedOn<F, To> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            (self.to)(future);
        }
    }
}
