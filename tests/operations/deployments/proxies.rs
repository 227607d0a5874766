//! Shards behind one address.

use cacheable_runtime::ErrorKind;
use test_harness::Network;
use test_support::{Cluster, Logs, Server, Twemproxy, eventually, rules};

use crate::shop::Shop;

/// Enough to have some on every shard.
const MANY: std::ops::Range<u64> = 0..40;

/// Every kind of read hits, and follows the writes of another process.
async fn assert_caches(url: &str) {
    let shop = Shop::open(url);
    shop.cache.ping().await.unwrap();
    for _ in 0..2 {
        shop.peer().check(MANY).await;
        assert!(shop.peer().check(MANY).await);
        let writer = shop.peer();
        for id in MANY {
            writer.raise_price(id).await;
        }
        assert_eq!(writer.cache.stats().errors, 0);
    }
    shop.check(MANY).await;
    assert_eq!(shop.cache.stats().errors, 0);
}

#[tokio::test]
async fn twemproxy() {
    let proxy = Twemproxy::start();
    assert_caches(&proxy.url()).await;
    for backend in proxy.backends() {
        let keys = backend.keys();
        assert!(
            !keys.is_empty() && !keys.iter().any(|key| key.contains("probe")),
            "{keys:?}"
        );
    }
}

#[tokio::test]
async fn a_proxy_that_refuses_scripts_across_slots() {
    let net = Network::start();
    net.proxy.enforce(rules::scripts_in_one_slot);
    assert_caches(&net.proxy.url()).await;
}

#[tokio::test]
async fn a_cluster_behind_one_endpoint() {
    assert_caches(&Cluster::of_one_shard().nodes()[0].url()).await;
}

/// The survey cannot write its marks, so only the refusal tells.
#[tokio::test]
async fn a_user_who_may_not_probe_learns_of_slots_from_a_refusal() {
    let net = Network::start();
    net.proxy.enforce(|command| {
        let is_survey = command.is("survey");
        is_survey
            .then_some("NOPERM no permissions to access a key")
            .or(rules::scripts_in_one_slot(command))
    });
    assert_caches(&net.proxy.url()).await;
}

#[tokio::test]
async fn one_server_is_surveyed_once_and_keeps_whole_batches() {
    let net = Network::start();
    let shop = Shop::open(&net.proxy.url());
    tokio::join!(shop.price(1), shop.price(2));
    shop.stocks(MANY.collect()).await;
    assert_eq!(net.proxy.count("survey"), 1);
    assert!(
        net.proxy.count("commit") <= 5,
        "{:#?}",
        net.proxy.commands()
    );
    assert!(!net.server.keys().iter().any(|key| key.contains("probe")));
}

#[tokio::test]
async fn an_address_that_comes_to_lead_to_shards_is_surveyed_again() {
    let (net, shards) = (Network::start(), Twemproxy::start());
    let shop = Shop::open(&net.proxy.url());
    shop.stocks(MANY.collect()).await;
    net.proxy.move_to_port(shards.port());
    net.proxy.cut();
    shop.cache.ping().await.unwrap();
    shop.stocks(MANY.collect()).await;
    let loads = shop.loads();
    shop.stocks(MANY.collect()).await;
    assert_eq!(shop.loads(), loads);
}

#[tokio::test]
async fn a_proxy_that_parts_an_entry_from_its_lock_gets_one_message_and_no_old_value() {
    let (logs, proxy) = (Logs::capture(), Twemproxy::without_hash_tag());
    let shop = Shop::open(&proxy.url());
    for _ in 0..2 {
        shop.carry_on().await;
    }
    let error = shop.cache.ping().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("hash_tag"), "{error}");
    let warnings = logs.warnings(&proxy.address());
    assert_eq!(
        warnings
            .iter()
            .filter(|line| line.text.contains("hash_tag"))
            .count(),
        1,
        "{warnings:#?}"
    );
    assert!(
        proxy
            .backends()
            .iter()
            .all(|backend| backend.keys().is_empty())
    );
}

#[tokio::test]
async fn a_server_without_subscribe_gets_one_message_and_is_left_in_peace() {
    let (logs, net, shards) = (Logs::capture(), Network::start(), Twemproxy::start());
    net.proxy.move_to_port(shards.port());
    let shop = Shop::open(&net.proxy.url());
    shop.until_cached().await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(
        net.proxy.count("PUBLISH") <= 4,
        "{}",
        net.proxy.count("PUBLISH")
    );
    assert_eq!(shop.cache.stats().local_hits, 0);
    let warnings = logs.warnings(&format!(":{}", net.proxy.port()));
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("`SUBSCRIBE`")),
        "{warnings:#?}"
    );
}

#[tokio::test]
async fn a_shard_that_is_down_loses_no_eviction() {
    let proxy = Twemproxy::start();
    let (shop, shard) = (Shop::open(&proxy.url()), &proxy.backends()[0]);
    shop.check(MANY).await;
    shard.run(&["SAVE"]);
    shard.kill();
    for id in MANY {
        shop.raise_price(id).await;
    }
    shop.check(MANY).await;
    shard.restart();
    eventually("the evictions are delivered", async || {
        shop.cache.flush().await.is_ok()
    })
    .await;
    shop.peer().check(MANY).await;
}

#[tokio::test]
async fn ping_fails_where_no_script_can_run() {
    let (net, server) = (
        Network::start(),
        Server::with_config("user default on nopass ~* &* +@all -@scripting", [""; 0]),
    );
    net.proxy.enforce(rules::literal_script_keys);
    for (url, cause) in [
        (net.proxy.url(), "`script_check_enable` to 0"),
        (server.url(), "NOPERM"),
    ] {
        let shop = Shop::open(&url);
        shop.carry_on().await;
        let error = shop.cache.ping().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_survey_whose_keys_the_server_evicts_does_not_make_it_shards() {
    let net = Network::start();
    let (shop, written) = (
        Shop::patient(&net.proxy.url()),
        net.proxy.hold_reply("survey"),
    );
    let evict_keys = async {
        written.reached().await;
        net.server.run(&["FLUSHALL"]);
        written.release();
    };
    tokio::join!(shop.stocks(MANY.collect()), evict_keys);
    assert!(
        net.proxy.count("commit") <= 2,
        "{}",
        net.proxy.count("commit")
    );
}

#[tokio::test]
async fn no_copy_is_kept_behind_shards_whose_messages_do_not_arrive() {
    let net = Network::start();
    net.proxy.enforce(rules::scripts_in_one_slot);
    let _lost = net.proxy.hold_reply("MESSAGE");
    let (logs, shop) = (Logs::capture(), Shop::open(&net.proxy.url()));
    shop.until_cached().await;
    assert_eq!(shop.cache.stats().local_hits, 0);
    let warnings = logs.warnings(&format!(":{} ", net.proxy.port()));
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("what its shards publish")),
        "{warnings:#?}"
    );
}

#[tokio::test]
async fn ping_fails_where_any_kind_of_key_is_parted_from_its_entry() {
    let net = Network::start();
    net.proxy.enforce(|command| {
        let has_handover = command
            .words
            .iter()
            .any(|word| String::from_utf8_lossy(word).contains("}:handover:{"));
        rules::scripts_in_one_slot(command)
            .or(has_handover.then_some("CROSSSLOT Keys in request don't hash to the same slot"))
    });
    let error = Shop::open(&net.proxy.url()).cache.ping().await.unwrap_err();
    assert!(error.to_string().contains("different shards"), "{error}");
}
