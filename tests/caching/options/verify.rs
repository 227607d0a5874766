//! `verify`: hits that also run their body, to find the evictions that are missing.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cacheable_runtime::{Cache, Policy, cache_evict, cacheable, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use test_harness::{Answer, Caller, Failed, HOUR, Site, on_each_store, read, write};
use test_support::Logs;

const LEASE: Duration = Duration::from_millis(600);

fn verifying(site: &Site) -> Site {
    site.configured(|cache| cache.verify(1.0).lease(LEASE))
}

fn memory() -> Cache {
    Cache::builder().verify(1.0).lease(LEASE).build().unwrap()
}

/// How many hits were verified, and how many mismatches came of that.
async fn findings(cache: &Cache) -> (u64, u64) {
    cache.flush().await.unwrap();
    (cache.stats().verified, cache.stats().mismatches)
}

on_each_store!(
    a_missing_eviction_is_found_and_made,
    a_batch_checks_its_hits_in_the_body_that_loads_its_misses
);
on_each_store!(subscribed: local_copies_are_verified_too);

async fn a_missing_eviction_is_found_and_made(site: Site) {
    #[cache_evict(key = "rwo:<caller.id>", cache = caller.cache)]
    async fn misspelt_write(caller: Caller) -> Answer {
        caller.update().await
    }

    let site = verifying(&site);
    let cache = site.near().cache;
    assert_eq!(
        [read(site.near()).await, read(site.near()).await],
        [Ok(1), Ok(1)]
    );
    assert_eq!(findings(&cache).await, (1, 0));

    site.table.update(1);
    assert_eq!(
        [read(site.near()).await, read(site.near()).await],
        [Ok(2), Ok(2)]
    );
    assert_eq!(findings(&cache).await, (3, 1));
    assert_eq!(site.far().cached().await, None);

    // Row 1 is still marked, so its next entry would not last.
    read(site.near().on_row(2)).await.unwrap();
    misspelt_write(site.far().on_row(2)).await.unwrap();
    assert_eq!(read(site.near().on_row(2)).await, Ok(2));
    assert_eq!(findings(&cache).await, (4, 2));
    let stats = cache.stats();
    assert_eq!(
        (
            stats.template("row:<caller.id>").unwrap().mismatches,
            stats.loads,
            stats.loads_in_flight
        ),
        (2, 2, 0)
    );
}

async fn a_batch_checks_its_hits_in_the_body_that_loads_its_misses(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache, skip(caller))]
    async fn rows(caller: Caller, ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter()
            .copied()
            .zip(caller.table.select(ids))
            .filter(|(_, version)| *version != 3)
            .collect()
    }

    let site = verifying(&site);
    rows(site.near(), &[1, 2, 3]).await;
    [2, 3, 3]
        .into_iter()
        .for_each(|id| _ = site.table.update(id));
    assert_eq!(
        rows(site.near(), &[4, 3, 2, 1]).await,
        [(4, 1), (2, 2), (1, 1)].into()
    );
    assert_eq!(site.table.selects()[1..], [[4, 3, 2, 1]]);
    assert_eq!(findings(&site.near().cache).await, (3, 2));
    site.assert_holds_only(&["row:1", "row:4"]);
}

async fn local_copies_are_verified_too(site: Site) {
    #[cacheable(key = "copied", ttl = "1h", local = true, spawn = true, cache = caller.cache, skip(caller))]
    async fn copied(caller: Caller) -> Answer {
        caller.select().await
    }

    #[cacheable(key = "kept", ttl = "1h", local = "only", cache = caller.cache, skip(caller))]
    async fn kept(caller: Caller) -> Answer {
        caller.select().await
    }

    let site = verifying(&site);
    for version in [1, 2] {
        assert_eq!(
            (copied(site.near()).await, kept(site.near()).await),
            (Ok(version), Ok(version))
        );
        site.table.update(1);
    }
    assert_eq!(findings(&site.near().cache).await, (2, 2));
}

