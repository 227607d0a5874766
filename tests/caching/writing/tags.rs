//! Tags on readers and puts.

use std::time::Duration;

use cacheable_runtime::{Policy, cacheable, key};
use test_harness::{
    Answer, Caller, HOUR, Site, on_each_store, put, put_tagged, read, read_tagged, write_by_tag,
};
use test_support::eventually;

on_each_store!(
    a_tag_clears_its_entries_and_no_others,
    a_tag_and_a_key_of_one_name_are_apart,
    an_entry_without_the_readers_tag_is_a_miss,
    a_reader_without_tags_honours_those_of_the_entry,
    a_brief_entry_does_not_shorten_its_tags_life,
    a_load_longer_than_the_lease_keeps_its_tags,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows", "org:<org>"], skip(org),
    cache = caller.cache)]
async fn read_in_org(caller: Caller, org: u64) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "50ms", tags = ["rows"], cache = caller.cache)]
async fn read_briefly(caller: Caller) -> Answer {
    caller.select().await
}

async fn a_tag_clears_its_entries_and_no_others(site: Site) {
    let read_all = async || {
        for (row, org) in [(1, 7), (2, 7), (3, 8)] {
            read_in_org(site.far().on_row(row), org).await.unwrap();
        }
        read(site.far().on_row(4)).await.unwrap();
    };
    read_all().await;
    read_all().await;
    site.near().cache.evict_tag(key!("org:7")).await;
    read_all().await;
    site.near().cache.evict_tag(key!("rows")).await;
    read_all().await;
    assert_eq!(site.table.selects().concat(), [1, 2, 3, 4, 1, 2, 1, 2, 3]);
}

async fn a_tag_and_a_key_of_one_name_are_apart(site: Site) {
    let cache = site.near().cache;
    read_tagged(site.far()).await.unwrap();
    cache.evict(key!("rows")).await;
    cache.evict_tag(key!("row:1")).await;
    assert_eq!(site.far().cached().await, Some(1));
}

async fn an_entry_without_the_readers_tag_is_a_miss(site: Site) {
    put_tagged(site.near()).await.unwrap();
    assert_eq!((read_tagged(site.far()).await, site.loads()), (Ok(2), 0));
    put(site.near()).await.unwrap();
    assert_eq!((read_tagged(site.far()).await, site.loads()), (Ok(3), 1));
    assert_eq!((read_in_org(site.far(), 7).await, site.loads()), (Ok(3), 2));
}

async fn a_reader_without_tags_honours_those_of_the_entry(site: Site) {
    read_tagged(site.near()).await.unwrap();
    assert_eq!((read(site.far()).await, site.loads()), (Ok(1), 1));
    write_by_tag(site.near()).await.unwrap();
    assert_eq!(site.far().cached().await, None);
    assert_eq!(read(site.far()).await, Ok(2));
}

const SHORT_LEASE: Duration = Duration::from_millis(150);

async fn a_brief_entry_does_not_shorten_its_tags_life(site: Site) {
    let caller = site.process(|cache| cache.lease(SHORT_LEASE));
    let stored =
        async || read_tagged(caller.clone()).await.is_ok() && caller.cached().await.is_some();
    eventually("the entry is stored", stored).await;
    read_briefly(caller.clone().on_row(2)).await.unwrap();
    tokio::time::sleep(3 * SHORT_LEASE).await;
    assert_eq!(caller.cached().await, Some(1));
}

async fn a_load_longer_than_the_lease_keeps_its_tags(site: Site) {
    let caller = site.process(|cache| cache.lease(SHORT_LEASE));
    // A busy machine can miss a renewal, but not every time.
    eventually("a slow load is stored", async || {
        let load = caller.clone().park(read_tagged).await;
        tokio::time::sleep(3 * SHORT_LEASE).await;
        load.finish().await.unwrap();
        caller.cached().await.is_some()
    })
    .await;
}

#[tokio::test]
async fn a_version_that_redis_dropped_gives_misses() {
    let (site, net) = Site::proxied();
    read_tagged(site.near()).await.unwrap();
    let keys = net.server.keys();
    let version = keys.iter().find(|key| key.ends_with(":tag")).unwrap();
    net.server.run(&["DEL", version]);

    assert_eq!(site.near().cached().await, None);
    for _ in 0..2 {
        assert_eq!((read_tagged(site.near()).await, site.loads()), (Ok(1), 2));
    }
}

/// A large value has a connection of its own, so the extension of its tag can overtake it.
#[tokio::test]
async fn a_tag_outlasts_an_entry_whose_commit_is_slow() {
    #[cacheable(key = "large", ttl = "1h", tags = ["rows"], cache = caller.cache, skip(caller))]
    async fn read_large(caller: Caller) -> String {
        "x".repeat(100_000)
    }

    let (site, net) = Site::proxied();
    let site = site
        .in_namespace("")
        .configured(|cache| cache.lease(Duration::from_millis(600)));
    let commit = net.proxy.hold_command("commit");
    let call = tokio::spawn(read_large(site.near()));
    commit.reached().await;
    eventually("more than a lease has passed", async || {
        net.proxy.count("extend") > 6
    })
    .await;
    commit.release();
    call.await.unwrap();

    let [tag, entry] = ["{rows}:tag", "large"].map(|key| net.server.query::<i64>(&["PTTL", key]));
    assert!(tag >= entry && entry > 0, "{tag} ms and {entry} ms");
}

#[tokio::test]
async fn a_tagged_hit_is_one_command() {
    let (site, net) = Site::proxied();
    read_in_org(site.far(), 7).await.unwrap();
    read_in_org(site.near(), 7).await.unwrap();
    net.proxy.reset_counts();
    assert_eq!(
        (read_in_org(site.near(), 7).await, site.loads()),
        (Ok(1), 1)
    );
    let commands = net.proxy.commands();
    assert!(
        matches!(&commands[..], [only] if only.is("MGET")),
        "{commands:?}"
    );
}

#[tokio::test]
async fn evicting_a_tag_costs_the_same_for_any_number_of_entries() {
    let (site, net) = Site::proxied();
    let cache = site.far().cache;
    cache.evict_tag(key!("rows")).await;
    let mut costs = Vec::new();
    for entries in [10, 500] {
        for id in 0..entries {
            let policy = Policy::ttl(HOUR).tag(key!("rows"));
            cache.put(key!("row:<id>"), &1_u64, policy).await;
        }
        assert_eq!(net.server.keys().len(), entries + 1);
        net.server.reset_command_counts();
        cache.evict_tag(key!("rows")).await;
        let mut cost = net.server.command_counts();
        cost.remove("ping");
        costs.push(cost);
        assert_eq!(net.server.keys().len(), entries);
        assert_eq!(site.far().cached().await, None);
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test]
async fn no_bookkeeping_outlives_the_entries() {
    let (site, net) = Site::proxied();
    let caller = site.process(|cache| cache.lease(SHORT_LEASE));
    read_briefly(caller.clone()).await.unwrap();
    read_in_org(caller.clone().on_row(2).failing(), 7)
        .await
        .unwrap_err();
    caller.cache.evict_tag(key!("unused")).await;
    eventually("Redis is empty", async || net.server.keys().is_empty()).await;
}
