//! What a store tells the engine unasked.

use std::time::Instant;

use smol_str::SmolStr;
use tokio::sync::watch;

use super::name::Name;
use crate::error::Error;

pub(crate) trait Listener: Send + Sync {
    fn on_notification(&self, notification: Notification);

    /// How many in this process need to hear of unlocks and changes.
    fn interest(&self) -> watch::Receiver<usize>;
}

pub(crate) enum Notification {
    /// A lock that somebody watches was given up, or a voided load has left a handover.
    Unlocked(SmolStr),
    /// An eviction or a put.
    Changed(Name),
    /// A writer has begun.
    Marked(Name),
    /// With the clear's number.
    Cleared(u64),
    /// Notifications flow from now on, and may be relied on until then. Whatever came before was missed.
    Subscribed(Instant),
    /// A heartbeat has extended that.
    AliveUntil(Instant),
    /// They have stopped, or could not be started. With the reason why they could not.
    Unsubscribed(Option<Error>),
    /// They have stopped for want of interest, and start again with it.
    Idle,
    /// A server that was down is back, or another has taken its place.
    Recovered,
}
