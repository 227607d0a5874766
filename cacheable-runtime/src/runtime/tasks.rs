//! Runs work on the library's own thread.
//!
//! Lookups stay on the caller's runtime, where they are fastest. Upkeep (renewals, unlocks after a
//! drop, replayed evictions, subscriptions) runs here, because the caller's runtime may be blocked,
//! idle or gone just when it is due.

use std::future::poll_fn;
use std::task::Poll;
use std::thread;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};

use super::host::is_library_thread;
pub(crate) use super::host::{Spawner, SpawnerId};

/// Runs `task` to its end on the library's thread.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Some(library) = Spawner::of_library() {
        library.spawn(task);
    }
}

/// Drops values of the user's types. Their `Drop` could block or panic, so it never runs on the
/// library's thread.
pub(crate) fn drop_elsewhere(values: impl Send + 'static) {
    if is_library_thread() {
        _ = thread::Builder::new().spawn(move || drop(values));
    }
}

/// A task on the library's thread that ends with its owner.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        let (task, handle) = abortable(task);
        spawn(task.map(drop));
        Self(handle)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Lets other tasks run. Tokio's own waits for its scheduler, which a `block_on` never returns to.
pub(crate) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
