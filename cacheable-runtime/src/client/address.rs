//! Where a server is, and how to log in to it.

use std::fmt;
#[cfg(unix)]
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    #[cfg(unix)]
    Unix(PathBuf),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Login {
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Vec<u8>,
}

impl Login {
    pub(super) fn new(user: Vec<u8>, password: Vec<u8>) -> Self {
        Self {
            user: Some(user).filter(|user| !user.is_empty()),
            password,
        }
    }

    pub(super) fn if_given(self) -> Option<Self> {
        (self.user.is_some() || !self.password.is_empty()).then_some(self)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            #[cfg(unix)]
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(feature = "cluster")]
impl Address {
    /// The address of a node that the server here has named. One without a host is on the same host,
    /// and `?` is one whose address is unknown.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Option<Self> {
        match (self, host) {
            (_, "?") => None,
            (Self::Tcp(own, _), "") => Some(Self::Tcp(own.clone(), port)),
            _ => Some(Self::Tcp(host.to_owned(), port)),
        }
    }
}
