//! An eviction removes the entry, and voids a load that is under way.

use cacheable_runtime::{Cache, cache_evict, key};
use test_support::eventually;
use tokio::task::JoinHandle;

use crate::backend::Store;
use crate::users::{Crowd, Database, Failure, Row, call, find, find_without_lock, no_query, row};

on_every_backend!(
    an_eviction_removes_its_key_and_no_other,
    a_failed_write_evicts_nothing,
    an_overtaken_load_is_not_stored,
    an_overtaken_load_without_the_lock_is_not_stored,
    a_caller_after_the_eviction_does_not_get_the_old_row,
    waiters_get_an_answer_when_their_load_is_voided,
);

#[cache_evict(key = "user:<id>", cache = cache)]
async fn rename(cache: &Cache, database: &Database, id: u64, name: &str) -> Result<(), Failure> {
    if name.is_empty() {
        return Err(Failure::Database);
    }
    database.update(name);
    Ok(())
}

async fn an_eviction_removes_its_key_and_no_other(store: Store) {
    let ([reader, writer], database) = (store.two_caches(), Database::fast("old"));
    for id in 1..=3 {
        assert_eq!(find(&reader, id, database.query()).await, row("old"));
    }
    rename(&writer, &database, 1, "new").await.unwrap();
    writer.evict(key!("user:2")).await;

    store.assert_holds_only(&["user:3"]);
    for (id, name) in [(1, "new"), (2, "new"), (3, "old")] {
        assert_eq!(find(&reader, id, database.query()).await, row(name));
    }
}

async fn a_failed_write_evicts_nothing(store: Store) {
    let (cache, database) = (store.cache(), Database::fast("old"));
    assert_eq!(find(&cache, 1, database.query()).await, row("old"));
    assert_eq!(
        rename(&cache, &database, 1, "").await,
        Err(Failure::Database)
    );
    assert_eq!(find(&cache, 1, no_query()).await, row("old"));
}

async fn an_overtaken_load_is_not_stored(store: Store) {
    overtake_a_load(store, |cache, database| call(&cache, database.query())).await;
}

async fn an_overtaken_load_without_the_lock_is_not_stored(store: Store) {
    overtake_a_load(store, |cache, database| {
        tokio::spawn(async move { find_without_lock(&cache, 1, database.query()).await })
    })
    .await;
}

async fn overtake_a_load(store: Store, load: impl Fn(Cache, Database) -> JoinHandle<Row>) {
    let ([reader, writer], database) = (store.two_caches(), Database::slow("old"));
    let overtaken = load(reader.clone(), database.clone());
    database.gate.reached().await;
    rename(&writer, &database, 1, "new").await.unwrap();
    database.gate.open();

    assert_eq!(overtaken.await.unwrap(), row("old"));
    assert_eq!(reader.stats().refused_commits, 1);
    store.assert_is_empty();
    assert_eq!(load(reader, database).await.unwrap(), row("new"));
}

async fn a_caller_after_the_eviction_does_not_get_the_old_row(store: Store) {
    let ([reader, writer], database) = (store.two_caches(), Database::slow("old"));
    let overtaken = call(&reader, database.query());
    database.gate.reached().await;
    rename(&writer, &database, 1, "new").await.unwrap();
    let updated = Database::slow("new");
    let latecomers = Crowd::of(10, &reader, || updated.query());
    eventually("all have missed", async || reader.stats().misses == 11).await;
    database.gate.open();
    assert_eq!(overtaken.await.unwrap(), row("old"));
    updated.gate.open();

    latecomers.all_get(row("new")).await;
    assert_eq!(find(&writer, 1, no_query()).await, row("new"));
}

/// They need not wait for the voided load to end.
async fn waiters_get_an_answer_when_their_load_is_voided(store: Store) {
    let ([here, there], database) = (store.two_caches(), Database::slow("old"));
    let overtaken = call(&here, database.query());
    database.gate.reached().await;
    let waiters = Crowd::waiting(10, &there, || async { row("new") }).await;
    rename(&here, &database, 1, "new").await.unwrap();

    waiters.all_get(row("new")).await;
    database.gate.open();
    assert_eq!(overtaken.await.unwrap(), row("old"));
    assert_eq!(find(&here, 1, no_query()).await, row("new"));
}
