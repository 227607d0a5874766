//! What a write costs the readers of a hot key, and how soon its old value goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Answer, Db, millis, on_each_seed, read, read_tagged};
use crate::simulation::executor::{now, sleep};
use crate::simulation::process::Process;
use crate::simulation::redis::Redis;
use crate::{Cache, cache_evict, cacheable, key};

const LEASE: Duration = Duration::from_secs(3);
const QUERY: Duration = Duration::from_millis(20);
const ROUND_TRIP: Duration = Duration::from_millis(2);

#[cacheable(key = key!("row:<id>"), ttl = "1h", stale = "1h", local = true, tags = ["rows"])]
async fn read_local(db: Db, id: u64) -> Answer {
    db.select().await
}

#[cacheable(key = "page:<id>", ttl = "1h", local = true)]
async fn read_page(db: Db, id: u64) -> Answer {
    read_tagged(db, id).await
}

#[cache_evict(key = "row:1")]
async fn write(db: Db) {
    db.update();
    sleep(db.query).await;
}

#[cache_evict(tag = "rows")]
async fn write_by_tag(db: Db) {
    db.update();
    sleep(db.query).await;
}

type Call<T> = fn(Db) -> LocalBoxFuture<'static, T>;

/// Each with the template whose loads count.
const PAIRS: [(Call<()>, Call<Answer>, &str); 6] = [
    (
        |db| write(db).boxed_local(),
        |db| read(db, 1).boxed_local(),
        "row:<id>",
    ),
    (
        |db| write(db).boxed_local(),
        |db| read_local(db, 1).boxed_local(),
        "row:<id>",
    ),
    (
        |db| write(db).boxed_local(),
        |db| read_page(db, 1).boxed_local(),
        "page:<id>",
    ),
    (
        |db| write_by_tag(db).boxed_local(),
        |db| read_tagged(db, 1).boxed_local(),
        "row:<id>",
    ),
    (
        |db| write_by_tag(db).boxed_local(),
        |db| read_local(db, 1).boxed_local(),
        "row:<id>",
    ),
    (
        |db| write_by_tag(db).boxed_local(),
        |db| read_page(db, 1).boxed_local(),
        "page:<id>",
    ),
];

/// Two processes that read without a pause, and note in ms when they were last given version 1.
fn start_readers(
    redis: &Redis,
    db: &Db,
    reader: Call<Answer>,
    last_old: &Arc<AtomicU64>,
) -> [Process; 2] {
    [(); 2].map(|()| {
        let process = Process::start(redis, ROUND_TRIP, Cache::builder());
        let (db, last_old) = (db.clone(), last_old.clone());
        process
            .machine
            .callers
            .spawn(process.cache.scope(async move {
                loop {
                    if reader(db.clone()).await == Ok(1) {
                        last_old.store(now().as_millis() as u64, Relaxed);
                    }
                    sleep(millis(3)).await;
                }
            }));
        process
    })
}

#[test]
fn a_write_costs_one_more_load() {
    const WRITES: u64 = 2;
    for (writer, reader, template) in PAIRS {
        on_each_seed(async move |redis| {
            let db = Db::default().taking(QUERY);
            let readers = start_readers(&redis, &db, reader, &Arc::default());
            let writing = Process::start(&redis, ROUND_TRIP, Cache::builder());
            for _ in 0..WRITES {
                sleep(millis(100)).await;
                writing.call(writer(db.clone())).await;
                sleep(2 * LEASE + millis(100)).await;
            }
            let loads = |process: Process| process.cache.stats().template(template).unwrap().loads;
            assert_eq!(
                readers.map(loads).iter().sum::<u64>(),
                1 + 2 * WRITES,
                "{template}"
            );
        });
    }
}

#[test]
fn readers_hit_while_a_writer_runs_and_follow_a_lease_after_it_is_killed() {
    for (writer, reader, _) in PAIRS {
        on_each_seed(async move |redis| {
            let db = Db::default().taking(QUERY);
            let last_old = Arc::default();
            let _readers = start_readers(&redis, &db, reader, &last_old);
            sleep(millis(100)).await;
            let writing = Process::start(&redis, ROUND_TRIP, Cache::builder());
            let _call = writing.call(writer(db.taking(LEASE)));
            sleep(millis(100)).await;
            writing.kill();
            sleep(2 * LEASE).await;
            let lasted = millis(last_old.load(Relaxed)) - millis(100);
            assert!(
                (LEASE - QUERY..LEASE + QUERY).contains(&lasted),
                "{lasted:?}"
            );
        });
    }
}

#[test]
fn a_writer_that_outlasts_its_first_mark_renews_it() {
    #[cache_evict(key = "row:1")]
    async fn write_late(db: Db) {
        sleep(15 * LEASE).await;
        db.update();
        sleep(15 * LEASE).await;
    }
    on_each_seed(async |redis| {
        let db = Db::default();
        let [writing, reading] =
            [(); 2].map(|()| Process::start(&redis, ROUND_TRIP, Cache::builder()));
        let _call = writing.call(write_late(db.clone()));
        sleep(15 * LEASE - QUERY).await;
        assert_eq!(reading.call(read(db.clone(), 1)).await, Ok(1));
        sleep(LEASE).await;
        assert_eq!(reading.call(read(db, 1)).await, Ok(2));
    });
}

#[test]
fn with_redis_silent_a_write_takes_one_timeout() {
    on_each_seed(async |redis| {
        let writing = Process::start(&redis, ROUND_TRIP, Cache::builder());
        writing.call(write(Db::default())).await;
        redis.freeze(10 * LEASE);
        let began = now();
        writing.call(write(Db::default())).await;
        assert!(now() - began < millis(600), "{:?}", now() - began);
    });
}

#[test]
fn a_load_that_began_before_the_mark_is_cut_short_too() {
    on_each_seed(async |redis| {
        let db = Db::default();
        let [writing, reading] =
            [(); 2].map(|()| Process::start(&redis, ROUND_TRIP, Cache::builder()));
        let load = reading.call(read(db.taking(LEASE), 1));
        sleep(millis(100)).await;
        let _call = writing.call(write(db.taking(LEASE)));
        sleep(millis(100)).await;
        writing.kill();
        assert_eq!(load.await, Ok(1));
        sleep(LEASE + QUERY).await;
        assert_eq!(reading.call(read(db, 1)).await, Ok(2));
    });
}

#[test]
fn an_eviction_leaves_the_marks_of_other_writers() {
    #[cache_evict(key = "row:1")]
    async fn write_and_hang(db: Db) {
        sleep(2 * LEASE).await;
        db.update();
        sleep(10 * LEASE).await;
    }
    on_each_seed(async |redis| {
        let db = Db::default();
        let [slow, quick] = [(); 2].map(|()| Process::start(&redis, ROUND_TRIP, Cache::builder()));
        let _call = slow.call(write_and_hang(db.clone()));
        sleep(millis(100)).await;
        quick.call(write(db.clone())).await;
        sleep(3 * LEASE / 2).await;
        assert_eq!(quick.call(read(db.clone(), 1)).await, Ok(2));
        sleep(LEASE + QUERY).await;
        assert_eq!(quick.call(read(db, 1)).await, Ok(3));
    });
}
