//! The stored format of `docs/format.md`. Running programs depend on it: never edit what is
//! expected here.

use std::collections::BTreeMap;
use std::time::Duration;

use cacheable_runtime::{Cache, cacheable, key};
use serde::{Deserialize, Serialize};
use test_harness::patient;
use test_support::{Gate, Server, eventually};

use crate::damage::sealed;
use crate::round_trip::{Deployment, KEY, Value};

/// In format 3.
pub const TAGS_AT: usize = 27;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
}

fn ada() -> User {
    User {
        id: 42,
        name: "Ada".into(),
    }
}

pub fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.split_whitespace().collect::<String>();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// The end of the list whose length is `at` this offset.
pub fn after_list(entry: &[u8], at: usize) -> usize {
    at + 4 + u32::from_be_bytes(*entry[at..].first_chunk().unwrap()) as usize
}

/// What 0.1.0 stores in place of an entry of format 3 that has no facts and is not encrypted. Only the header differs.
pub fn as_released(entry: &[u8]) -> Vec<u8> {
    let flags_at = after_list(entry, TAGS_AT);
    let parts_at = flags_at + 33;
    // It had no flag for an entry that may lack parts.
    let (flags, format) = match entry[flags_at] & !8 {
        0 => (vec![], 1),
        flags => (vec![flags], 2),
    };
    let facts_at = if entry[flags_at] & 1 == 0 {
        parts_at
    } else {
        after_list(entry, parts_at)
    };
    assert_eq!(
        (entry[4], entry[13], after_list(entry, facts_at)),
        (3, 0, facts_at + 4)
    );
    let pieces = [
        &entry[..4],
        &[format],
        &entry[5..13],
        &entry[14..flags_at],
        &flags,
        &entry[parts_at..facts_at],
        &entry[facts_at + 4..],
    ];
    sealed(pieces.concat())
}

/// Asserts that `value` is still encoded as in the `released` entry, and that this hits.
async fn assert_pinned(app: &Deployment, value: impl Value, released: &str) {
    assert_eq!(
        as_released(&app.store(value.clone()).await),
        bytes(released)
    );
    app.server.set(KEY, bytes(released));
    assert_eq!(app.read(value.clone()).await.hit(), value);
}

fn stored_text(server: &Server, key: &str) -> String {
    let bytes = server.get(key).unwrap();
    String::from_utf8(bytes.strip_prefix(b"\xC1CBL").unwrap().to_vec()).unwrap()
}

fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len
        && text
            .bytes()
            .all(|digit| b"0123456789abcdef".contains(&digit))
}

#[test]
fn displayed_parts() {
    let (id, text) = (-7, "A b:c%{d}\n\u{a0}é/*");
    let expected = "user:-7:A%20b%3Ac%25%7Bd%7D%0A%C2%A0é/*";
    assert_eq!(key!("user:<id>:<text>").to_string(), expected);
}

#[test]
fn hashed_parts() {
    #[derive(Serialize)]
    struct Filter {
        open: bool,
        sort: Sort,
        min: BTreeMap<char, f64>,
    }
    #[derive(Serialize)]
    enum Sort {
        Newest,
    }

    let (number, text, none, list) = (7, "secret", None::<u8>, vec![1, -2]);
    let filter = Filter {
        open: true,
        sort: Sort::Newest,
        min: [('a', 1.5)].into(),
    };
    for (key, expected) in [
        (
            key!("q:<number:hash>"),
            "q:d2aae90783e31808735ba42157e06bc9",
        ),
        (key!("q:<text:hash>"), "q:c8dbb606e8f6a3c43427e5624bc87468"),
        (key!("q:<none:hash>"), "q:a4831ca5fb562e53e574861228085b02"),
        (key!("q:<list:hash>"), "q:566630736a2ba665d12a88302fa46af1"),
        (
            key!("q:<filter:hash>"),
            "q:ffcea09a2936c96274095d994a310271",
        ),
    ] {
        assert_eq!(key.to_string(), expected);
    }
}

