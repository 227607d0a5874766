//! `batch`, on readers and on evictions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cacheable_runtime::{Policy, cache_evict, cacheable, key};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use test_harness::{Caller, Failed, HOUR, Site, on_each_store, put, unreachable_url, write};
use test_support::{Command, soon};

on_each_store!(
    the_body_gets_only_the_distinct_missing_ids,
    the_body_does_not_run_when_nothing_is_missing,
    a_list_comes_back_in_the_order_of_the_ids,
    an_id_that_was_not_asked_for_is_returned_and_nothing_is_stored,
    a_failure_stores_nothing_and_frees_every_id,
    each_id_has_its_own_tags,
    rules_apply_to_each_value,
    a_single_lookup_waits_for_the_batch_that_holds_its_id,
    a_waiting_batch_holds_nothing,
    a_batch_that_may_not_wait_loads_beside_the_holder,
    overlapping_batches_load_each_id_once,
    an_eviction_during_the_load_voids_only_its_id,
    a_batch_does_not_share_its_values_with_a_later_one,
    a_body_can_look_up_its_own_ids,
    an_eviction_takes_a_batch,
    ten_thousand_ids_work,
    two_ids_can_have_one_key,
);

pub type Versions = Result<BTreeMap<u64, u64>, Failed>;

/// The one id that has no row.
const MISSING: u64 = 9;

pub async fn select(caller: &Caller, ids: &[u64]) -> Versions {
    let versions = caller.query(|table| table.select(ids)).await?;
    Ok(ids
        .iter()
        .copied()
        .zip(versions)
        .filter(|(id, _)| *id != MISSING)
        .collect())
}

#[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
pub async fn read_many(caller: Caller, ids: &[u64]) -> Versions {
    select(&caller, ids).await
}

#[cacheable(key = "row:<id>", ttl = "1h", tags = ["rows", "owner:<id>"], batch(id in ids),
    cache = caller.cache)]
async fn read_many_tagged(caller: Caller, ids: Vec<u64>) -> Versions {
    select(&caller, &ids).await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
async fn find(caller: Caller) -> Result<Option<u64>, Failed> {
    Ok(select(&caller, &[caller.id]).await?.remove(&caller.id))
}

pub fn versions<const N: usize>(pairs: [(u64, u64); N]) -> Versions {
    Ok(pairs.into())
}

async fn the_body_gets_only_the_distinct_missing_ids(site: Site) {
    find(site.far().on_row(2)).await.unwrap();
    assert_eq!(
        read_many(site.near(), &[3, 2, 3, 9]).await,
        versions([(2, 1), (3, 1)])
    );
    assert_eq!(find(site.far().on_row(3)).await, Ok(Some(1)));
    assert_eq!(find(site.far().on_row(9)).await, Ok(None));
    assert_eq!(site.table.selects(), [vec![2], vec![3, 9]]);
}

async fn the_body_does_not_run_when_nothing_is_missing(site: Site) {
    assert_eq!(read_many(site.near(), &[]).await, versions([]));
    read_many(site.near(), &[1, 9]).await.unwrap();
    assert_eq!(read_many(site.far(), &[9, 1]).await, versions([(1, 1)]));
    assert_eq!(site.loads(), 1);
}

async fn a_list_comes_back_in_the_order_of_the_ids(site: Site) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Item {
        id: u64,
    }
    #[cacheable(key = "item:<id>", ttl = "1h", batch(id in ids, by = |item| item.id), cache = caller.cache)]
    async fn items(caller: Caller, ids: &[u64]) -> Vec<Item> {
        let found = select(&caller, ids).await.unwrap();
        found.into_keys().map(|id| Item { id }).collect()
    }
    items(site.far(), &[2]).await;
    let found = items(site.near(), &[5, 2, 9, 5, 1]).await;
    assert_eq!(found, [5, 2, 1].map(|id| Item { id }));
}

async fn an_id_that_was_not_asked_for_is_returned_and_nothing_is_stored(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
    async fn generous(caller: Caller, ids: &[u64]) -> Versions {
        Ok(ids.iter().chain(&[2, 3]).map(|id| (*id, 7)).collect())
    }
    find(site.far().on_row(2)).await.unwrap();
    assert_eq!(
        generous(site.near(), &[1, 2]).await,
        versions([(1, 7), (2, 7), (3, 7)])
    );
    assert_eq!(site.far().on_row(1).cached().await, None);
    assert_eq!(site.far().on_row(2).cached().await, Some(1));
    assert_eq!(site.far().on_row(3).cached().await, None);
}

