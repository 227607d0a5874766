//! Who hears the cache's channel, and from which server.

use cacheable_runtime::{cacheable, key};
use test_harness::{Answer, Caller, Network, Site, read, write};
use test_support::{Command, Server, eventually, soon};

use super::values::{default_site, read_page};

fn subscribers(server: &Server) -> u64 {
    server
        .query::<(String, u64)>(&["PUBSUB", "NUMSUB", "cacheable:0"])
        .1
}

async fn until_subscribers(server: &Server, count: u64) {
    eventually("the subscribers are as many", async || {
        subscribers(server) == count
    })
    .await;
}

/// The lock outlasts the test, so a waiter that is not woken hangs.
async fn wait_for_a_load(site: &Site, server: &Server, row: u64) {
    let holder = site.far().on_row(row).park(read).await;
    let waiters = site
        .near()
        .on_row(row)
        .must_not_load()
        .queue_crowd(20, read)
        .await;
    until_subscribers(server, 1).await;
    holder.finish().await.unwrap();
    waiters.all_get(Ok(1)).await;
    until_subscribers(server, 0).await;
}

fn start() -> (Site, Network) {
    let (site, net) = Site::proxied();
    (site.in_namespace(""), net)
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

#[tokio::test]
async fn a_process_without_copies_or_waiters_never_subscribes() {
    let (site, net) = start();
    for row in 0..20 {
        read(site.near().on_row(row)).await.unwrap();
        write(site.near().on_row(row)).await.unwrap();
    }
    assert_eq!(net.proxy.count("SUBSCRIBE"), 0);
}

#[tokio::test]
async fn waiters_subscribe_only_while_they_wait_and_on_one_socket() {
    let (site, net) = start();
    for row in 0..3 {
        wait_for_a_load(&site, &net.server, row).await;
    }
    assert_eq!(
        (net.proxy.count("SUBSCRIBE"), net.proxy.count("PUBLISH")),
        (3, 1)
    );
}

/// The sleep takes the connections past the age up to which they are assumed to lead to one server.
#[tokio::test]
async fn waits_that_are_far_apart_do_not_each_reconnect() {
    let (site, net) = start();
    for row in 0..2 {
        read(site.near().on_row(10 + row)).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(5100)).await;
        wait_for_a_load(&site, &net.server, row).await;
    }
    let opens_a_subscription = |command: &Command| command.is("PUBLISH") && command.mentions("");
    assert_eq!(net.proxy.count(opens_a_subscription), 1);
}

#[tokio::test]
async fn a_load_that_ends_before_its_waiter_has_subscribed_is_not_missed() {
    let (site, net) = start();
    let subscribe = net.proxy.hold_command("SUBSCRIBE");
    let holder = site.far().park(read).await;
    let waiter = site.near().must_not_load().queue_crowd(1, read).await;
    subscribe.reached().await;
    holder.finish().await.unwrap();
    subscribe.release();
    waiter.all_get(Ok(1)).await;
}

#[tokio::test]
async fn a_waiter_subscribes_anew_if_the_idle_socket_has_gone() {
    let (site, net) = start();
    wait_for_a_load(&site, &net.server, 1).await;
    net.proxy.cut_subscriptions();
    wait_for_a_load(&site, &net.server, 2).await;
}

#[tokio::test]
async fn a_user_that_may_not_unsubscribe_closes_the_socket_instead() {
    let (site, net) = start();
    net.server
        .run(&["ACL", "SETUSER", "default", "-unsubscribe"]);
    for row in 0..2 {
        wait_for_a_load(&site, &net.server, row).await;
    }
}

/// Whichever connection breaks after the address has moved, the other follows it.
#[tokio::test]
async fn copies_follow_an_address_that_moves_while_the_old_server_stays_up() {
    for cut in [
        test_support::Proxy::cut_commands,
        test_support::Proxy::cut_subscriptions,
    ] {
        let (net, new) = (Network::start(), Server::start());
        let site = Site::new(&net.proxy.url(), &new.url())
            .with_default_settings()
            .in_namespace("");
        assert_eq!(read_local(site.near()).await, Ok(1));
        net.proxy.move_to(&new);
        cut(&net.proxy);
        until_subscribers(&new, 1).await;
        until_subscribers(&net.server, 0).await;

        for _ in 0..2 {
            read_local(site.near()).await.unwrap();
            let written = write(site.far()).await;
            eventually("the copy is dropped", async || {
                read_local(site.near()).await == written
            })
            .await;
        }
    }
}

#[tokio::test]
async fn copies_outlast_a_reconnection_to_the_same_server() {
    let (site, net) = start();
    read_local(site.near()).await.unwrap();
    let marker = net.proxy.hold_reply("PUBLISH");
    net.proxy.cut_commands();
    marker.reached().await;
    marker.release();
    for _ in 0..2 {
        soon(
            "the heartbeat goes on",
            net.proxy.hold_reply("PING").reached(),
        )
        .await;
    }
    assert_eq!(net.proxy.count("SUBSCRIBE"), 1);
}

#[tokio::test]
async fn evictions_follow_large_values_to_a_new_server() {
    let (net, new) = (Network::start(), Server::start());
    let site = default_site(&net.proxy.url(), &new.url());
    read(site.near()).await.unwrap();
    net.proxy.move_to(&new);
    // The first call learns that the template is large.
    for _ in 0..2 {
        read_page(site.near(), 100_000).await;
    }
    assert!(new.get("page:1").is_some());
    eventually("the eviction reaches the new server", async || {
        site.near()
            .cache
            .evict(cacheable_runtime::key!("page:1"))
            .await;
        new.get("page:1").is_none()
    })
    .await;
}
