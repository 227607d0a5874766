//! Evictions that Redis could not be told of.

use cacheable_runtime::{ErrorKind, key};
use test_support::{Command, Logs, Proxy, Server, eventually};

use crate::shop::Shop;

const BOUND: u64 = 200_000;

async fn warm_and_cut_off() -> (Server, Proxy, Shop) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let shop = Shop::open(&proxy.url());
    shop.until_cached().await;
    proxy.refuse();
    (server, proxy, shop)
}

#[tokio::test]
async fn they_are_replayed_with_no_further_call() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    shop.raise_prices().await;
    proxy.resume();
    eventually(
        "only the entries behind the evicted tags are left",
        async || server.keys().iter().all(|key| key.starts_with("offer:")),
    )
    .await;
}

#[tokio::test]
async fn they_are_replayed_after_the_cache_is_dropped() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    drop(shop);
    proxy.resume();
    eventually("the entry is gone", async || {
        server.get("price:1").is_none()
    })
    .await;
}

#[tokio::test]
async fn flush_fails_until_they_are_delivered() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    assert_eq!(
        shop.cache.flush().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert!(server.get("price:1").is_some());

    proxy.resume();
    eventually("flush succeeds", async || shop.cache.flush().await.is_ok()).await;
    assert_eq!(server.get("price:1"), None);
}

#[tokio::test]
async fn a_key_is_replayed_once_however_often_it_was_evicted() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    for _ in 0..100 {
        shop.cache.evict(key!("price:1")).await;
    }
    proxy.reset_counts();
    proxy.resume();
    eventually("the entry is gone", async || {
        server.get("price:1").is_none()
    })
    .await;

    let sent = proxy
        .commands()
        .into_iter()
        .filter(|command| command.is("EVALSHA"));
    let mentions = sent
        .flat_map(|command| command.words)
        .filter(|word| word == b"{price:1}:lock");
    assert_eq!(mentions.count(), 1);
}

#[tokio::test]
async fn this_process_does_not_read_what_it_has_yet_to_evict() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    let replay = proxy.hold_command("evict");
    proxy.resume();
    replay.reached().await;

    assert!(server.get("price:1").is_some());
    eventually("other keys hit again", async || shop.check([2]).await).await;
    assert!(!shop.check([1]).await);
    replay.release();
    shop.assert_recovers().await;
}

#[tokio::test]
async fn an_acknowledgement_does_not_dequeue_a_newer_eviction() {
    let (server, proxy, shop) = warm_and_cut_off().await;
    let old_entry = server.get("price:1").unwrap();
    shop.cache.evict(key!("price:1")).await;
    let acknowledgement = proxy.hold_reply("evict");
    proxy.resume();
    acknowledgement.reached().await;

    // Another process fills the key again, and the next eviction of it is refused.
    server.set("price:1", old_entry);
    server.run(&["ACL", "SETUSER", "default", "-del"]);
    shop.raise_price(1).await;
    acknowledgement.release();
    assert!(shop.cache.flush().await.is_err());
    assert_eq!(shop.price(1).await, 101);

    server.run(&["ACL", "SETUSER", "default", "+del"]);
    shop.assert_recovers().await;
}

#[tokio::test]
async fn the_queue_is_bounded_and_passing_the_bound_is_logged_and_counted() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    let edges = [0, BOUND / 2, BOUND - 1];
    for id in edges {
        shop.price(id).await;
    }
    server.run(&["SAVE"]);
    server.kill();

    let logs = Logs::capture();
    shop.cache
        .evict_all((0..BOUND).map(|id| key!("price:<id>")))
        .await;
    shop.cache.evict(key!("price:0")).await;
    assert_eq!(shop.cache.stats().lost_evictions, 0);
    for id in BOUND..BOUND + 7 {
        shop.cache.evict(key!("price:<id>")).await;
    }
    assert_eq!(shop.cache.stats().lost_evictions, 7);
    assert_eq!(logs.warnings("queue is full").len(), 1);

    server.restart();
    eventually("flush succeeds", async || shop.cache.flush().await.is_ok()).await;
    assert_eq!(server.keys(), [""; 0]);
}

/// The replay goes on after a refusal, and `flush` delivers what was refused meanwhile.
#[tokio::test]
async fn a_fault_that_ends_in_mid_replay_does_not_start_an_endless_one() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let shop = Shop::open(&proxy.url());
    server.run(&["ACL", "SETUSER", "default", "-del"]);
    shop.cache
        .evict_all([key!("price:1"), key!("price:2")])
        .await;
    let second_alone = proxy.hold_command(|command: &Command| {
        command.mentions("price:2") && !command.mentions("price:1")
    });
    second_alone.reached().await;

    server.run(&["ACL", "SETUSER", "default", "+del"]);
    shop.cache.flush().await.unwrap();
    second_alone.release();
    shop.assert_recovers().await;
}
