//! A value that is too large to store still reaches the callers that wait for it in its process.

use cacheable_runtime::{cacheable, key};
use test_harness::{Answer, Caller, Site, on_each_store, write, write_by_tag};
use test_support::eventually;

on_each_store!(
    three_hundred_callers_cause_one_load,
    it_does_not_reach_a_caller_that_came_after_a_write,
    a_value_that_unless_refuses_is_not_shared,
);

/// The version, many times over.
#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], cache = caller.cache)]
async fn read_large(caller: Caller) -> Vec<u64> {
    vec![caller.select().await.unwrap(); 1000]
}

fn with_small_limit(site: &Site) -> Site {
    site.configured(|cache| cache.max_value_size(500))
}

async fn three_hundred_callers_cause_one_load(site: Site) {
    let site = with_small_limit(&site);
    let holder = site.near().park(read_large).await;
    let crowd = site
        .near()
        .must_not_load()
        .queue_crowd(299, read_large)
        .await;
    assert_eq!(holder.finish().await, [1; 1000]);
    crowd.all_get(vec![1; 1000]).await;

    site.near().cache.flush().await.unwrap();
    assert_eq!(
        site.far()
            .cache
            .get::<Vec<u64>>(site.far().key())
            .await
            .unwrap(),
        None
    );
    assert_eq!(site.near().cache.stats().errors, 1);
}

#[tokio::test]
async fn a_caller_that_gets_both_the_value_and_the_lock_does_not_load() {
    let (site, net) = Site::proxied();
    let site = with_small_limit(&site).in_namespace("");
    let holder = site.near().park(read_large).await;
    let asking = net.proxy.hold_command("acquire");
    let later = tokio::spawn(site.near().must_not_load().on_another_runtime(read_large));
    asking.reached().await;
    holder.finish().await;
    let is_unlocked = async || !net.server.query::<bool>(&["EXISTS", "{row:1}:lock"]);
    eventually("the holder has unlocked", is_unlocked).await;
    asking.release();

    assert_eq!(later.await.unwrap(), [1; 1000]);
    eventually("the needless lock is given back", is_unlocked).await;
}

async fn it_does_not_reach_a_caller_that_came_after_a_write(site: Site) {
    let site = with_small_limit(&site);
    let holder = site.near().park(read_large).await;
    write_by_tag(site.far()).await.unwrap();
    let later = site.near().queue(read_large).await;
    holder.finish().await;
    assert_eq!(later.await.unwrap(), [2; 1000]);

    let holder = site.near().on_row(2).park(read_large).await;
    write(site.far().on_row(2)).await.unwrap();
    let successor = site.far().on_row(2).park(read_large).await;
    let later = site.near().on_row(2).queue(read_large).await;
    holder.finish().await;
    successor.finish().await;
    assert_eq!(later.await.unwrap(), [2; 1000]);
}

async fn a_value_that_unless_refuses_is_not_shared(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", unless = |_| true, cache = caller.cache)]
    async fn read_once(caller: Caller) -> Answer {
        caller.select().await
    }
    site.near().crowd(5, read_once).all_get(Ok(1)).await;
    assert_eq!(site.loads(), 5);
}