async fn a_failure_stores_nothing_and_frees_every_id(site: Site) {
    assert_eq!(read_many(site.near().failing(), &[1, 2]).await, Err(Failed));
    tokio::spawn(read_many(site.far().panicking(), &[1, 2]))
        .await
        .unwrap_err();
    site.near()
        .park(|caller| read_many(caller, &[1, 2]))
        .await
        .cancel()
        .await;
    assert_eq!(
        read_many(site.far(), &[1, 2]).await,
        versions([(1, 1), (2, 1)])
    );
    assert_eq!(site.table.selects(), [[1, 2]; 4]);
}

async fn each_id_has_its_own_tags(site: Site) {
    for evicted in [
        key!("unused"),
        key!("unused"),
        key!("owner:2"),
        key!("rows"),
    ] {
        site.far().cache.evict_tag(evicted).await;
        read_many_tagged(site.near(), vec![1, 2, 9]).await.unwrap();
    }
    assert_eq!(
        site.table.selects(),
        [vec![1, 2, 9], vec![2], vec![1, 2, 9]]
    );
}

async fn rules_apply_to_each_value(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", null_ttl = 0, unless = |version| *version == 2,
        condition = ids.len() > 1, batch(id in ids), cache = caller.cache)]
    async fn picky(caller: Caller, ids: &[u64]) -> Versions {
        select(&caller, ids).await
    }
    site.table.update(2);
    for _ in 0..2 {
        assert_eq!(
            picky(site.near(), &[1, 2, 9]).await,
            versions([(1, 1), (2, 2)])
        );
    }
    picky(site.near(), &[1]).await.unwrap();
    assert_eq!(site.table.selects(), [vec![1, 2, 9], vec![2, 9], vec![1]]);
}

async fn a_single_lookup_waits_for_the_batch_that_holds_its_id(site: Site) {
    let batch = site.near().park(|caller| read_many(caller, &[1, 2])).await;
    let here = site.near().queue(find).await;
    let there = site.far().on_row(2).queue(find).await;
    batch.finish().await.unwrap();
    assert_eq!(here.await.unwrap(), Ok(Some(1)));
    assert_eq!(there.await.unwrap(), Ok(Some(1)));
    assert_eq!(site.loads(), 1);
}

async fn a_waiting_batch_holds_nothing(site: Site) {
    let holder = site.far().on_row(2).park(find).await;
    let batch = site
        .near()
        .queue(|caller| read_many(caller, &[1, 2, 3]))
        .await;
    assert_eq!(find(site.far()).await, Ok(Some(1)));
    holder.finish().await.unwrap();
    assert_eq!(batch.await.unwrap(), versions([(1, 1), (2, 1), (3, 1)]));
    assert_eq!(site.table.selects(), [[2], [1], [3]]);
}

async fn a_batch_that_may_not_wait_loads_beside_the_holder(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", lock = false, batch(id in ids), cache = caller.cache)]
    async fn unlocked(caller: Caller, ids: &[u64]) -> Versions {
        select(&caller, ids).await
    }
    #[cacheable(key = "row:<id>", ttl = "1h", wait = "20ms", batch(id in ids), cache = caller.cache)]
    async fn impatient(caller: Caller, ids: &[u64]) -> Versions {
        select(&caller, ids).await
    }
    #[cacheable(key = "row:<id>", ttl = "1h", wait = "20ms", on_timeout = |_| Err(Failed),
        batch(id in ids), cache = caller.cache)]
    async fn giving_up(caller: Caller, ids: &[u64]) -> Versions {
        select(&caller, ids).await
    }
    let holder = site.far().park(|caller| read_many(caller, &[1, 2])).await;
    assert_eq!(giving_up(site.near(), &[1, 3]).await, Err(Failed));
    assert_eq!(
        unlocked(site.near(), &[1, 3]).await,
        versions([(1, 1), (3, 1)])
    );
    assert_eq!(
        impatient(site.near(), &[2, 4]).await,
        versions([(2, 1), (4, 1)])
    );
    for row in 1..=4 {
        assert_eq!(site.far().on_row(row).cached().await, Some(1));
    }
    holder.finish().await.unwrap();
}

