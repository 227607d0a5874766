//! `#[cache_evict]` and the eviction methods.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cacheable_runtime::{cache_evict, cacheable, key};
use test_harness::{Answer, Caller, Failed, Site, on_each_store, read, read_tagged, write};

on_each_store!(
    evicts_after_the_body_and_before_returning,
    an_error_evicts_unless_always_is_false,
    none_evicts,
    a_false_condition_evicts_nothing,
    a_panic_evicts,
    a_dropped_call_evicts,
    a_call_that_never_started_evicts_nothing,
    takes_lists_of_keys_and_tags,
    stacked_attributes_all_apply,
    keys_and_tags_can_come_from_the_result,
    evict_all_takes_any_number_of_keys,
    constant_eviction_starves_no_reader,
);

on_each_store!(
    every_backend:
    an_eviction_removes_its_key_and_no_other,
    a_write_that_fails_after_its_commit_evicts,
);

async fn fill(site: &Site, rows: impl IntoIterator<Item = u64>) {
    for row in rows {
        read(site.far().on_row(row)).await.unwrap();
    }
}

/// Which of the rows 1 to 5 have an entry.
async fn cached_rows(site: &Site) -> Vec<u64> {
    let mut rows = Vec::new();
    for row in 1..=5 {
        rows.extend(site.far().on_row(row).cached().await.map(|_| row));
    }
    rows
}

async fn evicts_after_the_body_and_before_returning(site: Site) {
    fill(&site, [1, 2]).await;
    let writer = site.near().park(write).await;
    assert_eq!(cached_rows(&site).await, [1, 2]);
    assert_eq!(writer.finish().await, Ok(2));
    assert_eq!(cached_rows(&site).await, [2]);
}

async fn an_eviction_removes_its_key_and_no_other(site: Site) {
    for row in 1..=3 {
        assert_eq!(read(site.near().on_row(row)).await, Ok(1));
    }
    write(site.far()).await.unwrap();
    site.table.update(2);
    site.table.update(3);
    site.far().cache.evict(key!("row:2")).await;

    site.assert_holds_only(&["row:3"]);
    for (row, version) in [(1, 2), (2, 2), (3, 1)] {
        assert_eq!(read(site.near().on_row(row)).await, Ok(version));
    }
}

