//! Evictions that Redis could not be told of.

use cacheable_runtime::{ErrorKind, Policy, key};
use test_harness::{HOUR, Network, cache_at};
use test_support::{Command, Logs, Server, eventually};

use crate::shop::Shop;

const BOUND: u64 = 200_000;

async fn warm_and_cut_off() -> (Network, Shop) {
    let net = Network::start();
    let shop = Shop::patient(&net.proxy.url());
    shop.until_cached().await;
    net.proxy.refuse();
    (net, shop)
}

#[tokio::test]
async fn they_are_replayed_with_no_further_call() {
    let (net, shop) = warm_and_cut_off().await;
    shop.raise_prices().await;
    net.proxy.resume();
    eventually(
        "only the entries behind the evicted tags are left",
        async || {
            net.server
                .keys()
                .iter()
                .all(|key| key.starts_with("offer:"))
        },
    )
    .await;
}

#[tokio::test]
async fn they_are_replayed_after_the_cache_is_dropped() {
    let (net, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    drop(shop);
    net.proxy.resume();
    eventually("the entry is gone", async || {
        net.server.get("price:1").is_none()
    })
    .await;
}

#[tokio::test]
async fn flush_fails_until_they_are_delivered() {
    let (net, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    assert_eq!(
        shop.cache.flush().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert!(net.server.get("price:1").is_some());

    net.proxy.resume();
    eventually("flush succeeds", async || shop.cache.flush().await.is_ok()).await;
    assert_eq!(net.server.get("price:1"), None);
}

#[tokio::test]
async fn a_key_is_replayed_once_however_often_it_was_evicted() {
    let (net, shop) = warm_and_cut_off().await;
    for _ in 0..100 {
        shop.cache.evict(key!("price:1")).await;
    }
    net.proxy.reset_counts();
    net.proxy.resume();
    eventually("the entry is gone", async || {
        net.server.get("price:1").is_none()
    })
    .await;

    let sent = net
        .proxy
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
    let (net, shop) = warm_and_cut_off().await;
    shop.raise_price(1).await;
    let replay = net.proxy.hold_command("evict");
    net.proxy.resume();
    replay.reached().await;

    assert!(net.server.get("price:1").is_some());
    eventually("other keys hit again", async || shop.check([2]).await).await;
    assert!(!shop.check([1]).await);
    replay.release();
    shop.assert_recovers().await;
}

#[tokio::test]
async fn an_acknowledgement_does_not_dequeue_a_newer_eviction() {
    let (net, shop) = warm_and_cut_off().await;
    let old_entry = net.server.get("price:1").unwrap();
    shop.cache.evict(key!("price:1")).await;
    let acknowledgement = net.proxy.hold_reply("evict");
    net.proxy.resume();
    acknowledgement.reached().await;

    // Another process fills the key again, and the next eviction of it is refused.
    net.server.set("price:1", old_entry);
    net.server.run(&["ACL", "SETUSER", "default", "-del"]);
    shop.raise_price(1).await;
    acknowledgement.release();
    assert!(shop.cache.flush().await.is_err());
    assert_eq!(shop.price(1).await, 101);

    net.server.run(&["ACL", "SETUSER", "default", "+del"]);
    shop.assert_recovers().await;
}

#[tokio::test]
async fn the_queue_is_bounded_and_a_clear_stands_in_for_what_passes_the_bound() {
    let server = Server::start();
    // Or the restart alone would end the entries.
    let open = || Shop::configured(&server.url(), |cache| cache.keep_across_restarts(true));
    let shop = open();
    let edges = [0, BOUND / 2, BOUND - 1, BOUND];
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
    let mut left = server.keys();
    left.retain(|key| !key.starts_with("{%clear:"));
    assert_eq!(left, [format!("price:{BOUND}")]);
    let state = open()
        .cache
        .inspect(key!("price:<BOUND>"))
        .await
        .unwrap()
        .state;
    assert_eq!(state, cacheable_runtime::EntryState::Outdated);
}

/// The replay goes on after a refusal, and `flush` delivers what was refused meanwhile.
#[tokio::test]
async fn a_fault_that_ends_in_mid_replay_does_not_start_an_endless_one() {
    let net = Network::start();
    let shop = Shop::patient(&net.proxy.url());
    net.server.run(&["ACL", "SETUSER", "default", "resetkeys"]);
    shop.cache
        .evict_all([key!("price:1"), key!("price:2")])
        .await;
    let second_alone = net.proxy.hold_command(|command: &Command| {
        command.mentions("price:2") && !command.mentions("price:1")
    });
    second_alone.reached().await;

    net.server.run(&["ACL", "SETUSER", "default", "allkeys"]);
    shop.cache.flush().await.unwrap();
    second_alone.release();
    shop.assert_recovers().await;
}

#[tokio::test]
async fn a_forbidden_key_does_not_hold_other_evictions_back() {
    let user = "user app on >secret ~open:* ~{open:* allchannels +@all";
    let server = Server::with_config(user, ["--requirepass", "other"]);
    let url = format!("redis://app:secret@{}/", server.address());
    let cache = cache_at(&url);
    let open = key!("open:1");
    cache.put(&open, &1u64, Policy::ttl(HOUR)).await;
    assert_eq!(server.keys(), ["open:1"]);

    cache.evict_all([key!("closed:1"), open]).await;
    assert!(server.keys().is_empty());
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn an_eviction_that_overtakes_an_earlier_one_is_sent_again() {
    let cluster = test_support::Cluster::start();
    let cache = cache_at(&cluster.url());
    let inner = key!("inner");
    let refusing = cluster.owner("inner");
    let elsewhere =
        |key: &cacheable_runtime::Key| cluster.owner(&key.to_string()).port() != refusing.port();
    let outer = (0..).map(|n| key!("outer:<n>")).find(elsewhere).unwrap();

    refusing.run(&["ACL", "SETUSER", "default", "-eval", "-evalsha"]);
    cache.evict_all([&inner, &outer]).await;
    // Rebuilt from the old inner entry, and in use although the queue is not empty.
    cache.put(&outer, &1u64, Policy::ttl(HOUR)).await;
    assert_eq!(cache.get::<u64>(&outer).await.unwrap(), Some(1));

    refusing.run(&["ACL", "SETUSER", "default", "+@all"]);
    cache.flush().await.unwrap();
    assert!(cluster.keys().is_empty());
}

#[tokio::test]
async fn a_cache_that_is_dropped_says_how_many_are_undelivered() {
    let logs = Logs::capture();
    let cache = test_harness::cache_at(&test_harness::unreachable_url());
    cache.evict_all((0..37).map(|id| key!("price:<id>"))).await;
    drop(cache);
    assert_eq!(logs.warnings("dropped with 37 evictions").len(), 1);
}
