//! A value whose part is evicted faster than it can be loaded, so that no load of either is ever of use in Redis.

use std::time::Duration;

use futures_util::future::join_all;

use super::{Answer, Db, read, read_tagged};
use crate::simulation::executor::{now, sleep};
use crate::simulation::process::{Process, simulate};
use crate::simulation::redis::Redis;
use crate::{Cache, cacheable, key};

const PROCESSES: usize = 24;
const ROUND_TRIP: Duration = Duration::from_millis(2);
const LEAF: Duration = Duration::from_millis(20);
const BETWEEN_WRITES: Duration = Duration::from_millis(10);

#[cacheable(key = "page", ttl = "1h", tags = ["rows"])]
async fn tagged_page(db: Db) -> Answer {
    read_tagged(db, 1).await
}

#[cacheable(key = "page:<level>", ttl = "1h", track = true)]
async fn tracked_page(db: Db, level: u32) -> Answer {
    match level {
        1 => read(db, 1).await,
        _ => Box::pin(tracked_page(db, level - 1)).await,
    }
}

#[test]
fn tracked_callers_wait_no_longer_than_those_with_a_shared_tag() {
    let tagged = times(tagged_page, async |cache| {
        cache.evict_tag(key!("rows")).await
    });
    for levels in [1, 3] {
        let tracked = times(
            async move |db| tracked_page(db, levels).await,
            async |cache| cache.evict(key!("row:1")).await,
        );
        println!(
            "median, p99 and slowest: {tagged:.1?} with a tag, and {tracked:.1?} under {levels} tracked levels"
        );
        assert!(
            tracked
                .iter()
                .zip(tagged)
                .all(|(tracked, tagged)| *tracked < tagged.mul_f64(1.0 + 0.2 * f64::from(levels)))
        );
    }
}

/// No entry is then left to tell a waiter that a load began after it came.
#[test]
fn nor_do_they_wait_for_ever_if_their_own_key_is_evicted_too() {
    let both = async |cache: Cache| cache.evict_all([key!("row:1"), key!("page:1")]).await;
    let [.., slowest] = times(async |db| tracked_page(db, 1).await, both);
    assert!(slowest < 6 * LEAF, "{slowest:?}");
}

/// The median, the 99th percentile and the slowest of the calls' times.
fn times(
    page: impl AsyncFn(Db) -> Answer + Copy + 'static,
    evict: impl AsyncFn(Cache) + 'static,
) -> [Duration; 3] {
    simulate(0, async move {
        let redis = Redis::start();
        let db = Db::default().taking(LEAF);
        let written = db.clone();
        let _writer = Process::start(&redis, ROUND_TRIP, Cache::builder()).call(async move {
            loop {
                written.update();
                evict(Cache::current()).await;
                sleep(BETWEEN_WRITES).await;
            }
        });
        let calls = move |db: Db| async move {
            let mut times = Vec::new();
            while now() < Duration::from_secs(4) {
                sleep(LEAF.mul_f64(fastrand::f64())).await;
                // The last write may not have returned yet.
                let began = now();
                let floor = db.version() - 1;
                assert!(page(db.clone()).await.unwrap() >= floor);
                times.push(now() - began);
            }
            times
        };
        let callers = (0..PROCESSES)
            .map(|_| Process::start(&redis, ROUND_TRIP, Cache::builder()).call(calls(db.clone())));
        let mut times = join_all(callers).await.concat();
        times.sort();
        [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100])
    })
}
