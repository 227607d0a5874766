//! `outage_ttl`.

use std::collections::BTreeMap;
use std::time::Duration;

use cacheable_runtime::{cacheable, in_transaction, key};
use test_harness::{
    Answer, Caller, Failed, Failure, HOUR, Network, Site, put_tagged, read, read_tagged, write,
    write_by_tag,
};
use test_support::eventually;

/// Redis is down for `near`, which keeps values for an hour. `far` still reaches it.
fn outage() -> (Site, Network) {
    let (site, net) = Site::proxied();
    net.proxy.refuse();
    (site.configured(|cache| cache.outage_ttl(HOUR)), net)
}

async fn recover(site: &Site, net: &Network) {
    net.proxy.resume();
    eventually("Redis is back", async || {
        site.near().cache.ping().await.is_ok()
    })
    .await;
    site.near().cache.flush().await.unwrap();
}

#[tokio::test]
async fn what_is_loaded_during_an_outage_is_kept() {
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
    async fn odd_rows(caller: Caller, ids: &[u64]) -> BTreeMap<u64, u64> {
        let rows = ids.iter().copied().zip(caller.table.select(ids));
        rows.filter(|(id, _)| id % 2 == 1).collect()
    }
    let (site, _net) = outage();
    for _ in 0..3 {
        assert_eq!(read(site.near()).await, Ok(1));
        assert_eq!(
            odd_rows(site.near(), &[1, 2, 3]).await,
            [(1, 1), (3, 1)].into()
        );
    }
    assert_eq!(site.table.selects(), [vec![1], vec![2, 3]]);
    assert_eq!(site.near().cache.stats().local_hits, 9);
}

#[tokio::test]
async fn callers_who_come_during_the_load_share_it() {
    let (site, _net) = outage();
    let holder = site.near().park(read).await;
    let later = site.near().must_not_load().queue_crowd(20, read).await;
    holder.finish().await.unwrap();
    later.all_get(Ok(1)).await;
}

#[tokio::test]
async fn the_processs_own_writes_apply_at_once_and_the_new_value_is_kept() {
    let (site, _net) = outage();
    let read_twice = async || {
        (
            read_tagged(site.near()).await,
            read_tagged(site.near().must_not_load()).await,
        )
    };
    assert_eq!(read_twice().await, (Ok(1), Ok(1)));
    write(site.near()).await.unwrap();
    assert_eq!(read_twice().await, (Ok(2), Ok(2)));
    write_by_tag(site.near()).await.unwrap();
    assert_eq!(read_twice().await, (Ok(3), Ok(3)));
    put_tagged(site.near()).await.unwrap();
    assert_eq!(read_twice().await, (Ok(4), Ok(4)));
}

#[tokio::test]
async fn a_load_that_a_write_overtook_is_neither_kept_nor_given_to_a_later_caller() {
    let (site, _net) = outage();
    for row in [1, 2] {
        let near = site.near().on_row(row);
        let slow = near.clone().park(read_tagged).await;
        if row == 1 {
            write(near.clone()).await
        } else {
            write_by_tag(near.clone()).await
        }
        .unwrap();
        let later = near.clone().queue(read_tagged).await;
        assert_eq!(slow.finish().await, Ok(1));
        assert_eq!(
            (later.await.unwrap(), read_tagged(near).await),
            (Ok(2), Ok(2))
        );
    }
}

#[tokio::test]
async fn everything_is_dropped_when_redis_returns() {
    let (site, net) = outage();
    read(site.near()).await.unwrap();
    let spanning = site.near().on_row(2).park(read).await;
    for row in [1, 2] {
        write(site.far().on_row(row)).await.unwrap();
    }
    assert_eq!(
        read(site.near()).await,
        Ok(1),
        "another process's write is missed"
    );
    recover(&site, &net).await;
    spanning.finish().await.unwrap();

    net.proxy.refuse();
    for row in [1, 2] {
        assert_eq!(read(site.near().on_row(row)).await, Ok(2));
    }
}

#[tokio::test]
async fn a_value_lasts_no_longer_than_the_setting_or_its_own_ttl() {
    const BRIEF: Duration = Duration::from_millis(30);
    #[cacheable(key = "row:2", ttl = BRIEF, cache = caller.cache)]
    async fn read_briefly(caller: Caller) -> Answer {
        caller.select().await
    }
    let (site, _net) = outage();
    let brief = site.process(|cache| cache.outage_ttl(BRIEF));
    let read_both = async || (read(brief.clone()).await, read_briefly(site.near()).await);
    assert_eq!(read_both().await, (Ok(1), Ok(1)));
    site.table.update(1);
    tokio::time::sleep(BRIEF).await;
    assert_eq!(read_both().await, (Ok(2), Ok(2)));
}

