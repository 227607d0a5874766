use std::fmt;
use std::sync::Arc;

/// Why a cache could not be built, reached or waited for.
///
/// A cached function never returns one by itself. It reaches your code from setting up a
/// [`Cache`](crate::Cache), from its fallible methods, and in `on_timeout` and `on_unavailable`.
/// It never holds a password.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
    message: Arc<str>,
    /// Whether the command may have run all the same.
    in_doubt: bool,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a namespace or another setting is missing or wrong.
    Config,
    /// The process already has a default cache.
    AlreadyInstalled,
    /// Redis cannot be used: it is down, too slow or a replica, or it rejects the password.
    Unavailable,
    /// Redis answered but refused the command, as when it is full or an ACL forbids it.
    Refused,
    /// Another caller's load, or the queue of a limit on loads, took longer than `wait`.
    WaitTimeout,
    /// [`try_put`](crate::Cache::try_put) stored nothing, for a reason that is not Redis's.
    NotStored,
    /// The text is not a key as the library renders one.
    InvalidKey,
}

/// The answers of Redis that have a fix of their own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    /// An ACL forbids the command, a key or the channel.
    Forbidden,
    OutOfMemory,
    TooManyClients,
    /// A proxy answers, but one of its servers does not.
    BackendDown,
    Other,
}

impl Error {
    /// What the error is about.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string().into();
        Self {
            kind,
            cause: Cause::Other,
            message,
            in_doubt: false,
        }
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn cause(&self) -> Cause {
        self.cause
    }

    pub(crate) fn with_advice(self, advice: impl fmt::Display) -> Self {
        let message = format!("{self}; {advice}").into();
        Self { message, ..self }
    }

    /// For a refusal that leaves a connection of no use.
    pub(crate) fn into_outage(self) -> Self {
        let kind = ErrorKind::Unavailable;
        Self { kind, ..self }
    }

    pub(crate) fn in_doubt(self) -> Self {
        Self {
            in_doubt: true,
            ..self
        }
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `fn main() -> Result` prints this form, so it stays one readable line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
