//! `stale`.

use std::time::Duration;

use cacheable_runtime::{Policy, cache_put, cacheable, key};
use futures_util::future::join_all;
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, cache_at, on_each_store, put_tagged, read, write,
    write_by_tag,
};
use test_support::{Gate, Server, eventually};

on_each_store!(
    one_caller_refreshes_and_the_others_get_the_old_value,
    a_failed_refresh_serves_the_old_value_and_is_not_repeated_at_once,
    a_failed_refresh_is_tried_again_later,
    a_cool_down_holds_up_no_other_reader,
    a_dropped_refresh_counts_as_a_failed_one,
    an_evicted_value_is_never_served,
    a_value_evicted_during_its_refresh_is_not_served_when_that_fails,
    a_refresh_that_an_eviction_overtook_stores_nothing,
    a_refresh_that_fails_after_a_put_serves_no_older_value,
    the_old_value_ends_with_the_window,
    a_cached_body_does_not_build_on_an_old_value,
    a_put_and_a_policy_can_give_the_window,
);

const BRIEF: Duration = Duration::from_millis(20);

/// Only version 1 goes stale, so a test has no deadline to meet.
pub fn life(version: u64) -> Duration {
    if version == 1 { BRIEF } else { HOUR }
}

#[cacheable(key = key!("row:<caller.id>"), ttl = |version| life(*version), stale = "1h", tags = ["rows"],
    cache = caller.cache)]
async fn read_stale(caller: Caller) -> Answer {
    caller.select().await
}

/// Moves the row on to version 2 without an eviction, and lets version 1 pass its `ttl`.
pub async fn outdate(site: &Site) {
    site.table.update(1);
    tokio::time::sleep(2 * BRIEF).await;
}

async fn leave_stale_entry(site: &Site) {
    assert_eq!(read_stale(site.near()).await, Ok(1));
    outdate(site).await;
}

fn crowd(site: &Site) -> impl Iterator<Item = Caller> {
    [site.near(), site.far()].into_iter().cycle().take(20)
}

async fn one_caller_refreshes_and_the_others_get_the_old_value(site: Site) {
    leave_stale_entry(&site).await;
    let gate = Gate::new();
    let calls: Vec<_> = crowd(&site)
        .map(|caller| tokio::spawn(read_stale(caller.behind(&gate))))
        .collect();
    let returned = || calls.iter().filter(|call| call.is_finished()).count();
    eventually("all but one have returned", async || returned() == 19).await;
    gate.open();

    let mut versions: Vec<_> = join_all(calls)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    versions.sort_unstable();
    assert_eq!(versions, [[1].repeat(19), vec![2]].concat());
    assert_eq!((read_stale(site.far()).await, site.loads()), (Ok(2), 2));
}

async fn a_failed_refresh_serves_the_old_value_and_is_not_repeated_at_once(site: Site) {
    leave_stale_entry(&site).await;
    for caller in crowd(&site) {
        assert_eq!(read_stale(caller.failing()).await, Ok(1));
        site.near().cache.flush().await.unwrap();
    }
    assert_eq!(site.loads(), 2);
}

async fn a_failed_refresh_is_tried_again_later(site: Site) {
    let caller = site.process(|cache| cache.lease(Duration::from_millis(300)));
    eventually("the entry is stored", async || {
        read_stale(caller.clone()).await.unwrap();
        read_stale(caller.clone().failing()).await.is_ok()
    })
    .await;
    outdate(&site).await;
    assert_eq!(read_stale(caller.clone().failing()).await, Ok(1));
    eventually("a refresh succeeds", async || {
        read_stale(caller.clone()).await == Ok(2)
    })
    .await;
}

async fn a_cool_down_holds_up_no_other_reader(site: Site) {
    leave_stale_entry(&site).await;
    assert_eq!(read_stale(site.near().failing()).await, Ok(1));
    assert_eq!(site.far().cached().await, None);
    assert_eq!(read(site.far()).await, Ok(2));
    assert_eq!(site.far().cached().await, Some(2));
}

