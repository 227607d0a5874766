//! Callers of a cold key cause one load.

use cacheable_runtime::{Cache, cacheable, key};
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Site, on_each_store, read, read_unlocked};
use test_support::Gate;

on_each_store!(
    every_backend:
    a_hundred_callers_cause_one_load,
    callers_of_another_cache_share_the_load,
    callers_of_an_instant_body_cause_one_load,
    different_keys_never_wait_for_each_other,
    without_the_lock_nobody_waits,
    a_body_may_reach_its_own_key,
);

async fn a_hundred_callers_cause_one_load(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = 300, lock = true, cache = caller.cache)]
    async fn read_locked(caller: Caller) -> Answer {
        caller.select().await
    }
    let gate = Gate::new();
    let crowd = site.near().behind(&gate).crowd(100, read_locked);
    site.near().until_waits(99).await;
    gate.open();

    crowd.all_get(Ok(1)).await;
    assert_eq!(site.loads(), 1);
    site.assert_holds_only(&["row:1"]);

    assert_eq!(read_locked(site.near().must_not_load()).await, Ok(1));
    let stats = site.near().cache.stats();
    assert_eq!(
        (stats.misses, stats.loads, stats.hits, stats.errors),
        (100, 1, 1, 0)
    );
}

async fn callers_of_another_cache_share_the_load(site: Site) {
    let holder = site.near().park(read).await;
    let crowd = site.far().must_not_load().queue_crowd(50, read).await;
    let holder = holder.resume();

    crowd.all_get(Ok(1)).await;
    assert_eq!(holder.await.unwrap(), Ok(1));
    site.assert_holds_only(&["row:1"]);
}

/// Here callers arrive at every stage of the load, not only while its body runs.
async fn callers_of_an_instant_body_cause_one_load(site: Site) {
    let processes = site.processes(2);
    for id in 0..20 {
        let loads = site.loads();
        let callers = processes.iter().cycle().take(10).cloned();
        let calls = callers.map(|caller| tokio::spawn(read(caller.on_row(id))));
        for answer in join_all(calls).await {
            assert_eq!(answer.unwrap(), Ok(1));
        }
        assert_eq!(site.loads() - loads, 1);
    }
}

async fn different_keys_never_wait_for_each_other(site: Site) {
    let gate = Gate::new();
    let loads = join_all((0..100).map(|id| read(site.near().on_row(id).behind(&gate))));
    let (answers, ()) = tokio::join!(loads, async {
        gate.reached_by(100).await;
        gate.open();
    });

    assert!(answers.iter().all(|answer| *answer == Ok(1)));
    assert_eq!(site.near().cache.stats().waits, 0);
}

async fn without_the_lock_nobody_waits(site: Site) {
    let gate = Gate::new();
    let loads = join_all((0..10).map(|_| read_unlocked(site.near().behind(&gate))));
    let (answers, ()) = tokio::join!(loads, async {
        gate.reached_by(10).await;
        gate.open();
    });

    assert!(answers.iter().all(|answer| *answer == Ok(1)));
    assert_eq!(read(site.near().must_not_load()).await, Ok(1));
    site.assert_holds_only(&["row:1"]);
}

async fn a_body_may_reach_its_own_key(site: Site) {
    #[cacheable(key = "name", ttl = 300, cache = cache)]
    async fn name(cache: &Cache, body: impl Future<Output = String>) -> String {
        body.await
    }
    let cache = site.near().cache;
    let outer = name(&cache, async {
        let inner = name(&cache, async { "inner".to_owned() }).await;
        format!("outer and {inner}")
    });

    assert_eq!(outer.await, "outer and inner");
    let again = name(&cache, async { panic!("the body ran") });
    assert_eq!(again.await, "outer and inner");
}
