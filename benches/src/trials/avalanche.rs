//! More misses than the database can take, from callers with a deadline, in a process of their own.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cacheable_runtime::{Cache, key};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, Zipf};
use serde::{Deserialize, Serialize};
use test_support::Server;
use tokio::runtime::Runtime;
use tokio::time::{Instant, timeout};

use super::traffic::at_rate;
use crate::database::Database;
use crate::libraries::{self, Find, Library, Workload};
use crate::measure::{Measure, Sample};
use crate::origin;
use crate::worker::{Job, Parent, Worker};

const LENGTH: Duration = Duration::from_secs(8);
const CALLS_PER_SECOND: u32 = 8_000;
const CALLS: usize = CALLS_PER_SECOND as usize * LENGTH.as_secs() as usize;
const DEADLINE: Duration = Duration::from_millis(250);
const QUERY_TIME: Duration = Duration::from_millis(20);
const KEYS: u64 = 100_000;
/// In a flood: the keys that are warm, and the one among them that keeps expiring.
const WARM_KEYS: u64 = 1_000;
const EXPIRING_ID: u64 = 0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Avalanche {
    pub library: Library,
    pub traffic: Traffic,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Traffic {
    /// An empty cache, and ids by Zipf's law with exponent 1.
    Zipf,
    /// An empty cache, and the ids in this file: big-endian, 32 bits each.
    Trace(PathBuf),
    /// The ids of `Zipf`, all cached until Redis is killed.
    Outage,
    /// Warm keys, and ids that are each asked for once at five times the database's capacity.
    Flood,
}

impl Avalanche {
    pub fn measure(&self) -> Result<Sample> {
        let redis = Server::start();
        let mut worker = Worker::spawn(Job::Avalanche, self, &redis.url())?;
        worker.receive::<()>()?;
        if let Traffic::Outage = self.traffic {
            redis.kill();
        }
        worker.send(())?;
        worker.receive()
    }

    pub fn take_part(self, redis_url: &str) -> Result<()> {
        let outage_ttl = match self.library {
            Library::OursLimited => Duration::from_secs(30),
            _ => Duration::ZERO,
        };
        // The semaphore is what people write in place of any limit of ours.
        let is_adaptive = !matches!(self.library, Library::OursWithSemaphore);
        libraries::use_redis_with(
            redis_url,
            Cache::builder()
                .outage_ttl(outage_ttl)
                .adaptive_limit(is_adaptive),
        )?;
        self.library.run(self)
    }
}

impl Workload for Avalanche {
    type Output = Result<()>;

    fn run(self, find: impl Find) -> Result<()> {
        let (runtime, ids) = (Runtime::new()?, self.traffic.ids()?);
        // A running service has connected, and has missed before.
        for id in self.traffic.warm_ids(&ids).chain([u64::MAX]) {
            runtime.block_on(find.call(id))?;
        }
        Parent.send(())?;
        Parent.receive::<()>()?;

        let database = origin::use_database(Database::new(origin::CONNECTIONS, QUERY_TIME, None));
        let mut sample = runtime.block_on(async {
            match self.traffic {
                Traffic::Flood => flood(find, &ids).await,
                _ => stream(find, &ids).await,
            }
        })?;
        sample.insert(Measure::MostBodies, database.most_callers() as f64);
        Parent.send(sample)
    }
}

impl Traffic {
    pub(super) fn ids(&self) -> Result<Vec<u64>> {
        let keys = match self {
            Self::Trace(path) => return read_trace(path),
            Self::Zipf | Self::Outage => KEYS,
            Self::Flood => WARM_KEYS,
        };
        let ranks = Zipf::new(keys as f64, 1.0)?.sample_iter(StdRng::seed_from_u64(1));
        Ok(ranks.take(CALLS).map(|rank| rank as u64).collect())
    }

    fn warm_ids(&self, ids: &[u64]) -> impl Iterator<Item = u64> {
        let is_warm = matches!(self, Self::Outage | Self::Flood);
        HashSet::<_>::from_iter(ids.iter().copied().filter(|_| is_warm)).into_iter()
    }
}

fn read_trace(path: &Path) -> Result<Vec<u64>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        !bytes.starts_with(b"\xFD7zXZ"),
        "{} is compressed: unpack it with `xz -dk`",
        path.display()
    );
    let ids = Vec::from_iter(
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|id| u32::from_be_bytes(*id).into()),
    );
    ensure!(
        ids.len() >= CALLS,
        "{} has {} ids, and a run needs {CALLS}",
        path.display(),
        ids.len()
    );
    Ok(ids)
}

async fn stream(find: impl Find, ids: &[u64]) -> Result<Sample> {
    let times = at_rate(Instant::now(), LENGTH, CALLS_PER_SECOND, |n| {
        timed(find, ids[n as usize])
    })
    .await?;
    let last_second = &times[times.len() - CALLS_PER_SECOND as usize..];
    Ok(Sample::from([
        (Measure::AnsweredPercent, answered_percent(&times)),
        (Measure::AnsweredAtEndPercent, answered_percent(last_second)),
    ]))
}

async fn flood(find: impl Find, ids: &[u64]) -> Result<Sample> {
    let (start, cache) = (Instant::now(), Cache::current());
    let expire = |_| {
        let (cache, id) = (cache.clone(), EXPIRING_ID);
        async move { cache.evict(key!("user:<id>")).await }
    };
    let (warm, expiring, ..) = tokio::try_join!(
        at_rate(start, LENGTH, 2_900, |n| timed(find, ids[n as usize])),
        at_rate(start, LENGTH, 100, |_| timed(find, EXPIRING_ID)),
        at_rate(start, LENGTH, 5_000, |n| timed(find, KEYS + u64::from(n))),
        at_rate(start, LENGTH, 2, expire),
    )?;
    Ok(Sample::from([
        (Measure::AnsweredPercent, answered_percent(&warm)),
        (Measure::P99Millis, p99_millis(warm)),
        (Measure::ExpiredAnsweredPercent, answered_percent(&expiring)),
        (Measure::ExpiredP99Millis, p99_millis(expiring)),
    ]))
}

/// How long the call took, if it was answered in time.
async fn timed(find: impl Find, id: u64) -> Option<Duration> {
    let began = Instant::now();
    timeout(DEADLINE, find.call(id)).await.ok()?.ok()?;
    Some(began.elapsed())
}

fn answered_percent(times: &[Option<Duration>]) -> f64 {
    100.0 * times.iter().flatten().count() as f64 / times.len() as f64
}

fn p99_millis(times: Vec<Option<Duration>>) -> f64 {
    let times = times.into_iter().map(|time| time.unwrap_or(DEADLINE));
    super::traffic::p99(times).as_secs_f64() * 1e3
}
