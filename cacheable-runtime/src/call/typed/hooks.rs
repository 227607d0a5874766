//! The closures that options give: `ttl`, `unless`, `tags`, `on_timeout` and `on_unavailable`.
//!
//! A call holds them as a `dyn`, so none of this is compiled for a type whose functions have none.

use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::policy::Expiry;

type OfValue<'a, T, O> = Box<dyn Fn(&T) -> O + Send + 'a>;
type Fallback<'a, R> = Option<Box<dyn FnOnce(Error) -> R + Send + 'a>>;

pub(crate) struct Closures<'a, R, T> {
    pub(crate) ttl: Option<OfValue<'a, T, Expiry>>,
    pub(crate) unless: Option<OfValue<'a, T, bool>>,
    pub(crate) tags: Vec<OfValue<'a, T, Vec<Key>>>,
    pub(super) on_timeout: Fallback<'a, R>,
    pub(super) on_unavailable: Fallback<'a, R>,
}

/// Those that are asked about a value before it is stored.
pub(crate) trait ValueHooks<T> {
    fn ttl(&self, value: &T) -> Option<Expiry>;
    fn refuses(&self, value: &T) -> bool;
    fn has_tags(&self) -> bool;
    fn tags(&self, value: &T) -> Vec<Key>;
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
        tags: Vec::new(),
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

    fn has_tags(&self) -> bool {
        !self.tags.is_empty()
    }

    fn tags(&self, value: &T) -> Vec<Key> {
        self.tags.iter().flat_map(|tags| tags(value)).collect()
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
