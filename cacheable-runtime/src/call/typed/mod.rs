//! What a call must know of its function's types: how its result holds values, and how those become drafts.

pub(crate) mod batch;
pub(super) mod draft;
pub(super) mod hooks;
pub(crate) mod layout;
pub(crate) mod returns;
pub(crate) mod rules;
pub(super) mod values;