async fn overlapping_batches_load_each_id_once(site: Site) {
    let mut rng = fastrand::Rng::with_seed(1);
    let calls = [site.near(), site.far()]
        .into_iter()
        .cycle()
        .take(24)
        .map(|caller| {
            let mut ids = rng.choose_multiple(10..50, 10);
            rng.shuffle(&mut ids);
            async move {
                let expected = ids.iter().map(|id| (*id, 1)).collect();
                assert_eq!(read_many(caller, &ids).await, Ok(expected));
            }
        });
    for call in join_all(calls.map(tokio::spawn)).await {
        call.unwrap();
    }
    let mut loaded = site.table.selects().concat();
    loaded.sort_unstable();
    assert!(
        loaded.is_sorted_by(|a, b| a < b),
        "an id was loaded twice: {loaded:?}"
    );
}

async fn an_eviction_during_the_load_voids_only_its_id(site: Site) {
    let batch = site
        .near()
        .park(|caller| read_many_tagged(caller, vec![1, 2, 3, 4]))
        .await;
    write(site.far().on_row(2)).await.unwrap();
    site.table.update(3);
    site.far().cache.evict_tag(key!("owner:3")).await;
    batch.finish().await.unwrap();
    let after = read_many_tagged(site.far(), vec![1, 2, 3, 4]).await;
    assert_eq!(after, versions([(1, 1), (2, 2), (3, 2), (4, 1)]));
    assert_eq!(site.table.selects()[1], [2, 3]);
}

async fn a_batch_does_not_share_its_values_with_a_later_one(site: Site) {
    let both = |caller| read_many(caller, &[1, 2]);
    let earlier = site.near().park(both).await;
    write(site.far().on_row(2)).await.unwrap();
    let later = site.near().queue(both).await;
    assert_eq!(earlier.finish().await, versions([(1, 1), (2, 1)]));
    assert_eq!(later.await.unwrap(), versions([(1, 1), (2, 2)]));
}

async fn a_body_can_look_up_its_own_ids(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
    async fn outer(caller: Caller, ids: &[u64]) -> Versions {
        find(caller.clone().on_row(ids[0])).await?;
        let mut rows = read_many(caller, &[ids, &[3]].concat()).await?;
        rows.remove(&3);
        Ok(rows)
    }
    assert_eq!(
        outer(site.near(), &[1, 2]).await,
        versions([(1, 1), (2, 1)])
    );
    assert_eq!(site.far().on_row(2).cached().await, Some(1));
}

#[cache_evict(key = "row:<id>", batch(id in ids), cache = caller.cache)]
async fn evict_many(caller: Caller, ids: &[u64]) {}

async fn an_eviction_takes_a_batch(site: Site) {
    #[cache_evict(tag = "owner:<id>", batch(id in ids), cache = caller.cache)]
    async fn evict_owners(caller: Caller, ids: Vec<u64>) {
        drop(ids);
    }
    let read_all = async || {
        read_many_tagged(site.far(), vec![1, 2, 3, 4])
            .await
            .unwrap()
    };
    read_all().await;
    evict_many(site.near(), &[3, 1, 3]).await;
    evict_many(site.near(), &[]).await;
    evict_owners(site.near(), vec![4]).await;
    read_all().await;
    assert_eq!(site.table.selects()[1], [1, 3, 4]);
}

/// As when a key is lower-cased: 1 and 101 are the same row.
#[cacheable(key = row_key(id % 100), ttl = "1h", batch(id in ids), cache = caller.cache)]
async fn read_by_alias(caller: Caller, ids: &[u64]) -> Versions {
    select(&caller, ids).await
}

fn row_key(id: u64) -> cacheable_runtime::Key {
    key!("row:<id>")
}

async fn two_ids_can_have_one_key(site: Site) {
    for caller in [site.near(), site.far().must_not_load()] {
        assert_eq!(
            read_by_alias(caller, &[1, 101]).await,
            versions([(1, 1), (101, 1)])
        );
    }
    site.assert_holds_only(&["row:1"]);
}

#[tokio::test]
async fn two_ids_with_one_key_do_not_wait_for_each_other_in_an_outage() {
    let caller = Site::at(&test_harness::unreachable_url()).near();
    let found = caller.on_another_runtime(|caller| read_by_alias(caller, &[1, 101]));
    assert_eq!(found.await, versions([(1, 1), (101, 1)]));
}

async fn ten_thousand_ids_work(site: Site) {
    let ids: Vec<u64> = (10..10_010).collect();
    for caller in [site.near(), site.far()] {
        let found = read_many(caller, &ids).await.unwrap();
        assert!(found.keys().eq(&ids));
    }
    assert!(site.table.selects() == [ids]);
}

