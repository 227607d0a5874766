//! What every run must keep to. Each check panics at the moment when its promise is broken.

mod freshness;
mod leftovers;
mod loads;
mod patience;

pub(super) use self::freshness::{Freshness, WriterId};
pub(super) use self::leftovers::check_nothing_is_left;
pub(super) use self::loads::{Entry, Loads};
pub(super) use self::patience::Patience;
