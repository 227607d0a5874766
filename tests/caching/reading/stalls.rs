//! A caller that others wait for, and that is itself waiting for them.

use std::convert::identity;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use cacheable_runtime::{cacheable, key};
use futures_util::{StreamExt, stream};
use test_harness::{Answer, Caller, Site, on_each_store, put, read, unreachable_url};
use test_support::{Gate, Logs, Server, eventually, soon};
use tokio::sync::Semaphore;

on_each_store!(
    the_consumer_of_a_buffered_stream_can_call_a_key_that_the_stream_loads,
    a_call_that_is_left_at_any_await_holds_nobody_up,
    a_put_that_is_left_holds_nobody_up,
    a_holder_that_resumes_can_still_store,
    waiters_that_are_left_hold_nobody_up,
    the_builders_wait_ends_a_deadlock_over_a_pool,
);

/// Polls `call` until its body is at `gate`, then wakes it and polls it no more.
async fn leave_in_body<F: Future>(gate: &Gate, call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    tokio::select! {
        _ = &mut call => panic!("the gate is closed"),
        () = gate.reached() => gate.open(),
    }
    call
}

async fn the_consumer_of_a_buffered_stream_can_call_a_key_that_the_stream_loads(site: Site) {
    let (quick, slow) = (Gate::new(), Gate::new());
    let callers = [
        site.near().behind(&quick),
        site.near().on_row(2).behind(&slow),
    ];
    let mut rows = stream::iter(callers).map(read).buffered(2);
    let (first, ()) = tokio::join!(rows.next(), async {
        slow.reached().await;
        quick.open();
    });
    slow.open();

    assert_eq!(first, Some(Ok(1)));
    assert_eq!(read(site.near().on_row(2)).await, Ok(1));
    assert_eq!(rows.next().await, Some(Ok(1)));
}

