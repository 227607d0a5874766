//! Following slots as nodes die, fail over and hand them on.

use cacheable_runtime::key;
use test_support::{Cluster, Logs, Node, Server, eventually, free_port};

use crate::shop::{ITEMS, Shop};

#[tokio::test]
async fn one_live_seed_is_enough_to_find_every_node() {
    let cluster = Cluster::start();
    let seed = cluster.nodes()[1].address();
    let shop = Shop::open(&format!("redis+cluster://127.0.0.1:{},{seed}", free_port()));
    shop.assert_survives(|| (), || ()).await;
    assert!(cluster.nodes().iter().all(|node| !node.keys().is_empty()));
    assert_eq!(shop.cache.stats().errors, 0);
}

#[tokio::test]
async fn a_url_for_the_wrong_topology_is_explained() {
    let (cluster, server) = (Cluster::start(), Server::start());
    let logs = Logs::capture();
    let not_the_owner = cluster.master_other_than(cluster.owner("price:1"));
    assert_eq!(Shop::open(&not_the_owner.url()).price(1).await, 100);
    let warning = &logs.warnings(&not_the_owner.address())[0].text;
    assert!(warning.contains("use a redis+cluster:// URL"), "{warning}");

    let shop = Shop::open(&format!("redis+cluster://{}", server.address()));
    shop.carry_on().await;
    let error = shop.cache.ping().await.unwrap_err().to_string();
    assert!(error.contains("cluster support disabled"), "{error}");
}

#[tokio::test]
async fn a_master_is_killed_and_its_replica_takes_over() {
    let cluster = Cluster::with_replicas();
    let shop = Shop::open(&cluster.url());
    for master in &cluster.nodes()[..2] {
        let kill = || {
            cluster.wait_for_replica_of(master);
            master.kill();
        };
        shop.assert_survives(kill, || cluster.promote(cluster.partner(master)))
            .await;
    }
}

#[tokio::test]
async fn a_planned_failover_in_mid_load() {
    let cluster = Cluster::with_replicas();
    let shop = Shop::open(&cluster.url());
    shop.until_cached().await;
    let fail_over = || cluster.promote(cluster.partner(cluster.owner("price:99")));
    shop.load_around(async || fail_over()).await;
    assert!(cluster.owner("price:99").get("price:99").is_some());
    shop.assert_survives(fail_over, || ()).await;
}

/// Whichever node it is, also the one that holds the subscription.
async fn assert_others_go_on(open: fn(&str) -> Shop, fault: fn(&Node), repair: fn(&Node)) {
    let cluster = Cluster::start();
    let shop = open(&cluster.url());
    shop.until_cached().await;
    let victim = cluster
        .nodes()
        .iter()
        .find(|node| node.has_subscribers())
        .unwrap();
    let elsewhere = |id: &u64| cluster.owner(&format!("price:{id}")).port() != victim.port();
    let ids: Vec<u64> = (10..30).filter(elsewhere).collect();

    fault(victim);
    shop.carry_on().await;
    // Before a second cache opens, whose own subscription would pass for it.
    eventually("the subscription moves", async || {
        let mut others = cluster
            .nodes()
            .iter()
            .filter(|node| node.port() != victim.port());
        others.any(Node::has_subscribers)
    })
    .await;
    for shop in [&shop, &open(&cluster.url())] {
        for &id in &ids {
            shop.cache.evict(key!("price:<id>")).await;
            eventually("a key on a live node hits", async || {
                let loads = shop.loads();
                shop.price(id).await == 100 * id && shop.loads() == loads
            })
            .await;
        }
    }
    repair(victim);
    shop.assert_recovers().await;
}

#[tokio::test]
async fn one_dead_node_does_not_stop_caching_on_the_others() {
    assert_others_go_on(Shop::open, |node| node.kill(), |node| node.restart()).await;
}

#[tokio::test]
async fn one_frozen_node_does_not_stop_caching_on_the_others() {
    assert_others_go_on(Shop::impatient, |node| node.freeze(), |node| node.thaw()).await;
}

#[tokio::test]
async fn a_slot_moves_with_its_entry() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    shop.until_cached().await;
    for key in ["price:1", "offer:2", "{item:0}:tag", "label:1", "stock:2"] {
        let target = cluster.master_other_than(cluster.owner(key));
        cluster.begin_migration(key, target);
        assert!(shop.check(ITEMS).await, "before {key} moves");
        cluster.migrate_key(key, target);
        assert!(shop.check(ITEMS).await, "after {key} moves");
        cluster.finish_migration(key, target);
        assert!(shop.check(ITEMS).await, "after the slot of {key} moves");
    }
    assert_eq!(shop.cache.stats().errors, 0);
}

