//! The set-ups of Redis that people run, and the faults that are particular to each.

mod access;
mod backends;
#[cfg(feature = "cluster")]
mod cluster;
mod credentials;
mod diagnose;
mod proxies;
mod scripts;
#[cfg(feature = "sentinel")]
mod sentinel;
#[cfg(feature = "tls")]
mod tls;
mod unsent;
