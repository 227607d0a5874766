//! Time, tasks, sockets and chance, all of which the library gets from its `host`.
//!
//! In a program, the host is the machine and tokio. In this crate's own tests it is the simulation, which
//! gives each simulated process a host of its own, so that a seed replays any failure. `clippy.toml`
//! keeps the rest of the crate from going round it.

mod addresses;
mod backoff;
pub(crate) mod clock;
pub(crate) mod entry_clock;
#[cfg(not(test))]
mod host;
pub(crate) mod tasks;
mod worker;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::host::{Hasher, connect};
pub(crate) use self::worker::Worker;
#[cfg(test)]
use crate::simulation::host;