async fn a_write_that_fails_after_its_commit_evicts(site: Site) {
    assert_eq!(read(site.near()).await, Ok(1));
    assert_eq!(write(site.near().failing()).await, Err(Failed));
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn an_error_evicts_unless_always_is_false(site: Site) {
    #[cache_evict(key = "row:1", always = false, cache = caller.cache)]
    async fn on_success(caller: Caller) -> Answer {
        caller.update().await
    }
    fill(&site, [1]).await;
    assert_eq!(on_success(site.near().failing()).await, Err(Failed));
    site.near().cache.flush().await.unwrap();
    assert_eq!(site.far().cached().await, Some(1));

    assert_eq!(write(site.near().failing()).await, Err(Failed));
    assert_eq!(read(site.near()).await, Ok(3));
    assert_eq!(read(site.far()).await, Ok(3));
}

async fn none_evicts(site: Site) {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    async fn delete(caller: Caller) -> Option<u64> {
        None
    }
    fill(&site, [1]).await;
    delete(site.near()).await;
    assert_eq!(site.far().cached().await, None);
}

async fn a_false_condition_evicts_nothing(site: Site) {
    #[cache_evict(key = "row:<caller.id>", condition = caller.id == 2, cache = caller.cache)]
    async fn write_if(caller: Caller) -> Answer {
        caller.update().await
    }
    fill(&site, 1..=3).await;
    assert_eq!(write_if(site.near()).await, Ok(2));
    assert_eq!(write_if(site.near().on_row(2)).await, Ok(2));
    site.near().on_row(3).park(write_if).await.cancel().await;
    site.near().cache.flush().await.unwrap();
    assert_eq!(cached_rows(&site).await, [1, 3]);
}

#[cache_evict(key = ["row:1", "row:2"], tag = ["others", "rows"], cache = caller.cache)]
async fn write_lists(caller: Caller) -> Answer {
    caller.update().await
}

/// Leaves entries for the rows 1 to 4, of which `write_lists` spares only the last.
async fn fill_for_lists(site: &Site) {
    fill(site, [1, 2, 4]).await;
    read_tagged(site.far().on_row(3)).await.unwrap();
}

async fn takes_lists_of_keys_and_tags(site: Site) {
    fill_for_lists(&site).await;
    write_lists(site.near()).await.unwrap();
    assert_eq!(cached_rows(&site).await, [4]);
}

async fn a_panic_evicts(site: Site) {
    fill_for_lists(&site).await;
    let outcome = tokio::spawn(write_lists(site.near().panicking())).await;
    assert!(outcome.unwrap_err().is_panic());
    site.near().cache.flush().await.unwrap();
    assert_eq!(cached_rows(&site).await, [4]);
}

async fn a_dropped_call_evicts(site: Site) {
    fill_for_lists(&site).await;
    site.near().park(write_lists).await.cancel().await;
    site.near().cache.flush().await.unwrap();
    assert_eq!(cached_rows(&site).await, [4]);
}

async fn a_call_that_never_started_evicts_nothing(site: Site) {
    fill(&site, [1]).await;
    drop(write(site.near()));
    site.near().cache.flush().await.unwrap();
    assert_eq!(site.far().cached().await, Some(1));
}

async fn stacked_attributes_all_apply(site: Site) {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    #[cache_evict(key = "row:2", always = false, cache = caller.cache)]
    async fn stacked(caller: Caller) -> Answer {
        caller.update().await
    }
    fill(&site, 1..=3).await;
    stacked(site.near()).await.unwrap();
    assert_eq!(cached_rows(&site).await, [3]);

    fill(&site, 1..=3).await;
    stacked(site.near().failing()).await.unwrap_err();
    site.near().cache.flush().await.unwrap();
    assert_eq!(cached_rows(&site).await, [2, 3]);
}

async fn keys_and_tags_can_come_from_the_result(site: Site) {
    struct Deleted {
        id: u64,
        table: &'static str,
    }
    #[cacheable(key = "row:4", ttl = "1h", tags = ["table:rows"], cache = caller.cache)]
    async fn read_fourth(caller: Caller) -> Answer {
        caller.select().await
    }
    #[cache_evict(key = ["row:<caller.id>", "row:<result.id>"], tag = "table:<result.table>",
        cache = caller.cache)]
    async fn delete(caller: Caller, found: Option<u64>) -> Result<Option<Deleted>, Failed> {
        Ok(found.map(|id| Deleted { id, table: "rows" }))
    }
    fill(&site, [1, 2, 3, 5]).await;
    read_fourth(site.far()).await.unwrap();

    delete(site.near(), None).await.unwrap();
    assert_eq!(cached_rows(&site).await, [2, 3, 4, 5]);
    delete(site.near().on_row(2), Some(3)).await.unwrap();
    assert_eq!(cached_rows(&site).await, [5]);
}

async fn evict_all_takes_any_number_of_keys(site: Site) {
    fill(&site, 1..=5).await;
    let cache = site.near().cache;
    cache.evict_all(Vec::<cacheable_runtime::Key>::new()).await;
    cache.evict_all([key!("row:1"), key!("row:1")]).await;
    assert_eq!(cached_rows(&site).await, [2, 3, 4, 5]);
    cache
        .evict_all((4..1200).rev().map(|id| key!("row:<id>")))
        .await;
    assert_eq!(cached_rows(&site).await, [2, 3]);
}

/// Readers come ten times as fast as loads end, and every load is voided. Time is counted in
/// loads that ran one after another, so a queue shows whatever the machine's speed.
async fn constant_eviction_starves_no_reader(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", cache = caller.cache)]
    async fn read_in_vain(caller: Caller, writer: Caller, rounds: Arc<AtomicUsize>) -> Answer {
        let round = rounds.load(SeqCst) + 1;
        let answer = caller.select().await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        write(writer).await?;
        rounds.fetch_max(round, SeqCst);
        answer
    }
    let rounds = Arc::new(AtomicUsize::new(0));
    let mut readers = Vec::new();
    for caller in [site.near(), site.far()].into_iter().cycle().take(300) {
        let (writer, rounds) = (site.far(), rounds.clone());
        readers.push(tokio::spawn(async move {
            let arrival = rounds.load(SeqCst);
            read_in_vain(caller, writer, rounds.clone()).await.unwrap();
            rounds.load(SeqCst) - arrival
        }));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    for reader in readers {
        let waited = reader.await.unwrap();
        assert!(waited <= 20, "a reader waited for {waited} loads in a row");
    }
    assert_eq!(site.far().cached().await, None);
    assert_eq!(site.far().cache.stats().queued_evictions, 0);
}
