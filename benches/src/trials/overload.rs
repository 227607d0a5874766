//! Misses in front of a backend that may or may not have a bottleneck, under each kind of limit.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cacheable_runtime::{Cache, cacheable};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::LogNormal;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::avalanche::Traffic;
use super::traffic::at_rate;
use crate::measure::{Measure, Sample};

#[derive(Clone)]
pub struct Overload {
    pub limit: Limit,
    /// They share the backend, and take turns at the calls.
    pub caches: usize,
    /// Whether the ids are spread over four functions, whose queries take from a quarter to twice the body's time.
    pub has_four_functions: bool,
    pub ids: Ids,
    pub calls_per_second: u32,
    pub length: Duration,
    pub connections: Option<usize>,
    pub body: Body,
    /// A call counts as answered only within this time.
    pub patience: Duration,
    pub gives_up: GivesUp,
}

#[derive(Clone, Copy)]
pub enum Limit {
    Adaptive,
    /// For each cache.
    Fixed(usize),
    None,
}

#[derive(Clone)]
pub enum Ids {
    Trace(PathBuf),
    Zipf,
    Distinct,
}

#[derive(Clone, Copy)]
pub enum Body {
    Constant(Duration),
    /// A median of 20 ms, and a logarithm whose deviation is 1.5.
    HeavyTailed,
    /// 20 ms, and 100 ms after two seconds.
    Slowing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GivesUp {
    Caller,
    /// It returns an `Err` once there is no time left for the query.
    Pool,
    Nobody,
}

struct Backend {
    pool: Semaphore,
    pool_timeout: Duration,
    body: Body,
    start: Instant,
}

impl Overload {
    pub async fn measure(&self, redis_url: &str) -> Result<Sample> {
        let mut caches = Vec::new();
        for _ in 0..self.caches {
            caches.push(self.start_cache(redis_url).await?);
        }
        let ids = match &self.ids {
            Ids::Trace(path) => Traffic::Trace(path.clone()).ids()?,
            Ids::Zipf => Traffic::Zipf.ids()?,
            Ids::Distinct => (0..(self.length * self.calls_per_second).as_secs()).collect(),
        };
        let backend = Arc::new(Backend {
            pool: Semaphore::new(self.connections.unwrap_or(Semaphore::MAX_PERMITS)),
            pool_timeout: match (self.gives_up, self.body) {
                (GivesUp::Pool, Body::Constant(query)) => self.patience - query,
                _ => Duration::MAX,
            },
            body: self.body,
            start: Instant::now(),
        });
        let Self {
            patience,
            gives_up,
            has_four_functions,
            ..
        } = *self;
        let call = |number: u32| {
            let cache = &caches[number as usize % caches.len()];
            let (backend, id) = (backend.clone(), ids[number as usize]);
            let deadline = if gives_up == GivesUp::Caller {
                patience
            } else {
                Duration::MAX
            };
            cache.scope(async move {
                let began = Instant::now();
                let answer = timeout(deadline, find(&backend, id, has_four_functions)).await;
                matches!(answer, Ok(Ok(_))) && began.elapsed() <= patience
            })
        };
        let answers = at_rate(backend.start, self.length, self.calls_per_second, call).await?;
        let answered = answers.iter().filter(|is_answered| **is_answered).count();
        let queued: u64 = caches.iter().map(|cache| cache.stats().queued_loads).sum();
        Ok(Sample::from([
            (
                Measure::AnsweredPercent,
                100.0 * answered as f64 / answers.len() as f64,
            ),
            (Measure::QueuedLoads, queued as f64),
        ]))
    }

    /// A running service has connected, and has missed before.
    async fn start_cache(&self, redis_url: &str) -> Result<Cache> {
        #[cacheable(key = "warm-up:<id>", ttl = 60)]
        async fn warm_up(id: u64) {}

        let settings = Cache::builder().url(redis_url);
        let cache = match self.limit {
            Limit::Adaptive => settings,
            Limit::Fixed(most) => settings.max_loads(most),
            Limit::None => settings.adaptive_limit(false),
        }
        .build()?;
        cache.scope(warm_up(rand::random())).await;
        Ok(cache)
    }
}

impl Backend {
    async fn query(&self, id: u64, weight: f64) -> Result<u64> {
        let _connection = timeout(self.pool_timeout, self.pool.acquire()).await??;
        let time = match self.body {
            Body::Constant(time) => time,
            Body::HeavyTailed => Duration::from_millis(20)
                .mul_f64(StdRng::seed_from_u64(id).sample(LogNormal::new(0.0, 1.5)?)),
            Body::Slowing if self.start.elapsed().as_secs() < 2 => Duration::from_millis(20),
            Body::Slowing => Duration::from_millis(100),
        };
        sleep(time.mul_f64(weight)).await;
        Ok(id)
    }
}

async fn find(backend: &Backend, id: u64, has_four_functions: bool) -> Result<u64> {
    #[cacheable(key = "price:<id>", ttl = 3600)]
    async fn price(db: &Backend, id: u64) -> Result<u64> {
        db.query(id, 0.25).await
    }
    #[cacheable(key = "stock:<id>", ttl = 3600)]
    async fn stock(db: &Backend, id: u64) -> Result<u64> {
        db.query(id, 0.75).await
    }
    #[cacheable(key = "product:<id>", ttl = 3600)]
    async fn product(db: &Backend, id: u64) -> Result<u64> {
        db.query(id, 1.0).await
    }
    #[cacheable(key = "reviews:<id>", ttl = 3600)]
    async fn reviews(db: &Backend, id: u64) -> Result<u64> {
        db.query(id, 2.0).await
    }

    match has_four_functions.then_some(id % 4) {
        Some(0) => price(backend, id).await,
        Some(1) => stock(backend, id).await,
        Some(2) => reviews(backend, id).await,
        _ => product(backend, id).await,
    }
}
