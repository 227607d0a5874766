use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, in_transaction, key};
use futures_util::FutureExt;
use test_support::{Server, eventually};

use crate::{an_hour, patient};

#[cache_evict(key = "row", cache = cache)]
async fn commit_for_ever(cache: &Cache) {
    std::future::pending::<()>().await;
}

#[tokio::test]
async fn a_writer_dropped_inside_a_transaction_evicts_twice() {
    let cache = Cache::builder()
        .lease(Duration::from_millis(50))
        .build()
        .unwrap();
    in_transaction(async { commit_for_ever(&cache).now_or_never() }).await;
    eventually("the second eviction", async || cache.stats().evictions == 2).await;
}

#[tokio::test]
async fn a_forbidden_key_does_not_hold_other_evictions_back() {
    let user = "user app on >secret ~open:* ~{open:* allchannels +@all";
    let server = Server::with_config(user, ["--requirepass", "other"]);
    let url = format!("redis://app:secret@{}/", server.address());
    let cache = patient(&url).build().unwrap();
    let open = key!("open:1");
    cache.put(&open, &1u64, an_hour()).await;
    assert_eq!(server.keys(), ["open:1"]);

    cache.evict_all([key!("closed:1"), open]).await;
    assert!(server.keys().is_empty());
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn an_eviction_that_overtakes_an_earlier_one_is_sent_again() {
    let cluster = test_support::Cluster::start();
    let cache = patient(&cluster.url()).build().unwrap();
    let inner = key!("inner");
    let refusing = cluster.owner("inner");
    let elsewhere =
        |key: &cacheable_runtime::Key| cluster.owner(&key.to_string()).port() != refusing.port();
    let outer = (0..).map(|n| key!("outer:<n>")).find(elsewhere).unwrap();

    refusing.run(&["ACL", "SETUSER", "default", "-eval", "-evalsha"]);
    cache.evict_all([&inner, &outer]).await;
    // Rebuilt from the old inner entry, and in use although the queue is not empty.
    cache.put(&outer, &1u64, an_hour()).await;
    assert_eq!(cache.get::<u64>(&outer).await.unwrap(), Some(1));

    refusing.run(&["ACL", "SETUSER", "default", "+@all"]);
    cache.flush().await.unwrap();
    assert!(cluster.keys().is_empty());
}
