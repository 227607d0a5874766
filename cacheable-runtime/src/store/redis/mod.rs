//! The Redis store.
//!
//! `store` maps each operation to its script, and `dispatch` cuts its list of items into commands,
//! as far as `shards` allows.
//! `protocol` is what Redis sees of the cache.

mod client_list;
mod dispatch;
mod evict;
mod item;
mod protocol;
mod scan;
mod shards;
mod store;
mod subscription;
mod survey;

pub(crate) use store::RedisStore;
