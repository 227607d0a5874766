//! `spawn`.

use cacheable_runtime::{cacheable, key};
use test_harness::{Answer, Caller, Failed, Site, on_each_store, read, write, write_by_tag};
use test_support::{Gate, eventually, soon};

use super::stale::{life, outdate};

on_each_store!(
    the_entry_fills_although_every_caller_gives_up,
    a_waiter_gets_the_value_of_an_abandoned_load,
    an_abandoned_load_is_still_fenced,
    an_error_reaches_the_caller,
    a_panic_reaches_the_caller_and_frees_the_lock,
    a_panic_with_no_caller_left_frees_the_lock,
    with_stale_nobody_waits,
    a_refresh_that_fails_in_the_background_is_not_repeated_at_once,
    the_body_runs_in_the_callers_scope,
    a_body_can_reach_its_own_key,
    a_call_ends_although_its_runtime_shuts_down,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], spawn = true, cache = caller.cache)]
async fn read_spawned(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:1"), ttl = |version| life(*version), stale = "1h", tags = ["rows"], spawn = true,
    cache = caller.cache)]
async fn read_refreshing(caller: Caller) -> Answer {
    caller.select().await
}

async fn the_entry_fills_although_every_caller_gives_up(site: Site) {
    let leader = site.near().park(read_spawned).await;
    for caller in [site.near(), site.far()] {
        let waiter = caller.queue(read_spawned).await;
        waiter.abort();
        waiter.await.unwrap_err();
    }
    leader.cancel().await.open();
    eventually("the entry fills", async || {
        site.far().cached().await == Some(1)
    })
    .await;
    assert_eq!(site.loads(), 1);
}

async fn a_waiter_gets_the_value_of_an_abandoned_load(site: Site) {
    let body = site.near().park(read_spawned).await.cancel().await;
    let waiter = site.far().queue(read_spawned).await;
    body.open();
    assert_eq!((waiter.await.unwrap(), site.loads()), (Ok(1), 1));
}

async fn an_abandoned_load_is_still_fenced(site: Site) {
    let body = site.near().park(read_spawned).await.cancel().await;
    write(site.far()).await.unwrap();
    body.open();
    let is_refused = async || site.near().cache.stats().refused_commits == 1;
    eventually("the commit is refused", is_refused).await;
    assert_eq!(read_spawned(site.far()).await, Ok(2));

    let body = site
        .near()
        .on_row(2)
        .park(read_spawned)
        .await
        .cancel()
        .await;
    write_by_tag(site.far().on_row(2)).await.unwrap();
    let later = site.near().on_row(2).queue(read_spawned).await;
    body.open();
    assert_eq!(later.await.unwrap(), Ok(2));
}

async fn an_error_reaches_the_caller(site: Site) {
    assert_eq!(read_spawned(site.near().failing()).await, Err(Failed));
    assert_eq!(read_spawned(site.far()).await, Ok(1));
}

async fn a_panic_reaches_the_caller_and_frees_the_lock(site: Site) {
    let leader = site.near().panicking().park(read_spawned).await;
    let waiter = site.far().queue(read_spawned).await;
    let panic = leader.resume().await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"the query panics"));
    assert_eq!(waiter.await.unwrap(), Ok(1));
}

async fn a_panic_with_no_caller_left_frees_the_lock(site: Site) {
    let body = site
        .near()
        .panicking()
        .park(read_spawned)
        .await
        .cancel()
        .await;
    let waiter = site.far().queue(read_spawned).await;
    body.open();
    assert_eq!((waiter.await.unwrap(), site.loads()), (Ok(1), 2));
}

async fn with_stale_nobody_waits(site: Site) {
    read_refreshing(site.near()).await.unwrap();
    outdate(&site).await;
    let gate = Gate::new();
    for caller in [site.near(), site.far(), site.near()] {
        assert_eq!(read_refreshing(caller.behind(&gate)).await, Ok(1));
    }
    gate.reached().await;
    gate.open();
    eventually("the refresh lands", async || {
        site.far().cached().await == Some(2)
    })
    .await;
    assert_eq!(site.loads(), 2);
}

async fn a_refresh_that_fails_in_the_background_is_not_repeated_at_once(site: Site) {
    read_refreshing(site.near()).await.unwrap();
    outdate(&site).await;
    assert_eq!(read_refreshing(site.near().failing()).await, Ok(1));
    eventually("the refresh runs", async || site.loads() == 2).await;
    for caller in [site.near(), site.far()].into_iter().cycle().take(20) {
        site.near().cache.flush().await.unwrap();
        assert_eq!(read_refreshing(caller.failing()).await, Ok(1));
        tokio::task::yield_now().await;
    }
    assert_eq!(site.loads(), 2);
}

async fn the_body_runs_in_the_callers_scope(site: Site) {
    #[cacheable(key = "page", ttl = "1h", spawn = true)]
    async fn read_page() -> u64 {
        read_row().await
    }
    #[cacheable(key = key!("row:1"), ttl = "1h")]
    async fn read_row() -> u64 {
        7
    }
    assert_eq!(site.near().cache.scope(read_page()).await, 7);
    assert_eq!(site.far().cached().await, Some(7));
}

async fn a_body_can_reach_its_own_key(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", spawn = true, cache = caller.cache)]
    async fn outer(caller: Caller) -> Answer {
        read(caller).await
    }
    assert_eq!(outer(site.near()).await, Ok(1));
    assert_eq!(site.far().cached().await, Some(1));
}

/// A runtime that shuts down drops its tasks, and waits for its blocking ones.
async fn a_call_ends_although_its_runtime_shuts_down(site: Site) {
    struct OpenOnDrop(Gate);
    impl Drop for OpenOnDrop {
        fn drop(&mut self) {
            self.0.open();
        }
    }

    for (row, begins_before) in [(1, true), (2, false)] {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let shutdown = Gate::new();
        let signal = OpenOnDrop(shutdown.clone());
        runtime.spawn(async move {
            let _signal = signal;
            std::future::pending::<()>().await;
        });
        let (handle, gate) = (runtime.handle().clone(), shutdown.clone());
        let caller = site.near().on_row(row).behind(&shutdown);
        let call = runtime.spawn_blocking(move || {
            handle.block_on(async {
                if !begins_before {
                    gate.pass().await;
                }
                read_spawned(caller).await
            })
        });
        shutdown.reached().await;
        runtime.shutdown_background();

        assert_eq!(soon("the call ends", call).await.unwrap(), Ok(1));
        assert_eq!(site.far().on_row(row).cached().await, Some(1));
    }
}
