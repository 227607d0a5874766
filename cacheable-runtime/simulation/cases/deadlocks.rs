//! `max_loads` gives way to a deadlock, and hardly to anything else.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;

use super::{millis, process};
use crate::simulation::executor::{Thread, now, sleep, sleep_until};
use crate::simulation::process::{Process, simulate};
use crate::simulation::redis::Redis;
use crate::{Cache, cacheable};

const LIMIT: usize = 18;
const QUERY: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

/// A pool of 20.
struct Db {
    connections: Semaphore,
    ids: AtomicU64,
    bodies: AtomicUsize,
    most_bodies: AtomicUsize,
}

type Request = fn(Arc<Db>, u64) -> BoxFuture<'static, ()>;

impl Db {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            connections: Semaphore::new(20),
            ids: AtomicU64::new(0),
            bodies: AtomicUsize::new(0),
            most_bodies: AtomicUsize::new(0),
        })
    }

    async fn query(&self) {
        let _connection = self.connections.acquire().await;
        sleep(QUERY).await;
    }

    fn send(self: &Arc<Self>, request: Request) -> BoxFuture<'static, ()> {
        request(self.clone(), self.ids.fetch_add(1, Relaxed))
    }
}

/// As `tokio::spawn` does, which passes no task-local on.
fn in_a_task(call: impl Future<Output = ()> + Send + 'static) -> BoxFuture<'static, ()> {
    let (task, output) = Cache::current().scope(call).remote_handle();
    Thread::current().spawn(task);
    output.boxed()
}

#[cacheable(key = "user:<id>", ttl = 300)]
async fn user(db: Arc<Db>, id: u64) {
    db.query().await;
}

#[cacheable(key = "page:<id>", ttl = 300)]
async fn page(db: Arc<Db>, id: u64) {
    db.query().await;
    in_a_task(user(db, id)).await;
}

#[cacheable(key = "site:<id>", ttl = 300)]
async fn site(db: Arc<Db>, id: u64) {
    in_a_task(page(db, id)).await;
}

#[cacheable(key = "node:<id>:<depth>", ttl = 300)]
async fn node(db: Arc<Db>, id: u64, depth: u8) {
    match depth {
        0 => db.query().await,
        _ => child(db, id, depth - 1).await,
    }
}

fn child(db: Arc<Db>, id: u64, depth: u8) -> BoxFuture<'static, ()> {
    in_a_task(node(db, id, depth))
}

#[cacheable(key = "row:<id>", ttl = 300, skip(has_connection))]
async fn row(db: Arc<Db>, id: u64, has_connection: bool) {
    match has_connection {
        true => sleep(QUERY).await,
        false => db.query().await,
    }
}

/// Every other request holds a connection while it calls `row`. The rest call `other`.
async fn with_connection(db: Arc<Db>, id: u64, other: Request) {
    if id % 2 == 1 {
        sleep(millis(5)).await;
        return other(db, id).await;
    }
    let _connection = db.connections.acquire().await;
    sleep(QUERY).await;
    row(db.clone(), id, true).await;
}

const REQUESTS: [(&str, Request); 6] = [
    ("a spawned part", |db, id| page(db, id).boxed()),
    ("two levels of them", |db, id| site(db, id).boxed()),
    ("recursion", |db, id| node(db, id, 1).boxed()),
    ("deep recursion", |db, id| node(db, id, 6).boxed()),
    ("a connection", |db, id| {
        with_connection(db, id, |db, id| user(db, id).boxed()).boxed()
    }),
    ("a connection and one function", |db, id| {
        with_connection(db, id, |db, id| row(db, id, false).boxed()).boxed()
    }),
];

/// Runs `case` in a new process, with the limit or with none.
fn run<T: 'static>(
    limit: Option<usize>,
    case: impl AsyncFnOnce(Process, Arc<Db>) -> T + 'static,
) -> T {
    simulate(1, async move {
        let settings = Cache::builder().adaptive_limit(false);
        let settings = limit
            .into_iter()
            .fold(settings, |settings, most| settings.max_loads(most));
        case(process(&Redis::start(), settings), Db::new()).await
    })
}

#[test]
fn a_burst_ends_within_a_second() {
    for (name, request) in REQUESTS {
        for size in [LIMIT, 40, 100] {
            let took = run(Some(LIMIT), async move |process, db| {
                join_all((0..size).map(|_| {
                    let db = db.clone();
                    process.call(async move { db.send(request).await })
                }))
                .await;
                now()
            });
            assert!(took < SECOND, "{size} of {name}: {took:?}");
        }
    }
}

