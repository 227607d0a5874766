//! A slow load keeps its lock, until it is so old that it is presumed hung.

use std::time::Duration;

use cacheable_runtime::key;
use test_support::child;
use tokio::time::sleep;

use crate::backend::{Store, on_all_backends_at_once};
use crate::failures::{DoomedHolder, Mishap};
use crate::users::{Crowd, Database, call, find, no_query, row};

/// Isolated, so that renewals do not share the library's thread with hundreds of other caches.
#[tokio::test]
async fn a_body_that_lasts_five_leases_runs_once_and_is_stored() {
    child::isolated(&[], async || {
        on_all_backends_at_once(last_five_leases).await
    })
    .await;
}

async fn last_five_leases(store: Store) {
    const LEASE: Duration = Duration::from_millis(1500);
    let [here, there] = store.two_caches_with(|cache| cache.lease(LEASE));
    let database = Database::slow("Ada");
    let holder = call(&here, database.query());
    database.gate.reached().await;
    let crowd = Crowd::waiting(5, &there, || database.query()).await;
    sleep(5 * LEASE).await;
    database.gate.open();

    crowd.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
    assert_eq!(database.queries(), 1, "on {:?}", store.backend);
    assert_eq!(find(&here, 1, no_query()).await, row("Ada"));
    store.assert_holds_only(&["user:1"]);
}

#[tokio::test]
async fn a_hung_holder_is_overtaken() {
    on_all_backends_at_once(async |store| {
        let [here, there] =
            store.two_caches_with(|cache| cache.takeover_after(Duration::from_millis(300)));
        for waiters in [&here, &there] {
            let holder = DoomedHolder::start(&here, Mishap::Drop).await;
            Crowd::of(20, waiters, || async { row("Ada") })
                .all_get(row("Ada"))
                .await;

            assert_eq!(find(&there, 1, no_query()).await, row("Ada"));
            store.assert_holds_only(&["user:1"]);
            holder.fail().await;
            here.evict(key!("user:1")).await;
        }
    })
    .await;
}