/// The call may be asking for the lock, in its body, or storing. Another process must get on too.
async fn a_call_that_is_left_at_any_await_holds_nobody_up(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], cache = caller.cache)]
    async fn read_yielding(caller: Caller) -> Answer {
        tokio::task::yield_now().await;
        caller.select().await
    }
    // Connecting has many awaits, and would use them all up before a lock is taken.
    read_yielding(site.near().on_row(0)).await.unwrap();
    let (mut left, mut readers) = (Vec::new(), Vec::new());
    for awaits in 1..=6 {
        for (row, reader) in [(awaits, site.near()), (10 + awaits, site.far())] {
            let mut call = Box::pin(read_yielding(site.near().on_row(row)));
            let mut polls = 0;
            poll_fn(|context| {
                polls += 1;
                let is_left = call.as_mut().poll(context).is_ready() || polls == awaits;
                if is_left {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            left.push(call);
            readers.push(reader.on_row(row));
        }
    }
    for crowd in Vec::from_iter(
        readers
            .into_iter()
            .map(|reader| reader.crowd(2, read_yielding)),
    ) {
        crowd.all_get(Ok(1)).await;
    }
}

async fn a_put_that_is_left_holds_nobody_up(site: Site) {
    let gate = Gate::new();
    let writer = leave_in_body(&gate, put(site.near().behind(&gate))).await;
    assert_eq!(read(site.far()).await, Ok(1));
    assert_eq!(writer.await, Ok(2));
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn a_holder_that_resumes_can_still_store(site: Site) {
    let gate = Gate::new();
    let holder = leave_in_body(&gate, read(site.near().behind(&gate))).await;
    let successor = site.far().park(read).await;
    assert_eq!(holder.await, Ok(1));
    assert_eq!(site.far().cached().await, Some(1));
    assert_eq!(successor.finish().await, Ok(1));
}

/// The first of them leads the others in its process, and the next ones are woken to succeed it.
async fn waiters_that_are_left_hold_nobody_up(site: Site) {
    let holder = site.far().failing().park(read).await;
    let near = site.near();
    let (waits, mut left) = (near.cache.stats().waits, Vec::new());
    for count in 1..=20 {
        let mut waiter = Box::pin(read(site.near()));
        tokio::select! {
            _ = &mut waiter => panic!("the lock is held"),
            () = near.until_waits(waits + count) => left.push(waiter),
        }
    }
    let polled = site.near().queue(read).await;
    holder.finish().await.unwrap_err();
    assert_eq!(polled.await.unwrap(), Ok(1));
}

#[tokio::test]
async fn a_holder_that_is_left_during_an_outage_holds_nobody_up() {
    let (site, gate) = (Site::at(&unreachable_url()), Gate::new());
    let _holder = leave_in_body(&gate, read(site.near().behind(&gate))).await;
    assert_eq!(soon("a waiter takes over", read(site.near())).await, Ok(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_body_that_computes_for_long_is_not_taken_over() {
    #[cacheable(key = key!("row:1"), ttl = "1h", cache = caller.cache)]
    async fn compute(caller: Caller) -> Answer {
        let version = caller.select().await;
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        waker.wake();
        std::thread::sleep(Duration::from_millis(1200));
        version
    }
    let site = Site::memory();
    let holder = site.near().park(compute).await;
    let waiter = site.near().must_not_load();
    let waiter = tokio::spawn(waiter.on_another_runtime(read));
    site.near().until_waits(1).await;
    assert_eq!(holder.finish().await, Ok(1));
    assert_eq!(waiter.await.unwrap(), Ok(1));
}

async fn the_builders_wait_ends_a_deadlock_over_a_pool(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", skip(pool), cache = caller.cache)]
    async fn read_pooled(caller: Caller, pool: Option<&Semaphore>, gate: &Gate) -> Answer {
        gate.pass().await;
        if let Some(pool) = pool {
            drop(pool.acquire().await);
        }
        caller.select().await
    }
    let site = site.configured(|cache| cache.wait(Duration::from_millis(20)));
    let (pool, gate) = (Semaphore::new(1), Gate::opened());
    let connection = pool.acquire().await.unwrap();
    let with_the_last_connection = async {
        gate.reached().await;
        let version = read_pooled(site.far(), None, &gate).await;
        drop(connection);
        version
    };
    let both = tokio::join!(
        read_pooled(site.near(), Some(&pool), &gate),
        with_the_last_connection
    );
    assert_eq!(both, (Ok(1), Ok(1)));
    assert_eq!(site.far().cache.stats().timeouts, 1);
}

#[tokio::test]
async fn a_functions_own_wait_comes_before_the_builders() {
    #[cacheable(key = key!("row:1"), ttl = "1h", wait = "20ms", on_timeout = |_| Ok(0), cache = caller.cache)]
    async fn impatient(caller: Caller) -> Answer {
        caller.select().await
    }
    let site = Site::memory().configured(|cache| cache.wait(test_harness::HOUR));
    let _holder = site.near().park(read).await;
    assert_eq!(soon("the wait ends", impatient(site.near())).await, Ok(0));
}

#[tokio::test]
async fn a_long_wait_is_logged_once_with_its_key_and_causes() {
    #[cacheable(key = "long-awaited", ttl = "1h", cache = caller.cache)]
    async fn slow(caller: Caller) -> Answer {
        caller.select().await
    }
    let (logs, caller) = (Logs::capture(), Site::memory().process(identity));
    let holder = caller.clone().park(slow).await;
    let waiters = caller.queue_crowd(3, slow).await;
    let warnings = || logs.warnings("key=long-awaited");
    eventually("the wait is logged", async || !warnings().is_empty()).await;
    holder.finish().await.unwrap();
    waiters.all_get(Ok(1)).await;

    let [warning] = &warnings()[..] else {
        panic!("{:?}", warnings());
    };
    for cause in ["5 s", "pool", "dataloader", "`wait`"] {
        assert!(warning.text.contains(cause), "{warning:?}");
    }
}

/// Its socket and its timers stand still with the runtime, so nothing ever wakes it.
#[tokio::test]
async fn a_leader_on_an_idle_runtime_is_passed_over() {
    let (site, net) = Site::proxied();
    let brief = Duration::from_millis(200);
    let site = site.configured(|cache| cache.takeover_after(brief));
    let reply = net.proxy.hold_reply("acquire");
    let (leader, has_asked) = (read(site.near()), reply.reached());
    let run_until_it_has_asked = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(leader);
        runtime.block_on(has_asked);
        runtime
    };
    let idle = tokio::task::spawn_blocking(run_until_it_has_asked)
        .await
        .unwrap();
    reply.release();
    assert_eq!(soon("a follower leads", read(site.near())).await, Ok(1));
    idle.shutdown_background();
}

/// The successor is made to look dead by writing its lock by hand, so that nobody renews it.
#[tokio::test]
async fn a_holder_that_is_left_does_not_keep_a_dead_successors_lock_alive() {
    let (server, gate) = (Server::start(), Gate::new());
    let site = Site::at(&server.url()).configured(|cache| cache.lease(Duration::from_millis(900)));
    let _left = leave_in_body(&gate, read(site.near().behind(&gate))).await;
    let lock = || {
        String::from_utf8(server.get("{row:1}:lock").unwrap_or(vec![0; 4])[4..].to_vec()).unwrap()
    };
    eventually("the lock is vacant", async || lock().contains(" - ")).await;
    let taken = [b"\xC1CBL", lock().replace(" - ", " dead ").as_bytes()].concat();
    server.query::<()>(&[b"SET", &b"{row:1}:lock"[..], &taken, b"PX", b"900"]);
    assert_eq!(soon("the lock expires", read(site.far())).await, Ok(1));
}
