//! Which cache a call uses when its attribute names none.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::env;
use super::handle::Cache;
use crate::call::context::{self, Handle};
use crate::error::{Error, ErrorKind};
use crate::templates;

static DEFAULT: OnceLock<Cache> = OnceLock::new();

impl Cache {
    /// The cache of the enclosing [`scope`](Self::scope), else the [installed](Self::install) one.
    ///
    /// With neither, a default is built once as by [`from_env`](Self::from_env). If that fails, nothing
    /// is cached, and one warning says why. Only a debug build uses the embedded store when there is no URL.
    #[must_use]
    pub fn current() -> Self {
        Self {
            engine: current().0.map(Cow::into_owned),
        }
    }

    /// Makes this the default for the whole process, after checking that the program's writers can reach its readers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::AlreadyInstalled`] if a cache is installed, or a cached call has already used
    /// the default.
    ///
    /// [`ErrorKind::Config`] if the quoted template of a writer can match none of a reader, a put's tag or a
    /// [`key!`](crate::key!), in any crate of the program. It would leave old values in silence. A program with no
    /// reader passes. Write a key that only another program reads as `key!("…")`. If that writer is in a dependency,
    /// the same `key!` anywhere in your own code will do.
    pub fn install(&self) -> Result<(), Error> {
        templates::check_writers()?;
        let message = "this process already has a default cache; install one once, before the first cached call, or use `Cache::scope`";
        DEFAULT
            .set(self.clone())
            .map_err(|_| Error::new(ErrorKind::AlreadyInstalled, message))
    }

    /// Makes this the default within `future`, which gives a test a cache of its own.
    ///
    /// A task that `future` starts with `tokio::spawn` does not inherit it.
    pub fn scope<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        context::SCOPE.scope(Some(self.handle()), future.into_future())
    }
}

#[inline]
#[must_use]
pub fn current() -> Handle {
    context::scoped().unwrap_or_else(|| {
        Handle(
            DEFAULT
                .get_or_init(fallback)
                .engine
                .as_ref()
                .map(Cow::Borrowed),
        )
    })
}

#[inline]
#[must_use]
pub fn handle(cache: &Cache) -> Handle {
    cache.handle()
}

/// The embedded store lets a first try work with no set-up. In production it would give each process
/// a cache that the others' evictions never reach.
fn fallback() -> Cache {
    if let Err(error) = templates::check_writers() {
        tracing::error!(%error, "a write will leave an old value");
    }
    let is_first_try = cfg!(debug_assertions) && !env::has_url();
    let builder = match is_first_try {
        true => Cache::builder().url("memory://"),
        false => Cache::builder(),
    };
    match builder.build_from_env() {
        Ok(cache) if is_first_try => {
            tracing::warn!(
                "this debug build keeps entries and evictions within its process, and a release build would cache nothing: {}",
                env::missing_url()
            );
            cache
        }
        Ok(cache) => cache,
        Err(error) => {
            tracing::warn!(%error, "nothing is cached, because the cache's settings are wrong");
            Cache::disabled()
        }
    }
}
