//! Callers of a cold key cause one load.

use futures_util::future::join_all;

use crate::backend::Store;
use crate::users::{Crowd, Database, call, find, find_without_lock, no_query, row, until_waits};

on_every_backend!(
    a_hundred_callers_cause_one_load,
    callers_of_another_cache_share_the_load,
    callers_of_an_instant_body_cause_one_load,
    different_keys_never_wait_for_each_other,
    without_the_lock_nobody_waits,
    a_body_may_reach_its_own_key,
);

async fn a_hundred_callers_cause_one_load(store: Store) {
    let (cache, database) = (store.cache(), Database::slow("Ada"));
    let crowd = Crowd::of(100, &cache, || database.query());
    until_waits(&cache, 99).await;
    database.gate.open();

    crowd.all_get(row("Ada")).await;
    assert_eq!(database.queries(), 1);
    store.assert_holds_only(&["user:1"]);

    assert_eq!(find(&cache, 1, no_query()).await, row("Ada"));
    let stats = cache.stats();
    assert_eq!(
        (stats.misses, stats.loads, stats.hits, stats.errors),
        (100, 1, 1, 0)
    );
}

async fn callers_of_another_cache_share_the_load(store: Store) {
    let ([here, there], database) = (store.two_caches(), Database::slow("Ada"));
    let holder = call(&here, database.query());
    database.gate.reached().await;
    let crowd = Crowd::waiting(50, &there, no_query).await;
    database.gate.open();

    crowd.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
    store.assert_holds_only(&["user:1"]);
}

/// Here callers arrive at every stage of the load, not only while its body runs.
async fn callers_of_an_instant_body_cause_one_load(store: Store) {
    let caches = store.two_caches();
    for id in 0..20 {
        let database = Database::fast("Ada");
        let callers = caches.iter().cycle().take(10).cloned().map(|cache| {
            let query = database.query();
            tokio::spawn(async move { find(&cache, id, query).await })
        });
        for answer in join_all(callers).await {
            assert_eq!(answer.unwrap(), row("Ada"));
        }
        assert_eq!(database.queries(), 1);
    }
}

async fn different_keys_never_wait_for_each_other(store: Store) {
    let (cache, database) = (store.cache(), Database::slow("Ada"));
    let loads = join_all((0..100).map(|id| find(&cache, id, database.query())));
    let (answers, ()) = tokio::join!(loads, async {
        database.gate.reached_by(100).await;
        database.gate.open();
    });

    assert!(answers.iter().all(|answer| *answer == row("Ada")));
    assert_eq!(cache.stats().waits, 0);
}

async fn without_the_lock_nobody_waits(store: Store) {
    let (cache, database) = (store.cache(), Database::slow("Ada"));
    let loads = join_all((0..10).map(|_| find_without_lock(&cache, 1, database.query())));
    let (answers, ()) = tokio::join!(loads, async {
        database.gate.reached_by(10).await;
        database.gate.open();
    });

    assert!(answers.iter().all(|answer| *answer == row("Ada")));
    assert_eq!(find(&cache, 1, no_query()).await, row("Ada"));
    store.assert_holds_only(&["user:1"]);
}

async fn a_body_may_reach_its_own_key(store: Store) {
    let cache = store.cache();
    let outer = find(&cache, 1, async {
        let inner = find(&cache, 1, async { row("inner") }).await?;
        Ok(inner.map(|name| format!("outer and {name}")))
    });

    assert_eq!(outer.await, row("outer and inner"));
    assert_eq!(find(&cache, 1, no_query()).await, row("outer and inner"));
}
