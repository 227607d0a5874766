//! Safe Redis caching for async functions.

mod background;
mod entry;
mod error;
mod key;
mod policy;
mod stats;
mod store;
mod walk;

pub use error::ErrorKind;
