//! Bad bytes are a miss, in bounded time and memory.

use std::iter;

use cacheable_runtime::{Codec, key};
use futures_util::future::join_all;
use xxhash_rust::xxh3::xxh3_64;

use crate::golden::{TAGS_AT, after_list};
use crate::round_trip::{Deployment, KEY, deploy, for_each_codec};
use crate::types::User;

const MAGIC_LEN: usize = 4;
const CHECKSUM: std::ops::Range<usize> = 5..13;

fn truncations_and_bit_flips(entry: &[u8]) -> Vec<Vec<u8>> {
    let truncations = (0..entry.len()).map(|len| entry[..len].to_vec());
    let flips = (0..8 * entry.len()).map(|bit| {
        let mut flipped = entry.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    truncations
        .chain(flips)
        .chain([[entry, b"\0"].concat()])
        .collect()
}

/// Gives `bytes` the checksum that lets them through to the parser.
pub fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let is_format_3 = bytes.get(MAGIC_LEN) == Some(&3);
    if let Some(rest) = bytes.get(CHECKSUM.end + usize::from(is_format_3)..) {
        let checksum = xxh3_64(rest);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
    }
    bytes
}

/// Stores each of `entries` under a key of its own, and reads them all.
async fn read_each(app: &Deployment, entries: &[Vec<u8>]) -> Vec<Option<User>> {
    let pairs = entries
        .iter()
        .enumerate()
        .flat_map(|(n, entry)| [format!("copy:{n}").into(), entry.clone()]);
    app.server
        .query::<()>(&Vec::from_iter(iter::once(b"MSET".to_vec()).chain(pairs)));
    let reads = (0..entries.len()).map(async |n| app.cache.get(key!("copy:<n>")).await.unwrap());
    join_all(reads).await
}

for_each_codec! {
    async fn every_truncation_and_bit_flip_is_a_miss(app: Deployment) {
        let app = app.with(|policy| policy.tag(key!("users")));
        for entry in [app.store(None::<User>).await, app.store(User::ada()).await] {
            let damaged = truncations_and_bit_flips(&entry);
            assert!(read_each(&app, &damaged).await.iter().all(Option::is_none));
        }
        let intact = app.server.get(KEY).unwrap();
        assert_eq!(read_each(&app, &[intact]).await, [Some(User::ada())]);
    }

    /// Without its magic, a key could be anybody's, and is left alone.
    async fn a_damaged_entry_is_replaced_if_it_is_still_ours(app: Deployment) {
        for value in [Some(User::ada()), None] {
            let entry = app.store(value).await;
            // A stride of 7 reaches every byte.
            for damaged in truncations_and_bit_flips(&entry).into_iter().step_by(7) {
                app.server.set(KEY, &damaged);
                assert_eq!(app.read(1_u8).await.loaded(), 1);
                if damaged.starts_with(&entry[..MAGIC_LEN]) {
                    assert_eq!(app.read(2_u8).await.hit(), 1);
                } else {
                    assert_eq!(app.server.get(KEY), Some(damaged));
                }
            }
        }
    }

    async fn a_forged_header_gives_the_value_or_a_miss(app: Deployment) {
        let entry = app.with(|policy| policy.tag(key!("users"))).store(User::ada()).await;
        let marks_end = after_list(&entry, after_list(&entry, after_list(&entry, TAGS_AT) + 33));
        let mut random = fastrand::Rng::with_seed(0x5eed);
        let forgeries = Vec::from_iter((0..3000).map(|_| forge(&entry, marks_end, &mut random)));

        let (hits, misses): (Vec<_>, Vec<_>) =
            read_each(&app, &forgeries).await.into_iter().partition(Option::is_some);
        assert!(!hits.is_empty() && !misses.is_empty(), "the forgeries reach the parser");
        assert!(hits.iter().flatten().all(|user| *user == User::ada()));
    }

    async fn an_entry_of_a_later_format_or_codec_is_replaced(app: Deployment) {
        for at in [MAGIC_LEN, CHECKSUM.end + 1] {
            let mut entry = app.store(1_u8).await;
            entry[at] = 9;
            app.server.set(KEY, sealed(entry));
            assert_eq!(app.read(2_u8).await.loaded(), 2);
            assert_eq!(app.read(3_u8).await.hit(), 2);
        }
    }

    /// Decoders without a limit abort the process on these.
    async fn a_number_that_an_older_shape_turns_into_a_length(app: Deployment) {
        for number in [1 << 27, 1 << 40, u64::MAX] {
            let old = deploy!(struct Note(u64); => Note(number));
            app.assert_misses(old.clone(), deploy!(struct Note(String); => Note("a".into()))).await;
            app.assert_misses(old, deploy!(struct Note(Vec<u64>); => Note(vec![1]))).await;
        }
    }

    async fn bytes_that_an_older_shape_turns_into_endless_nesting(app: Deployment) {
        let old = deploy!(struct Part { parts: Vec<u8> } => Part { parts: vec![1; 100_000] });
        let new = deploy!(struct Part { parts: Vec<Part> } => Part { parts: Vec::new() });
        app.assert_misses(old, new).await;
    }
}

/// Overwrites, inserts or cuts a few bytes of the header.
fn forge(entry: &[u8], header_len: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let (header, payload) = entry.split_at(header_len);
    let mut header = header.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(CHECKSUM.end..header.len() - 4);
        match random.u8(..5) {
            0 => header[at..at + 4].fill(0xff),
            1 => header[at..at + 4].copy_from_slice(&random.u32(..100).to_be_bytes()),
            2 => header.insert(at, random.u8(..)),
            3 => _ = header.remove(at),
            _ => header[at] = random.u8(..),
        }
    }
    sealed([&header, payload].concat())
}

