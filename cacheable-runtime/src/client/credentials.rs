use std::fmt;
use std::time::Duration;

use crate::runtime::clock::FOREVER;

/// A login for Redis, from [`CacheBuilder::credentials`](crate::CacheBuilder::credentials).
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) life: Option<Duration>,
}

impl Credentials {
    /// An empty `user` logs in with the password alone. A line end after either is left out.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        let line = |text: String| text.trim_end_matches(['\r', '\n']).to_owned();
        Self {
            user: line(user.into()),
            password: line(password.into()),
            life: None,
        }
    }

    /// How long from now the password is valid. A new one is asked for after two thirds of that, and
    /// every connection is then replaced.
    pub fn expires_in(mut self, life: Duration) -> Self {
        self.life = Some(life.min(FOREVER));
        self
    }
}

/// Leaves out the password.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .field("expires_in", &self.life)
            .finish_non_exhaustive()
    }
}
