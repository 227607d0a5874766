//! The time of entries, which a user's test can pause.
//!
//! Whatever a value's age depends on goes by tokio's clock. The rest goes by the real `clock`, as the
//! library's thread and Redis do.

pub(crate) use tokio::time::Instant;

pub(crate) use super::host::{entry_now as now, hold};
