//! Locks are renewed although replies, rounds of renewals or callers are late.

use std::time::Duration;

use cacheable_runtime::{cacheable, key};
use test_harness::{Answer, Caller, Site, read, read_tagged, read_unlocked};
use test_support::eventually;

#[tokio::test]
async fn a_lock_is_renewed_while_the_reply_that_grants_it_is_on_its_way() {
    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.lease(Duration::from_millis(600)));
    let granted = net.proxy.hold_reply("acquire");
    let call = tokio::spawn(read(site.near()));
    granted.reached().await;
    eventually("more than a lease has passed", async || {
        net.proxy.count("extend") > 5
    })
    .await;
    granted.release();

    assert_eq!(call.await.unwrap(), Ok(1));
    assert_eq!(site.far().cached().await, Some(1));
}

/// As when a round has the locks of a huge batch.
#[tokio::test]
async fn a_slow_round_of_renewals_does_not_put_the_next_off() {
    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.lease(Duration::from_millis(600)));
    let round = net.proxy.hold_reply("extend");
    let holder = site.near().park(read).await;
    round.reached().await;
    eventually("further rounds are sent", async || {
        net.proxy.count("extend") > 2
    })
    .await;
    round.release();
    assert_eq!(holder.finish().await, Ok(1));
}

#[tokio::test]
async fn a_late_renewal_does_not_lengthen_a_cool_down() {
    const LOCK: &str = "{row:1}:lock";
    let (site, net) = Site::proxied();
    let site = site
        .in_namespace("")
        .configured(|cache| cache.lease(Duration::from_secs(3)));
    let round = net.proxy.hold_command("extend");
    let _holder = site.near().park(read).await;
    round.reached().await;
    let lock: Vec<u8> = net.server.query(&["GET", LOCK]);
    let token = lock.split(|&byte| byte == b' ').next().unwrap();
    let cooling = [token, b" ~ 0 1 0"].concat();
    let set = [b"SET", LOCK.as_bytes(), &cooling, b"PX", b"1000"];
    net.server.query::<()>(&set);
    round.release();

    eventually("the cool-down ends", async || net.server.keys().is_empty()).await;
}

#[tokio::test]
async fn a_load_beside_a_refresh_that_fails_outlasts_the_cool_down() {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1ms", stale = "1h", cache = caller.cache)]
    async fn read_stale(caller: Caller) -> Answer {
        caller.select().await
    }

    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.lease(Duration::from_secs(3)));
    read_stale(site.far()).await.unwrap();
    eventually("it is stale", async || site.far().cached().await.is_none()).await;
    site.table.update(1);
    let refresh = site.far().failing().park(read_stale).await;
    let round = net.proxy.hold_command("extend");
    let beside = site.near().park(read_unlocked).await;
    // A cool-down lasts as long as the time between two rounds, so it must begin just before one.
    round.reached().await;
    assert_eq!(refresh.finish().await, Ok(1));
    site.far().cache.flush().await.unwrap();
    round.release();
    eventually("the cool-down would be over", async || {
        let lock = site
            .far()
            .cache
            .inspect(site.far().key())
            .await
            .unwrap()
            .lock;
        lock.is_none() || net.proxy.count("extend") > 2
    })
    .await;

    assert_eq!(beside.finish().await, Ok(2));
    assert_eq!(site.far().cached().await, Some(2));
}

#[tokio::test]
async fn a_caller_that_is_not_polled_for_the_reply_to_its_lock_still_stores() {
    stores_after_a_lease_unpolled(read).await;
}

#[tokio::test]
async fn a_caller_whose_tag_expires_while_it_is_not_polled_still_stores() {
    stores_after_a_lease_unpolled(read_tagged).await;
}

/// As when a burst puts a task far back in its runtime's queue.
async fn stores_after_a_lease_unpolled(read: impl AsyncFn(Caller) -> Answer) {
    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.lease(Duration::from_millis(1500)));
    read(site.near().on_row(0)).await.unwrap();
    site.near().cache.evict_tag(key!("rows")).await;
    let granted = net.proxy.hold_reply("acquire");
    let mut call = Box::pin(read(site.near().on_row(1)));
    tokio::select! {
        _ = &mut call => panic!("the reply is held"),
        () = granted.reached() => granted.release(),
    }
    eventually("more than a lease has passed", async || {
        net.proxy.count("extend") > 6
    })
    .await;

    assert_eq!(call.await, Ok(1));
    assert_eq!(site.far().on_row(1).cached().await, Some(1));
}
