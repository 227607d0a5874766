//! `wait` and `on_timeout`.

use cacheable_runtime::{Cache, ErrorKind, cacheable};
use futures_util::future::join_all;

use crate::backend::Store;
use crate::users::{Database, Failure, Row, call, find, no_query, row};

on_every_backend!(
    waiters_get_the_error_while_the_one_load_goes_on,
    without_on_timeout_a_waiter_loads_for_itself,
);

#[cacheable(
    key = "user:<id>",
    ttl = 300,
    wait = "20ms",
    on_timeout = |error| Err(Failure::Cache(error.kind())),
    cache = cache,
)]
async fn find_or_give_up(cache: &Cache, id: u64, query: impl Future<Output = Row>) -> Row {
    query.await
}

#[cacheable(key = "user:<id>", ttl = 300, wait = "20ms", cache = cache)]
async fn find_impatiently(cache: &Cache, id: u64, query: impl Future<Output = Row>) -> Row {
    query.await
}

async fn waiters_get_the_error_while_the_one_load_goes_on(store: Store) {
    let (caches, database) = (store.two_caches(), Database::slow("Ada"));
    let holder = find_or_give_up(&caches[0], 1, database.query());
    let (loaded, answers) = tokio::join!(holder, async {
        database.gate.reached().await;
        let waiters = caches.iter().cycle().take(20);
        let answers = join_all(waiters.map(|cache| find_or_give_up(cache, 1, no_query()))).await;
        database.gate.open();
        answers
    });

    for answer in answers {
        assert_eq!(answer, Err(Failure::Cache(ErrorKind::WaitTimeout)));
    }
    assert_eq!(
        loaded,
        row("Ada"),
        "the limit is not on the caller's own load"
    );
    assert_eq!(find_or_give_up(&caches[1], 1, no_query()).await, row("Ada"));
}

async fn without_on_timeout_a_waiter_loads_for_itself(store: Store) {
    let ([here, there], database) = (store.two_caches(), Database::slow("slow"));
    let holder = call(&here, database.query());
    database.gate.reached().await;

    assert_eq!(
        find_impatiently(&there, 1, async { row("fast") }).await,
        row("fast")
    );
    assert_eq!(there.stats().timeouts, 1);
    database.gate.open();
    assert_eq!(holder.await.unwrap(), row("slow"));
    assert_eq!(
        find(&here, 1, no_query()).await,
        row("fast"),
        "the first to commit wins"
    );
    store.assert_holds_only(&["user:1"]);
}
