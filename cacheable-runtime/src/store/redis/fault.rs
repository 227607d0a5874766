//! Sorts Redis's errors by what to do about them.

use std::fmt::Display;

use redis::Value;

use crate::error::Error;
use crate::store::url::Address;

#[derive(Clone)]
pub(super) enum Fault {
    /// The server can do no work for us until something changes there.
    Outage(Error),
    /// Only this command failed.
    Failed(Error),
    NoScript(Error),
    /// The key is there, but is not a string.
    WrongType(Error),
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Detour, Error),
}

impl Fault {
    /// Separates a server's error from its other replies.
    pub(super) fn check(reply: Value, from: &Address) -> Result<Value, Self> {
        match reply {
            Value::ServerError(error) => {
                Err(Self::new(error.code(), error.details().unwrap_or(""), from))
            }
            reply => Ok(reply),
        }
    }

    fn new(code: &str, details: &str, from: &Address) -> Self {
        // An unknown command is echoed with its arguments, which may be a password or a value.
        let details = details.split(", with args").next().unwrap_or(details);
        let message = format!("Redis at {from} answered {code} {}", details.escape_debug());
        #[cfg(feature = "cluster")]
        if let Some(detour) = super::cluster::Detour::parse(code, details, from) {
            return Self::Cluster(detour, Error::unavailable(message));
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
                Self::Outage(Error::unavailable(message))
            }
            "MOVED" | "CROSSSLOT" => Self::misdirected(message),
            "NOSCRIPT" => Self::NoScript(Error::refused(message)),
            "WRONGTYPE" => Self::WrongType(Error::refused(message)),
            _ => Self::Failed(Error::refused(message)),
        }
    }

    /// A cluster's answer to a cache that takes its node for the only server.
    pub(super) fn misdirected(answer: impl Display) -> Self {
        Self::Failed(Error::refused(format_args!(
            "{answer}; use a redis+cluster:// URL"
        )))
    }

    /// A reply that no Redis gives to the command that was sent.
    pub(super) fn garbled() -> Self {
        Self::Failed(Error::refused("Redis gave a reply of an unexpected form"))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Outage(error)
            | Fault::Failed(error)
            | Fault::NoScript(error)
            | Fault::WrongType(error) => error,
            #[cfg(feature = "cluster")]
            Fault::Cluster(_, error) => error,
        }
    }
}
