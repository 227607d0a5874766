//! What Redis sees of the cache: the names of its keys, its scripts, and their replies.

pub(super) mod names;
pub(crate) mod replies;
pub(super) mod script;
