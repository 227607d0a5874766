//! Compressed, encrypted and tracked entries.

use cacheable_runtime::{Cache, CacheBuilder, EntryState, Key, Policy, key};
use test_harness::{Failed, HOUR, Site, on_each_store, patient, read, read_tagged, write};
use test_support::{Logs, Server, child};

use crate::damage::sealed;
use crate::golden::{TAGS_AT, as_released, bytes};

const OLD: [u8; 32] = [1; 32];
const NEW: [u8; 32] = [2; 32];
const FORMAT_AT: usize = 4;
/// Of an entry without tags.
const FLAGS_AT: usize = TAGS_AT + 4;

/// The flag by which format 3 says that an entry may lack parts.
const OF_PUT: u8 = 8;

fn text() -> String {
    "hunter2 ".repeat(16)
}

fn cache(server: &Server, configure: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Cache {
    configure(patient(&server.url())).build().unwrap()
}

async fn store(cache: &Cache, key: Key, value: Option<String>) {
    cache.try_put(key, &value, Policy::ttl(HOUR)).await.unwrap();
}

async fn get(cache: &Cache, key: Key) -> Option<Option<String>> {
    cache.get(key).await.unwrap()
}

on_each_store!(waiters_tags_and_writes_work_on_packed_entries);

async fn waiters_tags_and_writes_work_on_packed_entries(site: Site) {
    let site = site.configured(|cache| cache.compress_above(0).encryption_keys([NEW]));
    let holder = site.near().park(read_tagged).await;
    let waiters = site.far().must_not_load().queue_crowd(5, read_tagged).await;
    holder.finish().await.unwrap();
    waiters.all_get(Ok(1)).await;
    write(site.far()).await.unwrap();
    assert_eq!(
        [
            read(site.near()).await,
            read(site.far().must_not_load()).await
        ],
        [Ok(2), Ok(2)]
    );
}

#[tokio::test]
async fn only_a_large_value_that_gets_smaller_is_compressed() {
    let server = Server::start();
    let (packing, plain) = (
        cache(&server, |cache| cache.compress_above(100)),
        cache(&server, |cache| cache),
    );
    let mut random = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..500).map(|_| random.alphanumeric()));
    for (value, flags) in [("a".repeat(90), 0), (noise, 0), ("a".repeat(1_000_000), 2)] {
        store(&packing, key!("value"), Some(value.clone())).await;
        let stored = server.get("value").unwrap();
        assert!(stored[FLAGS_AT] == flags | OF_PUT && stored.len() < 5000);
        assert_eq!(get(&plain, key!("value")).await, Some(Some(value)));
    }
    let small = cache(&server, |cache| cache.max_value_size(999_999));
    assert_eq!(get(&small, key!("value")).await, None);
    assert_eq!(
        small.inspect(key!("value")).await.unwrap().state,
        EntryState::TooLarge
    );
}

#[tokio::test]
async fn an_entry_that_is_copied_altered_or_in_plaintext_is_a_miss() {
    let (server, logs) = (Server::start(), Logs::capture());
    let secret = cache(&server, |cache| cache.encryption_keys([NEW]));
    let tenant = cache(&server, |cache| {
        cache.encryption_keys([NEW]).namespace("tenant")
    });
    for value in [Some(text()), None] {
        store(&secret, key!("vault"), value.clone()).await;
        assert_eq!(get(&secret, key!("vault")).await, Some(value.clone()));
        let entry = server.get("vault").unwrap();
        assert!(!entry.windows(7).any(|window| window == b"hunter2"));

        server.set("copy", &entry);
        server.set("tenant:vault", &entry);
        assert_eq!(
            (
                get(&secret, key!("copy")).await,
                get(&tenant, key!("vault")).await
            ),
            (None, None)
        );
        for at in (FORMAT_AT..entry.len()).filter(|at| !(5..13).contains(at)) {
            let mut altered = entry.clone();
            altered[at] ^= 1;
            server.set("vault", sealed(altered));
            // Not `get`, which would miss another `version` for that reason alone.
            assert_ne!(
                secret.inspect(key!("vault")).await.unwrap().state,
                EntryState::Fresh,
                "byte {at}"
            );
        }
        store(&cache(&server, |cache| cache), key!("vault"), value).await;
        assert_eq!(get(&secret, key!("vault")).await, None);
    }
    assert_eq!(
        logs.warnings("key=vault")
            .iter()
            .filter(|line| line.text.contains("plaintext"))
            .count(),
        1
    );
}

