use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cacheable_runtime::{Cache, cacheable, key};
use futures_util::future::join_all;
use test_support::{Gate, Server, eventually, free_port, soon};
use tokio::spawn;

use crate::{HOUR, an_hour, patient};

#[cacheable(key = "row:<id>", ttl = 3600, batch(id in ids), cache = cache)]
async fn rows(cache: Cache, gate: Gate, ids: Vec<u64>) -> HashMap<u64, u64> {
    gate.pass().await;
    ids.into_iter().map(|id| (id, id)).collect()
}

#[cacheable(key = "row:<id>", ttl = 3600, cache = cache)]
async fn row(cache: Cache, gate: Gate, id: u64) -> u64 {
    gate.pass().await;
    id
}

fn without_redis() -> Cache {
    patient(&format!("redis://127.0.0.1:{}/", free_port()))
        .build()
        .unwrap()
}

async fn waits_reach(cache: &Cache, waits: u64) {
    eventually("the callers wait", async || cache.stats().waits >= waits).await;
}

#[tokio::test]
async fn equal_batches_share_a_load_during_an_outage() {
    let (cache, gate) = (without_redis(), Gate::new());
    let call = || spawn(rows(cache.clone(), gate.clone(), Vec::from_iter(0..50)));
    let first = call();
    gate.reached().await;
    let others = Vec::from_iter((0..20).map(|_| call()));
    waits_reach(&cache, 20).await;
    gate.open();

    for found in soon(
        "all are answered",
        join_all(others.into_iter().chain([first])),
    )
    .await
    {
        assert_eq!(found.unwrap().len(), 50);
    }
    // The others came after the first body had begun, so they need one of their own.
    assert_eq!(gate.arrivals(), 2);
}

#[tokio::test]
async fn a_lookup_waits_for_any_id_of_a_batch_during_an_outage() {
    let (cache, gate) = (without_redis(), Gate::new());
    let batch = spawn(rows(cache.clone(), gate.clone(), vec![1, 2]));
    gate.reached().await;
    let single = spawn(row(cache.clone(), gate.clone(), 2));
    waits_reach(&cache, 1).await;
    assert_eq!(gate.arrivals(), 1);

    gate.open();
    assert_eq!(single.await.unwrap(), 2);
    assert_eq!(batch.await.unwrap().len(), 2);
}

#[tokio::test]
async fn callers_after_a_run_of_failures_wait_for_the_load_that_recovers() {
    let cache = patient("memory://").build().unwrap();
    let (failures, gate) = (AtomicU64::new(0), Gate::new());
    let body = || async {
        tokio::task::yield_now().await;
        if failures.fetch_add(1, SeqCst) < 200 {
            return Err("down");
        }
        gate.pass().await;
        Ok(7)
    };
    let call = || cache.get_or_load(key!("hot"), an_hour(), body);

    let early = join_all((0..201).map(|_| call()));
    let late = async {
        gate.reached().await;
        let waits = cache.stats().waits;
        let release = async {
            waits_reach(&cache, waits + 30).await;
            gate.open();
        };
        tokio::join!(join_all((0..30).map(|_| call())), release).0
    };
    let (_, late) = soon("all are answered", async { tokio::join!(early, late) }).await;

    assert_eq!(late, vec![Ok(7); 30]);
    assert_eq!(gate.arrivals(), 1);
}

#[tokio::test]
async fn a_full_redis_does_not_prolong_a_stale_value() {
    let server = Server::start();
    let cache = patient(&server.url()).build().unwrap();
    let policy = cacheable_runtime::Policy::ttl(Duration::from_millis(1)).stale(HOUR);
    cache.put(key!("row"), &1, policy.clone()).await;
    eventually("it is stale", async || {
        cache.get::<i32>(key!("row")).await.unwrap().is_none()
    })
    .await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let value = cache.get_or_load(key!("row"), policy, || async { Ok::<_, ()>(2) });
    assert_eq!(value.await, Ok(2));
}

#[tokio::test]
async fn a_value_that_the_embedded_store_cannot_hold_is_counted() {
    let cache = Cache::builder().memory_limit(10_000).build().unwrap();
    cache
        .put(key!("large"), &"x".repeat(20_000), an_hour())
        .await;
    assert_eq!(cache.stats().errors, 1);
}

#[tokio::test]
async fn a_runtime_that_stalls_while_connecting_is_no_outage() {
    let server = Server::with_args(["--requirepass", "secret"]);
    let timeout = Duration::from_secs(1);
    let url = format!("redis://:secret@{}/", server.address());
    let cache = patient(&url).timeout(timeout).build().unwrap();
    let stall = async {
        tokio::task::yield_now().await;
        std::thread::sleep(2 * timeout);
    };
    let (found, ()) = tokio::join!(biased; cache.get::<u64>(key!("row")), stall);
    assert_eq!(found.unwrap(), None);
}

#[tokio::test]
async fn a_lock_that_is_taken_long_after_its_caller_was_dropped_is_released() {
    let server = Server::start();
    let proxy = test_support::Proxy::start(&server);
    let cache = patient(&proxy.url()).build().unwrap();
    let acquire = proxy.hold_command("acquire");
    server_learns_scripts(&server).await;
    let call = spawn(row(cache.clone(), Gate::opened(), 1));
    acquire.reached().await;
    call.abort();
    eventually("two unlocks have overtaken it", async || {
        proxy.count("release") >= 2
    })
    .await;
    server.reset_command_counts();
    acquire.release();

    eventually("the lock is taken", async || {
        server.command_count("set") == 1
    })
    .await;
    eventually("it is gone", async || server.keys().is_empty()).await;
}

/// A held command that the server does not know would be answered `NOSCRIPT`, and take no lock.
async fn server_learns_scripts(server: &Server) {
    let cache = patient(&server.url()).build().unwrap();
    let fail = || async { Err::<u64, _>(()) };
    cache
        .get_or_load(key!("warm"), an_hour(), fail)
        .await
        .unwrap_err();
    cache.flush().await.unwrap();
}
