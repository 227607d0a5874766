//! Logs a server's refusals when they start and when they end, not once per call.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Error;
use crate::runtime::clock;

/// Refusals that come back this soon after they ended are the same fault, as when an ACL forbids
/// only some keys, or Redis hovers at its memory limit.
const RELAPSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Refusals(Mutex<Refusing>);

#[derive(Default)]
enum Refusing {
    #[default]
    Quiet,
    Reported(Error),
    Ended(Instant),
}

impl Refusals {
    pub(crate) fn refused(&self, error: &Error) {
        let mut state = self.0.lock();
        match *state {
            Refusing::Reported(_) => return,
            Refusing::Ended(at) if clock::since(at) < RELAPSE => return,
            Refusing::Quiet | Refusing::Ended(_) => *state = Refusing::Reported(error.clone()),
        }
        drop(state);
        tracing::warn!(%error, "Redis refuses the cache's commands; those calls run uncached");
    }

    pub(crate) fn stored(&self) {
        let mut state = self.0.lock();
        if let Refusing::Reported(error) = &*state {
            let was = error.clone();
            *state = Refusing::Ended(clock::now());
            drop(state);
            tracing::info!(%was, "Redis accepts the cache's commands again");
        }
    }
}
