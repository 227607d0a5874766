//! Batches whose rows do not match their ids one for one.

use std::collections::HashMap;

use cacheable_runtime::{Cache, Policy, cache_put, cacheable, key};
use serde::{Deserialize, Serialize};
use test_harness::{Caller, Failed, HOUR, Site, on_each_store};
use test_support::Logs;
use tracing::Level;

on_each_store!(
    groups_come_in_the_order_of_the_ids_and_are_shared_with_single_lookups,
    a_put_stores_groups_and_keeps_its_order,
    differing_rows_are_all_returned_and_not_stored,
    every_row_is_returned_and_none_is_stored_if_one_was_not_asked_for,
);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    order: u64,
    item: u64,
}

/// Order `n` has `n` lines, which the database interleaves.
fn select(caller: &Caller, orders: &[u64]) -> Vec<Line> {
    caller.table.select(orders);
    let lines = (0..9).flat_map(|item| orders.iter().map(move |&order| Line { order, item }));
    lines.filter(|line| line.item < line.order).collect()
}

fn lines<const N: usize>(pairs: [(u64, u64); N]) -> [Line; N] {
    pairs.map(|(order, item)| Line { order, item })
}

#[cacheable(key = "lines:<id>", ttl = "1h", batch(id in ids, group_by = |line| line.order), cache = caller.cache)]
async fn grouped(caller: Caller, ids: &[u64]) -> Vec<Line> {
    select(&caller, ids)
}

#[cacheable(key = "lines:<id>", ttl = "1h", cache = caller.cache)]
async fn of_one_order(caller: Caller, id: u64) -> Vec<Line> {
    select(&caller, &[id])
}

async fn groups_come_in_the_order_of_the_ids_and_are_shared_with_single_lookups(site: Site) {
    of_one_order(site.far(), 1).await;
    let expected = lines([(3, 0), (3, 1), (3, 2), (1, 0), (2, 0), (2, 1)]);
    for _ in ["miss", "hit"] {
        assert_eq!(grouped(site.near(), &[3, 0, 1, 2, 3]).await, expected);
    }
    assert_eq!(of_one_order(site.far(), 0).await, []);
    assert_eq!(of_one_order(site.far(), 2).await, lines([(2, 0), (2, 1)]));
    assert_eq!(site.table.selects(), [&[1][..], &[3, 0, 2]]);

    let uncached = Caller::new(Cache::disabled(), site.table.clone());
    assert_eq!(grouped(uncached, &[3, 0, 1, 2]).await, expected);
}

async fn a_put_stores_groups_and_keeps_its_order(site: Site) {
    #[cache_put(key = "lines:<id>", ttl = "1h", batch(id in ids, group_by = |line| line.order), cache = caller.cache)]
    async fn rewrite(caller: Caller, ids: &[u64]) -> Vec<Line> {
        lines([(2, 7), (1, 7), (2, 8)]).into()
    }
    grouped(site.near(), &[1, 2, 3]).await;
    assert_eq!(
        rewrite(site.far(), &[1, 2, 3]).await,
        lines([(2, 7), (1, 7), (2, 8)])
    );
    assert_eq!(
        grouped(site.near(), &[1, 2, 3]).await[..3],
        lines([(1, 7), (2, 7), (2, 8)])
    );
    assert_eq!(site.table.selects()[1..], [[3]]);
}

async fn differing_rows_are_all_returned_and_not_stored(site: Site) {
    #[cacheable(key = "line:<id>", ttl = "1h", batch(id in ids, by = |line| line.order), cache = caller.cache)]
    async fn ungrouped(caller: Caller, ids: &[u64]) -> Vec<Line> {
        let repeated = ids.contains(&1).then_some(Line { order: 1, item: 0 });
        select(&caller, ids).into_iter().chain(repeated).collect()
    }
    let (logs, uncached) = (
        Logs::capture(),
        Caller::new(Cache::disabled(), site.table.clone()),
    );
    for caller in [site.near(), site.near(), uncached] {
        assert_eq!(
            ungrouped(caller, &[2, 1]).await,
            lines([(2, 0), (2, 1), (1, 0)])
        );
    }
    assert_eq!(site.table.selects()[1], [2]);
    assert_eq!(logs.count_on_this_thread(Level::ERROR, "group_by"), 1);
}

async fn every_row_is_returned_and_none_is_stored_if_one_was_not_asked_for(site: Site) {
    fn respelt(name: &str) -> String {
        name.trim().to_lowercase().replace("jose", "josé")
    }
    #[cacheable(key = "tag:<name>", ttl = "1h", batch(name in names), cache = cache)]
    async fn many(cache: &Cache, names: &[&str]) -> HashMap<String, u32> {
        let found = names.iter().filter(|name| **name != "gone");
        found.map(|name| (respelt(name), 1)).collect()
    }
    #[cacheable(key = "tags:<name>", ttl = "1h", batch(name in names, group_by = |row| row.clone()), cache = cache)]
    async fn groups(cache: &Cache, names: &[&str]) -> Vec<String> {
        names.iter().map(|name| respelt(name)).collect()
    }
    let (logs, cache) = (Logs::capture(), site.near().cache);
    for _ in 0..2 {
        let found = many(&cache, &["Rust ", "go", "gone"]).await;
        assert_eq!(found, [("rust".into(), 1), ("go".into(), 1)].into());
        assert_eq!(groups(&cache, &["jose", "go"]).await, ["go", "josé"]);
    }
    cache.flush().await.unwrap();
    site.assert_holds_only(&[""; 0]);
    assert_eq!(cache.stats().hits, 0);
    assert_eq!(logs.count_on_this_thread(Level::WARN, "not given"), 2);
}

