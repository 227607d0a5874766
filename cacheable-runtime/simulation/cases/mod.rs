//! Tests of particular races and loads, whose timing a busy machine would upset.

mod bursts;
mod deadlocks;
mod hot_parts;
mod marks;
mod overload;
mod renewals;
mod result_tags;
mod rules;
mod slow_handovers;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::executor::sleep;
use super::process::{Process, simulate};
use super::redis::Redis;
use crate::{Cache, CacheBuilder, cacheable, key};

const LOOPBACK: Duration = Duration::from_micros(200);

/// Runs `case` under several schedules.
fn on_each_seed(case: impl AsyncFn(Redis) + Copy + 'static) {
    for seed in 0..5 {
        println!("seed {seed}");
        simulate(seed, async move { case(Redis::start()).await });
    }
}

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One that takes a reply which a test holds up for slow, and not for an outage.
fn patient(redis: &Redis, lease: Duration) -> Process {
    process(
        redis,
        Cache::builder()
            .lease(lease)
            .timeout(Duration::from_secs(20)),
    )
}

fn process(redis: &Redis, settings: CacheBuilder) -> Process {
    Process::start(redis, LOOPBACK, settings)
}

#[derive(Debug, PartialEq)]
struct Failed;

type Answer = Result<u64, Failed>;

/// Every row has the same version, at first 1.
#[derive(Clone, Default)]
struct Db {
    updates: Arc<AtomicU64>,
    query: Duration,
    fails: bool,
}

impl Db {
    fn taking(&self, query: Duration) -> Self {
        Self {
            query,
            ..self.clone()
        }
    }

    fn failing(&self) -> Self {
        Self {
            fails: true,
            ..self.clone()
        }
    }

    fn update(&self) -> u64 {
        self.updates.fetch_add(1, Relaxed) + 2
    }

    fn version(&self) -> u64 {
        self.updates.load(Relaxed) + 1
    }

    async fn select(&self) -> Answer {
        let version = self.version();
        sleep(self.query).await;
        if self.fails { Err(Failed) } else { Ok(version) }
    }
}

#[cacheable(key = key!("row:<id>"), ttl = "1h")]
async fn read(db: Db, id: u64) -> Answer {
    db.select().await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = ["rows"])]
async fn read_tagged(db: Db, id: u64) -> Answer {
    db.select().await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", lock = false)]
async fn read_unlocked(db: Db, id: u64) -> Answer {
    db.select().await
}

#[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids))]
async fn read_many(ids: Vec<u64>) -> HashMap<u64, u64> {
    ids.into_iter().map(|id| (id, 1)).collect()
}

/// What another process finds in Redis.
async fn cached(redis: &Redis, id: u64) -> Option<u64> {
    let get = async move { Cache::current().get(key!("row:<id>")).await };
    process(redis, Cache::builder()).call(get).await.unwrap()
}

fn assert_no_fault(process: &Process) {
    let stats = process.cache.stats();
    assert_eq!([stats.errors, stats.refused_commits], [0, 0], "{stats:?}");
}
