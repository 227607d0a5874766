//! The limit that is on by default. Its rules have unit tests, and the simulation has it under traffic.

use std::time::Duration;

use cacheable_runtime::cacheable;
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Site, on_each_store, read};
use test_support::{Logs, eventually};

on_each_store!(it_holds_back_only_the_function_whose_loads_are_lost);

#[cacheable(key = "swamped:<caller.id>", ttl = "1h", cache = caller.cache)]
async fn swamped(caller: Caller) -> Answer {
    caller.select().await
}

/// The callers of 64 loads give up. Their patience is long, and so is the time for which the limit then trusts a silent database.
async fn lose_loads(site: &Site) {
    let loads = join_all((0..64).map(|id| site.near().on_row(id).park_early(swamped))).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    for load in loads {
        load.cancel().await;
    }
}

async fn it_holds_back_only_the_function_whose_loads_are_lost(site: Site) {
    let stats = || site.near().cache.stats();
    lose_loads(&site).await;
    assert_eq!(
        (stats().adaptive_limit_engagements, stats().adaptive_limit),
        (1, 4)
    );

    let running = join_all((0..4).map(|id| site.near().on_row(id).park(swamped))).await;
    let others = join_all((0..20).map(|id| site.near().on_row(id).park(read))).await;
    assert_eq!(stats().queued_loads, 0);
    let queued = tokio::spawn(swamped(site.near().on_row(4)));
    eventually("a load is held back", async || stats().queued_loads == 1).await;
    for load in running.into_iter().chain(others) {
        assert_eq!(load.finish().await, Ok(1));
    }
    assert_eq!(queued.await.unwrap(), Ok(1));
}

#[tokio::test]
async fn it_is_logged_and_gives_way_to_max_loads_or_to_being_turned_off() {
    let (site, logs) = (Site::memory(), Logs::capture());
    for site in [
        site.configured(|cache| cache.adaptive_limit(false)),
        site.configured(|cache| cache.max_loads(100)),
    ] {
        lose_loads(&site).await;
        assert_eq!(site.near().cache.stats().adaptive_limit_engagements, 0);
    }
    lose_loads(&site).await;
    assert_eq!(
        logs.count_on_this_thread(tracing::Level::WARN, "the adaptive limit engages"),
        1
    );
    eventually("it lets go", async || {
        site.near().cache.stats().adaptive_limit == 0
    })
    .await;
    eventually("that is logged", async || {
        !logs.containing("the adaptive limit lets go").is_empty()
    })
    .await;
}
