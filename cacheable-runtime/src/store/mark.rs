//! Marks, which keep a write from being lost with its writer.
//!
//! An eviction follows the write, so a writer that dies in between would leave the old value:
//!
//! 1. Before its body, a writer *marks* its keys and tags. What is stored there is cut to one lease, and goes on hitting.
//! 2. A load whose lock has met any mark stores for one lease at most. The lock remembers that, since the mark may end first.
//! 3. The eviction changes only this writer's mark, to last a little longer: for a replica that lags, or a commit just after.
//!
//! So whatever was read before the write is gone within a lease of it, and nobody has to recover anything.

use std::time::Duration;

use super::{Name, Owner, Token};

#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) name: Name,
    pub(crate) writer: Owner,
    pub(crate) life: Duration,
}

impl Mark {
    pub(crate) fn new(name: Name, writer: Owner, life: Duration) -> Self {
        Self { name, writer, life }
    }
}

/// A lock that was taken from whoever held it.
pub(crate) struct Seized {
    pub(crate) token: Token,
    /// Whether another writer is running, or has just ended.
    pub(crate) has_other_marks: bool,
}

/// The most life of a value that was loaded under a mark, of which so much is `left`. It ends with the mark,
/// unless its load has outlasted that.
pub(crate) fn life_under_mark(left: Duration, lease: Duration) -> Duration {
    if left.is_zero() {
        lease
    } else {
        left.min(lease)
    }
}