#[test]
fn a_length_of_four_gigabytes_allocates_little() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let app = Deployment::using(Codec::MessagePack);
    let entry = runtime.block_on(app.store(User::ada()));
    // With a byte that starts a MessagePack string, list or map of that length.
    let claims = [0xff, 0xdb, 0xdd, 0xdf].into_iter().flat_map(|marker| {
        (CHECKSUM.end..entry.len()).map(move |at| (at, [marker, 0xff, 0xff, 0xff, 0xff]))
    });
    let forgeries = Vec::from_iter(
        claims.map(|(at, claim)| sealed([&entry[..at], &claim, &entry[at..]].concat())),
    );

    let allocated = allocation_counter::measure(|| {
        assert!(
            runtime
                .block_on(read_each(&app, &forgeries))
                .iter()
                .all(Option::is_none)
        );
    });
    assert!(allocated.bytes_max < 4 << 20, "{allocated:?}");
}

#[tokio::test]
async fn variants_that_nest_too_deeply_are_a_miss_whoever_wrote_them() {
    #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
    enum Chain {
        End,
        Link { next: Box<Chain> },
        Bare(Box<Chain>),
    }

    let server = test_support::Server::start();
    let cache = test_harness::cache_at(&server.url());
    let policy = || cacheable_runtime::Policy::ttl(test_harness::HOUR);
    let deepest = || (0..126).fold(Chain::End, |next, _| Chain::Link { next: next.into() });
    let wide = vec![deepest(), deepest()];
    cache.try_put(key!("wide"), &wide, policy()).await.unwrap();
    assert!(cache.get(key!("wide")).await.unwrap() == Some(wide));

    cache
        .try_put(key!("deep"), &Chain::End, policy())
        .await
        .unwrap();
    let entry = server.get("deep").unwrap();
    let (header, end) = entry.split_at(entry.len() - b"\xA3End".len());
    for map_of_one in [&b"\x81"[..], b"\xDE\0\x01", b"\xDF\0\0\0\x01"] {
        let levels = [map_of_one, b"\xA4Bare"].concat().repeat(200_000);
        server.set("deep", sealed([header, &levels, end].concat()));
        assert!(cache.get::<Chain>(key!("deep")).await.unwrap().is_none());
    }
}
