//! `refresh`: a call that loads whatever is cached, and stores as a put does.

use std::collections::HashMap;
use std::time::Duration;

use cacheable_runtime::{ErrorKind, cacheable, in_transaction, key};
use test_harness::{
    Answer, Caller, Failed, Failure, Site, on_each_store, read, unreachable_url, write,
};
use test_support::eventually;

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", refresh = force, unless = |row| *row == 9, local = true, cache = caller.cache)]
async fn row(caller: Caller, force: bool) -> Answer {
    caller.select().await
}

async fn reload(caller: Caller) -> Answer {
    row(caller, true).await
}

on_each_store!(
    it_replaces_the_entry,
    it_voids_a_running_load,
    a_write_voids_it,
    a_failure_leaves_the_entry,
    a_value_that_is_not_stored_still_removes_the_old_one,
    a_batch_reloads_every_id,
);
on_each_store!(subscribed: it_reaches_the_copies_of_other_processes);

async fn it_replaces_the_entry(site: Site) {
    assert_eq!(row(site.near(), false).await, Ok(1));
    site.table.update(1);
    assert_eq!(row(site.near(), false).await, Ok(1));
    assert_eq!(reload(site.near()).await, Ok(2));
    assert_eq!(row(site.near().must_not_load(), false).await, Ok(2));
    assert_eq!(read(site.far().must_not_load()).await, Ok(2));
    site.assert_holds_only(&["row:1"]);
}

async fn it_voids_a_running_load(site: Site) {
    let slow = site.near().park(read).await;
    site.table.update(1);
    assert_eq!(reload(site.far()).await, Ok(2));
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(site.near().cached().await, Some(2));
}

async fn a_write_voids_it(site: Site) {
    let slow = site.near().park(reload).await;
    write(site.far()).await.unwrap();
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(row(site.near(), false).await, Ok(2));
}

async fn a_failure_leaves_the_entry(site: Site) {
    read(site.near()).await.unwrap();
    for failure in Failure::ALL {
        let failing = site.near().park_to_fail(failure, reload).await;
        assert_eq!(read(site.far().must_not_load()).await, Ok(1));
        failing.fail().await;
        site.near().cache.flush().await.unwrap();
        assert_eq!(site.far().cached().await, Some(1), "{failure:?}");
    }
    site.assert_holds_only(&["row:1"]);
}

async fn a_value_that_is_not_stored_still_removes_the_old_one(site: Site) {
    read(site.near()).await.unwrap();
    while site.table.update(1) < 9 {}
    assert_eq!(reload(site.near()).await, Ok(9));
    assert_eq!(site.far().cached().await, None);

    read(site.near()).await.unwrap();
    site.table.update(1);
    in_transaction(async {
        assert_eq!(reload(site.near()).await, Ok(10));
        assert_eq!(tokio::spawn(read(site.far())).await.unwrap(), Ok(9));
    })
    .await;
    assert_eq!(site.far().cached().await, None);
}

async fn a_batch_reloads_every_id(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", refresh = true, batch(id in ids), cache = caller.cache, skip(caller))]
    async fn reload_all(caller: Caller, ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter().copied().zip(caller.table.select(ids)).collect()
    }

    read(site.near()).await.unwrap();
    site.table.update(1);
    assert_eq!(
        reload_all(site.near(), &[1, 2]).await,
        [(1, 2), (2, 1)].into()
    );
    assert_eq!(
        (
            site.far().cached().await,
            site.far().on_row(2).cached().await
        ),
        (Some(2), Some(1))
    );
}

async fn it_reaches_the_copies_of_other_processes(site: Site) {
    #[cacheable(key = "kept:<caller.id>", ttl = "1h", refresh = force, local = "only", spawn = true, cache = caller.cache)]
    async fn kept(caller: Caller, force: bool) -> Answer {
        caller.select().await
    }

    assert_eq!(
        (row(site.far(), false).await, kept(site.far(), false).await),
        (Ok(1), Ok(1))
    );
    site.table.update(1);
    let refresh = site.near().park_early(|caller| kept(caller, true)).await;
    assert_eq!(kept(site.far().must_not_load(), false).await, Ok(1));
    assert_eq!(
        (reload(site.near()).await, refresh.finish().await),
        (Ok(2), Ok(2))
    );
    eventually("the copies go", async || {
        (row(site.far(), false).await, kept(site.far(), false).await) == (Ok(2), Ok(2))
    })
    .await;
}

#[tokio::test]
async fn it_queues_under_max_loads_and_holds_no_lock_meanwhile() {
    let site = Site::redis().configured(|cache| cache.max_loads(1));
    let running = site.near().on_row(2).park(read).await;
    let queued = tokio::spawn(reload(site.near()));
    eventually("it queues", async || {
        site.near().cache.stats().queued_callers == 1
    })
    .await;
    assert_eq!(read(site.far()).await, Ok(1));
    site.table.update(1);
    running.finish().await.unwrap();
    assert_eq!(queued.await.unwrap(), Ok(2));
    assert_eq!(site.far().cached().await, Some(2));
}

#[tokio::test]
async fn in_an_outage_it_runs_the_body_or_its_fallback() {
    #[cacheable(key = key!("row:<caller.id>"), ttl = Duration::from_secs(9), refresh = true, cache = caller.cache,
        on_unavailable = |error| { assert_eq!(error.kind(), ErrorKind::Unavailable); Err(Failed) })]
    async fn costly(caller: Caller) -> Answer {
        caller.select().await
    }

    let site = Site::at(&unreachable_url());
    assert_eq!(costly(site.near().must_not_load()).await, Err(Failed));
    assert_eq!(reload(site.near()).await, Ok(1));
    assert_eq!(site.near().cache.stats().queued_evictions, 1);
}
