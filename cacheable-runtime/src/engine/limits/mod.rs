//! Bounds on how much this process does at once.
//!
//! A load needs one of the `permits`. `room` says whether one is free, and `load_queue` who gets the next. A limit is
//! either `max_loads`, which gives way to a `deadlock`, or the `adaptive` one. `news` tells of both. In a burst of misses, a caller also takes
//! its turn at the store in the `acquire_queue`.

pub(super) mod acquire_queue;
mod adaptive;
mod deadlock;
pub(super) mod demand;
mod load_queue;
mod news;
pub(super) mod permits;
mod room;
