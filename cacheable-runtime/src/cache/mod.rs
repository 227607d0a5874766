//! The public handle, its builder, and the default cache.

mod admin;
pub(crate) mod ambient;
mod builder;
mod env;
mod handle;
mod will_evict;

pub use builder::CacheBuilder;
pub use handle::Cache;
pub use will_evict::{will_evict, will_evict_tag};
