//! A Redis client: it gets a command to the right server, and its reply back. It imports nothing of the cache.
//!
//! `router` picks a server, with `topology` if there are several. `node` guards that server with a
//! circuit breaker, and keeps a `pool` of connections to it. A `connection` is a task that drives a
//! `pipeline` of requests through a `socket`, which the `dialer` opens, and `liveness` says what its silence means.

pub(crate) mod address;
mod backlog;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
pub(crate) mod credentials;
pub(crate) mod dialer;
pub(crate) mod fault;
mod fold;
pub(crate) mod frames;
pub(crate) mod lineage;
pub(crate) mod liveness;
pub(crate) mod lookup;
pub(crate) mod moves;
pub(crate) mod node;
mod pipeline;
mod pool;
pub(crate) mod progress;
pub(crate) mod provider;
pub(crate) mod refusals;
pub(crate) mod request;
pub(crate) mod router;
mod runtimes;
pub(crate) mod script;
mod sent_command;
#[cfg(feature = "sentinel")]
mod sentinel;
pub(crate) mod socket;
#[cfg(feature = "tls")]
pub(crate) mod tls;
#[cfg(any(feature = "sentinel", feature = "cluster"))]
mod topology;
pub(crate) mod url;
mod words;