#[tokio::test]
async fn a_row_that_is_cached_and_given_again_is_returned_once() {
    #[cacheable(key = "line:<id>", ttl = 60, batch(id in ids, by = |line| line.order), skip(item))]
    async fn up_to_the_last(ids: &[u64], item: u64) -> Vec<Line> {
        let orders = 1..=ids[ids.len() - 1];
        orders.map(|order| Line { order, item }).collect()
    }
    let cache = Cache::memory();
    cache.scope(up_to_the_last(&[1], 7)).await;
    let found = cache.scope(up_to_the_last(&[1, 3], 8)).await;
    assert_eq!(found, lines([(1, 8), (3, 8), (2, 8)]));
}

#[tokio::test]
async fn ids_that_are_spelt_alike_are_two_ids() {
    #[cacheable(key = "name:<name>", ttl = 60, batch(name in names, by = |row| row.clone()))]
    async fn read(names: &[&str]) -> Vec<String> {
        Vec::from_iter(names.contains(&"rust").then(|| "rust".to_owned()))
    }
    let cache = Cache::memory();
    for _ in 0..2 {
        assert_eq!(cache.scope(read(&["Rust", "rust"])).await, ["rust"]);
    }
    assert_eq!((cache.stats().hits, cache.stats().errors), (2, 0));
}

#[tokio::test]
async fn a_row_s_id_may_be_of_another_type() {
    #[cacheable(key = "a:<id>", ttl = 60, batch(id in ids))]
    async fn borrowed(ids: &[&u64]) -> Vec<(u64, bool)> {
        ids.iter().map(|id| (**id, true)).collect()
    }
    #[cacheable(key = "b:<id>", ttl = 60, batch(id in ids, by = |line| line.order))]
    async fn widened(ids: Vec<u32>) -> Vec<Line> {
        ids.iter()
            .map(|&id| Line {
                order: id.into(),
                item: 0,
            })
            .collect()
    }
    #[cacheable(key = "c:<id>", ttl = 60, batch(id in ids, by = |text| text.parse().unwrap()))]
    async fn inferred(ids: &[u8]) -> Vec<String> {
        ids.iter().map(u8::to_string).collect()
    }
    let cache = Cache::memory();
    for _ in ["miss", "hit"] {
        let calls = async {
            (
                borrowed(&[&1]).await,
                widened(vec![2]).await,
                inferred(&[3]).await,
            )
        };
        assert_eq!(
            cache.scope(calls).await,
            (vec![(1, true)], lines([(2, 0)]).into(), vec!["3".into()])
        );
    }
    assert_eq!(cache.stats().hits, 3);
}

#[tokio::test]
async fn no_id_is_stored_whose_rows_may_be_under_another_spelling() {
    /// The table has one row for "rust", and two for "bob" that are spelt differently.
    fn select(names: &[&str]) -> Vec<String> {
        let is_named = |row: &&str| names.iter().any(|name| name.eq_ignore_ascii_case(row));
        ["rust", "Bob", "bob"]
            .into_iter()
            .filter(is_named)
            .map(Into::into)
            .collect()
    }
    #[cacheable(key = "name:<name>", ttl = 60, batch(name in names, group_by = |row| row.clone()))]
    async fn read(names: &[&str]) -> Vec<String> {
        select(names)
    }
    #[cache_put(key = "name:<name>", ttl = 60, batch(name in names, group_by = |row| row.clone()))]
    async fn put(names: &[&str]) -> Vec<String> {
        select(names)
    }
    let site = Site::redis();
    let cache = site.near().cache;
    assert_eq!(cache.scope(read(&["Bob"])).await, ["Bob", "bob"]);
    assert_eq!(cache.scope(put(&["Bob"])).await, ["Bob", "bob"]);
    assert_eq!(cache.scope(read(&["Rust", "gone"])).await, ["rust"]);
    cache.flush().await.unwrap();
    site.assert_holds_only(&[""; 0]);
}

#[tokio::test]
async fn rows_that_differ_only_in_order_differ() {
    let (cache, policy) = (Cache::memory(), Policy::ttl(HOUR));
    let rows = [(1, vec![3, 4]), (1, vec![4, 3])];
    let load = async |_| Ok::<Vec<_>, Failed>(rows.to_vec());
    assert_eq!(
        cache
            .get_or_load_many(&[1], |id| key!("route:<id>"), policy, load)
            .await
            .unwrap(),
        rows
    );
}

#[tokio::test]
async fn none_in_place_of_a_collection_loses_no_cached_row_and_stores_nothing() {
    #[cacheable(key = "odd:<id>", ttl = 60, batch(id in ids))]
    async fn odd(ids: &[u8]) -> Option<Vec<(u8, bool)>> {
        let rows = Vec::from_iter(ids.iter().filter(|id| *id % 2 == 1).map(|id| (*id, true)));
        (!rows.is_empty()).then_some(rows)
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    assert_eq!(cache.scope(odd(&[1])).await, Some(vec![(1, true)]));
    for _ in 0..2 {
        assert_eq!(cache.scope(odd(&[1, 2])).await, Some(vec![(1, true)]));
        assert_eq!(cache.scope(odd(&[2])).await, None);
    }
    assert_eq!(
        logs.count_on_this_thread(Level::ERROR, "empty collection"),
        1
    );
    assert_eq!(cache.stats().errors, 4);
}
