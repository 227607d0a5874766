use std::time::{Duration, SystemTime};

use cacheable_runtime::{Policy, Tuning, cacheable, key};
use test_harness::{Answer, Caller, HOUR, Site, on_each_store, put, read, write};
use tokio::time::advance;

const ROW: &str = "row:<caller.id>";
const MINUTE: Duration = Duration::from_secs(60);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, refresh = force, cache = caller.cache)]
async fn read_local(caller: Caller, force: bool) -> Answer {
    caller.select().await
}

on_each_store!(nothing_old_is_served_after_a_template_was_off);

async fn nothing_old_is_served_after_a_template_was_off(site: Site) {
    let (cache, row) = (site.near().cache, |id| site.near().on_row(id));
    for id in 1..=4 {
        read_local(row(id), false).await.unwrap();
    }
    cache.tune(ROW, Tuning::default().enabled(false));
    assert_eq!(
        [read_local(row(4), false).await, read(row(5)).await],
        [Ok(1), Ok(1)]
    );
    assert_eq!(site.loads(), 6);
    write(row(1)).await.unwrap();
    put(row(2)).await.unwrap();
    site.table.update(3);
    read_local(row(3), true).await.unwrap();
    cache
        .try_put(key!("other"), &1, Policy::ttl(HOUR))
        .await
        .unwrap();
    site.assert_holds_only(&["other", "row:4"]);

    cache.tune(ROW, Tuning::default());
    for id in 1..=3 {
        assert_eq!(read_local(row(id), false).await, Ok(2));
    }
    assert_eq!(read_local(row(4).must_not_load(), false).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_tuned_ttl_replaces_the_attributes_but_not_a_deadline() {
    let site = Site::memory();
    let cache = site.near().cache;
    let life = async |key: &str| {
        cache
            .inspect(key.parse::<cacheable_runtime::Key>().unwrap())
            .await
            .unwrap()
            .life
    };
    cache.tune(ROW, Tuning::default().ttl(MINUTE));
    read(site.near()).await.unwrap();
    advance(MINUTE).await;
    cache.tune(ROW, Tuning::default().ttl(10 * HOUR));
    read(site.near()).await.unwrap();
    assert!(site.loads() == 2 && life("row:1").await >= Some(9 * HOUR));

    cache.tune("offer", Tuning::default().ttl(HOUR));
    cache
        .put(key!("offer"), &1, Policy::until(SystemTime::now() + MINUTE))
        .await;
    assert!(life("offer").await.is_some_and(|life| life <= MINUTE));
    cache
        .put(key!("offer"), &1, Policy::ttl(Duration::ZERO))
        .await;
    assert_eq!(life("offer").await, None);
}

#[tokio::test]
async fn a_tuned_share_replaces_the_caches() {
    for (of_cache, tuned, verified) in [(0.0, 1.0, 1), (1.0, 0.0, 0)] {
        let near = Site::memory()
            .configured(|cache| cache.verify(of_cache))
            .near();
        near.cache.tune(ROW, Tuning::default().enabled(false));
        near.cache
            .tune(" row:<caller.id>\n", Tuning::default().verify(tuned));
        for _ in 0..2 {
            read_local(near.clone(), false).await.unwrap();
        }
        assert_eq!(
            (near.cache.stats().hits, near.cache.stats().verified),
            (1, verified)
        );
    }
}
