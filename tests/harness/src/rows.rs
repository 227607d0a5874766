//! The cached functions that most tests call. All of them use the key `row:<id>`.
//!
//! `read` has a quoted template, as most users write it. Any other reader needs `key!` to share its entries.

use cacheable_runtime::{cache_evict, cache_put, cacheable, key};

use crate::caller::Caller;
use crate::table::Answer;

#[cacheable(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
pub async fn read(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], cache = caller.cache)]
pub async fn read_tagged(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", lock = false, cache = caller.cache)]
pub async fn read_unlocked(caller: Caller) -> Answer {
    caller.select().await
}

#[cache_evict(key = "row:<caller.id>", cache = caller.cache)]
pub async fn write(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_evict(tag = "rows", cache = caller.cache)]
pub async fn write_by_tag(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_put(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
pub async fn put(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_put(key = "row:<caller.id>", ttl = "1h", tags = ["rows"], cache = caller.cache)]
pub async fn put_tagged(caller: Caller) -> Answer {
    caller.update().await
}
