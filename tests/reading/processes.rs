//! Real processes that share a Redis, and crash or stall.

use std::time::Duration;

use cacheable_runtime::{Cache, CacheBuilder};
use test_support::{Child, Server, child, eventually};

use crate::backend::patient;
use crate::users::{Crowd, Database, Failure, call, find, no_query, row};

const LOCK: &str = "{user:1}:lock";
const SHORT_LEASE: Duration = Duration::from_millis(500);

fn spawn_child(server: &Server) -> Child {
    Child::spawn(&[("CACHEABLE_URL", &server.url())])
}

fn childs_cache() -> CacheBuilder {
    patient(&std::env::var("CACHEABLE_URL").unwrap())
}

#[tokio::test]
async fn four_processes_of_250_callers_cause_one_load() {
    if child::is_child() {
        return run_250_callers(childs_cache().build().unwrap()).await;
    }
    let server = Server::start();
    let mut children = [(); 4].map(|()| spawn_child(&server));
    for (report, order) in [("ready", "call"), ("all have missed", "let the query end")] {
        for child in &mut children {
            assert_eq!(child.receive().await, report);
        }
        children.iter_mut().for_each(|child| child.send(order));
    }

    let mut loads = 0;
    for mut child in children {
        loads += child.receive().await.parse::<usize>().unwrap();
        child.finish().await;
    }
    assert_eq!(loads, 1);
    assert_eq!(server.keys(), ["user:1"]);
}

async fn run_250_callers(cache: Cache) {
    let database = Database::slow("Ada");
    child::send("ready");
    child::receive().await;
    let crowd = Crowd::of(250, &cache, || database.query());
    eventually("each loads or waits", async || {
        cache.stats().waits as usize + database.queries() >= 250
    })
    .await;
    child::send("all have missed");
    child::receive().await;
    database.gate.open();
    crowd.all_get(row("Ada")).await;
    child::send(database.queries());
}

/// The child's part: takes the lock, and ends its body as the parent says.
async fn hold_the_lock() {
    let cache = childs_cache().lease(SHORT_LEASE).build().unwrap();
    let query = async {
        child::send("loading");
        match child::receive().await.as_str() {
            "succeed" => row("old"),
            _ => Err(Failure::Database),
        }
    };
    let _either = find(&cache, 1, query).await;
    cache.flush().await.unwrap();
}

async fn start_holder(server: &Server) -> Child {
    let mut holder = spawn_child(server);
    assert_eq!(holder.receive().await, "loading");
    holder
}

#[tokio::test]
async fn a_killed_holder_is_replaced_when_its_lease_ends() {
    if child::is_child() {
        return hold_the_lock().await;
    }
    let (server, database) = (Server::start(), Database::fast("Ada"));
    let cache = patient(&server.url()).build().unwrap();
    let mut holder = start_holder(&server).await;
    let crowd = Crowd::waiting(50, &cache, || database.query()).await;
    let life: i64 = server.query(&["PTTL", LOCK]);
    holder.kill();

    assert!(
        (0..=SHORT_LEASE.as_millis() as i64).contains(&life),
        "{life} ms"
    );
    crowd.all_get(row("Ada")).await;
    assert_eq!(database.queries(), 1);
    assert_eq!(server.keys(), ["user:1"]);
}

#[tokio::test]
async fn a_holder_that_stalled_past_its_lease_cannot_store() {
    stall_and_then("succeed").await;
}

#[tokio::test]
async fn a_holder_that_stalled_past_its_lease_cannot_release_its_successors_lock() {
    stall_and_then("fail").await;
}

async fn stall_and_then(ending: &str) {
    if child::is_child() {
        return hold_the_lock().await;
    }
    let (server, database) = (Server::start(), Database::slow("new"));
    let cache = patient(&server.url()).build().unwrap();
    let mut stalled = start_holder(&server).await;
    stalled.freeze();
    let successor = call(&cache, database.query());
    database.gate.reached().await;
    let successors_lock = server.get(LOCK);

    stalled.thaw();
    stalled.send(ending);
    stalled.finish().await;
    assert_eq!(server.keys(), [LOCK]);
    assert_eq!(server.get(LOCK), successors_lock);
    let life: u64 = server.query(&["TTL", LOCK]);
    assert!(
        life > 60,
        "the stalled holder renewed the lock with its own lease"
    );

    database.gate.open();
    assert_eq!(successor.await.unwrap(), row("new"));
    assert_eq!(find(&cache, 1, no_query()).await, row("new"));
}
