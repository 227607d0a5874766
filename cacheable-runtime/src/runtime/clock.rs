//! The real time, by which locks, timeouts and heartbeats go.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};

pub(crate) use super::host::{now, sleep_until, wall};

/// Longer than any process lives, and short enough for every clock's arithmetic.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) fn since(then: Instant) -> Duration {
    now() - then
}

pub(crate) fn sleep(duration: Duration) -> impl Future<Output = ()> {
    sleep_until(now() + duration.min(FOREVER))
}

/// `None` if `work` takes longer than `limit`.
pub(crate) async fn timeout<F: Future>(limit: Duration, work: F) -> Option<F::Output> {
    match select(pin!(work), pin!(sleep(limit))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
