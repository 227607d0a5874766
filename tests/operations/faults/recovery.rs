//! Under each fault every call returns the right value, no eviction is lost, and caching resumes.

use test_harness::Network;
use test_support::{Command, Server, eventually, soon};

use crate::shop::{ITEMS, Shop};

#[tokio::test]
async fn absent_at_start() {
    let server = Server::start();
    let earlier = Shop::open(&server.url());
    earlier.until_cached().await;
    server.run(&["SAVE"]);
    server.kill();

    let shop = earlier.peer();
    shop.carry_on().await;
    server.restart();
    shop.assert_recovers().await;
}

#[tokio::test]
async fn killed_and_back_empty() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    shop.assert_survives(|| server.kill(), || server.restart())
        .await;
}

#[tokio::test]
async fn killed_and_back_with_its_old_entries() {
    let server = Server::start();
    let save_and_kill = || {
        server.run(&["SAVE"]);
        server.kill();
    };
    let shop = Shop::open(&server.url());
    shop.assert_survives(save_and_kill, || server.restart())
        .await;
}

#[tokio::test]
async fn restarted_between_two_calls() {
    let server = Server::start();
    let save_and_restart = || {
        server.run(&["SAVE"]);
        server.restart();
    };
    Shop::open(&server.url())
        .assert_survives(save_and_restart, || ())
        .await;
}

#[tokio::test]
async fn frozen() {
    let server = Server::start();
    let shop = Shop::impatient(&server.url());
    shop.assert_survives(|| server.freeze(), || server.thaw())
        .await;
}

#[tokio::test]
async fn accepting_but_silent() {
    let net = Network::start();
    let silence = || {
        net.proxy.silence();
        net.proxy.cut();
    };
    let forget_and_resume = || {
        net.proxy.cut();
        net.proxy.resume();
    };
    Shop::impatient(&net.proxy.url())
        .assert_survives(silence, forget_and_resume)
        .await;
}

/// A firewall that has forgotten a connection drops its packets and closes nothing.
#[tokio::test]
async fn a_connection_that_never_answers_again_is_replaced() {
    let net = Network::start();
    let shop = Shop::impatient(&net.proxy.url());
    shop.until_cached().await;

    let black_hole = net.proxy.hold_command(Command::is_lookup);
    shop.carry_on().await;
    assert!(black_hole.is_reached());
    shop.assert_recovers().await;
}

#[tokio::test]
async fn full() {
    let server = Server::start();
    let limit = |bytes| server.run(&["CONFIG", "SET", "maxmemory", bytes]);
    let shop = Shop::open(&server.url());
    shop.assert_survives(|| limit("1"), || limit("0")).await;
}

#[tokio::test]
async fn a_full_server_still_serves_hits_and_takes_evictions() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    shop.until_cached().await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_eq!(shop.price(99).await, 9900);
    assert!(shop.check(ITEMS).await);
    shop.raise_prices().await;
    assert_eq!(server.get("price:1"), None);
    shop.peer().check(ITEMS).await;
}

#[tokio::test]
async fn full_in_mid_load_leaves_no_lock() {
    let server = Server::start();
    let shop = Shop::configured(&server.url(), |cache| {
        cache.lease(std::time::Duration::from_secs(600))
    });
    shop.load_around(async || server.run(&["CONFIG", "SET", "maxmemory", "1"]))
        .await;
    shop.cache.flush().await.unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn unable_to_save() {
    let server = Server::start();
    let break_saving = || {
        std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
        server.run(&["CONFIG", "SET", "save", "3600 1"]);
        server.run(&["BGSAVE"]);
        test_support::eventually_blocking("writes are refused", || {
            server.try_query::<()>(&["DEL", "x"]).is_err()
        });
    };
    let stop_saving = || server.run(&["CONFIG", "SET", "save", ""]);
    Shop::open(&server.url())
        .assert_survives(break_saving, stop_saving)
        .await;
}

#[tokio::test]
async fn short_of_replicas() {
    let server = Server::start();
    let demand = |replicas| server.run(&["CONFIG", "SET", "min-replicas-to-write", replicas]);
    let shop = Shop::open(&server.url());
    shop.assert_survives(|| demand("1"), || demand("0")).await;
}

#[tokio::test]
async fn demoted_to_a_replica() {
    let (server, master) = (Server::start(), Server::start());
    // It never answers, so the replica keeps the old entries.
    master.freeze();
    let demote = || server.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    let promote = || server.run(&["REPLICAOF", "NO", "ONE"]);
    Shop::open(&server.url())
        .assert_survives(demote, promote)
        .await;
}

#[tokio::test]
async fn busy_with_a_script_that_never_ends() {
    let server = Server::with_args(["--lua-time-limit", "10"]);
    let mut hog = server.connect().unwrap();
    let occupy = || {
        let forever = redis::cmd("EVAL")
            .arg("while true do end")
            .arg(0)
            .get_packed_command();
        hog.send_packed_command(&forever).unwrap();
        test_support::eventually_blocking("it is busy", || {
            server.try_query::<()>(&["PING"]).is_err()
        });
    };
    let free = || server.run(&["SCRIPT", "KILL"]);
    Shop::open(&server.url())
        .assert_survives(occupy, free)
        .await;
}

#[tokio::test]
async fn out_of_connections() {
    let server = Server::start();
    let admin = std::cell::RefCell::new(server.connect().unwrap());
    let run = |words: &[&str]| {
        redis::cmd(words[0])
            .arg(&words[1..])
            .exec(&mut *admin.borrow_mut())
            .unwrap()
    };
    let shop = Shop::open(&server.url());
    shop.until_cached().await;
    run(&["CONFIG", "SET", "maxclients", "1"]);
    run(&["CLIENT", "KILL", "TYPE", "normal"]);
    shop.carry_on().await;
    for _ in 0..10 {
        assert_eq!(
            shop.cache.ping().await.unwrap_err().kind(),
            cacheable_runtime::ErrorKind::Unavailable
        );
    }
    run(&["CONFIG", "SET", "maxclients", "100"]);
    shop.assert_recovers().await;
}

#[tokio::test]
async fn a_wrong_password() {
    let server = Server::with_args(["--requirepass", "first"]);
    let change_to = |password| {
        server.run(&["CONFIG", "SET", "requirepass", password]);
        server.log_in_with(&[password]);
        kill_clients(&server);
    };
    let shop = Shop::open(&format!("redis://:first@{}/", server.address()));
    shop.assert_survives(|| change_to("second"), || change_to("first"))
        .await;
}

#[tokio::test]
async fn idle_connections_closed() {
    let server = Server::with_args(["--timeout", "1"]);
    let shop = Shop::open(&server.url());
    shop.until_cached().await;
    eventually("the server closes the connection for lookups", async || {
        let clients: String = server.query(&["CLIENT", "LIST", "TYPE", "normal"]);
        // That of the library's thread looks for a flag once a second, so it is never idle.
        clients
            .lines()
            .filter(|client| !client.contains("cmd=exists"))
            .count()
            == 1
    })
    .await;

    assert!(
        shop.check(ITEMS).await,
        "a closed idle connection costs no load"
    );
    assert_eq!(shop.cache.stats().errors, 0);
    shop.carry_on().await;
    shop.assert_recovers().await;
}

#[tokio::test]
async fn an_idle_process_subscribes_again_by_itself() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    shop.until_cached().await;
    server.restart();
    eventually("it is subscribed", async || {
        !server
            .query::<Vec<String>>(&["PUBSUB", "CHANNELS"])
            .is_empty()
    })
    .await;
}

