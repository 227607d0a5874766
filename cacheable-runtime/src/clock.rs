//! The time of entries, which a test can pause.
//!
//! What a value's age depends on uses tokio's clock. Locks, timeouts and heartbeats use the real one,
//! since the library's thread and Redis do.

use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::Handle;
pub(crate) use tokio::time::Instant;

/// Longer than any process lives, and short enough for every clock's arithmetic.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A runtime cannot shut down while a [`Hold`] lasts, so one that is leaked must end by itself.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// Keeps a paused clock from leaping to its next timer, which it does whenever its runtime is idle.
pub(crate) struct Hold {
    _ends_on_drop: mpsc::Sender<()>,
}

/// For a wait on Redis or on the library's thread. `None` unless a test has paused the clock.
#[inline]
pub(crate) fn hold() -> Option<Hold> {
    let (before, now) = (std::time::Instant::now(), Instant::now().into_std());
    let is_real = before <= now
        && (now - before < Duration::from_micros(1) || now <= std::time::Instant::now());
    if is_real { None } else { hold_paused() }
}

/// Tokio documents that a running blocking task has that effect.
#[cold]
fn hold_paused() -> Option<Hold> {
    let (sender, dropped) = mpsc::channel();
    Handle::try_current()
        .ok()?
        .spawn_blocking(move || dropped.recv_timeout(LONGEST_HOLD));
    Some(Hold {
        _ends_on_drop: sender,
    })
}