#[tokio::test]
async fn refused_values_errors_and_reads_in_a_transaction_are_not_kept() {
    #[cacheable(key = key!("row:1"), ttl = "1h", unless = |_| true, cache = caller.cache)]
    async fn refused(caller: Caller) -> Answer {
        caller.select().await
    }
    let (site, _net) = outage();
    refused(site.near()).await.unwrap();
    assert_eq!(read(site.near().failing()).await, Err(Failed));
    in_transaction(read(site.near())).await.unwrap();
    site.table.update(1);
    assert_eq!(read(site.near()).await, Ok(2));
    site.table.update(1);
    assert_eq!(in_transaction(read(site.near())).await, Ok(3));
}

#[tokio::test]
async fn nothing_is_kept_by_default_or_while_redis_is_merely_full() {
    let (site, net) = outage();
    let by_default = site.process(|cache| cache.outage_ttl(Duration::ZERO));
    net.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    for version in 1..=2 {
        assert_eq!(
            (read(by_default.clone()).await, read(site.far()).await),
            (Ok(version), Ok(version))
        );
        site.table.update(1);
    }
}

#[tokio::test]
async fn a_cached_body_does_not_build_on_a_kept_value() {
    #[cacheable(key = "page", ttl = "1h", cache = caller.cache)]
    async fn read_page(caller: Caller, inner: Caller) -> Answer {
        read(inner).await
    }
    let (site, _net) = outage();
    read(site.near()).await.unwrap();
    write(site.far()).await.unwrap();
    assert_eq!(read_page(site.far(), site.near()).await, Ok(2));
}

#[tokio::test]
async fn kept_values_stay_within_the_memory_limit() {
    #[cacheable(key = key!("page:<id>"), ttl = "1h", cache = caller.cache)]
    async fn page(caller: &Caller, id: u32) -> String {
        "x".repeat(2_000)
    }
    let small = outage().0.process(|cache| cache.memory_limit(100_000));
    for id in 0..300 {
        page(&small, id).await;
    }
    let mut kept = 0;
    for id in 0..300 {
        let found = small
            .cache
            .get::<String>(cacheable_runtime::key!("page:<id>"))
            .await;
        kept += usize::from(matches!(found, Ok(Some(_))));
    }
    assert!(
        (1..=50).contains(&kept),
        "{kept} values of 2 kB are kept in 100 kB"
    );
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn on_a_cluster_only_the_keys_of_a_dead_node_are_kept() {
    let cluster = test_support::Cluster::start();
    let site = Site::at(&cluster.url()).configured(|cache| cache.outage_ttl(HOUR));
    let dead = cluster.owner("row:1");
    let alive = (2..)
        .find(|row| cluster.owner(&format!("row:{row}")).port() != dead.port())
        .unwrap();
    read(site.near().on_row(alive)).await.unwrap();
    dead.kill();
    read(site.near()).await.unwrap();
    write(site.far().on_row(alive)).await.unwrap();

    assert_eq!(read(site.near().on_row(alive)).await, Ok(2));
    assert_eq!(read(site.near().must_not_load()).await, Ok(1));
}

#[tokio::test]
async fn nested_callers_share_a_load_that_began_after_they_came() {
    #[cacheable(key = key!("page:<page>"), ttl = "1h", cache = caller.cache)]
    async fn page(caller: Caller, page: u64) -> Answer {
        read(caller).await
    }
    let (site, _net) = outage();
    let holder = site.near().park(read).await;
    let mut pages = Vec::new();
    for number in 0..20 {
        pages.push(site.near().queue(|caller| page(caller, number)).await);
    }
    holder.finish().await.unwrap();
    for page in pages {
        assert_eq!(page.await.unwrap(), Ok(1));
    }
    assert_eq!(site.loads(), 2);
}

#[tokio::test]
async fn a_waiter_from_the_outage_stores_its_value_once_redis_is_back() {
    let (site, net) = outage();
    let holder = site.near().park_to_fail(Failure::Drop, read).await;
    let leader = site.near().queue(read).await;
    let follower = site.near().queue(read).await;
    recover(&site, &net).await;
    leader.abort();
    holder.fail().await;
    assert_eq!(follower.await.unwrap(), Ok(1));
    assert_eq!(site.far().cached().await, Some(1));
}
