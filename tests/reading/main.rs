//! The read path: one load per key, whatever happens to the caller that runs it.

#[macro_use]
mod backend;
mod users;

mod clock;
mod configuration;
mod defaults;
mod evictions;
mod expiry;
mod failures;
mod foreign_keys;
mod keys;
mod processes;
mod runtimes;
mod stampede;
mod traffic;
mod values;
mod waiting;
