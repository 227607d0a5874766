//! A Redis that answers is never taken for one that is down, and one that is down is still noticed.
//!
//! These run with the default settings, unless a setting is their subject.

mod bursts;
mod fleet;
mod folding;
mod forbidden_keys;
mod links;
mod runtimes;
mod silence;
mod values;
