//! Puts and evictions, and the guard that evicts if either is cut short.

pub(crate) mod evict;
pub(crate) mod put;
