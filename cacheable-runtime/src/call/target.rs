use std::ops::{Deref, DerefMut};

use super::context::Handle;
use crate::engine::Query;
use crate::key::Key;
use crate::policy::Policy;

/// A local hit makes and drops one, which costs more as a `SmallVec`.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each hit an allocation"
)]
pub(crate) enum Queries {
    One(Query),
    Many(Vec<Query>),
}

/// Where and how one call is cached: under one key, or under one for each id of a batch.
pub struct Target {
    pub(crate) cache: Handle,
    pub(crate) queries: Queries,
    /// Whether its hits are to be verified, once that has been drawn.
    pub(super) is_sampled: Option<bool>,
    /// Whether the function was given a database transaction.
    pub(super) has_transaction: bool,
}

impl Target {
    #[inline]
    #[must_use]
    pub fn new(cache: Handle, key: Key, policy: Policy) -> Self {
        Self {
            cache,
            queries: Queries::One(Query { key, policy }),
            is_sampled: None,
            has_transaction: false,
        }
    }

    #[inline]
    #[must_use]
    pub fn with_transaction(mut self, has_transaction: bool) -> Self {
        self.has_transaction = has_transaction;
        self
    }
}

impl Queries {
    /// That of all its keys, if it has any.
    pub(crate) fn template(&self) -> Option<&'static str> {
        self.first().map(|query| query.key.template())
    }
}

impl Deref for Queries {
    type Target = [Query];

    #[inline]
    fn deref(&self) -> &[Query] {
        match self {
            Self::One(query) => std::slice::from_ref(query),
            Self::Many(queries) => queries,
        }
    }
}

impl DerefMut for Queries {
    fn deref_mut(&mut self) -> &mut [Query] {
        match self {
            Self::One(query) => std::slice::from_mut(query),
            Self::Many(queries) => queries,
        }
    }
}