#[tokio::test]
async fn round_trips_do_not_grow_with_the_number_of_ids() {
    let (site, net) = Site::proxied();
    let sent = || {
        net.proxy
            .count(|sent: &Command| sent.is_lookup() || sent.script().is_some())
    };
    let commands = async |ids: Vec<u64>| {
        net.proxy.reset_counts();
        read_many_tagged(site.near(), ids.clone()).await.unwrap();
        let miss = sent();
        read_many_tagged(site.near(), ids.clone()).await.unwrap();
        let hit = sent() - miss;
        evict_many(site.near(), &ids).await;
        (miss, hit, sent() - miss - hit)
    };
    // The first use of a script sends it twice.
    commands(vec![1, 2]).await;
    let few = commands(vec![3, 4]).await;
    assert_eq!((few.1, few.2), (1, 2), "a hit; a mark and an eviction");
    assert_eq!(commands((10..410).collect()).await, few);
}

#[tokio::test]
async fn a_long_batch_goes_in_chunks() {
    let (site, net) = Site::proxied();
    let ids: Vec<u64> = (10..2_510).collect();
    read_many(site.near(), &ids).await.unwrap();
    evict_many(site.near(), &ids).await;
    let entry = site.stored("row:");
    let entries = |command: &Command| {
        let words = command
            .words
            .iter()
            .filter(|word| word.starts_with(entry.as_bytes()));
        words.collect::<BTreeSet<_>>().len()
    };
    assert_eq!(net.proxy.commands().iter().map(entries).max(), Some(1_000));
    assert_eq!(net.server.keys(), [""; 0]);
}

#[tokio::test]
async fn without_redis_the_body_gets_every_id() {
    let (site, net) = Site::proxied();
    read_many(site.near(), &[1]).await.unwrap();
    net.proxy.refuse();
    assert_eq!(
        read_many(site.near(), &[2, 1, 2]).await,
        versions([(1, 1), (2, 1)])
    );
    assert_eq!(site.table.selects()[1], [2, 1]);
}

#[tokio::test]
async fn equal_batches_share_a_load_during_an_outage() {
    const IDS: Range<u64> = 10..60;
    let site = Site::at(&unreachable_url());
    let read_all = |caller| async { read_many(caller, &Vec::from_iter(IDS)).await };
    let all = || Ok(IDS.map(|id| (id, 1)).collect());
    let first = site.near().park(read_all).await;
    let others = site.near().queue_crowd(20, read_all).await;

    assert_eq!(first.finish().await, all());
    others.all_get(all()).await;
    // The others came after the first body had begun, so they need one of their own.
    assert_eq!(site.loads(), 2);
}

#[tokio::test]
async fn a_lookup_waits_for_any_id_of_a_batch_during_an_outage() {
    let site = Site::at(&unreachable_url());
    site.table.update(2);
    let batch = site.near().park(|caller| read_many(caller, &[1, 2])).await;
    let single = site.near().on_row(2).queue(find).await;
    assert_eq!(site.loads(), 1);

    assert_eq!(batch.finish().await, versions([(1, 1), (2, 2)]));
    assert_eq!(single.await.unwrap(), Ok(Some(2)));
}

/// Row 2 does not name row 1's tag, but its entry has it, and the batch has just read its version.
#[tokio::test]
async fn a_queued_tag_eviction_hides_every_entry_that_has_the_tag() {
    let (site, net) = Site::proxied();
    let tags = [key!("rows"), key!("owner:1"), key!("owner:2")];
    let policy = tags.into_iter().fold(Policy::ttl(HOUR), Policy::tag);
    let cache = site.near().cache;
    cache.put(key!("row:2"), &1_u64, policy).await;
    net.server
        .run(&["ACL", "SETUSER", "default", "-@scripting"]);
    site.table.update(2);
    cache.evict_tag(key!("owner:1")).await;
    assert_eq!(
        read_many_tagged(site.near(), vec![1, 2]).await,
        versions([(1, 1), (2, 2)])
    );
}

#[tokio::test]
async fn a_repeated_try_gives_back_the_locks_that_the_first_took() {
    let (site, net) = Site::proxied();
    read_many(site.near(), &[7, 8]).await.unwrap();
    let granted = net.proxy.hold_reply("acquire");
    let near = site.near();
    let batch = tokio::spawn(async { read_many(near, &[1, 2]).await });
    granted.reached().await;
    let writer = site.far().on_row(2).park(put).await;
    granted.lose();
    site.near().until_waits(1).await;

    let first = soon("nobody waits for the lease", find(site.far()));
    assert_eq!(first.await, Ok(Some(1)));
    assert_eq!(writer.finish().await, Ok(2));
    assert_eq!(batch.await.unwrap(), Ok([(1, 1), (2, 2)].into()));
}
