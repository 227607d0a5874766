//! One cache serves runtimes that come, go and stand idle, as in a user's `#[tokio::test]`s.

use std::sync::LazyLock;
use std::thread;

use cacheable_runtime::Cache;
use test_support::soon;
use tokio::runtime::{Builder, Runtime};

use crate::backend::{Backend, Store};
use crate::users::{Crowd, Database, call, find, no_query, row, until_waits};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn misses_and_then_hits(cache: &Cache, id: u64) {
    soon("both calls end", async {
        assert_eq!(find(cache, id, async { row("Ada") }).await, row("Ada"));
        assert_eq!(find(cache, id, no_query()).await, row("Ada"));
    })
    .await;
    assert_eq!(cache.stats().errors, 0);
}

static SHARED: LazyLock<Cache> = LazyLock::new(|| Store::on(Backend::Redis).cache());

#[tokio::test]
async fn one_test_uses_a_static_cache() {
    misses_and_then_hits(&SHARED, 1).await;
}

#[tokio::test]
async fn another_test_uses_the_static_cache() {
    misses_and_then_hits(&SHARED, 2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_threaded_test_uses_the_static_cache() {
    misses_and_then_hits(&SHARED, 3).await;
}

#[test]
fn runtimes_in_turn() {
    for store in Store::all() {
        let cache = store.cache();
        for id in 0..3 {
            runtime().block_on(misses_and_then_hits(&cache, id));
        }
    }
}

#[test]
fn an_idle_runtime_holds_no_other_up() {
    for store in Store::all() {
        let (cache, runtimes) = (store.cache(), [runtime(), runtime()]);
        for (id, runtime) in (0..4).zip(runtimes.iter().cycle()) {
            runtime.block_on(misses_and_then_hits(&cache, id));
        }
    }
}

#[test]
fn runtimes_at_once_share_one_load() {
    for store in Store::all() {
        let (cache, database) = (store.cache(), Database::slow("Ada"));
        let crowd = async || {
            Crowd::of(10, &cache, || database.query())
                .all_get(row("Ada"))
                .await
        };
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| runtime().block_on(crowd()));
            }
            runtime().block_on(until_waits(&cache, 39));
            database.gate.open();
        });
        assert_eq!(database.queries(), 1, "on {:?}", store.backend);
    }
}

#[test]
fn a_runtime_that_ends_in_mid_load_leaves_no_lock() {
    for store in Store::all() {
        let ([here, there], database) = (store.two_caches(), Database::slow("Ada"));
        runtime().block_on(async {
            call(&here, database.query());
            database.gate.reached().await;
        });
        runtime().block_on(misses_and_then_hits(&there, 1));
    }
}
