//! Tests of a user's that pause tokio's clock.

use std::time::Duration;

use cacheable_runtime::{cacheable, key};
use test_harness::{Answer, Backend, Caller, Failed, HOUR, Site};
use tokio::time::{Instant, advance, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[cacheable(key = key!("row:<caller.id>"), ttl = "5m", tags = ["rows"], cache = caller.cache)]
async fn shared(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = "copied:<caller.id>", ttl = "5m", local = true, cache = caller.cache)]
async fn copied(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = "kept:<caller.id>", ttl = "5m", local = "only", cache = caller.cache)]
async fn kept(caller: Caller) -> Answer {
    caller.select().await
}

async fn all_three(caller: Caller) -> [Answer; 3] {
    [
        shared(caller.clone()).await,
        copied(caller.clone()).await,
        kept(caller).await,
    ]
}

#[tokio::test(start_paused = true)]
async fn entries_and_copies_expire_when_the_clock_is_advanced() {
    let site = Site::memory();
    for version in 1..4 {
        assert_eq!(all_three(site.near()).await, [version; 3].map(Ok));
        site.table.update(1);
        advance(269 * SECOND).await;
        assert_eq!(all_three(site.near()).await, [version; 3].map(Ok));
        advance(31 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_the_expiries() {
    let site = Site::memory();
    for pause in [285 * SECOND, Duration::ZERO] {
        for id in 0..200 {
            shared(site.near().on_row(id)).await.unwrap();
        }
        advance(pause).await;
    }
    assert!((250..350).contains(&site.loads()), "{}", site.loads());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_sleeps_for_an_hour_keeps_its_lock_its_tags_and_its_waiters() {
    #[cacheable(key = "slow", ttl = "5m", tags = ["rows"], cache = caller.cache, skip(caller))]
    async fn slow(caller: Caller) -> Answer {
        sleep(HOUR).await;
        caller.select().await
    }

    let site = Site::memory();
    assert_eq!(
        tokio::join!(slow(site.near()), slow(site.near())),
        (Ok(1), Ok(1))
    );
    assert_eq!(slow(site.near().must_not_load()).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_stale_window_and_the_pause_after_a_failed_refresh_follow_the_clock() {
    #[cacheable(key = "stale", ttl = "1m", stale = "1h", cache = caller.cache, skip(caller))]
    async fn stale(caller: Caller) -> Answer {
        caller.select().await
    }

    let site = Site::memory().with_default_settings();
    stale(site.near()).await.unwrap();
    site.table.update(1);
    advance(61 * SECOND).await;
    assert_eq!(stale(site.near().failing()).await, Ok(1));
    advance(2 * SECOND).await;
    assert_eq!(stale(site.near()).await, Ok(2));
    advance(2 * HOUR).await;
    assert_eq!(stale(site.near().failing()).await, Err(Failed));
}

#[tokio::test(start_paused = true)]
async fn the_clock_stands_still_while_redis_answers() {
    for site in Site::all() {
        let (site, began) = (site.with_default_settings(), Instant::now());
        for _ in 0..3 {
            assert_eq!(
                timeout(SECOND, all_three(site.near())).await,
                Ok([Ok(1), Ok(1), Ok(1)]),
                "{site:?}"
            );
        }
        timeout(SECOND, site.near().cache.evict(site.near().key()))
            .await
            .unwrap();
        assert_eq!(began.elapsed(), Duration::ZERO, "{site:?}");
        sleep(HOUR).await;
    }
}

#[tokio::test(start_paused = true)]
async fn on_redis_a_local_value_lasts_by_the_paused_clock() {
    let site = Site::on(Backend::Redis);
    kept(site.near()).await.unwrap();
    advance(60 * SECOND).await;
    assert_eq!(kept(site.near().must_not_load()).await, Ok(1));
    site.table.update(1);
    advance(HOUR).await;
    assert_eq!(kept(site.near()).await, Ok(2));
}
