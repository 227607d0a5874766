//! Every entry expires: by `ttl` or `null_ttl` at the latest, and by `jitter` earlier.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use cacheable_runtime::{Cache, cacheable, key};
use test_harness::{Caller, Failed, HOUR, Site, cache_at, on_each_store};
use test_support::Server;
use tokio::time::sleep;

on_each_store!(every_backend: a_ttl_of_zero_stores_nothing);

const BRIEF: Duration = Duration::from_millis(100);

type Found = Result<Option<u64>, Failed>;

/// Unlike `read`, it takes a stored absence for a hit.
#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
async fn find(caller: Caller) -> Found {
    caller.select().await.map(Some)
}

#[cacheable(key = key!("row:<id>"), ttl = ttl, cache = cache, skip(loaded))]
async fn find_for(cache: &Cache, id: u64, ttl: Duration, loaded: Found) -> Found {
    loaded
}

#[cacheable(key = key!("row:<id>"), ttl = HOUR, null_ttl = BRIEF, cache = cache, skip(loaded))]
async fn find_with_brief_absence(cache: &Cache, id: u64, loaded: Found) -> Found {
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

async fn a_ttl_of_zero_stores_nothing(site: Site) {
    let cache = site.near().cache;
    for loaded in [Some(1), None, Some(2)] {
        let found = find_for(&cache, 1, Duration::ZERO, Ok(loaded)).await;
        assert_eq!(found, Ok(loaded));
    }
    cache.flush().await.unwrap();
    site.assert_is_empty();
}

#[tokio::test]
async fn values_and_absences_expire_by_their_own_lives() {
    Site::all_at_once(async |site| {
        let cache = site.near().cache;
        find_for(&cache, 1, BRIEF, Ok(Some(1))).await.unwrap();
        find_with_brief_absence(&cache, 2, Ok(None)).await.unwrap();
        find_with_brief_absence(&cache, 3, Ok(Some(1)))
            .await
            .unwrap();
        for row in 1..=3 {
            site.table.update(row);
        }
        sleep(2 * BRIEF).await;

        assert_eq!(find(site.near()).await, Ok(Some(2)));
        assert_eq!(find(site.near().on_row(2)).await, Ok(Some(2)));
        assert_eq!(
            find(site.near().on_row(3).must_not_load()).await,
            Ok(Some(1))
        );
    })
    .await;
}

#[tokio::test]
async fn an_absence_lasts_a_minute_or_the_ttl_if_that_is_shorter() {
    let (server, started) = (Server::start(), Instant::now());
    let cache = cache_at(&server.url());
    find_for(&cache, 1, HOUR, Ok(None)).await.unwrap();
    find_for(&cache, 2, Duration::from_secs(40), Ok(None))
        .await
        .unwrap();

    assert_stored_for(&server, started, "row:1", 54..=60);
    assert_stored_for(&server, started, "row:2", 36..=40);
}

#[tokio::test]
async fn jitter_spreads_expiry_and_only_shortens_it() {
    let (server, started) = (Server::start(), Instant::now());
    let cache = cache_at(&server.url());
    let life = |key: String, seconds| assert_stored_for(&server, started, &key, seconds);
    let (mut usual, mut wide) = (Vec::new(), Vec::new());
    for id in 0..50 {
        find_for(&cache, id, HOUR, Ok(Some(1))).await.unwrap();
        with_wide_jitter(&cache, id).await;
        without_jitter(&cache, id).await;
        usual.push(life(format!("row:{id}"), 3240..=3600));
        wide.push(life(format!("wide:{id}"), 1800..=3600));
        life(format!("exact:{id}"), 3600..=3600);
    }

    let spread = |lives: &[u64]| lives.iter().max().unwrap() - lives.iter().min().unwrap();
    assert!(spread(&usual) > 180, "{usual:?}");
    assert!(spread(&wide) > 900, "{wide:?}");
}

#[tokio::test]
async fn a_ttl_beyond_any_clock_still_stores_and_expires() {
    let (server, started) = (Server::start(), Instant::now());
    for site in [Site::at(&server.url()), Site::memory()] {
        find_for(&site.near().cache, 1, Duration::MAX, Ok(Some(1)))
            .await
            .unwrap();
        assert_eq!(find(site.near().must_not_load()).await, Ok(Some(1)));
    }
    assert_stored_for(&server, started, "row:1", 3600..=u64::MAX);
}

/// Allows for the time that has passed since `started`, and returns the seconds left.
#[track_caller]
fn assert_stored_for(
    server: &Server,
    started: Instant,
    key: &str,
    seconds: RangeInclusive<u64>,
) -> u64 {
    let left: u64 = server.query(&["TTL", key]);
    let least = seconds
        .start()
        .saturating_sub(started.elapsed().as_secs() + 1);
    assert!(
        (least..=*seconds.end()).contains(&left),
        "{key} has {left} s left"
    );
    left
}
