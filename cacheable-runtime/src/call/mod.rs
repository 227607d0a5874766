//! What generated code calls: thin generic shells between the caller's types and the engine.
//!
//! | Folder | Job |
//! |---|---|
//! | `read`, `write` | The shells, with the steps before and after the body |
//! | `typed` | What they must know of the caller's types: rules, values, layouts and batches |
//! | `context` | What a call inherits: its cache, the bodies around it and its transaction |
//! | `codegen` | What only generated code uses |
//!
//! Holding the body's error across an `await` would take `Send` from a function that returns
//! `Box<dyn Error>`. So that is done only where `error_holding` has found the error to be `Send`.
//! Otherwise a result is split first, and a lease unlocks by being dropped.

pub(crate) mod codegen;
pub(crate) mod context;
pub(crate) mod read;
pub(crate) mod span;
pub(crate) mod target;
pub(crate) mod typed;
pub(crate) mod write;
