//! `max_loads`, on the attribute, on a `Policy` and on the builder.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cacheable_runtime::{Cache, ErrorKind, Policy, cacheable, key};
use futures_util::future::join_all;
use test_harness::{
    Answer, Caller, Crowd, Failure, HOUR, Site, on_each_store, read, read_unlocked, unreachable_url,
};
use test_support::{Gate, eventually};

use super::batch::{read_many, versions};
use super::stale::{life, outdate};

on_each_store!(
    the_key_that_most_callers_wait_for_loads_next_and_then_the_newest,
    a_queued_key_holds_no_lock_and_hits_go_on,
    a_caller_that_waits_for_anothers_load_holds_no_permit,
    a_key_leaves_the_queue_with_its_last_caller,
    a_load_that_fails_passes_its_permit_on,
    each_function_has_its_own_limit,
    a_policys_limit_goes_by_template,
    the_end_of_a_wait_gives_up_or_stays_in_the_queue,
    a_stale_value_is_served_rather_than_queue,
    a_spawned_load_keeps_its_permit_when_its_caller_gives_up,
    a_batch_counts_as_one,
    a_hung_load_stops_counting,
    callers_that_are_left_hold_no_permit,
    no_mix_of_callers_passes_the_limit,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", max_loads = 1, cache = caller.cache)]
pub async fn read_limited(caller: Caller) -> Answer {
    caller.select().await
}

pub fn with_one_load(site: &Site) -> Site {
    site.configured(|cache| cache.max_loads(1))
}

pub async fn until_queued(caller: &Caller, callers: u64) {
    eventually("the callers are queued", async || {
        caller.cache.stats().queued_callers == callers
    })
    .await;
}

/// Starts `size` calls, and returns once `max_loads` holds them back.
pub async fn enqueue<F>(caller: Caller, size: usize, call: impl Fn(Caller) -> F) -> Crowd<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let before = caller.cache.stats().queued_callers;
    let crowd = caller.clone().crowd(size, call);
    until_queued(&caller, before + size as u64).await;
    crowd
}

async fn the_key_that_most_callers_wait_for_loads_next_and_then_the_newest(site: Site) {
    let running = site.near().on_row(0).park(read_limited).await;
    let mut crowds = Vec::new();
    for (row, size) in [(1, 1), (2, 5), (3, 1)] {
        crowds.push(enqueue(site.near().on_row(row), size, read_limited).await);
    }
    let stats = site.near().cache.stats();
    assert_eq!(
        (
            stats.loads_in_flight,
            stats.queued_loads,
            stats.queued_callers
        ),
        (1, 3, 7)
    );

    running.finish().await.unwrap();
    join_all(crowds.into_iter().map(|crowd| crowd.all_get(Ok(1)))).await;
    assert_eq!(site.table.selects().concat(), [0, 2, 3, 1]);
    let stats = site.near().cache.stats();
    assert_eq!((stats.loads_in_flight, stats.queued_callers), (0, 0));
    assert!(stats.queue_time > Duration::ZERO);
}

async fn a_queued_key_holds_no_lock_and_hits_go_on(site: Site) {
    read_limited(site.near().on_row(2)).await.unwrap();
    let running = site.near().on_row(0).park(read_limited).await;
    let queued = enqueue(site.near().must_not_load(), 3, read_limited).await;

    assert_eq!(read_limited(site.near().on_row(2)).await, Ok(1));
    assert_eq!(read(site.far()).await, Ok(1));
    running.finish().await.unwrap();
    queued.all_get(Ok(1)).await;
}

async fn a_caller_that_waits_for_anothers_load_holds_no_permit(site: Site) {
    let holder = site.far().park(read).await;
    let waiter = site.near().queue(read_limited).await;
    assert_eq!(read_limited(site.near().on_row(2)).await, Ok(1));

    // Nor does it need one to get the value.
    let _running = site.near().on_row(3).park(read_limited).await;
    holder.finish().await.unwrap();
    assert_eq!(waiter.await.unwrap(), Ok(1));
}

async fn a_key_leaves_the_queue_with_its_last_caller(site: Site) {
    let (near, mut calls) = (site.near(), Vec::new());
    let running = site.near().on_row(0).park(read_limited).await;
    for (row, queued) in [(1, 1), (1, 2), (2, 3), (2, 4)] {
        calls.push(tokio::spawn(read_limited(site.near().on_row(row))));
        until_queued(&near, queued).await;
    }
    let stays = calls.pop().unwrap();
    for call in calls {
        call.abort();
        call.await.unwrap_err();
    }
    until_queued(&near, 1).await;
    running.finish().await.unwrap();

    assert_eq!(stays.await.unwrap(), Ok(1));
    assert_eq!(site.table.selects().concat(), [0, 2]);
    site.assert_holds_only(&["row:0", "row:2"]);
}

