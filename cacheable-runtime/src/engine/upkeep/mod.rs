//! Work that goes on without a caller. It runs on the library's thread, in tasks that last only while
//! there is work.

mod eviction_queue;
pub(super) mod evictions;
pub(super) mod marks;
pub(super) mod notifications;
mod recent;
pub(super) mod renewals;
pub(super) mod suspects;
pub(super) mod unlocks;
pub(super) mod verify;
pub(super) mod watchdog;
