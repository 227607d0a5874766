//! Waiting that fails a test instead of hanging it.

use std::panic::Location;
use std::time::{Duration, Instant};

/// How long anything may take on a busy machine before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Awaits `future`, and panics if that takes longer than [`PATIENCE`].
#[track_caller]
pub fn soon<F: IntoFuture>(what: &str, future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        tokio::time::timeout(PATIENCE, future)
            .await
            .unwrap_or_else(|_| panic!("{caller}: gave up waiting: {what}"))
    }
}

/// Polls until `condition` holds: `eventually("the lock is gone", async || …).await`.
#[track_caller]
pub fn eventually(
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) -> impl Future<Output = ()> {
    soon(what, async move {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

/// [`eventually`] for code that has no runtime.
#[track_caller]
pub fn eventually_blocking(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
