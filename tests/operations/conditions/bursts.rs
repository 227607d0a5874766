//! Far more at once than usual. The benchmark has the same cases at full size, with their times.

use cacheable_runtime::{Cache, Policy, key};
use test_harness::{Failed, HOUR, Site, read, read_unlocked};
use test_support::{Gate, Server, soon};

#[tokio::test]
async fn a_burst_asks_for_a_bounded_number_of_locks_at_once() {
    let (site, net) = Site::proxied();
    read(site.near()).await.unwrap();
    let first = net.proxy.hold_reply("acquire");
    let calls = Vec::from_iter((2..5_002).map(|id| tokio::spawn(read(site.near().on_row(id)))));
    first.reached().await;
    calls.iter().for_each(tokio::task::JoinHandle::abort);
    first.release();

    assert_eq!(
        soon(
            "the callers that gave up hold nobody back",
            read(site.near().on_row(0))
        )
        .await,
        Ok(1)
    );
    assert!(
        net.proxy.count("acquire") < 2_100,
        "{}",
        net.proxy.count("acquire")
    );
}

#[tokio::test]
async fn only_one_of_a_crowd_sends_the_pending_unlock_of_its_key() {
    let (site, net) = Site::proxied();
    let unlock = net.proxy.hold_reply("release");
    read(site.near().failing()).await.unwrap_err();
    unlock.reached().await;
    net.proxy.reset_counts();

    let gate = Gate::new();
    let crowd = site.near().behind(&gate).crowd(100, read_unlocked);
    gate.reached_by(100).await;
    assert_eq!(net.proxy.count("release"), 1);
    gate.open();
    crowd.all_get(Ok(1)).await;
}

#[tokio::test]
async fn ten_thousand_tags_in_any_order() {
    let server = Server::start();
    let cache = Cache::builder().url(server.url()).build().unwrap();
    let get = async |tags: Vec<u32>, value: u32| {
        let policy = tags
            .into_iter()
            .fold(Policy::ttl(HOUR), |policy, n| policy.tag(key!("tag:<n>")));
        cache
            .get_or_load(key!("page"), policy, async || Ok::<_, Failed>(Some(value)))
            .await
            .unwrap()
    };
    assert_eq!(get((0..10_000).collect(), 1).await, Some(1));
    assert_eq!(get((0..10_000).collect(), 2).await, Some(1));
    assert_eq!(get((0..10_000).rev().collect(), 3).await, Some(1));
    assert_eq!(get((0..10_001).rev().collect(), 4).await, Some(4));
    cache.evict_tag(key!("tag:5000")).await;
    assert_eq!(get((0..10_000).collect(), 5).await, Some(5));
}
