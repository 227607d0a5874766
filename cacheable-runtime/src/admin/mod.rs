//! What whoever runs the service asks of a cache: the methods of these names.

pub(crate) mod diagnose;
pub(crate) mod diagnosis;
pub(crate) mod inspect;
pub(crate) mod scan;
pub(crate) mod watch;
