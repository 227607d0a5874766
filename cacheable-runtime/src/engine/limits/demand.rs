//! What the limits are told of a load, when it asks to start and when it has ended.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::policy::FunctionId;

pub(super) type Template = &'static str;

/// Later requests have greater ids.
pub(super) type RequestId = u64;

/// The limits that a load counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(super) template: Template,
    /// Its function, with that function's `max_loads`.
    pub(super) function: Option<(FunctionId, NonZeroU32)>,
    /// Whether it counts against the cache's limit.
    pub(super) counts_in_total: bool,
    /// Whether it is asked for inside another cached body, which holds a lock meanwhile.
    pub(super) is_nested: bool,
}

/// Whose limit it is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Cache,
    Function(FunctionId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadOutcome {
    Value,
    Error,
    /// Of a key whose last load has failed too. One broken key with many callers is no sign of overload.
    RepeatedError,
    /// Its caller has given up, or it has panicked.
    Dropped,
}

#[derive(Clone, Copy)]
pub(super) struct EndedLoad {
    pub(super) template: Template,
    pub(super) took: Duration,
    pub(super) outcome: LoadOutcome,
}

impl Demand {
    pub(super) fn scopes(self) -> impl Iterator<Item = Scope> {
        let of_function = self.function.map(|(function, _)| Scope::Function(function));
        of_function
            .into_iter()
            .chain(self.counts_in_total.then_some(Scope::Cache))
    }
}