#[tokio::test]
async fn a_key_that_cannot_tell_two_calls_apart_is_found_and_no_value_is_logged() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Greeting {
        id: u64,
        lines: Vec<Line>,
    }

    #[derive(PartialEq, Serialize, Deserialize)]
    struct Line {
        text: String,
    }

    #[derive(Serialize)]
    struct Login(u64, #[serde(skip)] &'static str);

    #[cacheable(key = "greeting:<id>", ttl = "1h", skip(name))]
    async fn greeting(id: u64, name: &str) -> Greeting {
        Greeting {
            id,
            lines: vec![Line {
                text: name.to_owned(),
            }],
        }
    }

    #[cacheable(key = key!("login:<login:hash>"), ttl = "1h")]
    async fn user_of(login: Login) -> String {
        login.1.to_owned()
    }

    let (cache, logs) = (memory(), Logs::capture());
    for name in ["secret-ada", "secret-grace"] {
        assert_eq!(cache.scope(greeting(7, name)).await.lines[0].text, name);
        assert_eq!(cache.scope(user_of(Login(1, name))).await, name);
    }
    assert_eq!(findings(&cache).await, (2, 2));
    let warnings = logs.warnings("key=greeting:7");
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("`lines.text`")),
        "{warnings:?}"
    );
    assert_eq!(logs.warnings("key=login:").len(), 1);
    assert!(logs.containing("secret-").is_empty());
}

#[tokio::test]
async fn a_write_whose_eviction_is_on_its_way_is_no_mismatch() {
    let site = Site::redis()
        .with_default_settings()
        .configured(|cache| cache.verify(1.0));
    read(site.near()).await.unwrap();
    let writer = site.far().park(write).await;
    assert_eq!(read(site.near()).await, Ok(2));
    writer.finish().await.unwrap();
    read(site.near()).await.unwrap();
    assert_eq!(findings(&site.near().cache).await, (1, 0));
    assert_eq!(site.near().cache.stats().evictions, 0);
}

#[tokio::test]
async fn a_write_that_is_undone_is_no_mismatch() {
    let (cache, row) = (
        Cache::builder().verify(1.0).build().unwrap(),
        AtomicU64::new(1),
    );
    let read = async |life| {
        cache
            .get_or_load(
                key!("flag"),
                Policy::ttl(life).jitter(Duration::ZERO),
                async || Ok::<_, Failed>(row.load(Relaxed)),
            )
            .await
    };
    read(HOUR).await.unwrap();
    row.store(2, Relaxed);
    assert_eq!(read(HOUR).await, Ok(2));
    row.store(1, Relaxed);
    cache.evict(key!("flag")).await;
    // The same bytes, as if stored a second later.
    read(HOUR + Duration::from_secs(1)).await.unwrap();
    assert_eq!(findings(&cache).await, (1, 0));
}

/// Whether a cached `old` is a mismatch for a body that gives `new`.
async fn differ<T: Serialize + DeserializeOwned>(old: T, new: T) -> bool {
    /// Lossy, so that only what is serialized decides.
    #[cacheable(key = "value", ttl = "1h", lossy = true, skip(value))]
    async fn read<T: Serialize + DeserializeOwned>(value: T) -> T {
        value
    }

    let cache = memory();
    for value in [old, new] {
        cache.scope(read(value)).await;
    }
    let (verified, mismatches) = findings(&cache).await;
    assert_eq!(verified, 1);
    mismatches > 0
}

#[tokio::test]
async fn only_an_order_that_is_by_chance_does_not_count() {
    let table =
        || HashMap::<_, _>::from_iter((0..50).map(|id| (id, HashSet::<_>::from_iter(0..id))));
    assert!(!differ(table(), table()).await);
    assert!(!differ(vec![f64::NAN], vec![f64::NAN]).await);
    assert!(differ(vec![1, 2], vec![2, 1]).await);
    assert!(differ(HashMap::from([(1, 10), (2, 20)]), [(1, 20), (2, 10)].into()).await);
    assert!(differ(HashSet::from([(1, 10), (2, 20)]), [(1, 20), (2, 10)].into()).await);
    assert!(differ(Some(1), None).await);
    assert!(differ(None, Some(1)).await);
    assert!(!differ(None::<u8>, None).await);
}