#[tokio::test]
async fn each_step_of_a_rotation_reads_its_neighbours() {
    let server = Server::start();
    let steps = [&[OLD][..], &[OLD, NEW], &[NEW, OLD], &[NEW]]
        .map(|keys| cache(&server, |cache| cache.encryption_keys(keys.to_vec())));
    for (writer, reader) in [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)] {
        store(&steps[writer], key!("value"), Some(text())).await;
        assert_eq!(get(&steps[reader], key!("value")).await, Some(Some(text())));
    }
    assert_eq!(
        steps[0].inspect(key!("value")).await.unwrap().state,
        EntryState::OtherKey
    );
    let loaded = steps[0]
        .get_or_load(key!("value"), Policy::ttl(HOUR), async || {
            Ok::<_, Failed>(text() + "!")
        })
        .await;
    assert_eq!(get(&steps[0], key!("value")).await, Some(loaded.ok()));
}

#[test]
fn keys_stay_out_of_debug_and_an_empty_list_is_refused() {
    let builder = Cache::builder().encryption_keys([[171; 32]]);
    let text = format!("{builder:?} {:?}", builder.clone().build().unwrap());
    assert!(!text.contains("171") && !text.contains("abab"), "{text}");
    assert!(
        builder
            .encryption_keys([])
            .build()
            .unwrap_err()
            .to_string()
            .contains("`encryption_keys` is empty")
    );
}

#[tokio::test]
async fn settings_are_read_from_the_environment_as_people_type_them() {
    if child::is_child() {
        return child::send(match Cache::from_env() {
            Ok(cache) => {
                let load = || {
                    cache.get_or_load(key!("value"), Policy::ttl(HOUR), async || {
                        Ok::<_, Failed>(text())
                    })
                };
                assert_eq!([load().await, load().await], [Ok(text()), Ok(text())]);
                format!("verified {}", cache.stats().verified)
            }
            Err(error) => error.to_string(),
        });
    }
    let (server, old, new) = (Server::start(), "01".repeat(32), "AB".repeat(32));
    for (name, setting, expected) in [
        ("CACHEABLE_VERIFY", " 100 %\r\n", "verified 1"),
        ("CACHEABLE_VERIFY", "\"1.0\"", "verified 1"),
        ("CACHEABLE_VERIFY", "0%", "verified 0"),
        ("CACHEABLE_VERIFY", "5", "such as 1% or 0.01"),
        ("CACHEABLE_VERIFY", "NaN", "such as 1% or 0.01"),
        (
            "CACHEABLE_ENCRYPTION_KEYS",
            &format!("{old},{}", &new[1..]),
            "key 2 of CACHEABLE_ENCRYPTION_KEYS",
        ),
        ("CACHEABLE_ENCRYPTION_KEYS", ",", "key 1 of"),
        (
            "CACHEABLE_ENCRYPTION_KEYS",
            &format!(" {new}, {old},\n"),
            "verified 0",
        ),
    ] {
        server.run(&["FLUSHALL"]);
        let mut process = child::Child::spawn(&[("CACHEABLE_URL", &server.url()), (name, setting)]);
        let answer = process.receive().await;
        assert!(
            answer.contains(expected) && !answer.contains("ABAB"),
            "{setting:?}: {answer}"
        );
        process.finish().await;
    }
    assert_eq!(
        get(
            &cache(&server, |cache| cache.encryption_keys([[0xab; 32]])),
            key!("value")
        )
        .await,
        Some(Some(text()))
    );
}

const PART: &str =
    "c143424c 01 ef5e7a7e37a005f9 01 00000000 0000000000000000 00000000 00000004 cd06a8f0 07";
const TRACKED: &str = "c143424c 02 1bf7016313b054a8 01 00000000 0000000000000000 00000000 01 \
    00000022 cf8a26dc4909ee4b 6b 00000004 70617274 0000000d c143424c01ef5e7a7e37a005f9 \
    00000004 cd06a8f0 07";
const COMPRESSED: &str = "c143424c 02 760ced278795404e 01 00000000 0000000000000000 00000000 02 \
    00000004 541822ce 00000082 afd98068756e746572322008005f606e7465723220";
const ENCRYPTED: &str = "c143424c 02 2229f54e891fcee5 01 00000000 0000000000000000 00000000 06 \
    58fda12d18bffc451aae048b462d7a48d8b5e3acbd2a89db3ac8666addcd8d62f2 \
    c63d21ca3c4c025b508d558b2479e429 01a42bc64b331f909a987e7602a5e7df020fe68244a42440 b21b6866";

