use std::fmt;
use std::sync::Arc;

use tokio::sync::broadcast;

use crate::engine::Engine;
use crate::engine::{Interest, Subscription};
use crate::error::Error;
use crate::key::Key;
use crate::runtime::entry_clock;
use crate::store::Name;

/// The evictions and puts of every process, from [`Cache::watch`](crate::Cache::watch).
pub struct Watch {
    /// `None` is a gap.
    changes: broadcast::Receiver<Option<Name>>,
    _subscription: (Arc<Engine>, Interest),
}

/// What a [`Watch`] has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// This key was evicted or put. Redis is told the same for both.
    Key(Key),
    /// This tag was evicted.
    Tag(Key),
    /// Some may be missing here, because the subscription broke or they were not read in time.
    Gap,
}

impl Watch {
    pub(crate) async fn start(engine: &Arc<Engine>) -> Result<Self, Error> {
        let notifications = &engine.notifications;
        let changes = notifications.watch();
        let interest = notifications.add_interest();
        let _hold = entry_clock::hold();
        engine.listen();
        notifications.first_attempt().await;
        if notifications.subscription() != Subscription::Up {
            let failure = notifications.failure.lock().clone();
            return Err(failure.unwrap_or_else(|| {
                Error::unavailable("the subscription to Redis has just broken")
            }));
        }
        Ok(Self {
            changes,
            _subscription: (engine.clone(), interest),
        })
    }

    /// Waits for the next change. A subscription that breaks is renewed by itself.
    pub async fn next(&mut self) -> Change {
        match self.changes.recv().await {
            Ok(Some(Name::Entry(key))) => Change::Key(Key::parsed(key)),
            Ok(Some(Name::Tag(tag))) => Change::Tag(Key::parsed(tag)),
            Ok(None) | Err(_) => Change::Gap,
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
