//! `wait` and `on_timeout`.

use cacheable_runtime::{ErrorKind, cacheable, key};
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Site, on_each_store, read};

on_each_store!(
    every_backend:
    waiters_get_the_error_while_the_one_load_goes_on,
    without_on_timeout_a_waiter_loads_for_itself,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = 300, wait = "20ms", on_timeout = |error| Err(error.kind()),
    cache = caller.cache)]
async fn read_or_give_up(caller: Caller) -> Result<u64, ErrorKind> {
    Ok(caller.select().await.unwrap())
}

#[cacheable(key = key!("row:<caller.id>"), ttl = 300, wait = "20ms", cache = caller.cache)]
async fn read_impatiently(caller: Caller) -> Answer {
    caller.select().await
}

async fn waiters_get_the_error_while_the_one_load_goes_on(site: Site) {
    let holder = site.near().park(read_or_give_up).await;
    let waiters = [site.near(), site.far()].into_iter().cycle().take(20);
    let calls = waiters.map(|caller| read_or_give_up(caller.must_not_load()));

    for answer in join_all(calls).await {
        assert_eq!(answer, Err(ErrorKind::WaitTimeout));
    }
    assert_eq!(
        holder.finish().await,
        Ok(1),
        "the limit is not on the caller's own load"
    );
    assert_eq!(read_or_give_up(site.far().must_not_load()).await, Ok(1));
}

async fn without_on_timeout_a_waiter_loads_for_itself(site: Site) {
    let holder = site.near().park(read).await;
    site.table.update(1);

    assert_eq!(read_impatiently(site.far()).await, Ok(2));
    assert_eq!(site.far().cache.stats().timeouts, 1);
    assert_eq!(holder.finish().await, Ok(1));
    assert_eq!(
        read(site.near().must_not_load()).await,
        Ok(2),
        "the first to commit wins"
    );
    site.assert_holds_only(&["row:1"]);
}
