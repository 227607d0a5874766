//! Sorts Redis's errors by what to do about them.

use std::fmt::Display;

use redis::Value;

use super::address::Address;
use crate::error::{Cause, Error};

/// How twemproxy, with the system's words, and Envoy answer for a server that they cannot connect to. Envoy has the last
/// for a `DEL` of several keys, whatever went wrong.
const DEAD_BACKEND: [&str; 6] = [
    "ERR Connection refused",
    "ERR Host is down",
    "ERR No route to host",
    "ERR Network is unreachable",
    "no upstream host",
    "finished with ",
];

/// For one that has gone, perhaps after running the command.
const LOST_BACKEND: [&str; 2] = ["ERR Connection reset", "ERR Broken pipe"];

/// And for one that may have kept them waiting, and with them every later reply on the connection.
const HUNG_BACKEND: [&str; 3] = [
    "ERR Connection timed out",
    "ERR Operation timed out",
    "upstream failure",
];

#[derive(Clone)]
pub(crate) enum Fault {
    /// The server can do no work for us until something changes there, or on the way to it.
    Outage(Error),
    /// One of the servers behind a proxy is down, and the proxy says so at once.
    BackendDown(Error),
    /// Only this command failed.
    Failed(Error),
    NoScript(Error),
    /// An ACL forbids one of the command's keys, and does not say which.
    ForbiddenKey(Error),
    /// A refusal of a command that other callers' keys were folded into, which may be the cause.
    Shared(Error),
    /// The command's keys are on different shards.
    CrossSlot(Error),
    /// The key is there, but is not a string.
    WrongType(Error),
    #[cfg(feature = "cluster")]
    Cluster(Redirect, Error),
}

/// A cluster's way of saying that a command belongs elsewhere, or later.
#[cfg(feature = "cluster")]
#[derive(Clone)]
pub(crate) enum Redirect {
    Moved(Address),
    Ask(Address),
    /// The slot is migrating, and only some of the command's keys have arrived.
    TryAgain,
    ClusterDown,
}

#[cfg(feature = "cluster")]
impl Redirect {
    fn parse(code: &str, details: &str, from: &Address) -> Option<Self> {
        let target = || {
            let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
            Some(from.peer(host, port.parse().ok()?))
        };
        match code {
            "MOVED" => Some(target()?.map_or(Self::ClusterDown, Self::Moved)),
            "ASK" => Some(target()?.map_or(Self::ClusterDown, Self::Ask)),
            "TRYAGAIN" => Some(Self::TryAgain),
            "CLUSTERDOWN" => Some(Self::ClusterDown),
            _ => None,
        }
    }
}

impl Fault {
    /// Separates a server's error from its other replies. In that to `MGET`, Envoy gives each key its own.
    pub(crate) fn check(reply: Value, from: &Address) -> Result<Value, Self> {
        let error = reply
            .as_sequence()
            .into_iter()
            .flatten()
            .chain([&reply])
            .find_map(|value| match value {
                Value::ServerError(error) => Some(error),
                _ => None,
            });
        match error {
            Some(error) => Err(Self::new(error.code(), error.details().unwrap_or(""), from)),
            None => Ok(reply),
        }
    }

    fn new(code: &str, details: &str, from: &Address) -> Self {
        // An unknown command is echoed with its arguments, which may be a password or a value.
        let details = details.split(", with args").next().unwrap_or(details);
        let message = format!("Redis at {from} answered {code} {}", details.escape_debug());
        #[cfg(feature = "cluster")]
        if let Some(redirect) = Redirect::parse(code, details, from) {
            return Self::Cluster(redirect, Error::unavailable(message));
        }
        let answer = format!("{code} {details}");
        let is_among = |starts: &[&str]| starts.iter().any(|start| answer.starts_with(start));
        let behind_proxy =
            || Error::unavailable(&message).with_advice("a server behind that proxy is down");
        if is_among(&DEAD_BACKEND) {
            return Self::BackendDown(behind_proxy().because(Cause::BackendDown));
        }
        if is_among(&LOST_BACKEND) {
            return Self::BackendDown(behind_proxy().because(Cause::BackendDown).in_doubt());
        }
        if is_among(&HUNG_BACKEND) {
            return Self::Outage(behind_proxy());
        }
        // Redis 6 wraps what went wrong inside a script in an `ERR`.
        let code = if details.contains("-READONLY") {
            "READONLY"
        } else {
            code
        };
        match code {
            "READONLY" | "LOADING" | "MASTERDOWN" | "BUSY" | "NOAUTH" | "WRONGPASS" | "DENIED" => {
                Self::Outage(Error::unavailable(message))
            }
            "ERR" if details.starts_with("max number of clients") => {
                Self::Outage(Error::unavailable(message).because(Cause::TooManyClients))
            }
            "MOVED" => Self::misdirected(message),
            // Proxies word it in their own ways.
            _ if code == "CROSSSLOT"
                || details.contains("CROSSSLOT")
                || details.contains("same slot") =>
            {
                Self::CrossSlot(Error::refused(message))
            }
            _ if details.contains("bad lua script") => Self::Failed(Error::refused(format_args!(
                "{message}; on Tair, set the instance's parameter `script_check_enable` to 0"
            ))),
            "NOPERM" if details.contains("to access") && details.contains("key") => {
                Self::ForbiddenKey(Error::refused(message).because(Cause::Forbidden))
            }
            "NOSCRIPT" => Self::NoScript(Error::refused(message)),
            "WRONGTYPE" => Self::WrongType(Error::refused(message)),
            _ => Self::Failed(Error::refused(message).because(cause_of(&answer))),
        }
    }

    /// A cluster's answer to a cache that takes its node for the only server.
    pub(crate) fn misdirected(answer: impl Display) -> Self {
        Self::Failed(Error::refused(format_args!(
            "{answer}; use a redis+cluster:// URL"
        )))
    }

    /// A reply that no Redis gives to the command that was sent.
    pub(crate) fn garbled() -> Self {
        Self::Failed(Error::refused("Redis gave a reply of an unexpected form"))
    }
}

/// Reads an error as Redis words it. Inside a script it has no code of its own.
pub(crate) fn cause_of(answer: &str) -> Cause {
    let says = |words| answer.contains(words);
    if says("NOPERM") || says("ACL failure") || says("user executing the script") {
        Cause::Forbidden
    } else if says("OOM ") {
        Cause::OutOfMemory
    } else {
        Cause::Other
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Outage(error)
            | Fault::BackendDown(error)
            | Fault::Failed(error)
            | Fault::NoScript(error)
            | Fault::ForbiddenKey(error)
            | Fault::Shared(error)
            | Fault::CrossSlot(error)
            | Fault::WrongType(error) => error,
            #[cfg(feature = "cluster")]
            Fault::Cluster(_, error) => error,
        }
    }
}

#[cfg(all(test, feature = "cluster"))]
mod tests {
    use super::*;

    #[test]
    fn a_node_of_unknown_address_is_not_dialled() {
        let from = Address::Tcp("seed".into(), 1);
        let redirect = |details| Redirect::parse("MOVED", details, &from);
        assert!(matches!(redirect("7 ?:6379"), Some(Redirect::ClusterDown)));
        assert!(
            matches!(redirect("7 :6379"), Some(Redirect::Moved(to)) if to.to_string() == "seed:6379")
        );
    }
}
