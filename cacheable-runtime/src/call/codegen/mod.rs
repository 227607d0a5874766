//! What only generated code uses: conversions that give clear errors, and questions to the user's types.

pub(crate) mod convert;
pub(crate) mod error_holding;
pub(crate) mod keys;
pub(crate) mod nature;
pub(crate) mod transaction;
