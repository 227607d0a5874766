//! What goes over the wire, and what happens when it does not arrive.

use std::time::Duration;

use cacheable_runtime::ErrorKind;
use test_harness::{Failure, HOUR, Network, Site, read, unreachable_url};
use test_support::{Command, Proxy, Server, eventually, soon};
use tokio::time::sleep;

/// A proxied site with no namespace. `near` has loaded row 0, so its connections are open and the
/// server knows its scripts.
async fn connected(lease: Duration) -> (Site, Network) {
    let (site, net) = Site::proxied();
    let site = site.in_namespace("").configured(|cache| cache.lease(lease));
    assert_eq!(read(site.near().on_row(0)).await, Ok(1));
    site.near().stay_subscribed().await;
    net.proxy.reset_counts();
    (site, net)
}

#[tokio::test]
async fn a_hit_is_one_plain_get() {
    let (site, net) = connected(HOUR).await;
    assert_eq!(read(site.near().on_row(0).must_not_load()).await, Ok(1));
    assert_eq!(format!("{:?}", net.proxy.commands()), "[GET row:0]");
}

#[tokio::test]
async fn an_occasional_miss_is_three_round_trips() {
    let (site, net) = connected(HOUR).await;
    assert_eq!(read(site.near()).await, Ok(1));
    assert_eq!(net.proxy.round_trips(), 3, "{:#?}", net.proxy.commands());
}

#[tokio::test]
async fn waiters_send_one_contender_and_do_not_poll() {
    let (site, net) = connected(HOUR).await;
    let holder = site.far().park(read).await;
    let crowd = site.near().must_not_load().queue_crowd(500, read).await;
    sleep(Duration::from_millis(300)).await;
    let holder = holder.resume();

    crowd.all_get(Ok(1)).await;
    assert_eq!(holder.await.unwrap(), Ok(1));
    let commands = net.proxy.commands();
    assert!(
        net.proxy.count("acquire") <= 3 && commands.len() <= 20,
        "{commands:#?}"
    );
}

#[tokio::test]
async fn waiters_poll_when_they_cannot_subscribe() {
    let server = Server::with_config("user app on >secret ~* +@all -subscribe", [] as [&str; 0]);
    let site = Site::at(&format!("redis://app:secret@{}/", server.address()));
    let holder = site.near().park(read).await;
    let crowd = site.far().must_not_load().queue_crowd(10, read).await;
    let holder = holder.resume();

    crowd.all_get(Ok(1)).await;
    assert_eq!(holder.await.unwrap(), Ok(1));
}

#[tokio::test]
async fn a_wake_up_lost_with_its_connection_strands_nobody() {
    let (site, net) = connected(HOUR).await;
    let holder = site.far().park(read).await;
    let crowd = site.near().must_not_load().queue_crowd(10, read).await;
    let wake_up = net.proxy.lose_reply("MESSAGE");
    let holder = holder.resume();

    wake_up.reached().await;
    crowd.all_get(Ok(1)).await;
    assert_eq!(holder.await.unwrap(), Ok(1));
}

/// The unlock travels on another connection, so it can arrive before the held command.
#[tokio::test]
async fn a_call_dropped_while_a_command_is_on_its_way_leaves_no_lock() {
    for script in ["acquire", "commit"] {
        for hold in [Proxy::hold_command, Proxy::hold_reply] {
            let (site, net) = connected(HOUR).await;
            let (held, unlock) = (hold(&net.proxy, script), net.proxy.hold_reply("release"));
            let dropped = tokio::spawn(read(site.near()));
            held.reached().await;
            dropped.abort();
            unlock.reached().await;
            held.release();
            site.near().cache.ping().await.unwrap();
            unlock.release();

            assert_eq!(soon(script, read(site.far())).await, Ok(1));
            assert_eq!(net.server.keys(), ["row:0", "row:1"]);
        }
    }
}

#[tokio::test]
async fn a_lock_that_is_taken_long_after_its_caller_was_dropped_is_released() {
    let (site, net) = Site::proxied();
    let acquire = net.proxy.hold_command("acquire");
    // A held command that the server does not know would be answered `NOSCRIPT`, and take no lock.
    read(site.far().on_row(0).failing()).await.unwrap_err();
    site.far().cache.flush().await.unwrap();
    let call = tokio::spawn(read(site.near()));
    acquire.reached().await;
    call.abort();
    eventually("two unlocks have overtaken it", async || {
        net.proxy.count("release") >= 2
    })
    .await;
    net.server.reset_command_counts();
    acquire.release();

    eventually("the lock is taken", async || {
        net.server.command_count("set") == 1
    })
    .await;
    eventually("it is gone", async || net.server.keys().is_empty()).await;
}

#[tokio::test]
async fn nothing_keeps_renewing_after_a_load_has_ended() {
    const LEASE: Duration = Duration::from_millis(90);
    let (site, net) = connected(LEASE).await;
    let is_renewal = |command: &Command| command.is("extend");
    for failure in Failure::ALL {
        net.proxy.reset_counts();
        let holder = site.near().park_to_fail(failure, read).await;
        eventually("the lease is renewed", async || {
            net.proxy.count(is_renewal) > 0
        })
        .await;
        holder.fail().await;
        site.near().cache.flush().await.unwrap();
    }
    assert_eq!(read(site.near()).await, Ok(1));

    eventually("the cache falls silent", async || {
        net.proxy.reset_counts();
        sleep(3 * LEASE).await;
        net.proxy.commands().is_empty()
    })
    .await;
    assert!(!net.server.keys().iter().any(|key| key.ends_with(":lock")));
}

#[tokio::test]
async fn without_redis_calls_get_the_result_of_their_body() {
    let site = Site::at(&unreachable_url());
    assert_eq!(read(site.near()).await, Ok(1));
    site.table.update(1);
    assert_eq!(read(site.near()).await, Ok(2));

    let cache = site.near().cache;
    assert_eq!(
        cache.ping().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert!(cache.stats().errors > 0);
}