/// Callers give up when the backend is slow, which is no time to ask it again.
async fn a_dropped_refresh_counts_as_a_failed_one(site: Site) {
    leave_stale_entry(&site).await;
    site.near().park(read_stale).await.cancel().await;
    site.near().cache.flush().await.unwrap();
    assert_eq!((read_stale(site.far()).await, site.loads()), (Ok(1), 2));
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn evict(row: u64, site: &Site) {
    let writer = site.far().on_row(row);
    let written = if row == 1 {
        write(writer).await
    } else {
        write_by_tag(writer).await
    };
    written.unwrap();
}

/// Row 1 will be evicted by its key, and row 2 by its tag.
async fn leave_two_stale_entries(site: &Site) -> [u64; 2] {
    read_stale(site.near().on_row(2)).await.unwrap();
    site.table.update(2);
    leave_stale_entry(site).await;
    [1, 2]
}

async fn an_evicted_value_is_never_served(site: Site) {
    for row in leave_two_stale_entries(&site).await {
        evict(row, &site).await;
        assert_eq!(
            read_stale(site.near().on_row(row).failing()).await,
            Err(Failed)
        );
    }
}

async fn a_value_evicted_during_its_refresh_is_not_served_when_that_fails(site: Site) {
    for row in leave_two_stale_entries(&site).await {
        let refresh = site.near().on_row(row).failing().park(read_stale).await;
        evict(row, &site).await;
        assert_eq!(refresh.finish().await, Err(Failed));
        assert_eq!(read_stale(site.far().on_row(row)).await, Ok(3));
    }
}

async fn a_refresh_that_an_eviction_overtook_stores_nothing(site: Site) {
    for row in leave_two_stale_entries(&site).await {
        let refresh = site.near().on_row(row).park(read_stale).await;
        evict(row, &site).await;
        let later = tokio::spawn(read_stale(site.near().on_row(row)));
        assert_eq!(refresh.finish().await, Ok(2));
        assert_eq!(later.await.unwrap(), Ok(3));
        assert_eq!(read_stale(site.far().on_row(row)).await, Ok(3));
    }
}

async fn a_refresh_that_fails_after_a_put_serves_no_older_value(site: Site) {
    leave_stale_entry(&site).await;
    let refresh = site.near().failing().park(read_stale).await;
    put_tagged(site.far()).await.unwrap();
    assert_eq!(refresh.finish().await, Ok(3));
}

async fn the_old_value_ends_with_the_window(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = BRIEF, stale = BRIEF, cache = caller.cache)]
    async fn read_briefly(caller: Caller) -> Answer {
        caller.select().await
    }
    read_briefly(site.near()).await.unwrap();
    tokio::time::sleep(3 * BRIEF).await;
    assert_eq!(read_briefly(site.near().failing()).await, Err(Failed));
}

async fn a_cached_body_does_not_build_on_an_old_value(site: Site) {
    #[cacheable(key = "page", ttl = "1h", cache = caller.cache)]
    async fn read_page(caller: Caller) -> Answer {
        read_stale(caller).await
    }
    leave_stale_entry(&site).await;
    assert_eq!(read_page(site.near().failing()).await, Err(Failed));
    assert_eq!(read_page(site.near()).await, Ok(2));
}

async fn a_put_and_a_policy_can_give_the_window(site: Site) {
    #[cache_put(key = "row:1", ttl = BRIEF, stale = "1h", cache = caller.cache)]
    async fn put_first(caller: Caller) -> u64 {
        1
    }
    put_first(site.near()).await;
    outdate(&site).await;
    let (far, policy) = (site.far().failing(), Policy::ttl(BRIEF).stale(HOUR));
    let answer = far
        .cache
        .get_or_load(far.key(), policy, || far.select())
        .await;
    assert_eq!((answer, site.loads()), (Ok(1), 1));
}

#[tokio::test]
async fn a_full_redis_does_not_prolong_a_stale_value() {
    let server = Server::start();
    let cache = cache_at(&server.url());
    let policy = Policy::ttl(Duration::from_millis(1)).stale(HOUR);
    cache.put(key!("row"), &1, policy.clone()).await;
    eventually("it is stale", async || {
        cache.get::<i32>(key!("row")).await.unwrap().is_none()
    })
    .await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let value = cache.get_or_load(key!("row"), policy, || async { Ok::<_, ()>(2) });
    assert_eq!(value.await, Ok(2));
}

/// Such an error cannot be held across an `await`, and a second look must not block the thread.
#[tokio::test]
async fn a_failed_refresh_with_an_error_that_is_not_send_returns_without_another_look() {
    #[cacheable(key = key!("row:1"), ttl = BRIEF, stale = "1h", tags = ["rows"], cache = caller.cache)]
    async fn read_boxed(caller: Caller) -> Result<u64, Box<dyn std::error::Error>> {
        caller.select().await.map_err(|_| "failed".into())
    }
    let (site, net) = Site::proxied();
    leave_stale_entry(&site).await;
    let refresh = site
        .near()
        .failing()
        .park(async |caller| read_boxed(caller).await.ok())
        .await;
    net.proxy.reset_counts();
    assert_eq!(refresh.finish().await, Some(1));
    assert_eq!(net.proxy.count(test_support::Command::is_lookup), 0);
}
