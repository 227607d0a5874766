//! `RUST_LOG=cacheable_runtime=debug` answers "why did this call not hit?", and shows no value.

use std::time::Duration;

use cacheable_runtime::{Cache, Policy, cache_evict, cache_put, cacheable, in_transaction, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use test_harness::{cache_at, patient};
use test_support::{Gate, Logs, Server, eventually};
use tracing::Level;

/// What that setting shows of one call.
async fn explain(cache: &Cache, call: impl Future) -> String {
    let logs = Logs::capture();
    cache.scope(call).await;
    let lines = logs.on_this_thread().into_iter();
    let shown = lines
        .filter(|line| line.target.starts_with("cacheable_runtime") && line.level <= Level::DEBUG);
    shown.map(|line| line.text + "\n").collect()
}

#[track_caller]
fn assert_says(explanation: &str, key: &str, reason: &str) {
    let says = |line: &str| line.contains(&format!("key={key} ")) && line.contains(reason);
    assert!(
        explanation.lines().any(says),
        "no {reason:?} for {key} in:\n{explanation}"
    );
}

fn policy() -> Policy {
    Policy::ttl(Duration::from_secs(300))
}

#[cacheable(key = "item:<id>", ttl = 300, tags = ["items"])]
async fn item(id: u64) -> u64 {
    id
}

#[tokio::test]
async fn a_miss_says_what_was_wrong_with_the_entry() {
    let redis = Server::start();
    let (cache, id) = (cache_at(&redis.url()), 1);
    let tagged = || policy().tag(key!("items"));
    let missed = async |reason| {
        assert_says(&explain(&cache, item(id)).await, "item:1", reason);
        assert_eq!(explain(&cache, item(id)).await, "", "a hit is silent");
    };

    missed("there is no entry").await;
    cache.evict_tag(key!("items")).await;
    missed("a tag of the entry was evicted").await;
    cache.put(key!("item:<id>"), &id, policy()).await;
    missed("lacks one of this reader's tags").await;
    cache.put(key!("item:<id>"), &id, tagged().version(2)).await;
    missed("another `version`").await;
    cache
        .put(key!("item:<id>"), &"text".to_owned(), tagged())
        .await;
    missed("another type").await;
    cache.put(key!("item:<id>"), &None::<u64>, tagged()).await;
    missed("an absence").await;
    redis.run(&["APPEND", "item:1", "damage"]);
    missed("damaged").await;
}

#[tokio::test]
async fn a_result_that_is_not_stored_says_why() {
    #[cacheable(key = "text:<length>", ttl = 300, null_ttl = 0, unless = |text| text.len() == 1)]
    async fn text(length: i64) -> Result<Option<String>, ()> {
        let length = usize::try_from(length).map_err(drop)?;
        Ok((length > 0).then(|| "x".repeat(length)))
    }

    let cache = Cache::builder().max_value_size(100).build().unwrap();
    for (length, reason) in [
        (-1, "`Err`"),
        (0, "`null_ttl`"),
        (1, "`unless`"),
        (1000, "`max_value_size`"),
    ] {
        // Twice, since a problem is a warning only the first time.
        for _ in 0..2 {
            assert_says(
                &explain(&cache, text(length)).await,
                &format!("text:{length}"),
                reason,
            );
        }
    }
}

#[tokio::test]
async fn a_call_that_passes_the_cache_by_says_why() {
    #[cacheable(key = "draft:<id>", ttl = 300, condition = id > 0)]
    async fn draft(id: u64) {}

    let cache = Cache::memory();
    assert_says(
        &explain(&cache, in_transaction(item(1))).await,
        "item:1",
        "`in_transaction`",
    );
    assert_says(
        &explain(&Cache::disabled(), item(1)).await,
        "item:1",
        "disabled",
    );
    let explanation = explain(&cache, draft(0)).await;
    assert!(
        explanation.contains("`condition` is false"),
        "{explanation}"
    );
}

#[tokio::test]
async fn waiting_and_losing_to_a_write_are_explained() {
    #[cacheable(key = "slow", ttl = 300)]
    async fn slow(gate: &Gate) -> usize {
        gate.pass().await
    }

    let (cache, gate) = (Cache::memory(), Gate::new());
    let calls = async {
        tokio::join!(slow(&gate), slow(&gate), async {
            gate.reached().await;
            eventually("a caller waits", async || cache.stats().waits == 1).await;
            cache.evict(key!("slow")).await;
            gate.open();
        })
    };
    let explanation = explain(&cache, calls).await;
    assert_says(&explanation, "slow", "waiting for another caller");
    assert_says(
        &explanation,
        "slow",
        "not stored: a write or another load came first",
    );
}

#[tokio::test]
async fn trouble_with_redis_is_explained_for_every_call() {
    let redis = Server::start();
    let cache = cache_at(&redis.url());
    redis.set("item:1", "someone else's");
    for _ in 0..2 {
        assert_says(
            &explain(&cache, item(1)).await,
            "item:1",
            "this library did not write",
        );
    }

    redis.kill();
    for _ in 0..2 {
        assert_says(
            &explain(&cache, item(2)).await,
            "item:2",
            "the store failed",
        );
    }
}

#[tokio::test]
async fn an_undelivered_eviction_is_given_as_the_reason() {
    let redis = Server::start();
    let cache = cache_at(&redis.url());
    cache.scope(item(1)).await;
    redis.run(&["ACL", "SETUSER", "default", "-@scripting"]);
    cache.evict_tag(key!("items")).await;
    assert_says(&explain(&cache, item(1)).await, "item:1", "still queued");
}

const SECRET: &str = "hunter2";

/// serde's own error for it quotes the text that it could not read.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all(serialize = "lowercase"))]
enum Unreadable {
    Hunter2,
}

#[derive(PartialEq, Deserialize)]
struct Unwritable;

impl Serialize for Unwritable {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom(format!("cannot write {SECRET}")))
    }
}