async fn a_load_that_fails_passes_its_permit_on(site: Site) {
    for (row, failure) in (1..).zip(Failure::ALL) {
        let running = site
            .near()
            .on_row(0)
            .park_to_fail(failure, read_limited)
            .await;
        let queued = enqueue(site.near().on_row(row), 2, read_limited).await;
        running.fail().await;
        queued.all_get(Ok(1)).await;
    }
}

async fn each_function_has_its_own_limit(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", max_loads = 1, cache = caller.cache)]
    async fn read_other(caller: Caller) -> Answer {
        caller.select().await
    }
    let site = site.configured(|cache| cache.max_loads(2));
    let first = site.near().on_row(0).park(read_limited).await;
    let same_function = enqueue(site.near(), 1, read_limited).await;
    // Not even a caller of the same key waits behind the other function's limit.
    assert_eq!(read_other(site.near()).await, Ok(1));
    same_function.all_get(Ok(1)).await;

    let _second = site.near().on_row(2).park(read_other).await;
    let over_the_total = enqueue(site.near().on_row(3), 1, read).await;
    first.finish().await.unwrap();
    over_the_total.all_get(Ok(1)).await;
}

async fn a_policys_limit_goes_by_template(site: Site) {
    let load = async |caller: Caller| {
        let policy = Policy::ttl(HOUR).max_loads(1);
        caller
            .cache
            .get_or_load(caller.key(), policy, || caller.select())
            .await
    };
    let running = site.near().park(load).await;
    let queued = enqueue(site.near().on_row(2), 1, load).await;
    running.finish().await.unwrap();
    queued.all_get(Ok(1)).await;
}

async fn the_end_of_a_wait_gives_up_or_stays_in_the_queue(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", wait = "20ms",
        on_timeout = |error| Err(error.to_string()), cache = caller.cache)]
    async fn giving_up(caller: Caller) -> Result<u64, String> {
        Ok(0)
    }
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", wait = "20ms", cache = caller.cache)]
    async fn impatient(caller: Caller) -> Answer {
        caller.select().await
    }
    let near = with_one_load(&site).near();
    let running = near.clone().on_row(0).park(read).await;
    assert!(
        giving_up(near.clone())
            .await
            .unwrap_err()
            .contains("`max_loads`")
    );
    let queued = enqueue(near.clone(), 5, impatient).await;
    eventually("their waits end", async || near.cache.stats().timeouts == 6).await;
    assert_eq!(near.cache.stats().loads, 1);

    running.finish().await.unwrap();
    queued.all_get(Ok(1)).await;
    assert_eq!(site.table.selects().concat(), [0, 1]);
}

async fn a_stale_value_is_served_rather_than_queue(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = |version| life(*version), stale = "1h", cache = caller.cache)]
    async fn read_stale(caller: Caller) -> Answer {
        caller.select().await
    }
    let site = with_one_load(&site);
    read_stale(site.near()).await.unwrap();
    outdate(&site).await;
    let running = site.near().on_row(0).park(read).await;
    assert_eq!(read_stale(site.near().must_not_load()).await, Ok(1));
    running.finish().await.unwrap();

    let refresh = site.near().park(read_stale).await;
    let queued = enqueue(site.near().on_row(2), 1, read).await;
    assert_eq!(refresh.finish().await, Ok(2));
    queued.all_get(Ok(1)).await;
}

async fn a_spawned_load_keeps_its_permit_when_its_caller_gives_up(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", spawn = true, max_loads = 1, cache = caller.cache)]
    async fn read_spawned(caller: Caller) -> Answer {
        caller.select().await
    }
    let body = site.near().park(read_spawned).await.cancel().await;
    let queued = enqueue(site.near().on_row(2), 1, read_spawned).await;
    body.open();
    queued.all_get(Ok(1)).await;
}

async fn a_batch_counts_as_one(site: Site) {
    let site = with_one_load(&site);
    let running = site
        .near()
        .park(|caller| read_many(caller, &[1, 2, 3]))
        .await;
    let queued = enqueue(site.near(), 2, |caller| read_many(caller, &[4, 5])).await;
    assert_eq!(site.near().cache.stats().loads_in_flight, 1);
    running.finish().await.unwrap();
    queued.all_get(versions([(4, 1), (5, 1)])).await;
    assert_eq!(site.table.selects(), [vec![1, 2, 3], vec![4, 5]]);
}

async fn a_hung_load_stops_counting(site: Site) {
    let site = site.configured(|cache| cache.takeover_after(Duration::from_millis(200)));
    let _hung = site.near().park(read_limited).await;
    assert_eq!(read_limited(site.near().on_row(2)).await, Ok(1));
}