#[tokio::test]
async fn scripts_flushed_in_mid_load() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    shop.until_cached().await;
    shop.load_around(async || server.run(&["SCRIPT", "FLUSH"]))
        .await;
    assert!(server.get("price:99").is_some());
    assert_eq!(shop.cache.stats().errors, 0);
    shop.assert_survives(|| server.run(&["SCRIPT", "FLUSH"]), || ())
        .await;
}

#[tokio::test]
async fn clients_killed_in_mid_load() {
    let server = Server::start();
    let shop = Shop::open(&server.url());
    shop.load_around(async || kill_clients(&server)).await;
    shop.assert_survives(|| kill_clients(&server), || ()).await;
}

#[tokio::test]
async fn a_waiter_whose_connections_are_killed_gets_the_value() {
    let server = Server::start();
    let holder = Shop::open(&server.url());
    let waiter = holder.peer();
    holder.gate.close();
    let waiting = async {
        holder.gate.reached().await;
        waiter.price(1).await
    };
    let fault = async {
        eventually("it waits", async || waiter.cache.stats().waits == 1).await;
        kill_clients(&server);
        holder.gate.open();
    };
    let both = async { tokio::join!(holder.price(1), waiting, fault) };
    assert_eq!(soon("both return", both).await, (100, 100, ()));
}

#[tokio::test]
async fn a_reply_lost_after_its_command_ran() {
    let scenarios = [
        "MGET", "lookup", "acquire", "tags", "commit", "seize", "evict",
    ]
    .map(async |command| {
        let net = Network::start();
        let shop = Shop::configured(&net.proxy.url(), |cache| {
            cache.lease(std::time::Duration::from_millis(300))
        });
        let lost = net.proxy.lose_reply(command);
        shop.carry_on().await;
        shop.assert_recovers().await;
        assert!(lost.is_reached(), "nothing sent {command}");
    });
    futures_util::future::join_all(scenarios).await;
}

#[tokio::test]
async fn a_lock_whose_reply_was_lost_is_not_left_behind() {
    let net = Network::start();
    let shop = Shop::configured(&net.proxy.url(), |cache| {
        cache.lease(std::time::Duration::from_secs(600))
    });
    let _lost = net.proxy.lose_reply("acquire");
    assert_eq!(soon("the call returns", shop.price(1)).await, 100);
    assert_eq!(
        soon("nobody waits for the lease", shop.peer().price(1)).await,
        100
    );
}

#[tokio::test]
async fn a_lock_evicted_by_redis_costs_one_load_and_stores_nothing_old() {
    let server = Server::with_args(["--maxmemory-policy", "allkeys-random"]);
    let shop = Shop::open(&server.url());
    let peer = shop.peer();
    shop.load_around(async || {
        server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        eventually("Redis evicts the lock", async || server.keys().is_empty()).await;
        server.run(&["CONFIG", "SET", "maxmemory", "0"]);
        peer.raise_price(99).await;
        assert_eq!(peer.price(99).await, 9901);
    })
    .await;
    assert_eq!(shop.price(99).await, 9901);
    assert_eq!((shop.loads(), peer.loads()), (1, 1));
}

fn kill_clients(server: &Server) {
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
}
