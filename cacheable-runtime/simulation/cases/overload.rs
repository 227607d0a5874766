//! The adaptive limit under traffic, with default settings.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::{Db, millis, process, read};
use crate::runtime::clock::timeout;
use crate::simulation::executor::{now, sleep, sleep_until};
use crate::simulation::process::simulate;
use crate::simulation::redis::Redis;
use crate::{Cache, CacheBuilder, Stats, cacheable};

const RATE: u32 = 1500;
const DEADLINE: Duration = Duration::from_millis(250);

#[cacheable(key = "product:<id>", ttl = "1h")]
async fn product(pool: Arc<Semaphore>, id: u64) {
    let _connection = pool.acquire().await;
    sleep(millis(20)).await;
}

/// Five seconds of calls at an empty cache. Returns how many in a hundred are answered, and the counters once all is quiet.
fn answered(settings: CacheBuilder, connections: usize) -> (usize, Stats) {
    simulate(1, async move {
        let process = process(&Redis::start(), settings);
        let pool = Arc::new(Semaphore::new(connections));
        let mut ids = fastrand::Rng::with_seed(1);
        let mut calls = Vec::new();
        for number in 0..5 * RATE {
            sleep_until(Duration::from_secs(number.into()) / RATE).await;
            // About by Zipf's law.
            let id = 5000_f64.powf(ids.f64()) as u64;
            calls.push(process.call(timeout(DEADLINE, product(pool.clone(), id))));
        }
        let answers = join_all(calls).await;
        sleep(Duration::from_secs(6)).await;
        (
            100 * answers.iter().flatten().count() / answers.len(),
            process.cache.stats(),
        )
    })
}

#[test]
fn it_does_nearly_as_well_as_the_right_number_and_then_lets_go() {
    let (unlimited, _) = answered(Cache::builder().adaptive_limit(false), 4);
    let (fixed, _) = answered(Cache::builder().max_loads(4), 4);
    let (adaptive, stats) = answered(Cache::builder(), 4);
    assert!(
        adaptive + 7 >= fixed && adaptive >= unlimited + 20,
        "{unlimited}, {fixed}, {adaptive}"
    );
    assert_eq!(
        (stats.adaptive_limit_engagements, stats.adaptive_limit),
        (1, 0)
    );
}

#[test]
fn it_holds_nothing_back_without_a_bottleneck() {
    let (adaptive, stats) = answered(Cache::builder(), 1000);
    assert_eq!((adaptive, stats.queued_loads), (100, 0));
}

#[test]
fn one_broken_key_does_not_engage_the_limit() {
    simulate(0, async {
        let redis = Redis::start();
        let process = process(&redis, Cache::builder());
        process.call(read(Db::default(), 0)).await.unwrap();
        let broken = Db::default().taking(millis(50)).failing();
        let began = now();
        join_all((0..1000).map(|_| process.call(read(broken.clone(), 1)))).await;
        assert_eq!(process.cache.stats().adaptive_limit_engagements, 0);
        assert!(now() - began < 12 * millis(50), "{:?}", now() - began);
    });
}