#[tokio::test]
async fn a_value_that_serializes_differently_each_time_is_no_mismatch() {
    #[derive(Deserialize)]
    struct Salted(#[expect(dead_code)] u64);

    impl PartialEq for Salted {
        fn eq(&self, _: &Self) -> bool {
            true
        }
    }

    impl Serialize for Salted {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_u64(fastrand::u64(..))
        }
    }

    let cache = memory();
    for _ in 0..2 {
        cache
            .get_or_load(key!("salted"), Policy::ttl(HOUR), async || {
                Ok::<_, Failed>(Salted(0))
            })
            .await
            .unwrap();
    }
    assert_eq!((cache.stats().hits, findings(&cache).await), (1, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_hides_no_mismatch_and_makes_none() {
    #[cacheable(key = "kept", ttl = "1h", jitter = 0, local = "only", cache = caller.cache, skip(caller))]
    async fn kept(caller: Caller) -> Answer {
        caller.select().await
    }

    for site in [Site::memory(), Site::redis()].each_ref().map(verifying) {
        tokio::time::advance(HOUR).await;
        for _ in 0..2 {
            assert_eq!(read(site.near()).await, kept(site.near()).await);
            site.table.update(1);
        }
        site.near().cache.evict(key!("kept")).await;
        kept(site.near()).await.unwrap();
        assert_eq!(findings(&site.near().cache).await, (2, 1), "{site:?}");
    }
}

#[tokio::test]
async fn a_check_whose_body_fails_returns_the_hit() {
    let site = verifying(&Site::memory());
    read(site.near()).await.unwrap();
    assert_eq!(read(site.near().failing()).await, Ok(1));
    assert_eq!(findings(&site.near().cache).await, (0, 0));
}

#[tokio::test]
async fn a_check_counts_against_max_loads_and_never_queues() {
    let site = verifying(&Site::memory()).configured(|cache| cache.max_loads(1));
    read(site.near()).await.unwrap();
    let check = site.near().park(read).await;
    assert_eq!(read(site.near().must_not_load()).await, Ok(1));
    assert_eq!(site.near().cache.stats().queued_loads, 0);
    check.finish().await.unwrap();
    assert_eq!(findings(&site.near().cache).await, (1, 0));
}

#[tokio::test]
async fn a_part_is_verified_through_its_page_which_keeps_the_value_that_it_records() {
    #[cacheable(key = "page:<number>", ttl = "1h", track = true, cache = caller.cache, skip(caller))]
    async fn page(caller: Caller, number: u8) -> Answer {
        read(caller).await
    }

    let site = verifying(&Site::memory());
    page(site.near(), 1).await.unwrap();
    site.table.update(1);
    assert_eq!(
        [page(site.near(), 1).await, page(site.near(), 2).await],
        [Ok(1), Ok(1)]
    );
    assert_eq!(findings(&site.near().cache).await, (3, 1));
    assert_eq!(page(site.near(), 1).await, Ok(2));
}

/// The part comes back with the same value, but as another entry.
#[tokio::test]
async fn a_page_whose_part_changes_and_changes_back_is_no_mismatch() {
    #[cacheable(key = "part", ttl = "1h", cache = cache, skip(row))]
    async fn part(cache: &Cache, row: u64) -> u64 {
        row
    }

    #[cacheable(key = "page", ttl = "1h", track = true, cache = cache, skip(row))]
    async fn page(cache: &Cache, row: u64) -> u64 {
        // As a writer would, between this call's hit and its check.
        cache.evict(key!("part")).await;
        part(cache, row).await
    }

    let cache = memory();
    assert_eq!([page(&cache, 1).await, page(&cache, 2).await], [1, 2]);
    cache.evict(key!("part")).await;
    part(&cache, 1).await;
    assert_eq!(cache.get::<u64>(key!("page")).await.unwrap(), None);
    assert_eq!(findings(&cache).await.1, 0);
}

#[tokio::test]
async fn a_recursive_function_is_verified_one_level_at_a_time() {
    #[cacheable(key = "fibonacci:<n>", ttl = "1h")]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            n
        } else {
            Box::pin(fibonacci(n - 1)).await + Box::pin(fibonacci(n - 2)).await
        }
    }

    let cache = memory();
    assert_eq!(cache.scope(fibonacci(25)).await, 75_025);
    assert_eq!(findings(&cache).await, (23, 0));
}

#[tokio::test]
async fn the_share_decides_how_many_hits_are_verified() {
    fastrand::seed(1);
    for (share, expected) in [(0.0, 0..1), (0.1, 150..250)] {
        let site = Site::memory().configured(|cache| cache.verify(share));
        for _ in 0..2000 {
            read(site.near()).await.unwrap();
        }
        assert!(expected.contains(&site.near().cache.stats().verified));
    }
    for share in [-0.1, 1.5, f64::NAN] {
        assert!(
            Cache::builder()
                .verify(share)
                .build()
                .unwrap_err()
                .to_string()
                .contains("`verify`")
        );
    }
}
