//! A `ttl` that is a `SystemTime`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cacheable_runtime::{Cache, Policy, cacheable, key};
use test_harness::{Caller, Failed, HOUR, Site};
use test_support::Logs;
use tokio::time::sleep;
use tracing::Level;

#[cacheable(key = key!("row:<caller.id>"), ttl = deadline, jitter = 0, null_ttl = HOUR, local = true, cache = caller.cache)]
async fn find(caller: Caller, deadline: SystemTime, _exists: bool) -> Result<Option<u64>, Failed> {
    Ok(_exists.then_some(caller.select().await?))
}

#[cacheable(key = key!("row:<caller.id>"), ttl = deadline, jitter = 0, local = "only", cache = caller.cache)]
async fn find_here(
    caller: Caller,
    deadline: SystemTime,
    _exists: bool,
) -> Result<Option<u64>, Failed> {
    Ok(_exists.then_some(caller.select().await?))
}

/// The store counts in whole milliseconds.
async fn sleep_past(deadline: SystemTime) {
    sleep(
        deadline
            .duration_since(SystemTime::now())
            .unwrap_or_default()
            + Duration::from_millis(5),
    )
    .await;
}

#[tokio::test]
async fn neither_a_value_nor_an_absence_outlasts_it_however_long_the_body_took() {
    Site::all_at_once(async |site| {
        for (row, exists, is_local_only) in [
            (1, true, false),
            (2, false, false),
            (3, true, true),
            (4, false, true),
        ] {
            if is_local_only && !site.can_subscribe() {
                continue;
            }
            let call = move |caller: Caller, deadline| async move {
                match is_local_only {
                    true => find_here(caller.on_row(row), deadline, exists).await,
                    false => find(caller.on_row(row), deadline, exists).await,
                }
            };
            let deadline = SystemTime::now() + Duration::from_millis(300);
            let load = site.near().park(|caller| call(caller, deadline)).await;
            sleep(Duration::from_millis(150)).await;
            load.finish().await.unwrap();
            sleep_past(deadline).await;

            let loads = site.loads();
            for _ in ["miss", "hit"] {
                call(site.near(), deadline + HOUR).await.unwrap();
                assert_eq!(site.loads(), loads + 1, "row {row} on {site:?}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_is_long_on_its_way_does_not_extend_it() {
    let (site, net) = Site::proxied();
    let (commit, deadline) = (net.proxy.hold_command("commit"), SystemTime::now() + HOUR);
    let call = tokio::spawn(find(site.near(), deadline, true));
    commit.reached().await;
    sleep(Duration::from_millis(200)).await;
    commit.release();
    call.await.unwrap().unwrap();

    let left = deadline.duration_since(SystemTime::now()).unwrap();
    let life = Duration::from_millis(net.server.query(&["PTTL", &site.stored("row:1")]));
    assert!(
        life <= left + Duration::from_millis(5) && life > HOUR / 2,
        "{life:?} of {left:?}"
    );
}

#[tokio::test]
async fn one_that_has_passed_stores_nothing_and_a_distant_one_stores() {
    let site = Site::redis();
    for deadline in [SystemTime::now(), UNIX_EPOCH - HOUR] {
        assert_eq!(find(site.near(), deadline, true).await, Ok(Some(1)));
        assert_eq!(find(site.near(), deadline, false).await, Ok(None));
    }
    site.near().cache.flush().await.unwrap();
    site.assert_is_empty();

    let caller = site.near();
    caller
        .cache
        .put(
            caller.key(),
            &7_u64,
            Policy::until(UNIX_EPOCH + Duration::from_secs(1 << 60)),
        )
        .await;
    assert_eq!(caller.cached().await, Some(7));
}

#[tokio::test]
async fn a_closure_takes_it_from_the_value() {
    #[cacheable(key = "token", ttl = |expiry| *expiry, cache = cache)]
    async fn token(cache: &Cache, _expiry: SystemTime) -> SystemTime {
        _expiry
    }
    let (cache, soon) = (
        Cache::memory(),
        SystemTime::now() + Duration::from_millis(50),
    );
    token(&cache, soon).await;
    sleep_past(soon).await;
    assert_eq!(token(&cache, soon + HOUR).await, soon + HOUR);
    assert_eq!(token(&cache, soon).await, soon + HOUR);
}

#[tokio::test]
async fn a_unix_time_that_is_given_as_a_duration_stores_nothing() {
    #[cacheable(key = "by-value:<exp>", ttl = |exp| *exp)]
    async fn by_value(exp: u64) -> u64 {
        exp
    }
    #[cacheable(key = "absent:<exp>", ttl = exp, null_ttl = 60)]
    async fn absent(exp: u64) -> Option<u64> {
        None
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    let now = UNIX_EPOCH.elapsed().unwrap();
    for exp in [
        now.as_secs() + 3600,
        now.as_secs() - 3600,
        now.as_millis() as u64,
    ] {
        for _ in 0..2 {
            assert_eq!(cache.scope(by_value(exp)).await, exp);
            assert_eq!(cache.scope(absent(exp)).await, None);
        }
    }
    let by_hand = cache.try_put(key!("by-hand"), &1, Policy::ttl(now)).await;
    assert!(by_hand.unwrap_err().to_string().contains("SystemTime"));
    assert_eq!((cache.stats().hits, cache.stats().errors), (0, 13));
    assert_eq!(logs.count_on_this_thread(Level::ERROR, "SystemTime"), 3);
}

#[tokio::test]
async fn a_duration_that_means_for_ever_is_no_unix_time() {
    #[cacheable(key = "computed:<ttl>", ttl = ttl)]
    async fn computed(ttl: u64) {}
    #[cacheable(key = "literal", ttl = "60years")]
    async fn literal() {}

    let (cache, year) = (Cache::memory(), 365 * 24 * 3600);
    let ttls = [
        10 * year,
        50 * year,
        100 * year,
        i32::MAX as u64,
        u32::MAX.into(),
        u64::MAX,
    ];
    for _ in 0..2 {
        for ttl in ttls {
            cache.scope(computed(ttl)).await;
        }
        cache.scope(literal()).await;
    }
    assert_eq!(cache.stats().hits, 7);
}
