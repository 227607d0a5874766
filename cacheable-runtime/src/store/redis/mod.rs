//! The Redis store.
//!
//! `store` maps each operation to its script, and `dispatch` cuts its list of items into commands,
//! as far as `shards` allows.
//! `protocol` is what Redis sees of the cache.

mod clear;
mod client_list;
mod connect;
mod dispatch;
mod evict;
mod hidden_servers;
mod item;
pub(crate) mod protocol;
mod requests;
mod scan;
mod shards;
mod store;
mod subscription;
mod survey;
mod unsent;

pub(crate) use store::RedisStore;
