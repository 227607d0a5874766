//! Real servers, a faulty network and signals, for the tests and the benchmark.
//!
//! Everything here panics when it cannot do its job, and gives up waiting after [`PATIENCE`].

pub mod child;
mod gate;
mod logs;
mod lua54;
mod port;
mod process;
mod proxy;
mod relay;
mod server;
mod topology;
mod wait;

pub use child::Child;
pub use gate::Gate;
pub use logs::{LogLine, Logs};
pub use lua54::Lua54;
pub use port::free_port;
pub use process::Process;
pub use proxy::{Command, Hold, Matcher, Proxy, rules};
pub use relay::{Relay, Shape};
pub use server::Server;
pub use topology::{Authority, Cluster, Node, Security, Sentinel, TlsServer, Twemproxy};
pub use wait::{PATIENCE, eventually, eventually_blocking, soon};