#[tokio::test]
async fn a_write_wins_at_every_step_of_a_migration() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    for key in ["price:1", "{item:1}:tag", "label:1"] {
        for entry_has_moved in [false, true] {
            let target = cluster.master_other_than(cluster.owner(key));
            shop.until_cached().await;
            cluster.begin_migration(key, target);
            if entry_has_moved {
                cluster.migrate_key(key, target);
            }
            shop.raise_price(1).await;
            shop.check([1]).await;
            shop.peer().check([1]).await;
            cluster.finish_migration(key, target);
            shop.assert_recovers().await;
        }
    }
}

#[tokio::test]
async fn an_eviction_in_mid_migration_voids_a_load() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    let target = cluster.master_other_than(cluster.owner("price:99"));
    shop.load_around(async || {
        cluster.begin_migration("price:99", target);
        let writer = shop.peer();
        writer.raise_price(99).await;
        assert_eq!(writer.cache.stats().queued_evictions, 0);
        cluster.finish_migration("price:99", target);
    })
    .await;
    assert_eq!(shop.price(99).await, 9901);
}

/// A key and a tag of one name share a slot, and so could share a command.
#[tokio::test]
async fn evictions_at_once_in_mid_migration_are_all_delivered() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    let key = key!("price:99");
    shop.cache.evict(key!("price:98")).await;
    shop.price(99).await;
    let target = cluster.master_other_than(cluster.owner("price:99"));
    cluster.begin_migration("price:99", target);

    let both = async |_| tokio::join!(shop.cache.evict(&key), shop.cache.evict_tag(&key));
    futures_util::future::join_all((0..8).map(both)).await;
    assert_eq!(shop.cache.stats().queued_evictions, 0);
    cluster.finish_migration("price:99", target);
    assert!(!target.keys().contains(&key.to_string()));
}

#[tokio::test]
async fn a_lock_moves_in_mid_load() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    let target = cluster.master_other_than(cluster.owner("price:99"));
    shop.load_around(async || {
        cluster.begin_migration("price:99", target);
        cluster.finish_migration("price:99", target);
    })
    .await;
    assert_eq!(target.keys(), ["price:99"]);
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn tls_and_a_password() {
    let cluster = Cluster::secured(test_support::Security::strict());
    let shop = Shop::open(&cluster.url());
    shop.assert_survives(|| (), || ()).await;
    assert_eq!(shop.cache.stats().errors, 0);
}

/// Only Valkey has them, and only if it is configured to.
#[tokio::test]
async fn a_database_number_is_left_to_the_server() {
    let cluster = Cluster::of_one_shard();
    let error = Shop::open(&(cluster.url() + "1"))
        .cache
        .ping()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("Redis at"), "{error}");
    assert_eq!(cluster.nodes()[0].keys(), [""; 0]);
}

#[tokio::test]
async fn a_scan_that_a_moving_slot_may_have_spoilt_fails() {
    let cluster = Cluster::start();
    let shop = Shop::open(&cluster.url());
    shop.until_cached().await;
    let rest_of = async |mut scan: cacheable_runtime::Scan<'_>| {
        let mut found = 0;
        while let Some(keys) = scan.next().await? {
            found += keys.len();
        }
        Ok::<_, cacheable_runtime::Error>(found)
    };
    let mut overtaken = shop.cache.scan("price:");
    overtaken.next().await.unwrap();

    let target = cluster.master_other_than(cluster.owner("price:1"));
    cluster.begin_migration("price:1", target);
    let error = rest_of(shop.cache.scan("price:")).await.unwrap_err();
    assert!(error.to_string().contains("is moving"), "{error}");

    cluster.finish_migration("price:1", target);
    let error = rest_of(overtaken).await.unwrap_err();
    assert!(error.to_string().contains("run it again"), "{error}");
    assert_eq!(
        rest_of(shop.cache.scan("price:")).await.unwrap(),
        ITEMS.count()
    );
}

#[tokio::test]
async fn a_node_whose_writes_are_paused_is_down() {
    let (logs, cluster) = (Logs::capture(), Cluster::start());
    let shop = Shop::open(&cluster.url());
    shop.until_cached().await;
    let node = cluster.owner("price:99");
    node.run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    assert_eq!(shop.price(99).await, 9900);
    let warnings = logs.warnings(&node.address());
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("node is unavailable")),
        "{warnings:#?}"
    );
    node.run(&["CLIENT", "UNPAUSE"]);
    shop.assert_recovers().await;
}
