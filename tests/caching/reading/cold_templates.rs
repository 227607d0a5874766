//! While a template is mostly missing, its lookup takes the lock too. No call may be the worse for that.

use std::time::Duration;

use test_harness::{Caller, Network, Site, read};
use test_support::{eventually, soon};

/// Rows below this are cached.
const LOADED: u64 = 16;

async fn start() -> (Site, Network) {
    let (site, net) = Site::proxied();
    let site = site.in_namespace("");
    load_rows(&site.near(), &net).await;
    (site, net)
}

async fn load_rows(caller: &Caller, net: &Network) {
    for id in 0..LOADED {
        assert_eq!(read(caller.clone().on_row(id)).await, Ok(1));
    }
    caller.stay_subscribed().await;
    net.proxy.reset_counts();
}

#[tokio::test]
async fn a_miss_is_two_round_trips_and_is_counted_as_any_other() {
    let (site, net) = start().await;
    let before = site.near().cache.stats();
    assert_eq!(read(site.near().on_row(LOADED)).await, Ok(1));
    assert_eq!(net.proxy.round_trips(), 2, "{:#?}", net.proxy.commands());

    assert_eq!(site.far().on_row(LOADED).cached().await, Some(1));
    let after = site.near().cache.stats();
    assert_eq!(
        [after.misses, after.loads, after.waits],
        [before.misses + 1, before.loads + 1, 0]
    );
}

#[tokio::test]
async fn a_hit_is_still_one_round_trip_and_a_few_make_it_a_plain_get_again() {
    let (site, net) = start().await;
    let hit = async || assert_eq!(read(site.near().on_row(0).must_not_load()).await, Ok(1));
    hit().await;
    assert_eq!(
        [net.proxy.round_trips(), net.proxy.count("acquire")],
        [1, 1]
    );
    for _ in 0..9 {
        hit().await;
    }
    assert_eq!([net.proxy.count("acquire"), net.proxy.count("GET")], [5, 5]);
    assert_eq!(site.near().cache.stats().hits, 10);
    assert_eq!(net.server.keys().len() as u64, LOADED);
}

#[tokio::test]
async fn a_crowd_shares_the_load_of_a_lookup_that_took_the_lock() {
    let (site, net) = start().await;
    let holder = site.near().on_row(LOADED).park(read).await;
    assert_eq!(net.proxy.count("GET"), 0);
    let waiter = |caller: Caller| caller.on_row(LOADED).must_not_load();
    let near = waiter(site.near()).queue_crowd(10, read).await;
    let far = waiter(site.far()).queue_crowd(10, read).await;

    assert_eq!(holder.finish().await, Ok(1));
    near.all_get(Ok(1)).await;
    far.all_get(Ok(1)).await;
}

#[tokio::test]
async fn a_lookup_that_finds_the_lock_busy_waits_for_its_holder() {
    let (site, net) = start().await;
    let holder = site.far().on_row(LOADED).park(read).await;
    let waiter = site.near().on_row(LOADED).must_not_load().queue(read).await;

    assert_eq!(holder.finish().await, Ok(1));
    assert_eq!(waiter.await.unwrap(), Ok(1));
    assert_eq!(net.proxy.count("GET"), 0);
}

#[tokio::test]
async fn a_write_voids_the_load() {
    let (site, _net) = start().await;
    let holder = site.near().on_row(LOADED).park(read).await;
    let writer = site.far().on_row(LOADED);
    writer.update().await.unwrap();
    writer.cache.evict(writer.key()).await;

    assert_eq!(holder.finish().await, Ok(1));
    assert_eq!(read(site.near().on_row(LOADED)).await, Ok(2));
}

#[tokio::test]
async fn without_a_permit_a_hit_does_not_wait_and_a_miss_takes_no_lock() {
    let (site, net) = Site::proxied();
    let site = site.in_namespace("").configured(|cache| cache.max_loads(1));
    load_rows(&site.near(), &net).await;
    let holder = site.near().on_row(LOADED).park(read).await;

    let hit = read(site.near().on_row(0).must_not_load());
    assert_eq!(soon("it hits", hit).await, Ok(1));
    let queued = tokio::spawn(read(site.near().on_row(LOADED + 1)));
    let is_queued = async || site.near().cache.stats().queued_loads == 1;
    eventually("it is queued", is_queued).await;
    let is_lock = |key: &&String| key.ends_with(":lock");
    assert_eq!(net.server.keys().iter().filter(is_lock).count(), 1);

    assert_eq!(holder.finish().await, Ok(1));
    assert_eq!(queued.await.unwrap(), Ok(1));
}

#[tokio::test]
async fn a_redis_that_refuses_locks_still_serves_hits() {
    let (site, net) = start().await;
    net.proxy
        .enforce(|command| command.is("acquire").then_some("OOM command not allowed"));
    for id in 0..LOADED {
        assert_eq!(read(site.near().on_row(id).must_not_load()).await, Ok(1));
    }
    assert_eq!(net.proxy.count("acquire"), 1);
}

#[tokio::test]
async fn a_lookup_whose_reply_never_comes_is_not_waited_for_a_second_time() {
    let (site, net) = start().await;
    let losses = [(); 2].map(|()| net.proxy.lose_reply("acquire"));
    assert_eq!(read(site.near().on_row(LOADED)).await, Ok(1));
    assert!(losses.iter().all(|loss| loss.is_reached()));
    assert_eq!(net.proxy.count("GET"), 0);
}

#[tokio::test]
async fn a_value_that_is_loaded_in_an_outage_is_kept_for_it() {
    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.outage_ttl(Duration::from_secs(3600)));
    load_rows(&site.near(), &net).await;
    net.proxy.refuse();

    let caller = site.near().on_row(LOADED);
    assert_eq!(read(caller.clone()).await, Ok(1));
    assert_eq!(read(caller.must_not_load()).await, Ok(1));
}

#[tokio::test]
async fn a_call_that_is_dropped_in_its_lookup_leaves_no_lock() {
    let (site, net) = start().await;
    let reply = net.proxy.hold_reply("acquire");
    let dropped = tokio::spawn(read(site.near().on_row(LOADED)));
    reply.reached().await;
    dropped.abort();

    let load = read(site.far().on_row(LOADED));
    assert_eq!(soon("the lock is free", load).await, Ok(1));
    assert_eq!(net.proxy.count("GET"), 0);
}
