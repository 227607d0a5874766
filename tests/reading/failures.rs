//! Whatever becomes of the caller that holds the lock, the others get a value.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use cacheable_runtime::{Cache, key};
use test_support::Gate;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;

use crate::backend::{Store, on_all_backends_at_once};
use crate::users::{Crowd, Database, Failure, Row, call, find, no_query, row, until_waits};

on_every_backend!(
    a_neighbour_takes_over_from_a_failed_holder,
    another_cache_takes_over_from_a_failed_holder,
    a_failed_load_that_nobody_awaits_leaves_nothing,
    a_call_dropped_at_any_await_leaves_no_lock,
    dropped_waiters_hold_nobody_up,
);

#[derive(Clone, Copy)]
pub enum Mishap {
    Error,
    Panic,
    Drop,
}

impl Mishap {
    pub const ALL: [Self; 3] = [Self::Error, Self::Panic, Self::Drop];
}

/// A call for user 1 that is inside its body, and will not get a value.
pub struct DoomedHolder {
    mishap: Mishap,
    gate: Gate,
    task: JoinHandle<Row>,
}

impl DoomedHolder {
    pub async fn start(cache: &Cache, mishap: Mishap) -> Self {
        let gate = Gate::new();
        let body = gate.clone();
        let task = call(cache, async move {
            body.pass().await;
            match mishap {
                Mishap::Error => Err(Failure::Database),
                Mishap::Panic => panic!("the body panics on purpose"),
                Mishap::Drop => pending().await,
            }
        });
        gate.reached().await;
        Self { mishap, gate, task }
    }

    /// Also asserts that the mishap reaches the holder's own caller.
    pub async fn fail(self) {
        self.gate.open();
        match self.mishap {
            Mishap::Error => assert_eq!(self.task.await.unwrap(), Err(Failure::Database)),
            Mishap::Panic => assert!(self.task.await.unwrap_err().is_panic()),
            Mishap::Drop => {
                self.task.abort();
                assert!(self.task.await.unwrap_err().is_cancelled());
            }
        }
    }
}

async fn a_neighbour_takes_over_from_a_failed_holder(store: Store) {
    let cache = store.cache();
    one_waiter_takes_over(&store, &cache, &cache).await;
}

async fn another_cache_takes_over_from_a_failed_holder(store: Store) {
    let [here, there] = store.two_caches();
    one_waiter_takes_over(&store, &here, &there).await;
}

/// A body that fails once and then succeeds runs twice in all.
async fn one_waiter_takes_over(store: &Store, holders: &Cache, waiters: &Cache) {
    for mishap in Mishap::ALL {
        let database = Database::fast("Ada");
        let holder = DoomedHolder::start(holders, mishap).await;
        let crowd = Crowd::waiting(50, waiters, || database.query()).await;
        holder.fail().await;

        crowd.all_get(row("Ada")).await;
        assert_eq!(database.queries(), 1);
        store.assert_holds_only(&["user:1"]);
        holders.evict(key!("user:1")).await;
    }
}

async fn a_failed_load_that_nobody_awaits_leaves_nothing(store: Store) {
    let [here, there] = store.two_caches();
    for mishap in Mishap::ALL {
        DoomedHolder::start(&here, mishap).await.fail().await;
        here.flush().await.unwrap();
        store.assert_is_empty();
    }
    assert_eq!(find(&there, 1, async { row("Ada") }).await, row("Ada"));
}

async fn a_call_dropped_at_any_await_leaves_no_lock(store: Store) {
    let [here, there] = store.two_caches();
    let query = async || {
        yield_now().await;
        row("Ada")
    };
    // Connecting has many awaits, and would use them all up before a lock is taken.
    assert_eq!(find(&here, 0, query()).await, row("Ada"));
    let mut entries = vec!["user:0".to_owned()];

    for awaits in 1.. {
        let finished = drop_at_await(awaits, find(&here, awaits, query())).await;
        here.flush().await.unwrap();
        for cache in [&there, &here] {
            assert_eq!(find(cache, awaits, query()).await, row("Ada"));
        }
        entries.push(format!("user:{awaits}"));
        if finished {
            assert!(awaits > 1, "no call was dropped");
            break;
        }
    }
    here.flush().await.unwrap();
    store.assert_holds_only(&entries);
}

/// Drops `future` when it suspends for the `nth` time. Returns whether it finished before that.
async fn drop_at_await(nth: u64, future: impl Future) -> bool {
    let mut future = pin!(future);
    let mut polls = 0;
    poll_fn(|context| {
        polls += 1;
        match future.as_mut().poll(context) {
            Poll::Ready(_) => Poll::Ready(true),
            Poll::Pending if polls == nth => Poll::Ready(false),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

/// The first waiter of a process is the one that talks to the store for the rest.
async fn dropped_waiters_hold_nobody_up(store: Store) {
    let ([here, there], database) = (store.two_caches(), Database::slow("Ada"));
    let holder = call(&here, database.query());
    database.gate.reached().await;
    let first = call(&there, no_query());
    until_waits(&there, 1).await;
    let rest = Crowd::waiting(10, &there, no_query).await;
    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    database.gate.open();

    rest.all_get(row("Ada")).await;
    assert_eq!(holder.await.unwrap(), row("Ada"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_body_that_always_fails_answers_a_thousand_callers_in_few_rounds() {
    on_all_backends_at_once(async |store| {
        let (cache, rounds) = (store.cache(), Arc::new(AtomicUsize::new(0)));
        let holder = DoomedHolder::start(&cache, Mishap::Error).await;
        let crowd = Crowd::waiting(999, &cache, || fail_in_next_round(rounds.clone())).await;
        holder.fail().await;

        crowd.all_get(Err(Failure::Database)).await;
        // Doubling takes 10 rounds. A busy machine splits some, and a queue would take 999.
        let rounds = rounds.load(SeqCst);
        assert!(rounds <= 40, "{rounds} rounds on {:?}", store.backend);
    })
    .await;
}

/// `rounds` is the longest chain of bodies in which each began after the one before had ended.
async fn fail_in_next_round(rounds: Arc<AtomicUsize>) -> Row {
    let round = rounds.load(SeqCst) + 1;
    sleep(Duration::from_millis(50)).await;
    rounds.fetch_max(round, SeqCst);
    Err(Failure::Database)
}