#[tokio::test]
async fn no_event_at_any_level_shows_a_value() {
    #[cacheable(key = "vault:<id>", ttl = 300, skip(result))]
    async fn read<T: PartialEq + Serialize + DeserializeOwned>(
        id: u8,
        result: Result<T, &str>,
    ) -> Result<T, &str> {
        result
    }
    #[cache_put(key = "vault:<id>", ttl = 300)]
    #[cache_evict(key = key!("token:<text:hash>"))]
    async fn write(id: u8, text: &str) -> String {
        text.to_owned()
    }

    let redis = Server::start();
    let cache = patient(&redis.url()).max_value_size(100);
    let logs = Logs::capture();
    let calls = async {
        let secret = || Ok(SECRET.to_owned());
        read(1, secret()).await.unwrap();
        read(1, secret()).await.unwrap();
        read(1, Ok(0_u8)).await.unwrap();
        write(2, SECRET).await;
        redis.run(&["APPEND", "vault:2", SECRET]);
        read(2, secret()).await.unwrap();
        redis.set("vault:3", SECRET);
        read(3, secret()).await.unwrap();
        read(4, Ok(SECRET.repeat(100))).await.unwrap();
        read::<u8>(5, Err(SECRET)).await.unwrap_err();
        read(6, Ok(Unreadable::Hunter2)).await.unwrap();
        read(7, Ok(Unwritable)).await.unwrap();
        redis.kill();
        write(8, SECRET).await;
    };
    cache.build().unwrap().scope(calls).await;

    for id in 1..=8 {
        assert!(
            !logs.containing(&format!("vault:{id}")).is_empty(),
            "nothing was logged of {id}"
        );
    }
    let as_bytes = format!("{:?}", SECRET.as_bytes());
    for form in [SECRET, as_bytes.trim_matches(['[', ']'])] {
        let leaks = logs.containing(form);
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}
