//! Every entry expires: by `ttl` or `null_ttl` at the latest, and by `jitter` earlier.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use cacheable_runtime::{Cache, cacheable};
use test_support::Server;
use tokio::time::sleep;

use crate::backend::{FOREVER, Store, on_all_backends_at_once, patient};
use crate::users::{Row, find, no_query, row};

on_every_backend!(a_ttl_of_zero_stores_nothing);

const BRIEF: Duration = Duration::from_millis(100);

#[cacheable(key = "user:<id>", ttl = ttl, cache = cache)]
async fn find_for(cache: &Cache, id: u64, ttl: Duration, loaded: Row) -> Row {
    loaded
}

#[cacheable(key = "user:<id>", ttl = FOREVER, null_ttl = BRIEF, cache = cache)]
async fn find_with_brief_absence(cache: &Cache, id: u64, loaded: Row) -> Row {
    loaded
}

#[cacheable(key = "wide:<id>", ttl = "1h", jitter = "50%", cache = cache)]
async fn with_wide_jitter(cache: &Cache, id: u64) -> u64 {
    id
}

#[cacheable(key = "exact:<id>", ttl = "1h", jitter = 0, cache = cache)]
async fn without_jitter(cache: &Cache, id: u64) -> u64 {
    id
}

async fn a_ttl_of_zero_stores_nothing(store: Store) {
    let cache = store.cache();
    for loaded in [|| row("Ada"), || Ok(None), || row("Grace")] {
        assert_eq!(
            find_for(&cache, 1, Duration::ZERO, loaded()).await,
            loaded()
        );
    }
    cache.flush().await.unwrap();
    store.assert_is_empty();
}

#[tokio::test]
async fn values_and_absences_expire_by_their_own_lives() {
    on_all_backends_at_once(async |store| {
        let cache = store.cache();
        find_for(&cache, 1, BRIEF, row("old")).await.unwrap();
        find_with_brief_absence(&cache, 2, Ok(None)).await.unwrap();
        find_with_brief_absence(&cache, 3, row("old"))
            .await
            .unwrap();
        sleep(2 * BRIEF).await;

        assert_eq!(find(&cache, 1, async { row("new") }).await, row("new"));
        assert_eq!(find(&cache, 2, async { row("new") }).await, row("new"));
        assert_eq!(find(&cache, 3, no_query()).await, row("old"));
    })
    .await;
}

#[tokio::test]
async fn an_absence_lasts_a_minute_or_the_ttl_if_that_is_shorter() {
    let redis = Redis::start();
    find_for(&redis.cache, 1, FOREVER, Ok(None)).await.unwrap();
    find_for(&redis.cache, 2, Duration::from_secs(40), Ok(None))
        .await
        .unwrap();

    redis.assert_stored_for("user:1", 54..=60);
    redis.assert_stored_for("user:2", 36..=40);
}

#[tokio::test]
async fn jitter_spreads_expiry_and_only_shortens_it() {
    let redis = Redis::start();
    let (mut usual, mut wide) = (Vec::new(), Vec::new());
    for id in 0..50 {
        find_for(&redis.cache, id, FOREVER, row("Ada"))
            .await
            .unwrap();
        with_wide_jitter(&redis.cache, id).await;
        without_jitter(&redis.cache, id).await;
        usual.push(redis.assert_stored_for(&format!("user:{id}"), 3240..=3600));
        wide.push(redis.assert_stored_for(&format!("wide:{id}"), 1800..=3600));
        redis.assert_stored_for(&format!("exact:{id}"), 3600..=3600);
    }

    let spread = |lives: &[u64]| lives.iter().max().unwrap() - lives.iter().min().unwrap();
    assert!(spread(&usual) > 180, "{usual:?}");
    assert!(spread(&wide) > 900, "{wide:?}");
}

#[tokio::test]
async fn a_ttl_beyond_any_clock_still_stores_and_expires() {
    let redis = Redis::start();
    for cache in [&redis.cache, &Cache::memory()] {
        find_for(cache, 1, Duration::MAX, row("Ada")).await.unwrap();
        assert_eq!(find(cache, 1, no_query()).await, row("Ada"));
    }
    redis.assert_stored_for("user:1", 3600..=u64::MAX);
}

struct Redis {
    server: Server,
    cache: Cache,
    started: Instant,
}

impl Redis {
    fn start() -> Self {
        let server = Server::start();
        let cache = patient(&server.url()).build().unwrap();
        Self {
            server,
            cache,
            started: Instant::now(),
        }
    }

    /// Allows for the time that has passed since, and returns the seconds left.
    #[track_caller]
    fn assert_stored_for(&self, key: &str, seconds: RangeInclusive<u64>) -> u64 {
        let left: u64 = self.server.query(&["TTL", key]);
        let least = seconds
            .start()
            .saturating_sub(self.started.elapsed().as_secs() + 1);
        assert!(
            (least..=*seconds.end()).contains(&left),
            "{key} has {left} s left"
        );
        left
    }
}
