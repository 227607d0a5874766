//! Whatever becomes of the caller that holds the lock, the others get a value.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use cacheable_runtime::{Policy, cacheable, key};
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Failed, Failure, HOUR, Site, on_each_store, read};
use test_support::{Gate, soon};
use tokio::task::yield_now;
use tokio::time::sleep;

on_each_store!(
    every_backend:
    a_neighbour_takes_over_from_a_failed_holder,
    another_cache_takes_over_from_a_failed_holder,
    a_failed_load_that_nobody_awaits_leaves_nothing,
    a_call_dropped_at_any_await_leaves_no_lock,
    dropped_waiters_hold_nobody_up,
);

async fn a_neighbour_takes_over_from_a_failed_holder(site: Site) {
    one_waiter_takes_over(&site, site.near()).await;
}

async fn another_cache_takes_over_from_a_failed_holder(site: Site) {
    one_waiter_takes_over(&site, site.far()).await;
}

/// A body that fails once and then succeeds runs twice in all.
async fn one_waiter_takes_over(site: &Site, waiter: Caller) {
    // Each has a row of its own. Callers that found the last one's flight still there would take the new token for a second load.
    for (id, failure) in (1..).zip(Failure::ALL) {
        let holder = site.near().on_row(id).park_to_fail(failure, read).await;
        let loads = site.loads();
        let crowd = waiter.clone().on_row(id).queue_crowd(50, read).await;
        holder.fail().await;

        crowd.all_get(Ok(1)).await;
        assert_eq!(site.loads() - loads, 1, "{failure:?}");
        site.assert_holds_only(&[format!("row:{id}")]);
        site.near().cache.evict(key!("row:<id>")).await;
    }
}

async fn a_failed_load_that_nobody_awaits_leaves_nothing(site: Site) {
    for failure in Failure::ALL {
        site.near().park_to_fail(failure, read).await.fail().await;
        site.near().cache.flush().await.unwrap();
        site.assert_is_empty();
    }
    assert_eq!(read(site.far()).await, Ok(1));
}

async fn a_call_dropped_at_any_await_leaves_no_lock(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
    async fn read_yielding(caller: Caller) -> Answer {
        yield_now().await;
        caller.select().await
    }
    // Connecting has many awaits, and would use them all up before a lock is taken.
    assert_eq!(read_yielding(site.near().on_row(0)).await, Ok(1));
    let mut entries = vec!["row:0".to_owned()];

    for awaits in 1.. {
        let finished = drop_at_await(awaits, read_yielding(site.near().on_row(awaits))).await;
        site.near().cache.flush().await.unwrap();
        for caller in [site.far(), site.near()] {
            assert_eq!(read_yielding(caller.on_row(awaits)).await, Ok(1));
        }
        entries.push(format!("row:{awaits}"));
        if finished {
            assert!(awaits > 1, "no call was dropped");
            break;
        }
    }
    site.near().cache.flush().await.unwrap();
    site.assert_holds_only(&entries);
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
async fn dropped_waiters_hold_nobody_up(site: Site) {
    let holder = site.near().park(read).await;
    let first = site.far().must_not_load().queue(read).await;
    let rest = site.far().must_not_load().queue_crowd(10, read).await;
    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    let holder = holder.resume();

    rest.all_get(Ok(1)).await;
    assert_eq!(holder.await.unwrap(), Ok(1));
}

on_each_store!(every_backend: a_body_that_always_fails_answers_a_thousand_callers_in_few_rounds);

async fn a_body_that_always_fails_answers_a_thousand_callers_in_few_rounds(site: Site) {
    let rounds = Arc::new(AtomicUsize::new(0));
    let holder = site.near().park_to_fail(Failure::Error, read).await;
    let fail = |caller| fail_in_next_round(caller, rounds.clone());
    let crowd = site.near().queue_crowd(999, fail).await;
    holder.fail().await;

    crowd.all_get(Err(Failed)).await;
    // Doubling takes 10 rounds. A busy machine splits some, and a queue would take 999.
    let rounds = rounds.load(SeqCst);
    assert!(rounds <= 40, "{rounds} rounds");
}

/// `rounds` is the longest chain of bodies in which each began after the one before had ended.
#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
async fn fail_in_next_round(caller: Caller, rounds: Arc<AtomicUsize>) -> Answer {
    let round = rounds.load(SeqCst) + 1;
    sleep(Duration::from_millis(50)).await;
    rounds.fetch_max(round, SeqCst);
    Err(Failed)
}

#[tokio::test]
async fn callers_after_a_run_of_failures_wait_for_the_load_that_recovers() {
    let near = Site::memory().near();
    let (failures, gate) = (AtomicU64::new(0), Gate::new());
    let body = || async {
        yield_now().await;
        if failures.fetch_add(1, SeqCst) < 200 {
            return Err("down");
        }
        gate.pass().await;
        Ok(7)
    };
    let call = || near.cache.get_or_load(key!("hot"), Policy::ttl(HOUR), body);

    let early = join_all((0..201).map(|_| call()));
    let late = async {
        gate.reached().await;
        let waits = near.cache.stats().waits;
        let release = async {
            near.until_waits(waits + 30).await;
            gate.open();
        };
        tokio::join!(join_all((0..30).map(|_| call())), release).0
    };
    let (_, late) = soon("all are answered", async { tokio::join!(early, late) }).await;

    assert_eq!(late, vec![Ok(7); 30]);
    assert_eq!(gate.arrivals(), 1);
}

/// A round's places are for those who waited for it, so a newcomer must not lead in their stead.
#[tokio::test]
async fn newcomers_do_not_make_the_callers_of_a_failing_body_queue() {
    let (site, rounds) = (Site::memory(), Arc::new(AtomicUsize::new(0)));
    let call = |caller| fail_in_next_round(caller, rounds.clone());
    let holder = site.near().park_to_fail(Failure::Error, read).await;
    let crowd = site.near().queue_crowd(999, call).await;
    holder.fail().await;
    let newcomers = async {
        loop {
            tokio::spawn(call(site.near()));
            std::thread::sleep(Duration::from_micros(200));
            yield_now().await;
        }
    };
    tokio::select! {
        () = crowd.all_get(Err(Failed)) => {}
        () = newcomers => {}
    }
    let rounds = rounds.load(SeqCst);
    assert!(rounds <= 40, "{rounds} rounds");
}
