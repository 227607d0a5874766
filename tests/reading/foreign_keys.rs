//! A key that holds someone else's data is left alone.

use cacheable_runtime::key;
use test_support::{Logs, Server};

use crate::backend::patient;
use crate::users::{Database, call, find, row};

const FOREIGN_WRITES: [(&str, &[&str]); 4] = [
    ("SET", &["someone else's"]),
    ("SET", &[""]),
    ("HSET", &["name", "Ada"]),
    ("RPUSH", &["Ada"]),
];

fn write(server: &Server, key: &str, (command, arguments): (&str, &[&str])) -> Snapshot {
    server.run(&[&[command, key], arguments].concat());
    snapshot(server, key)
}

/// A key's content and its remaining life.
type Snapshot = (Vec<u8>, i64);

fn snapshot(server: &Server, key: &str) -> Snapshot {
    (server.query(&["DUMP", key]), server.query(&["PTTL", key]))
}

async fn calls_run_uncached_beside(key: &str) {
    let server = Server::start();
    for foreign in FOREIGN_WRITES {
        let cache = patient(&server.url()).build().unwrap();
        let before = write(&server, key, foreign);
        for name in ["Ada", "Grace"] {
            assert_eq!(find(&cache, 1, async { row(name) }).await, row(name));
        }
        cache.evict(key!("user:1")).await;
        cache.flush().await.unwrap();

        assert_eq!(snapshot(&server, key), before);
        assert_eq!(server.keys(), [key]);
        assert!(
            cache.stats().errors > 0,
            "the clash with {foreign:?} is counted"
        );
        server.run(&["DEL", key]);
    }
}

#[tokio::test]
async fn in_place_of_the_entry() {
    calls_run_uncached_beside("user:1").await;
}

#[tokio::test]
async fn in_place_of_the_lock() {
    calls_run_uncached_beside("{user:1}:lock").await;
}

#[tokio::test]
async fn written_during_the_load() {
    let server = Server::start();
    let cache = patient(&server.url()).build().unwrap();
    for foreign in FOREIGN_WRITES {
        let database = Database::slow("Ada");
        let holder = call(&cache, database.query());
        database.gate.reached().await;
        let before = write(&server, "user:1", foreign);
        database.gate.open();

        assert_eq!(holder.await.unwrap(), row("Ada"));
        cache.flush().await.unwrap();
        assert_eq!(snapshot(&server, "user:1"), before);
        assert_eq!(server.keys(), ["user:1"]);
        server.run(&["DEL", "user:1"]);
    }
}

#[tokio::test]
async fn the_clash_is_logged_once_with_its_key() {
    let (server, logs) = (Server::start(), Logs::capture());
    let cache = patient(&server.url()).build().unwrap();
    server.set("user:271828", "someone else's");
    for _ in 0..10 {
        assert_eq!(
            find(&cache, 271_828, async { row("Ada") }).await,
            row("Ada")
        );
    }
    assert_eq!(
        logs.warnings("user:271828").len(),
        1,
        "{:#?}",
        logs.on_this_thread()
    );
}