/// The first is left in its body, and the second is given the permit while nobody polls it.
async fn callers_that_are_left_hold_no_permit(site: Site) {
    let (near, gate) = (site.near(), Gate::new());
    let mut running = Box::pin(read_limited(site.near().behind(&gate)));
    let mut queued = Box::pin(read_limited(site.near().on_row(2)));
    tokio::select! {
        _ = &mut running => panic!("the gate is closed"),
        () = gate.reached() => {}
    }
    tokio::select! {
        _ = &mut queued => panic!("the permit is taken"),
        () = until_queued(&near, 1) => gate.open(),
    }
    eventually("the second has the permit", async || {
        near.cache.stats().queued_callers == 0
    })
    .await;
    assert_eq!(read_limited(site.near().on_row(3)).await, Ok(1));
    assert_eq!((running.await, queued.await), (Ok(1), Ok(1)));
}

#[derive(Default)]
struct Bodies {
    running: AtomicUsize,
    most: AtomicUsize,
}

/// Waiters that time out or wait for nobody, failures that let several load, and callers that give up.
async fn no_mix_of_callers_passes_the_limit(site: Site) {
    struct Running(Arc<Bodies>);
    impl Drop for Running {
        fn drop(&mut self) {
            self.0.running.fetch_sub(1, SeqCst);
        }
    }
    let near = site.configured(|cache| cache.max_loads(3)).near();
    let (bodies, mut rng) = (Arc::<Bodies>::default(), fastrand::Rng::with_seed(1));
    let calls = (0..300).map(|_| {
        let (caller, bodies) = (near.clone().on_row(rng.u64(..40)), bodies.clone());
        let policy = match rng.u8(..3) {
            0 => Policy::ttl(HOUR),
            1 => Policy::ttl(HOUR).lock(false),
            _ => Policy::ttl(HOUR).wait(Duration::from_millis(1)),
        };
        let patience = if rng.u8(..4) == 0 {
            Duration::from_millis(rng.u64(..30))
        } else {
            HOUR
        };
        tokio::spawn(tokio::time::timeout(patience, async move {
            let body = async || {
                bodies
                    .most
                    .fetch_max(bodies.running.fetch_add(1, SeqCst) + 1, SeqCst);
                let _running = Running(bodies.clone());
                tokio::time::sleep(Duration::from_millis(2)).await;
                if caller.id % 8 == 0 { Err(()) } else { Ok(1) }
            };
            caller.cache.get_or_load(caller.key(), policy, body).await
        }))
    });
    for call in join_all(calls).await {
        drop(call.unwrap());
    }
    assert_eq!(bodies.most.load(SeqCst), 3);
    let stats = near.cache.stats();
    assert_eq!((stats.loads_in_flight, stats.queued_callers), (0, 0));
}

#[tokio::test]
async fn the_limit_and_the_order_hold_without_redis() {
    let site = with_one_load(&Site::at(&unreachable_url()));
    let running = site.near().on_row(0).park(read).await;
    let popular = enqueue(site.near(), 5, read).await;
    let lone = enqueue(site.near().on_row(2), 1, read_unlocked).await;
    running.finish().await.unwrap();
    tokio::join!(popular.all_get(Ok(1)), lone.all_get(Ok(1)));
    assert_eq!(site.table.selects().concat(), [0, 1, 2]);
}

#[tokio::test]
async fn no_mix_of_callers_passes_the_limit_without_redis() {
    no_mix_of_callers_passes_the_limit(Site::at(&unreachable_url())).await;
}

#[tokio::test]
async fn an_old_caller_gets_through_a_stream_that_fills_the_capacity() {
    let near = Site::memory().near();
    let gate = Gate::new();
    let newcomer = |row| read_limited(near.clone().on_row(row).behind(&gate));
    tokio::spawn(newcomer(1));
    gate.reached().await;
    let old = tokio::spawn(read_limited(near.clone().on_row(0)));
    until_queued(&near, 1).await;
    let mut rows = 2..;
    // There is always a newer caller in the queue when a load ends.
    eventually("the old caller is served", async || {
        let (queued, arrivals) = (near.cache.stats().queued_loads, gate.arrivals());
        tokio::spawn(newcomer(rows.next().unwrap()));
        eventually("it queues", async || {
            near.cache.stats().queued_loads > queued
        })
        .await;
        gate.admit_one();
        gate.admit_one();
        gate.reached_by(arrivals + 2).await;
        old.is_finished()
    })
    .await;
    assert!(rows.start > 10, "it was passed over until it was overdue");
}

#[test]
fn a_limit_of_zero_is_refused() {
    let error = Cache::builder().max_loads(0).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("`max_loads` must be at least 1"));
}

#[tokio::test]
async fn two_functions_that_queue_for_one_key_in_an_outage_do_not_wake_each_other() {
    let site = with_one_load(&Site::at(&unreachable_url()));
    let running = site.near().on_row(0).park(read).await;
    let first = enqueue(site.near(), 1, read).await;
    let second = enqueue(site.near(), 1, read_limited).await;
    let errors = site.near().cache.stats().errors;
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    assert_eq!(site.near().cache.stats().errors, errors);
    running.finish().await.unwrap();
    first.all_get(Ok(1)).await;
    second.all_get(Ok(1)).await;
}