#[test]
fn long_keys() {
    let render = |text: String| key!("q:<text>").to_string();
    assert_eq!(render("x".repeat(510)), format!("q:{}", "x".repeat(510)));
    let cut = format!("q:{}%~f06feca5fde344035becaf4d9402be7c", "x".repeat(476));
    assert_eq!(render("x".repeat(511)), cut);
    let cut_between_characters =
        format!("q:x{}%~bc8f050f90fe3804f888dd40f4cda60a", "é".repeat(237));
    assert_eq!(
        render(format!("x{}", "é".repeat(300))),
        cut_between_characters
    );
}

#[tokio::test]
async fn a_msgpack_entry() {
    let expected = "c143424c 01 d963112612f3157a 01 00000000 0000000000000000 00000000
                    0000000c 3540f4fd 471b03e9 b9947a3c 82 a26964 2a a46e616d65 a3416461";
    assert_pinned(&Deployment::start(), ada(), expected).await;
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn a_bincode_entry() {
    let expected = "c143424c 01 ec297d6e64ee75c7 02 00000000 0000000000000000 00000000
                    0000000c 122c22df 82c06dd3 845e632b 7f356785 2a 03416461";
    let app = Deployment::using(cacheable_runtime::Codec::Bincode);
    assert_pinned(&app, ada(), expected).await;
}

#[tokio::test]
async fn an_absence() {
    let expected = "c143424c 01 179bf729d80ef336 00 00000000 0000000000000000 00000000 00000000";
    assert_pinned(&Deployment::start(), None::<User>, expected).await;
}

#[tokio::test]
async fn an_entry_with_a_version_a_stale_window_and_a_tag() {
    let expected = "c143424c 01 a49d46c4e995a802 01 00000007 000000000000ea60
                    0000000f 00000005 7573657273 00000002 7631 00000004 1026c774 c3";
    let stale = Duration::from_secs(60);
    let app = Deployment::start().with(|policy| policy.version(7).stale(stale).tag(key!("users")));
    app.server.set("{users}:tag", b"\xC1CBLv1");
    assert_pinned(&app, true, expected).await;
}

/// The checksum covers the marks of every kind of node.
#[tokio::test]
async fn the_marks_of_every_kind_of_node() {
    use crate::types::{Flattened, Sparse, Tree};

    let leaves = (
        true,
        -1_i8,
        1_u128,
        1.0_f32,
        'c',
        c"b".to_owned(),
        (),
        None::<u8>,
    );
    let branches = (
        Ok::<_, u8>(Duration::ZERO),
        BTreeMap::from([(1_u8, [2_u8])]),
        Tree::of_depth(3),
    );
    let value = (leaves, branches, std::cmp::Reverse(1_u8));
    let app = Deployment::start();
    let msgpack = app
        .store((value.clone(), Flattened::sample(), Sparse::empty()))
        .await;
    assert_eq!(as_released(&msgpack)[5..13], bytes("2bc24479665b4072"));

    #[cfg(feature = "bincode")]
    {
        let app = app.with(|policy| policy.codec(cacheable_runtime::Codec::Bincode));
        assert_eq!(
            as_released(&app.store(value).await)[5..13],
            bytes("108ff5d9b3ab9223")
        );
    }
}

#[tokio::test]
async fn a_lock_and_a_tag_version_in_a_namespace() {
    let app = Deployment::start().with(|policy| policy.tag(key!("users")));
    let cache = patient(&app.server.url()).namespace("shop");
    let cache = cache.build().unwrap();
    let body = || async {
        assert_eq!(
            app.server.keys(),
            ["shop:{shop:users}:tag", "shop:{shop:value}:lock"]
        );
        assert!(is_hex(
            &stored_text(&app.server, "shop:{shop:users}:tag"),
            45
        ));

        let lock = stored_text(&app.server, "shop:{shop:value}:lock");
        let [token, owner, taken_ms, "0", "0"] = Vec::from_iter(lock.split(' '))[..] else {
            panic!("{lock}");
        };
        assert!(
            is_hex(token, 45) && is_hex(owner, 32) && token.starts_with(owner),
            "{lock}"
        );
        let (now, _): (u64, u64) = app.server.query(&["TIME"]);
        assert!(
            now.abs_diff(taken_ms.parse::<u64>().unwrap() / 1000) < 60,
            "{lock}"
        );
        Ok::<_, ()>(1)
    };
    assert_eq!(
        cache
            .get_or_load(key!("value"), app.policy.clone(), body)
            .await,
        Ok(1)
    );
    assert_eq!(app.server.keys(), ["shop:value", "shop:{shop:users}:tag"]);
}

#[tokio::test]
async fn another_process_s_lock_is_watched_and_inherited() {
    let app = Deployment::start();
    let (now, _): (u64, u64) = app.server.query(&["TIME"]);
    let lock = || stored_text(&app.server, "{value}:lock");
    let write_lock = |text: String| {
        let bytes = [b"\xC1CBL", text.as_bytes()].concat();
        app.server
            .query::<()>(&[b"SET", &b"{value}:lock"[..], &bytes, b"EX", b"600"]);
    };
    write_lock(format!("token owner {now}000 0 0"));

    let gate = Gate::new();
    let read = app
        .cache
        .get_or_load(key!("value"), app.policy.clone(), || async {
            Ok::<_, ()>(gate.pass().await)
        });
    let other_process = async {
        eventually("it is watched", async || {
            lock() == format!("token owner {now}000 0 1")
        })
        .await;
        write_lock(format!("token - {now}000 1 1"));
        app.server
            .run(&["PUBLISH", "cacheable:0", "xunknown\nuvalue"]);
        gate.reached().await;
        assert!(
            lock().starts_with("token ") && lock().ends_with(" 1 1"),
            "{}",
            lock()
        );
        gate.open();
    };
    assert_eq!(tokio::join!(read, other_process).0, Ok(1));
    assert_eq!(app.server.keys(), [KEY]);
}

#[tokio::test]
async fn messages() {
    let app = Deployment::start();
    let builder = || patient(&(app.server.url() + "3")).namespace("shop");
    let (cache, other) = (builder().build().unwrap(), builder().build().unwrap());
    let mut connection = app.server.connect().unwrap();
    let mut channel = connection.as_pubsub();
    channel.subscribe("shop:cacheable:3").unwrap();
    // A process that subscribes publishes an empty message.
    let mut messages = std::iter::repeat_with(|| {
        channel
            .get_message()
            .unwrap()
            .get_payload::<String>()
            .unwrap()
    })
    .filter(|message| !message.is_empty());

    cache.evict_all([key!("user:1"), key!("user:2")]).await;
    assert_eq!(messages.next().unwrap(), "cshop:user:1\ncshop:user:2");
    cache.evict_tag(key!("users")).await;
    assert_eq!(messages.next().unwrap(), "cshop:{shop:users}:tag");
    cache.put(key!("user:3"), &3, app.policy.clone()).await;
    assert_eq!(messages.next().unwrap(), "cshop:user:3");

    let watched_load = || async {
        let waiter = other.get_or_load(key!("user:4"), app.policy.clone(), || async {
            Ok::<_, ()>(0)
        });
        tokio::select! {
            _ = waiter => panic!("the lock is held"),
            () = eventually("the other waits", async || other.stats().waits == 1) => Ok::<_, ()>(4),
        }
    };
    assert_eq!(
        cache
            .get_or_load(key!("user:4"), app.policy.clone(), watched_load)
            .await,
        Ok(4)
    );
    assert_eq!(messages.next().unwrap(), "ushop:user:4");
}

/// Equal tables give one key: that of a sorted one, if sorting agrees with the order of the tokens.
#[test]
fn hash_tables() {
    use std::collections::{BTreeSet, HashMap, HashSet};

    let sorted = BTreeMap::from_iter((0..20_u32).map(|n| (n, Some(BTreeSet::from_iter(0..n)))));
    for _ in 0..5 {
        let table = HashMap::<_, _>::from_iter(
            (0..20_u32).map(|n| (n, Some(HashSet::<_>::from_iter(0..n)))),
        );
        assert_eq!(key!("k:<table:hash>"), key!("k:<sorted:hash>"));
    }
    let (table, by_length) = (HashSet::from(["aa", "b", "c"]), ["b", "c", "aa"]);
    assert_eq!(key!("k:<table:hash>"), key!("k:<by_length:hash>"));

    let (a, b) = (HashSet::from([1]), HashSet::from([2]));
    let (slice, vec) = (&[b.clone(), a.clone()][..], vec![b, a]);
    assert_eq!(key!("k:<slice:hash>"), key!("k:<vec:hash>"));
    let (list, reversed) = (vec![1, 2], vec![2, 1]);
    assert_ne!(key!("k:<list:hash>"), key!("k:<reversed:hash>"));
    let (map, swapped) = (
        HashMap::from([(1, 3), (2, 4)]),
        HashMap::from([(1, 4), (2, 3)]),
    );
    assert_ne!(key!("k:<map:hash>"), key!("k:<swapped:hash>"));
}

/// Its kind, 3, is a miss for a reader that lacks the codec.
#[cfg(feature = "json")]
#[tokio::test]
async fn a_json_entry() {
    let entry = Deployment::using(cacheable_runtime::Codec::Json)
        .store(ada())
        .await;
    let entry = as_released(&entry);
    let header = bytes("03 00000000 0000000000000000 00000000 0000000c 3540f4fd 471b03e9 b9947a3c");
    assert_eq!(entry[..5], bytes("c143424c 01"));
    assert_eq!(
        entry[13..],
        [&header[..], br#"{"id":42,"name":"Ada"}"#].concat()
    );
}

#[tokio::test]
async fn marks_and_the_lock_that_has_met_one() {
    #[cacheable_runtime::cache_put(key = "value", ttl = "2h", stale = "1h", cache = cache)]
    async fn put(cache: &cacheable_runtime::Cache, body: impl AsyncFnOnce()) -> bool {
        body().await;
        true
    }
    const MARKS: &str = "shop:{shop:value}:marks:{shop:value}:lock";
    let server = Server::start();
    let cache = patient(&server.url()).namespace("shop").build().unwrap();
    let words = |key| Vec::from_iter(stored_text(&server, key).split(' ').map(str::to_owned));
    let (now, _): (u64, u64) = server.query(&["TIME"]);
    let is_in_an_hour = |ms: &str| (now + 3600).abs_diff(ms.parse::<u64>().unwrap() / 1000) < 60;

    let while_it_runs = async || {
        let (lock, marks) = (words("shop:{shop:value}:lock"), words(MARKS));
        assert!(
            lock.len() == 7 && is_in_an_hour(&lock[5]) && lock[6] == "own",
            "{lock:?}"
        );
        assert!(
            marks.len() == 3 && marks[1] == lock[1] && is_in_an_hour(&marks[2]),
            "{marks:?}"
        );
    };
    put(&cache, while_it_runs).await;
    assert_eq!(words(MARKS)[1], "+");
    let mut whole = server.get("shop:value").unwrap();
    whole[13] = 1;
    put(&cache, async || {
        assert_eq!(server.get("shop:value"), Some(whole))
    })
    .await;

    cache.evict_tag(key!("users")).await;
    assert_eq!(
        words("shop:{shop:users}:marks:{shop:users}:tag")[..2],
        ["", "-"]
    );
    cache.clear().await.unwrap();
    for copy in [0, 15] {
        let number = stored_text(&server, &format!("shop:{{shop:%clear:{copy}}}:tag"));
        assert!(now.abs_diff(number.parse::<u64>().unwrap() / 1000) < 60);
    }
}

#[tokio::test]
async fn a_tags_trace_and_a_stand_in() {
    #[cacheable(key = "kept", ttl = 60, local = "only", cache = cache)]
    async fn kept(cache: &Cache) {}

    #[cacheable(key = "outer", ttl = 60, cache = cache)]
    async fn outer(cache: &Cache) {
        kept(cache).await;
    }

    let server = Server::start();
    let cache = Cache::builder()
        .url(server.url())
        .namespace("shop")
        .build()
        .unwrap();
    cache.evict_tag(key!("users")).await;
    let trace = "shop:{shop:users}:trace:{shop:users}:tag";
    assert!(is_hex(&stored_text(&server, trace), 13));
    assert!((3_020..=33_020).contains(&server.query::<u64>(&["PTTL", trace])));

    outer(&cache).await;
    let stand_in = server.get("shop:kept").unwrap();
    assert_eq!((&stand_in[..5], stand_in.len()), (&b"\xC1CBL\0"[..], 13));
}
