//! `batch` together with `stale` and `local`, on `#[cache_put]`, and as `get_or_load_many`.

use std::collections::BTreeMap;
use std::time::Duration;

use cacheable_runtime::{Policy, cache_put, cacheable, in_transaction, key};
use serde::{Deserialize, Serialize};
use test_harness::{Caller, Failed, HOUR, Site, on_each_store, read, write};
use test_support::eventually;

use super::batch::{Versions, read_many, select, versions};
use super::stale::life;

on_each_store!(
    one_batch_refreshes_and_the_others_get_the_old_values,
    a_batch_refreshes_only_what_nobody_else_does,
    a_failed_refresh_gives_the_old_values_only_if_every_id_has_one,
    a_value_evicted_during_a_failed_refresh_is_not_served,
    a_row_that_is_gone_is_not_served_stale,
    a_put_stores_each_value_and_returns_what_its_body_did,
    a_put_evicts_the_ids_without_exactly_one_value,
    an_overlapping_write_voids_only_its_id_of_a_put,
    a_put_voids_the_running_loads_of_its_ids,
    a_put_that_is_cut_short_evicts_every_id,
    the_method_shares_the_attributes_entries,
);
on_each_store!(subscribed: copies_answer_a_batch_and_follow_writes, the_methods_keep_copies_of_values_that_are_not_clone);

#[cacheable(key = "row:<id>", ttl = |version| life(*version), null_ttl = 0, stale = "1h", batch(id in ids),
    cache = caller.cache)]
async fn read_stale(caller: Caller, ids: &[u64]) -> Versions {
    select(&caller, ids).await
}

/// Leaves version 1 of each row past its `ttl`, while the table has version 2.
async fn leave_stale_entries(site: &Site, ids: &[u64]) {
    read_stale(site.near(), ids).await.unwrap();
    for id in ids {
        site.table.update(*id);
        let row = site.near().on_row(*id);
        eventually("the entry is stale", async || row.cached().await.is_none()).await;
    }
}

async fn one_batch_refreshes_and_the_others_get_the_old_values(site: Site) {
    leave_stale_entries(&site, &[1, 2]).await;
    let refresh = site.near().park(|caller| read_stale(caller, &[1, 2])).await;
    for caller in [site.near(), site.far()] {
        assert_eq!(
            read_stale(caller.must_not_load(), &[2, 1]).await,
            versions([(1, 1), (2, 1)])
        );
    }
    assert_eq!(refresh.finish().await, versions([(1, 2), (2, 2)]));
    assert_eq!(
        read_stale(site.far().must_not_load(), &[1, 2]).await,
        versions([(1, 2), (2, 2)])
    );
}

async fn a_batch_refreshes_only_what_nobody_else_does(site: Site) {
    leave_stale_entries(&site, &[1, 2]).await;
    let _refresh = site.near().park(|caller| read_stale(caller, &[1])).await;
    assert_eq!(
        read_stale(site.far(), &[1, 2, 3]).await,
        versions([(1, 1), (2, 2), (3, 1)])
    );
    assert_eq!(site.table.selects()[2], [2, 3]);
    assert_eq!(site.far().cache.stats().stale_hits, 1);
}

async fn a_failed_refresh_gives_the_old_values_only_if_every_id_has_one(site: Site) {
    leave_stale_entries(&site, &[1, 2, 3]).await;
    assert_eq!(
        read_stale(site.near().failing(), &[1, 2]).await,
        versions([(1, 1), (2, 1)])
    );
    assert_eq!(
        read_stale(site.near().failing(), &[3, 4]).await,
        Err(Failed)
    );
    site.near().cache.flush().await.unwrap();
    // The stale ids cool down, and the missing one is free at once.
    assert_eq!(
        read_stale(site.far(), &[1, 3, 4]).await,
        versions([(1, 1), (3, 1), (4, 1)])
    );
    assert_eq!(site.table.selects()[3], [4]);
}

async fn a_value_evicted_during_a_failed_refresh_is_not_served(site: Site) {
    leave_stale_entries(&site, &[1, 2]).await;
    let refresh = site
        .near()
        .failing()
        .park(|caller| read_stale(caller, &[1, 2]))
        .await;
    write(site.far().on_row(2)).await.unwrap();
    assert_eq!(refresh.finish().await, Err(Failed));
}

async fn a_row_that_is_gone_is_not_served_stale(site: Site) {
    let (cache, policy) = (
        site.near().cache,
        Policy::ttl(Duration::from_millis(1)).stale(HOUR),
    );
    cache.put(key!("row:9"), &1_u64, policy).await;
    leave_stale_entries(&site, &[1]).await;
    assert_eq!(read_stale(site.near(), &[1, 9]).await, versions([(1, 2)]));
    assert_eq!(read_stale(site.far().failing(), &[9]).await, Err(Failed));
}

