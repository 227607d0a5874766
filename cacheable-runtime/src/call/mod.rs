//! What generated code calls: small generic drivers between the caller's types and the engine.
//!
//! No driver awaits while it holds the body's error, because that would take `Send` from a function
//! that returns `Box<dyn Error>`. A result is split first, and a lease unlocks by being dropped.

pub(crate) mod batch;
pub(crate) mod context;
pub(crate) mod convert;
pub(crate) mod evict;
pub(crate) mod form;
pub(crate) mod patience;
pub(crate) mod put;
pub(crate) mod read;
pub(crate) mod rules;
pub(crate) mod transaction;

use std::pin::Pin;
use std::sync::Arc;

use crate::engine::{Engine, Query};
use crate::key::Key;
use crate::policy::Policy;
use context::Handle;

/// Where and how one call is cached.
pub struct Target {
    cache: Handle,
    query: Query,
}

impl Target {
    #[inline]
    #[must_use]
    pub fn new(cache: Handle, key: Key, policy: Policy) -> Self {
        Self {
            cache,
            query: Query { key, policy },
        }
    }

    /// `None` if the call is to run its body and nothing else.
    fn open(self) -> Option<(context::Active, Query)> {
        let Some(engine) = self.cache.0 else {
            tracing::debug!(key = %self.query.key, "not cached: the cache is disabled");
            return None;
        };
        may_read(&engine, &self.query).then_some((engine, self.query))
    }
}

fn may_read(engine: &Arc<Engine>, query: &Query) -> bool {
    let key = &query.key;
    if transaction::current().is_some() {
        tracing::debug!(%key, "not cached: the call is inside `in_transaction`");
        return false;
    }
    if context::is_loading(engine, key) {
        tracing::debug!(%key, "not cached: the call is inside the body that loads or puts this key");
        return false;
    }
    engine.accepts(query)
}

/// Keeps the body's future, however large, out of the caller's future and stack frame.
#[inline(never)]
fn boxed<F>(body: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(body())
}
