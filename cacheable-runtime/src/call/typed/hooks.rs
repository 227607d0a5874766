//! The closures that options give: `ttl`, `unless`, `on_timeout` and `on_unavailable`.
//!
//! A call holds them as a `dyn`, so none of this is compiled for a type whose functions have none.

use crate::error::{Error, ErrorKind};
use crate::policy::Expiry;

type OfValue<'a, T, O> = Option<Box<dyn Fn(&T) -> O + Send + 'a>>;
type Fallback<'a, R> = Option<Box<dyn FnOnce(Error) -> R + Send + 'a>>;

pub(crate) struct Closures<'a, R, T> {
    pub(crate) ttl: OfValue<'a, T, Expiry>,
    pub(crate) unless: OfValue<'a, T, bool>,
    pub(super) on_timeout: Fallback<'a, R>,
    pub(super) on_unavailable: Fallback<'a, R>,
}

/// Those that are asked about a value before it is stored.
pub(crate) trait ValueHooks<T> {
    fn ttl(&self, value: &T) -> Option<Expiry>;
    fn refuses(&self, value: &T) -> bool;
}

pub(crate) trait Hooks<'a, R, T>: ValueHooks<T> + Send {
    /// What to return instead of running the body, if the function says.
    fn fall_back(&mut self, error: Error) -> Option<R>;
    fn closures(&mut self) -> &mut Closures<'a, R, T>;
}

impl<R, T> Closures<'_, R, T> {
    pub(crate) const NONE: Self = Self {
        ttl: None,
        unless: None,
        on_timeout: None,
        on_unavailable: None,
    };
}

impl<R, T> ValueHooks<T> for Closures<'_, R, T> {
    fn ttl(&self, value: &T) -> Option<Expiry> {
        Some(self.ttl.as_ref()?(value))
    }

    fn refuses(&self, value: &T) -> bool {
        self.unless.as_ref().is_some_and(|unless| unless(value))
    }
}

impl<'a, R, T> Hooks<'a, R, T> for Closures<'a, R, T> {
    fn fall_back(&mut self, error: Error) -> Option<R> {
        let fallback = match error.kind() {
            ErrorKind::WaitTimeout => &mut self.on_timeout,
            _ => &mut self.on_unavailable,
        };
        Some(fallback.take()?(error))
    }

    fn closures(&mut self) -> &mut Self {
        self
    }
}
