//! Callers in a process of their own, over a link with the delay of a data centre, or over loopback.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};
use serde::{Deserialize, Serialize};
use test_support::{Relay, Server, Shape};
use tokio::runtime::Runtime;

use super::throughput::KEYS;
use super::traffic::p99;
use crate::libraries::{self, Find, Library, Workload};
use crate::measure::{Measure, Sample};
use crate::origin::{self, Body};
use crate::server::{self, Counter};
use crate::worker::{Job, Parent, Worker};

const CALLERS: u64 = 64;
const LENGTH: Duration = Duration::from_secs(2);

/// The medians of Twitter's published cache clusters.
const ZIPF_EXPONENT: f64 = 1.2;
const WRITES: f64 = 0.14;

const MIXED_KEYS: f64 = 100_000.0;
const QUERY_TIME: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Service {
    pub library: Library,
    pub round_trip_millis: u64,
    pub mix: Mix,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mix {
    Hits,
    Misses,
    /// Reads and evictions, with a body that takes time.
    Mixed,
}

impl Service {
    pub fn measure(self) -> Result<Sample> {
        let redis = Server::start();
        let relay = (self.round_trip_millis > 0)
            .then(|| Relay::start(redis.port(), Shape::slow(self.round_trip_millis)));
        let mut worker = Worker::spawn(
            Job::Service,
            self,
            &relay.as_ref().map_or(redis.url(), Relay::url),
        )?;
        worker.receive::<()>()?;
        let cpu_before = server::cpu_seconds(&redis.url())?;
        let commands = Counter::commands(&redis.url())?;
        worker.send(())?;
        let (mut sample, calls): (Sample, f64) = worker.receive()?;
        sample.insert(
            Measure::RedisMicrosEach,
            (server::cpu_seconds(&redis.url())? - cpu_before) * 1e6 / calls,
        );
        sample.insert(Measure::CommandsEach, commands.finish()? / calls);
        Ok(sample)
    }

    pub fn take_part(self, redis_url: &str) -> Result<()> {
        libraries::use_redis(redis_url)?;
        self.library.run(self)
    }

    /// How long each call of one caller took.
    async fn call_until(self, find: impl Find, caller: u64, end: Instant) -> Result<Vec<Duration>> {
        let (mut random, popular) = (
            StdRng::seed_from_u64(caller),
            Zipf::new(MIXED_KEYS, ZIPF_EXPONENT)?,
        );
        let mut times = Vec::new();
        while Instant::now() < end {
            let id = match self.mix {
                Mix::Hits => random.random_range(0..KEYS),
                Mix::Misses => KEYS + caller + CALLERS * times.len() as u64,
                Mix::Mixed => popular.sample(&mut random) as u64,
            };
            let began = Instant::now();
            if self.mix == Mix::Mixed && random.random_bool(WRITES) {
                self.library.evict(id).await?;
            } else {
                find.call(id).await?;
            }
            times.push(began.elapsed());
        }
        Ok(times)
    }
}

impl Workload for Service {
    type Output = Result<()>;

    fn run(self, find: impl Find) -> Result<()> {
        let runtime = Runtime::new()?;
        for first in (0..KEYS).step_by(500) {
            runtime.block_on(try_join_all((first..first + 500).map(|id| find.call(id))))?;
        }
        if self.mix == Mix::Mixed {
            Body {
                takes: QUERY_TIME,
                fails: false,
            }
            .set();
        }
        Parent.send(())?;
        Parent.receive::<()>()?;

        let (began, loads_before) = (Instant::now(), origin::loads());
        let callers =
            (0..CALLERS).map(|caller| runtime.spawn(self.call_until(find, caller, began + LENGTH)));
        let times = runtime
            .block_on(try_join_all(callers))?
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .concat();
        let calls = times.len() as f64;
        let sample = Sample::from([
            (Measure::Rate, calls / began.elapsed().as_secs_f64()),
            (
                Measure::LoadsPerThousand,
                (origin::loads() - loads_before) as f64 * 1e3 / calls,
            ),
            (
                Measure::P99Millis,
                p99(times.into_iter()).as_secs_f64() * 1e3,
            ),
        ]);
        Parent.send((sample, calls))
    }
}
