//! Safe Redis caching for async functions.

mod background;
mod engine;
mod entry;
mod error;
mod key;
mod local;
mod policy;
mod stats;
mod store;
mod walk;

pub use error::ErrorKind;
