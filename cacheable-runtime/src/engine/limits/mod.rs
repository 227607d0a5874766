//! Bounds on how much this process does at once.
//!
//! A load needs one of the `permits` of `max_loads`, and `load_queue` decides who gets the next. In a burst
//! of misses, a caller also takes its turn at the store in the `acquire_queue`.

pub(super) mod acquire_queue;
pub(super) mod load_queue;
pub(super) mod permits;
