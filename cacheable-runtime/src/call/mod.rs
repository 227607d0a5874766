//! What generated code calls: thin generic shells between the caller's types and the engine.
//!
//! Holding the body's error across an `await` would take `Send` from a function that returns
//! `Box<dyn Error>`. So that is done only where `error_holding` has found the error to be `Send`.
//! Otherwise a result is split first, and a lease unlocks by being dropped.

pub(crate) mod batch;
pub(crate) mod context;
pub(crate) mod convert;
mod draft;
pub(crate) mod error_holding;
mod hooks;
pub(crate) mod keys;
pub(crate) mod layout;
mod load;
pub(crate) mod nature;
pub(crate) mod read;
mod reader;
pub(crate) mod returns;
pub(crate) mod rules;
mod slots;
pub(crate) mod target;
mod task;
mod tracker;
mod values;
pub(crate) mod write;
