//! Tags from the loaded value, around loads of any length.

use std::time::Duration;

use super::{Answer, Db, millis, on_each_seed, process};
use crate::simulation::executor::sleep;
use crate::simulation::process::Process;
use crate::store::TRACE;
use crate::{Cache, cache_evict, cacheable, key};

const LEASE: Duration = Duration::from_secs(3);

#[cacheable(key = "joined", ttl = "1h", tags = [(*result > 0).then(|| key!("author"))])]
async fn joined(db: Db) -> Answer {
    db.select().await
}

#[cache_evict(tag = "author")]
async fn write(db: Db) {
    db.update();
    sleep(db.query).await;
}

fn loads(process: &Process) -> u64 {
    process.cache.stats().loads
}

#[test]
fn a_write_wins_however_long_the_body_goes_on() {
    for length in [millis(200), TRACE / 2, TRACE + 2 * LEASE, 10 * TRACE] {
        on_each_seed(async move |redis| {
            let db = Db::default();
            let [writing, reading] = [(); 2].map(|()| process(&redis, Cache::builder()));
            let load = reading.call(joined(db.taking(length)));
            sleep(millis(100)).await;
            writing.call(write(db.clone())).await;
            assert_eq!(load.await, Ok(1));
            assert_eq!(writing.call(joined(db)).await, Ok(2), "{length:?}");
        });
    }
}

#[test]
fn a_body_that_outlasts_the_traces_is_stored_from_its_second_run() {
    on_each_seed(async |redis| {
        let reading = process(&redis, Cache::builder());
        for _ in 0..4 {
            assert_eq!(
                reading.call(joined(Db::default().taking(2 * TRACE))).await,
                Ok(1)
            );
            sleep(2 * LEASE).await;
        }
        assert_eq!(loads(&reading), 2);
    });
}

#[test]
fn a_load_that_follows_a_write_at_once_is_stored() {
    on_each_seed(async |redis| {
        let db = Db::default();
        let both = process(&redis, Cache::builder());
        for version in 2..200 {
            both.call(write(db.clone())).await;
            assert_eq!(both.call(joined(db.clone())).await, Ok(version));
            assert_eq!(both.call(joined(db.clone())).await, Ok(version));
        }
        assert_eq!(loads(&both), 198);
    });
}

#[test]
fn a_load_that_outlasts_the_mark_of_a_write_before_it_is_brief() {
    on_each_seed(async |redis| {
        let db = Db::default();
        let both = process(&redis, Cache::builder());
        both.call(async { Cache::current().evict_tag(key!("author")).await })
            .await;
        let load = both.call(joined(db.taking(2 * LEASE)));
        // As a commit does that follows its eviction.
        sleep(millis(100)).await;
        db.update();
        assert_eq!(load.await, Ok(1));
        sleep(LEASE + millis(10)).await;
        assert_eq!(both.call(joined(db)).await, Ok(2));
    });
}

#[test]
fn a_load_that_outlasts_the_mark_of_a_killed_writer_is_brief() {
    #[cache_evict(tag = "author")]
    async fn hang() {
        std::future::pending().await
    }
    on_each_seed(async |redis| {
        let db = Db::default();
        let [writing, reading] = [(); 2].map(|()| process(&redis, Cache::builder()));
        let _call = writing.call(hang());
        sleep(millis(100)).await;
        writing.kill();
        sleep(9 * LEASE).await;
        let load = reading.call(joined(db.taking(2 * LEASE)));
        sleep(millis(100)).await;
        db.update();
        assert_eq!(load.await, Ok(1));
        sleep(LEASE + millis(10)).await;
        assert_eq!(reading.call(joined(db)).await, Ok(2));
    });
}

#[test]
fn a_tag_that_one_row_has_from_its_id_keeps_the_version_from_before_the_body() {
    /// The manager of both is 1.
    #[cacheable(key = "staff:<id>", ttl = "1h", batch(id in ids), tags = ["staff:<id>", "staff:<result.0>"])]
    async fn staff(db: Db, ids: Vec<u64>) -> Vec<(u64, (u64, u64))> {
        let version = db.select().await.unwrap();
        ids.into_iter().map(|id| (id, (1, version))).collect()
    }
    on_each_seed(async |redis| {
        let db = Db::default();
        let both = process(&redis, Cache::builder());
        both.call(async { Cache::current().evict_tag(key!("staff:1")).await })
            .await;
        let load = both.call(staff(db.taking(2 * LEASE), vec![1, 2]));
        sleep(millis(100)).await;
        db.update();
        load.await;
        sleep(LEASE + millis(10)).await;
        assert_eq!(both.call(staff(db, vec![1])).await, [(1, (1, 2))]);
    });
}
