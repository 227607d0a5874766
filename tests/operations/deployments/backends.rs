//! A server behind a proxy that is dead, or hangs.

use std::time::Duration;

use cacheable_runtime::{ErrorKind, cacheable};
use futures_util::future::join_all;
use test_harness::Network;
use test_support::{Logs, Twemproxy, eventually, rules};

use crate::shop::Shop;

const MANY: std::ops::Range<u64> = 0..40;

#[cacheable(key = "price:<id>", ttl = 300, cache = shop.cache, on_unavailable = |error| Err(error.kind()))]
async fn price_or_refusal(shop: &Shop, id: u64) -> Result<u64, ErrorKind> {
    Ok(id)
}

/// Their lookups share a command.
async fn all_prices(shop: &Shop) -> Vec<Result<u64, ErrorKind>> {
    join_all(MANY.map(|id| price_or_refusal(shop, id))).await
}

async fn until_all_are_answered(shop: &Shop) {
    eventually("all are answered", async || {
        all_prices(shop).await.iter().all(Result::is_ok)
    })
    .await;
}

#[tokio::test]
async fn a_dead_backend_is_an_outage_for_its_own_keys() {
    let proxy = Twemproxy::start();
    let shop = Shop::patient(&proxy.url());
    until_all_are_answered(&shop).await;
    let dead = &proxy.backends()[0];
    let lost = dead.keys();
    dead.kill();
    let expected = Vec::from_iter(MANY.map(|id| match lost.contains(&format!("price:{id}")) {
        true => Err(ErrorKind::Unavailable),
        false => Ok(id),
    }));
    assert_eq!(all_prices(&shop).await, expected);
    assert_eq!(shop.cache.stats().hits as usize, MANY.count() - lost.len());
    let error = shop.cache.ping().await.unwrap_err();
    assert!(error.to_string().contains("behind that proxy"), "{error}");
    dead.restart();
    until_all_are_answered(&shop).await;
}

#[tokio::test]
async fn outage_ttl_keeps_what_a_dead_backend_cannot() {
    let proxy = Twemproxy::start();
    let shop = Shop::configured(&proxy.url(), |cache| {
        cache.outage_ttl(Duration::from_secs(600))
    });
    shop.check(MANY).await;
    proxy.backends()[0].kill();
    for _ in 0..2 {
        join_all(MANY.map(|id| shop.price(id))).await;
    }
    let loads = shop.loads();
    join_all(MANY.map(|id| shop.price(id))).await;
    assert_eq!(shop.loads(), loads);
}

#[tokio::test]
async fn no_call_waits_for_a_hung_backend_once_it_has_shown() {
    for proxy in [Twemproxy::start(), Twemproxy::with_timeout()] {
        let logs = Logs::capture();
        let shop = Shop::open(&proxy.url());
        until_all_are_answered(&shop).await;
        let hung = &proxy.backends()[1];
        hung.freeze();
        let are_all_refused = async || all_prices(&shop).await.iter().all(Result::is_err);
        eventually("the breaker opens", are_all_refused).await;
        // It is the probe that closes the breaker.
        assert_eq!(
            shop.cache.ping().await.unwrap_err().kind(),
            ErrorKind::Unavailable
        );
        let live = &proxy.backends()[0];
        live.reset_command_counts();
        assert!(all_prices(&shop).await.iter().all(Result::is_err));
        assert_eq!(live.command_count("get") + live.command_count("mget"), 0);
        let is_outage = |line: &&test_support::LogLine| line.text.contains("Redis is unavailable");
        assert_eq!(
            logs.warnings(&proxy.address())
                .iter()
                .filter(is_outage)
                .count(),
            1
        );
        hung.thaw();
        until_all_are_answered(&shop).await;
    }
}

#[tokio::test]
async fn envoy_without_a_host_for_one_key() {
    let net = Network::start();
    let shop = Shop::patient(&net.proxy.url());
    until_all_are_answered(&shop).await;
    net.proxy.rewrite(rules::no_upstream_host);
    let expected = MANY.map(|id| {
        if id == 13 {
            Err(ErrorKind::Unavailable)
        } else {
            Ok(id)
        }
    });
    let expected = Vec::from_iter(expected);
    assert_eq!(all_prices(&shop).await, expected);
    let newcomer = shop.peer();
    _ = newcomer.cache.ping().await;
    assert_eq!(all_prices(&newcomer).await, expected);

    net.proxy
        .enforce(|command| (!command.is("INFO")).then_some("upstream failure"));
    assert_eq!(
        price_or_refusal(&shop, 1).await,
        Err(ErrorKind::Unavailable)
    );
}

#[tokio::test]
async fn a_value_that_stays_here_lasts_a_lease_if_its_part_could_not_be_stored() {
    #[cacheable(key = "total", ttl = "1h", local = "only", cache = shop.cache)]
    async fn total(shop: &Shop) -> u64 {
        shop.price(13).await
    }

    let net = Network::start();
    net.proxy.rewrite(rules::no_upstream_host);
    let shop = Shop::configured(&net.proxy.url(), |cache| {
        cache.lease(Duration::from_millis(200))
    });
    assert_eq!(total(&shop).await, 1300);
    // Its eviction is queued in another process, so no message comes.
    shop.peer().raise_price(13).await;
    eventually("the old value is gone", async || total(&shop).await == 1301).await;
}
