//! Local copies, stale values, detached loads and batches.

#[path = "../rows/mod.rs"]
mod rows;

mod batch;
mod local;
mod local_races;
mod spawn;
mod stale;
