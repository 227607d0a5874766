//! What goes over the wire, and what happens when it does not arrive.

use std::time::Duration;

use cacheable_runtime::{Cache, ErrorKind};
use test_support::{Command, Proxy, Server, eventually, free_port, soon};
use tokio::time::sleep;

use crate::backend::{FOREVER, patient};
use crate::failures::{DoomedHolder, Mishap};
use crate::users::{Crowd, Database, call, find, no_query, row};

/// A cache behind a proxy, with its connections open and its scripts loaded, and one that is not.
struct Wire {
    server: Server,
    proxy: Proxy,
    watched: Cache,
    direct: Cache,
}

impl Wire {
    async fn start() -> Self {
        Self::with_lease(FOREVER).await
    }

    async fn with_lease(lease: Duration) -> Self {
        let server = Server::start();
        let proxy = Proxy::start(&server);
        let watched = patient(&proxy.url()).lease(lease).build().unwrap();
        let direct = patient(&server.url()).build().unwrap();
        assert_eq!(find(&watched, 0, async { row("Ada") }).await, row("Ada"));
        eventually("the cache subscribes", async || {
            !server
                .query::<Vec<String>>(&["PUBSUB", "CHANNELS"])
                .is_empty()
        })
        .await;
        proxy.reset_counts();
        Self {
            server,
            proxy,
            watched,
            direct,
        }
    }
}

#[tokio::test]
async fn a_hit_is_one_plain_get() {
    let wire = Wire::start().await;
    assert_eq!(find(&wire.watched, 0, no_query()).await, row("Ada"));
    assert_eq!(format!("{:?}", wire.proxy.commands()), "[GET user:0]");
}

#[tokio::test]
async fn a_miss_is_three_round_trips() {
    let wire = Wire::start().await;
    assert_eq!(
        find(&wire.watched, 1, async { row("Ada") }).await,
        row("Ada")
    );
    assert_eq!(wire.proxy.round_trips(), 3, "{:#?}", wire.proxy.commands());
}

#[tokio::test]
async fn waiters_send_one_contender_and_do_not_poll() {
    let (wire, database) = (Wire::start().await, Database::slow("Ada"));
    let holder = call(&wire.direct, database.query());
    database.gate.reached().await;
    let crowd = Crowd::waiting(500, &wire.watched, no_query).await;
    sleep(Duration::from_millis(300)).await;
    database.gate.open();

    crowd.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
    let commands = wire.proxy.commands();
    assert!(
        wire.proxy.count("acquire") <= 3 && commands.len() <= 20,
        "{commands:#?}"
    );
}

#[tokio::test]
async fn waiters_poll_when_they_cannot_subscribe() {
    let server = Server::with_config("user app on >secret ~* +@all -subscribe", [] as [&str; 0]);
    let url = format!("redis://app:secret@{}/", server.address());
    let [here, there] = [(); 2].map(|()| patient(&url).build().unwrap());
    let database = Database::slow("Ada");
    let holder = call(&here, database.query());
    database.gate.reached().await;
    let crowd = Crowd::waiting(10, &there, no_query).await;
    database.gate.open();

    crowd.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
}

#[tokio::test]
async fn a_wake_up_lost_with_its_connection_strands_nobody() {
    let (wire, database) = (Wire::start().await, Database::slow("Ada"));
    let holder = call(&wire.direct, database.query());
    database.gate.reached().await;
    let crowd = Crowd::waiting(10, &wire.watched, no_query).await;
    let wake_up = wire.proxy.lose_reply("MESSAGE");
    database.gate.open();

    wake_up.reached().await;
    crowd.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
}

/// The unlock travels on another connection, so it can arrive before the held command.
#[tokio::test]
async fn a_call_dropped_while_a_command_is_on_its_way_leaves_no_lock() {
    for script in ["acquire", "commit"] {
        for hold in [Proxy::hold_command, Proxy::hold_reply] {
            let wire = Wire::start().await;
            let (held, unlock) = (hold(&wire.proxy, script), wire.proxy.hold_reply("release"));
            let dropped = call(&wire.watched, async { row("Ada") });
            held.reached().await;
            dropped.abort();
            unlock.reached().await;
            held.release();
            wire.watched.ping().await.unwrap();
            unlock.release();

            let next = find(&wire.direct, 1, async { row("Ada") });
            assert_eq!(soon(script, next).await, row("Ada"));
            assert_eq!(wire.server.keys(), ["user:0", "user:1"]);
        }
    }
}

#[tokio::test]
async fn nothing_keeps_renewing_after_a_load_has_ended() {
    const LEASE: Duration = Duration::from_millis(90);
    let wire = Wire::with_lease(LEASE).await;
    let is_renewal = |command: &Command| command.is("extend");
    for mishap in Mishap::ALL {
        wire.proxy.reset_counts();
        let holder = DoomedHolder::start(&wire.watched, mishap).await;
        eventually("the lease is renewed", async || {
            wire.proxy.count(is_renewal) > 0
        })
        .await;
        holder.fail().await;
        wire.watched.flush().await.unwrap();
    }
    assert_eq!(
        find(&wire.watched, 1, async { row("Ada") }).await,
        row("Ada")
    );

    eventually("the cache falls silent", async || {
        wire.proxy.reset_counts();
        sleep(3 * LEASE).await;
        wire.proxy.commands().is_empty()
    })
    .await;
    assert!(!wire.server.keys().iter().any(|key| key.ends_with(":lock")));
}

#[tokio::test]
async fn without_redis_calls_get_the_result_of_their_body() {
    let cache = patient(&format!("redis://127.0.0.1:{}/", free_port()))
        .build()
        .unwrap();
    for name in ["Ada", "Grace"] {
        assert_eq!(find(&cache, 1, async { row(name) }).await, row(name));
    }
    assert_eq!(
        cache.ping().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert!(cache.stats().errors > 0);
}
