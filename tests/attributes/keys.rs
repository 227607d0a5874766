//! What templates render.

use std::collections::{BTreeMap, HashMap};

use cacheable_runtime::{Cache, Key, cacheable, key};
use serde::Serialize;

use crate::checks::{isolated, on_redis, ran, runs};

#[tokio::test]
async fn fields_self_and_tuple_positions() {
    struct Shop {
        tenant: &'static str,
    }
    struct Query {
        page: (u32, (u32, u32)),
    }

    impl Shop {
        #[cacheable(
            key = "list:<self.tenant>:p<query.page.0>-x:<query.page.1.1>.v2",
            ttl = 60
        )]
        async fn list(&self, query: &Query) -> u32 {
            query.page.0
        }
    }

    on_redis(async |server| {
        Shop { tenant: "acme" }
            .list(&Query { page: (1, (2, 3)) })
            .await;
        assert_eq!(server.keys(), ["list:acme:p1-x:3.v2"]);
    })
    .await;
}

#[test]
fn separators_are_escaped_and_scripts_are_kept() {
    for (name, expected) in [
        ("Zoë_東京", "n:Zoë_東京"),
        ("a:b", "n:a%3Ab"),
        ("100%", "n:100%25"),
        ("{a}", "n:%7Ba%7D"),
        ("a b\r\n\0", "n:a%20b%0D%0A%00"),
        ("a\u{a0}\u{85}", "n:a%C2%A0%C2%85"),
        ("", "n:"),
    ] {
        assert_eq!(key!("n:<name>").to_string(), expected);
    }
}

#[test]
fn different_arguments_never_give_the_same_key() {
    const PIECES: [&str; 8] = [":", "%", "%3A", "3A", "a", " ", "%20", "{"];
    let mut random = fastrand::Rng::with_seed(3);
    let mut text = || -> String {
        (0..random.usize(..4))
            .map(|_| PIECES[random.usize(..8)])
            .collect()
    };
    let mut seen = HashMap::new();
    for _ in 0..20_000 {
        let pair = (text(), text());
        let first = seen
            .entry(key!("k:<pair.0>a:a<pair.1>"))
            .or_insert_with(|| pair.clone());
        assert_eq!(*first, pair);
    }
}

fn hashed(filter: impl Serialize) -> String {
    key!("f:<filter:hash>").to_string()
}

#[test]
fn a_hash_is_32_hex_digits_that_tell_values_apart() {
    let keys = [
        hashed("secret"),
        hashed(["ab", "c"]),
        hashed(["a", "bc"]),
        hashed(["c", "ab"]),
        hashed(None::<Option<u8>>),
        hashed(Some(None::<u8>)),
        hashed(Some(0)),
        hashed(BTreeMap::from([("a", 1)])),
        hashed(BTreeMap::from([("b", 1)])),
    ];
    for (index, key) in keys.iter().enumerate() {
        let digest = key.strip_prefix("f:").unwrap();
        assert!(
            digest.len() == 32 && digest.chars().all(|c| c.is_ascii_hexdigit()),
            "{key}"
        );
        assert!(!keys[..index].contains(key), "value {index} repeats a key");
    }
}

/// A documented limit, which stays because keys never change.
#[test]
fn a_hash_is_the_same_for_borrowed_and_owned_values() {
    assert_eq!(hashed("a"), hashed(String::from("a")));
    assert_eq!(hashed(&[1_u64, 2][..]), hashed(vec![1_u64, 2]));
}

#[test]
fn a_long_key_keeps_its_start_and_ends_in_a_digest_of_the_whole() {
    let render = |text: &str| key!("long:<text>").to_string();
    let fits = "a".repeat(512 - "long:".len());
    assert_eq!(render(&fits), format!("long:{fits}"));

    for start in [
        "a".repeat(600),
        "東".repeat(600),
        format!("a{}", "東".repeat(600)),
    ] {
        let (one, other) = (render(&format!("{start}1")), render(&format!("{start}2")));
        assert_ne!(one, other);
        assert!(one.len() <= 512, "{}", one.len());
        assert!(one.starts_with(&format!(
            "long:{}",
            start.chars().take(100).collect::<String>()
        )));
    }
}

#[test]
fn a_shortened_key_cannot_be_forged_with_a_short_argument() {
    let render = |text: &str| key!("long:<text>");
    let shortened = render(&"a".repeat(600));
    assert_ne!(render(&shortened.to_string()["long:".len()..]), shortened);
}

#[tokio::test]
async fn long_keys_are_cached_apart() {
    #[cacheable(key = "search:<text>", ttl = 60)]
    async fn search(text: String) -> usize {
        ran(text.len())
    }

    on_redis(async |server| {
        for length in [5000, 5001, 5000, 5001] {
            assert_eq!(search("a".repeat(length)).await, length);
        }
        assert_eq!((runs(), server.keys().len()), (2, 2));
    })
    .await;
}

#[tokio::test]
async fn an_expression_shares_entries_with_a_template() {
    #[cacheable(key = "user:<id>", ttl = 60)]
    async fn by_template(id: u64) -> String {
        ran(format!("user {id}"))
    }

    #[cacheable(key = key, ttl = 60)]
    async fn by_owned(key: Key) -> String {
        ran(key.to_string())
    }

    #[cacheable(key = key, ttl = 60)]
    async fn by_borrowed(key: &Key) -> String {
        ran(key.to_string())
    }

    isolated(async {
        let id = 7;
        assert_eq!(by_template(id).await, "user 7");
        assert_eq!(by_owned(key!("user:<id>")).await, "user 7");
        assert_eq!(by_borrowed(&key!("user:<id>")).await, "user 7");
        assert_eq!(runs(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_reader_writes_an_integer_as_any_other_code_does() {
    #[cacheable(key = "n:<small>:<large>", ttl = 60)]
    async fn read(small: i8, large: u128) -> bool {
        true
    }
    isolated(async {
        for (small, large) in [(i8::MIN, u128::MAX), (0, 0)] {
            read(small, large).await;
            let stored = Cache::current().get(key!("n:<small>:<large>")).await;
            assert_eq!(stored.unwrap(), Some(true));
        }
    })
    .await;
}
