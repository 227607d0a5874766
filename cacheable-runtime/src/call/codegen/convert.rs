//! Turns the expressions in an attribute into what the runtime takes, or into a clear error.

use std::time::{Duration, SystemTime};

use crate::origin::Origin;
use crate::policy::Home;
use crate::policy::{Expiry, Jitter, Policy};
use crate::runtime::clock::FOREVER;

/// Only two implementations, so that `5 * 60` infers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `Duration`, or seconds as a `u64`",
    note = "write seconds as in `300`, a string as in `\"5m\"`, or an expression of one of those two types"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Duration;
}

impl IntoDuration for Duration {
    fn into_duration(self) -> Duration {
        self
    }
}

impl IntoDuration for u64 {
    fn into_duration(self) -> Duration {
        Duration::from_secs(self)
    }
}

pub fn duration(duration: impl IntoDuration) -> Duration {
    duration.into_duration()
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration or a deadline",
    label = "expected a `Duration`, seconds as a `u64`, or a `SystemTime`",
    note = "write seconds as in `300`, a string as in `\"5m\"`, or an expression of one of those three types"
)]
pub trait IntoExpiry {
    fn into_expiry(self) -> Expiry;
}

impl IntoExpiry for Duration {
    #[inline]
    fn into_expiry(self) -> Expiry {
        Expiry::computed(self)
    }
}

impl IntoExpiry for u64 {
    fn into_expiry(self) -> Expiry {
        Expiry::computed(self.into_duration())
    }
}

impl IntoExpiry for SystemTime {
    fn into_expiry(self) -> Expiry {
        Expiry::At(self)
    }
}

#[inline]
pub fn ttl(ttl: impl IntoExpiry) -> Policy {
    Policy::expiring(ttl.into_expiry())
}

/// For a `ttl` that is written out in the attribute, and so is meant however long it is.
#[inline]
pub fn literal_ttl(ttl: Duration) -> Policy {
    Policy::expiring(Expiry::After(ttl))
}

#[inline]
pub fn local_only(mut policy: Policy) -> Policy {
    policy.home = Home::Process;
    policy.local(Duration::MAX)
}

/// The policy of a function whose `ttl` is a closure.
pub fn ttl_by_value() -> Policy {
    Policy::ttl(FOREVER)
}

pub fn jitter_share(mut policy: Policy, share: f64) -> Policy {
    policy.jitter = Jitter::Share(share);
    policy
}

/// `function` is a static that tells this function from others with the same key template.
pub fn max_loads(policy: Policy, max_loads: usize, function: &'static u8) -> Policy {
    let mut policy = policy.max_loads(max_loads);
    policy.function = Some(function);
    policy
}

#[inline]
pub fn with_origin(origin: Origin, mut policy: Policy) -> Policy {
    policy.origin = origin;
    policy
}

/// For the facts of one id of a batch.
#[inline]
pub fn origin(policy: &mut Policy) -> &mut Origin {
    &mut policy.origin
}