async fn copies_answer_a_batch_and_follow_writes(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", local = true, batch(id in ids), cache = caller.cache)]
    async fn read_local(caller: Caller, ids: &[u64]) -> Versions {
        select(&caller, ids).await
    }
    let read_all = || read_local(site.near(), &[1, 2, 9]);
    eventually("every id is a local hit", async || {
        let before = site.near().cache.stats().local_hits;
        assert_eq!(read_all().await, versions([(1, 1), (2, 1)]));
        site.near().cache.stats().local_hits == before + 3
    })
    .await;
    write(site.near()).await.unwrap();
    assert_eq!(read_all().await, versions([(1, 2), (2, 1)]));
    write(site.far().on_row(2)).await.unwrap();
    eventually("the copy follows", async || {
        read_all().await == versions([(1, 2), (2, 2)])
    })
    .await;
    assert_eq!(site.table.selects(), [vec![1, 2, 9], vec![1], vec![2]]);
}

/// Updates the rows `written`, whatever `ids` says, and returns them in that order.
#[cache_put(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
async fn put_many(caller: Caller, ids: &[u64], written: &[u64]) -> Result<Vec<(u64, u64)>, Failed> {
    caller
        .query(|table| written.iter().map(|id| (*id, table.update(*id))).collect())
        .await
}

async fn a_put_stores_each_value_and_returns_what_its_body_did(site: Site) {
    assert_eq!(
        put_many(site.near(), &[1, 2], &[2, 1]).await,
        Ok(vec![(2, 2), (1, 2)])
    );
    assert_eq!(
        read_many(site.far().must_not_load(), &[1, 2]).await,
        versions([(1, 2), (2, 2)])
    );
    site.assert_holds_only(&["row:1", "row:2"]);

    // A row that was not asked for may be one of theirs, respelt.
    assert_eq!(
        put_many(site.near(), &[1, 2], &[2, 7, 1]).await,
        Ok(vec![(2, 3), (7, 2), (1, 3)])
    );
    site.assert_holds_only(&[""; 0]);
}

async fn a_put_evicts_the_ids_without_exactly_one_value(site: Site) {
    read_many(site.far(), &[1, 2, 3]).await.unwrap();
    assert_eq!(
        put_many(site.near(), &[1, 2, 3], &[1, 2, 2]).await,
        Ok(vec![(1, 2), (2, 2), (2, 3)])
    );
    assert_eq!(
        read_many(site.far(), &[1, 2, 3]).await,
        versions([(1, 2), (2, 3), (3, 1)])
    );
    assert_eq!(site.table.selects()[1], [2, 3]);
}

async fn an_overlapping_write_voids_only_its_id_of_a_put(site: Site) {
    let older = site
        .near()
        .park(|caller| put_many(caller, &[1, 2], &[1, 2]))
        .await;
    write(site.far().on_row(2)).await.unwrap();
    older.finish().await.unwrap();
    assert_eq!(
        read_many(site.far(), &[1, 2]).await,
        versions([(1, 2), (2, 3)])
    );
    assert_eq!(site.table.selects(), [[2]]);
}

async fn a_put_voids_the_running_loads_of_its_ids(site: Site) {
    let slow = site.far().on_row(2).park(read).await;
    put_many(site.near(), &[1, 2], &[1, 2]).await.unwrap();
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(site.far().on_row(2).cached().await, Some(2));
}

async fn a_put_that_is_cut_short_evicts_every_id(site: Site) {
    read_many(site.far(), &[1, 2]).await.unwrap();
    site.near()
        .park(|caller| put_many(caller, &[1, 2], &[1, 2]))
        .await
        .cancel()
        .await;
    site.near().cache.flush().await.unwrap();
    assert_eq!(
        read_many(site.far(), &[1, 2]).await,
        versions([(1, 2), (2, 2)])
    );

    in_transaction(put_many(site.near(), &[1, 2], &[1, 2]))
        .await
        .unwrap();
    site.assert_is_empty();
    assert_eq!(
        read_many(site.far(), &[1, 2]).await,
        versions([(1, 3), (2, 3)])
    );
}

async fn the_method_shares_the_attributes_entries(site: Site) {
    let near = site.near();
    read(site.far().on_row(2)).await.unwrap();
    let load = async |ids: Vec<u64>| select(&near, &ids).await;
    let found =
        near.cache
            .get_or_load_many(&[3, 2, 9], |id| key!("row:<id>"), Policy::ttl(HOUR), load);
    assert_eq!(found.await, versions([(2, 1), (3, 1)]));
    assert_eq!(read_many(site.far(), &[3, 9]).await, versions([(3, 1)]));
    assert_eq!(site.table.selects(), [vec![2], vec![3, 9]]);
}

async fn the_methods_keep_copies_of_values_that_are_not_clone(site: Site) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Version(u64);

    let (near, policy) = (site.near(), Policy::ttl(HOUR).local(Duration::MAX));
    let load = async || near.select().await.map(Version);
    let one = || near.cache.get_or_load(near.key(), policy.clone(), load);
    let load_many = async |_| Ok::<_, Failed>(BTreeMap::from([(1, load().await?)]));
    let many = || {
        near.cache
            .get_or_load_many(&[1], |id| key!("row:<id>"), policy.clone(), load_many)
    };
    eventually("both are local hits", async || {
        let before = near.cache.stats().local_hits;
        assert_eq!(one().await, Ok(Version(1)));
        assert_eq!(many().await.unwrap()[&1], Version(1));
        near.cache.stats().local_hits == before + 2
    })
    .await;
    write(site.near()).await.unwrap();
    assert_eq!((one().await, site.loads()), (Ok(Version(2)), 2));
}
