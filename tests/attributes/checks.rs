//! Counts the runs of bodies, and checks what the attributes leave in the current cache.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use cacheable_runtime::{Cache, Policy, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use test_harness::{Site, cache_at};
use test_support::{PATIENCE, Server};

pub const MINUTE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(
    clippy::unsafe_derive_deserialize,
    reason = "`inventory` registers its methods' templates"
)]
pub struct User {
    pub id: u64,
}

thread_local! {
    static RUNS: Cell<usize> = const { Cell::new(0) };
}

/// Counts a run of a body, and passes its value on.
pub fn ran<T>(value: T) -> T {
    RUNS.set(RUNS.get() + 1);
    value
}

/// How many bodies have run since the last time of asking.
pub fn runs() -> usize {
    RUNS.take()
}

/// Runs `test` with an empty embedded cache.
pub async fn isolated<T>(test: impl Future<Output = T>) -> T {
    runs();
    Site::memory().near().cache.scope(test).await
}

/// Runs `test` with a cache on a Redis of its own.
pub async fn on_redis(test: impl AsyncFnOnce(&Server)) {
    runs();
    let server = Server::start();
    cache_at(&server.url()).scope(test(&server)).await;
}

/// Asserts that `key` was stored for `seconds`, a little while ago.
#[track_caller]
pub fn assert_life(server: &Server, key: &str, seconds: u64) {
    let left: u64 = server.query(&["TTL", key]);
    let earliest = seconds - PATIENCE.as_secs();
    assert!(
        (earliest..=seconds).contains(&left),
        "{key} has {left} s left of {seconds}"
    );
}

/// Checks a function that has all three attributes, with the keys `read:`, `put:` and `evict:`
/// and then `id`. Of two calls only the first runs the body, and each attribute leaves its mark.
pub async fn check_all<T>(id: u64, expected: T, mut call: impl AsyncFnMut() -> T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    isolated(async {
        let cache = Cache::current();
        cache
            .put(key!("evict:<id>"), &id, Policy::ttl(MINUTE))
            .await;

        assert_eq!(call().await, expected);
        assert_eq!(call().await, expected);

        assert_eq!(runs(), 1);
        for key in [key!("read:<id>"), key!("put:<id>")] {
            assert_eq!(cache.get::<T>(key).await.unwrap().as_ref(), Some(&expected));
        }
        assert_eq!(cache.get::<u64>(key!("evict:<id>")).await.unwrap(), None);
    })
    .await;
}
