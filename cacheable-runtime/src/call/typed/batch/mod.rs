//! `batch`: from ids to keys, and from a returned collection to each id's value and back.

pub(crate) mod grouped;
pub(crate) mod ids;
pub(crate) mod layout;
pub(crate) mod rows;