/// Running programs depend on these bytes: never edit them.
#[tokio::test]
async fn the_pinned_entries_open() {
    let server = Server::start();
    let (plain, secret) = (
        cache(&server, |cache| cache.compress_above(0)),
        cache(&server, |cache| {
            cache.compress_above(0).encryption_keys([NEW])
        }),
    );
    let page = async || {
        plain
            .get_or_load(key!("part"), Policy::ttl(HOUR), async || {
                Ok::<_, Failed>(7_u8)
            })
            .await
    };
    plain
        .get_or_load(key!("tracked"), Policy::ttl(HOUR).track(true), page)
        .await
        .unwrap();
    store(&plain, key!("compressed"), Some(text())).await;
    store(&secret, key!("encrypted"), Some(text())).await;

    // What is written differs from them only in its header's format and its random bytes.
    let written = |name| server.get(name).unwrap();
    assert_eq!(
        ["part", "compressed"].map(|name| as_released(&written(name))),
        [bytes(PART), bytes(COMPRESSED)]
    );
    let mut tracked = as_released(&written("tracked"));
    assert_eq!(tracked[56..69], written("part")[..13]);
    tracked[35..43].copy_from_slice(&bytes(TRACKED)[35..43]);
    tracked[56..69].copy_from_slice(&bytes(PART)[..13]);
    assert_eq!(sealed(tracked), bytes(TRACKED));
    let mut encrypted = written("encrypted");
    encrypted[FLAGS_AT] ^= OF_PUT;
    assert_eq!(
        (&encrypted[14..32], encrypted.last_chunk::<4>()),
        (&bytes(ENCRYPTED)[13..31], bytes(ENCRYPTED).last_chunk())
    );

    for (name, entry) in [
        ("part", PART),
        ("tracked", TRACKED),
        ("compressed", COMPRESSED),
        ("encrypted", ENCRYPTED),
    ] {
        server.set(name, bytes(entry));
    }
    assert_eq!(plain.get(key!("tracked")).await.unwrap(), Some(7_u8));
    assert_eq!(
        [
            get(&plain, key!("compressed")).await,
            get(&secret, key!("encrypted")).await
        ],
        [Some(Some(text())), Some(Some(text()))]
    );
    server.run(&["DEL", "part"]);
    assert_eq!(plain.get::<u8>(key!("tracked")).await.unwrap(), None);
}

/// The checksum is made right, so that each forgery reaches the header's parser and the unpacking.
#[test]
fn forged_entries_are_read_within_a_memory_cap() {
    const MAX_VALUE_SIZE: usize = 1 << 20;
    let (server, mut random) = (Server::start(), fastrand::Rng::with_seed(0x5eed));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let plain = cache(&server, |cache| cache.max_value_size(MAX_VALUE_SIZE));
    let secret = cache(&server, |cache| {
        cache.max_value_size(MAX_VALUE_SIZE).encryption_keys([NEW])
    });
    runtime.block_on(store(
        &cache(&server, |cache| cache.compress_above(0)),
        key!("bomb"),
        Some("a".repeat(15 << 20)),
    ));
    server.set("part", bytes(PART));
    let mut connection = server.connect().unwrap();
    let mut states = std::collections::HashSet::new();
    let originals = [
        ("tracked", bytes(TRACKED), &plain),
        ("compressed", bytes(COMPRESSED), &plain),
        ("encrypted", bytes(ENCRYPTED), &secret),
        ("bomb", server.get("bomb").unwrap(), &plain),
    ];
    for (name, original, cache) in originals {
        for _ in 0..400 {
            let mut forged = original.clone();
            for _ in 0..random.usize(1..4) {
                let at = random
                    .usize(13..forged.len().clamp(14, 120))
                    .min(forged.len() - 1);
                match random.u8(..8) {
                    0 => forged.truncate(at + 1),
                    1 => forged.insert(at, random.u8(..)),
                    2 => forged[at] = 0xff,
                    3 => forged[at] = random.u8(..8),
                    _ => forged[at] ^= 1 << random.u8(..8),
                }
            }
            redis::cmd("SET")
                .arg(name)
                .arg(sealed(forged))
                .exec(&mut connection)
                .unwrap();
            let key: Key = name.parse().unwrap();
            let memory = allocation_counter::measure(|| {
                let (value, found) = runtime.block_on(async {
                    (
                        get(cache, key.clone()).await,
                        cache.inspect(&key).await.unwrap(),
                    )
                });
                assert!(name != "encrypted" || value.is_none_or(|value| value == Some(text())));
                states.insert(found.state);
            });
            assert!(
                memory.bytes_max < 4 * MAX_VALUE_SIZE as u64,
                "{name}: {memory:?}"
            );
        }
    }
    for state in [
        EntryState::Fresh,
        EntryState::Outdated,
        EntryState::Damaged,
        EntryState::UnknownFormat,
        EntryState::TooLarge,
    ] {
        assert!(states.contains(&state), "no forgery was {state:?}");
    }
}
