//! The cache never fails a call: outages, faults, and the set-ups that people run.

mod access;
#[cfg(feature = "cluster")]
mod cluster;
mod faults;
mod outage;
mod queue;
#[cfg(feature = "sentinel")]
mod sentinel;
mod shop;
#[cfg(feature = "tls")]
mod tls;
