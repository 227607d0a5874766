//! A program that writes what another reads. It is a test of its own, since `install` checks the whole program.

use cacheable_runtime::{Cache, cache_evict};

#[cache_evict(key = "user:<id>")]
async fn rename(id: u64) {}

#[tokio::test]
async fn a_program_with_no_readers_may_evict_anything() {
    let cache = Cache::memory();
    cache.install().unwrap();
    rename(1).await;
    assert_eq!(cache.stats().evictions, 1);
}
