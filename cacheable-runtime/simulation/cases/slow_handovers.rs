//! Loads that outlast a lease and are each overtaken by a write, and a waiter that never gets the lock.

use std::time::Duration;

use super::{Answer, Db, millis, process, read};
use crate::runtime::clock::timeout;
use crate::simulation::executor::sleep;
use crate::simulation::process::{Process, simulate};
use crate::simulation::redis::Redis;
use crate::{Cache, Key, cacheable, key};

const LOAD: Duration = Duration::from_secs(7);

#[cacheable(key = "page", ttl = "1h")]
async fn page(db: Db) -> Answer {
    read(db, 1).await
}

/// The first load leaves an entry for one lease, which shows that the second is newer than the waiter.
#[test]
fn a_waiter_remembers_an_entry_that_has_expired_since() {
    assert_is_answered_within(2 * LOAD, || vec![key!("row:1")]);
}

/// No load leaves an entry, so only the count of handovers can show that.
#[test]
fn a_waiter_keeps_the_handover_key_alive_between_writes() {
    assert_is_answered_within(4 * LOAD, || vec![key!("row:1"), key!("page")]);
}

fn assert_is_answered_within(bound: Duration, evicted: fn() -> Vec<Key>) {
    for seed in 0..5 {
        simulate(seed, async move {
            let redis = Redis::start();
            let db = Db::default().taking(LOAD);
            let near = process(&redis, Cache::builder());
            let far = Process::start(&redis, millis(2), Cache::builder());
            let written = db.clone();
            let _writer = near.call(async move {
                loop {
                    sleep(millis(6500)).await;
                    written.update();
                    Cache::current().evict_all(evicted()).await;
                }
            });
            // Some come during each load, so that their process starts the next at once.
            let _callers = Vec::from_iter((0..200).map(|number| {
                let db = db.clone();
                near.call(async move {
                    sleep(millis(200 * number)).await;
                    page(db).await
                })
            }));
            sleep(millis(6700)).await;
            let answer = timeout(bound, far.call(page(db))).await;
            assert!(matches!(answer, Some(Ok(2..))), "seed {seed}: {answer:?}");
            assert_eq!(far.cache.stats().loads, 0);
        });
    }
}