#[test]
fn callers_that_never_pause_keep_most_of_their_rate() {
    const LENGTH: Duration = Duration::from_secs(5);
    for (name, request) in REQUESTS {
        let [without, with] = [None, Some(LIMIT)].map(|limit| {
            run(limit, async move |process, db| {
                let caller = |db: Arc<Db>| async move {
                    while now() < LENGTH {
                        db.send(request).await;
                    }
                };
                join_all((0..64).map(|_| process.call(caller(db.clone())))).await;
                db.ids.load(Relaxed)
            })
        });
        assert!(with * 10 >= without * 8, "{name}: {with} of {without}");
    }
}

#[test]
fn traffic_at_a_fixed_rate_recovers() {
    for (name, request) in REQUESTS {
        let ended = run(Some(LIMIT), async move |process, db| {
            let mut calls = Vec::new();
            for number in 0..1240u32 {
                // The first 40 come at once, and then 300 a second.
                sleep_until(SECOND * number.saturating_sub(40) / 300).await;
                let db = db.clone();
                calls.push(process.call(async move { db.send(request).await }));
            }
            join_all(calls).await;
            now()
        });
        assert!(ended < 5 * SECOND, "{name}: {ended:?}");
    }
}

#[test]
fn recursion_deeper_than_the_limit_is_slow_only_once() {
    let took = run(Some(1), async |process, db| {
        let burst = || {
            join_all((0..12).map(|_| {
                let db = db.clone();
                process.call(async move { db.send(|db, id| node(db, id, 2).boxed()).await })
            }))
        };
        burst().await;
        let first = now();
        burst().await;
        [first, now() - first]
    });
    assert!(took[0] < 8 * SECOND && took[1] < SECOND, "{took:?}");
}

#[cacheable(key = "timed:<id>", ttl = 300, skip(end))]
async fn timed(db: Arc<Db>, id: u64, end: fn(u64) -> Duration) {
    db.most_bodies
        .fetch_max(db.bodies.fetch_add(1, Relaxed) + 1, Relaxed);
    sleep_until(end(id)).await;
    db.bodies.fetch_sub(1, Relaxed);
}

/// The most bodies that run at once in each second, when so many calls come in each.
fn most_bodies(limit: usize, rate: u32, end: fn(u64) -> Duration) -> [usize; 4] {
    run(Some(limit), async move |process, db| {
        let mut calls = Vec::new();
        let mut most = [0; 4];
        for number in 0..4 * rate {
            sleep_until(SECOND * number / rate).await;
            calls.push(process.call(timed(db.clone(), number.into(), end)));
            let of_second = &mut most[(number / rate) as usize];
            *of_second = db.most_bodies.swap(0, Relaxed).max(*of_second);
        }
        most
    })
}

#[test]
fn a_database_that_pauses_for_a_second_sees_at_most_twice_the_limit() {
    for (limit, rate) in [(1, 30), (4, 30), (LIMIT, 500), (LIMIT, 2000)] {
        let most = most_bodies(limit, rate, |_| match now() + QUERY {
            end if (SECOND..2 * SECOND).contains(&end) => 2 * SECOND,
            end => end,
        });
        assert!(
            most[0] <= limit && most[1].max(most[2]) <= 2 * limit && most[3] <= limit,
            "{most:?}"
        );
    }
}

#[test]
fn slow_bodies_pass_the_limit_only_until_one_has_finished() {
    let most = most_bodies(4, 100, |_| now() + millis(700));
    assert!(most[0] <= 8 && most[2..] == [4; 2], "{most:?}");
}

#[test]
fn slow_bodies_among_quick_ones_do_not_lift_the_limit() {
    let most = most_bodies(4, 200, |id| {
        now() + millis(if id % 2 == 0 { 500 } else { 1 })
    });
    assert!(most.iter().all(|most| *most <= 8), "{most:?}");
}

#[test]
fn a_pause_after_some_loads_were_held_up_does_not_lift_the_limit() {
    // The first four wait for a row lock, so that a probe finishes first.
    let most = most_bodies(4, 100, |id| match now() + QUERY {
        _ if id < 4 => millis(400),
        end if (2 * SECOND..3 * SECOND).contains(&end) => 3 * SECOND,
        end => end,
    });
    assert!(most.iter().all(|most| *most <= 16), "{most:?}");
}
