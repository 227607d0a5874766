//! Runs the whole library, from a call down to the bytes on its sockets, in many processes on simulated time.
//!
//! A seed decides everything: the options, each delay and fault, and which task runs next. So a seed that
//! fails does so again in the same way.
//!
//! | Part | Is |
//! |---|---|
//! | `executor`, `network`, `host` | the machines: threads and timers, sockets, and the library's view of both |
//! | `redis` | a server that runs the real Lua scripts |
//! | `random` | a service with random options under random faults, and the promises that it must keep |
//! | `cases` | tests whose timing a real machine could upset |

mod cases;
mod executor;
pub(crate) mod host;
mod network;
mod process;
mod random;
mod redis;
