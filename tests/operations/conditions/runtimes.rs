//! Runtimes that are starved, blocked, or lack a driver.

use std::sync::mpsc;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use cacheable_runtime::{cacheable, key};
use futures_executor::block_on;
use futures_util::future::select;
use test_harness::{Answer, Caller, Site, read, write};
use test_support::{PATIENCE, Server};
use tokio::runtime::{Builder, Runtime};

use super::values::{assert_no_fault, default_site, read_page};

fn start() -> (Site, Server) {
    let server = Server::start();
    (default_site(&server.url(), &server.url()), server)
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// For code that could block a runtime, and with it any timeout.
fn ends(test: impl FnOnce() + Send + 'static) {
    let (done, has_ended) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    has_ended
        .recv_timeout(PATIENCE)
        .expect("the test ends, and passes");
}

#[test]
fn a_runtime_that_seldom_polls_still_hits() {
    let (site, _server) = start();
    runtime().block_on(read_page(site.far(), 1_000_000));
    let starved = Builder::new_current_thread()
        .enable_all()
        .event_interval(1)
        .build()
        .unwrap();
    starved.spawn(async {
        loop {
            thread::sleep(Duration::from_millis(400));
            tokio::task::yield_now().await;
        }
    });
    for _ in 0..3 {
        starved.block_on(read_page(site.near().must_not_load(), 1_000_000));
    }
    assert_no_fault(&site.near());
}

#[test]
fn runtimes_without_a_driver_are_served_and_harm_no_other() {
    ends(|| {
        let (site, _server) = start();
        let whole = runtime();
        whole.block_on(read(site.near())).unwrap();
        let builders: [fn(&mut Builder) -> &mut Builder; 3] =
            [|builder| builder, Builder::enable_io, Builder::enable_time];
        for (enable, row) in builders.into_iter().zip(2..) {
            let partial = enable(&mut Builder::new_current_thread()).build().unwrap();
            let holder = whole.block_on(site.far().on_row(row).park(read));
            let waiter = site.near().on_row(row).must_not_load();
            thread::scope(|threads| {
                let waited = threads.spawn(|| partial.block_on(read(waiter)));
                whole.block_on(site.near().until_waits(row - 1));
                whole.block_on(holder.finish()).unwrap();
                assert_eq!(waited.join().unwrap(), Ok(1));
            });
            assert_eq!(partial.block_on(write(site.near().on_row(row))), Ok(2));
            assert_eq!(partial.block_on(read(site.near().on_row(row))), Ok(2));
            assert_eq!(whole.block_on(read(site.near().must_not_load())), Ok(1));
        }
        assert_no_fault(&site.near());
    });
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    Ok(caller.table.select(&[caller.id])[0])
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", spawn = true, cache = caller.cache)]
async fn read_spawned(caller: Caller) -> Answer {
    Ok(caller.table.select(&[caller.id])[0])
}

/// The task's budget, which a `block_on` never renews, is 128 operations.
#[test]
fn block_on_inside_a_task_returns() {
    let threaded = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    for runtime in [runtime(), threaded] {
        ends(move || {
            let (site, _server) = start();
            runtime.block_on(read(site.near())).unwrap();
            let caller = site.near();
            let blocking = runtime.spawn(async move {
                while tokio::task::coop::has_budget_remaining() {
                    tokio::task::coop::consume_budget().await;
                }
                assert_eq!(block_on(read(caller.clone().must_not_load())), Ok(1));
                assert_eq!(block_on(read_local(caller.clone().on_row(2))), Ok(1));
                assert_eq!(block_on(read_spawned(caller.clone().on_row(3))), Ok(1));
                block_on(caller.cache.evict(caller.key()));
                block_on(caller.cache.flush()).unwrap();
            });
            runtime.block_on(blocking).unwrap();
            assert_eq!(
                runtime.block_on(read(site.near().on_row(3).must_not_load())),
                Ok(1)
            );
            assert_no_fault(&site.near());
        });
    }
}

#[test]
fn a_waiter_inside_block_on_is_woken() {
    ends(|| {
        let (site, _server) = start();
        let (other, caller) = (runtime(), site.near().must_not_load());
        let holder = other.block_on(site.far().park(read));
        let waiter = thread::spawn(|| {
            runtime().block_on(async {
                while tokio::task::coop::has_budget_remaining() {
                    tokio::task::coop::consume_budget().await;
                }
                block_on(read(caller))
            })
        });
        other.block_on(site.near().until_waits(1));
        other.block_on(holder.finish()).unwrap();
        assert_eq!(waiter.join().unwrap(), Ok(1));
    });
}

/// The caller runs the load, since its task cannot begin. That looks the same on a runtime that is only busy.
#[test]
fn a_spawned_load_that_its_caller_has_begun_still_outlives_it() {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", spawn = true, cache = caller.cache)]
    async fn read_gated(caller: Caller) -> Answer {
        caller.select().await
    }

    ends(|| {
        let (site, gate) = (Site::memory(), test_support::Gate::new());
        runtime().block_on(async {
            let (call, begun) = (
                read_gated(site.near().behind(&gate)),
                std::future::poll_fn(|context| {
                    context.waker().wake_by_ref();
                    if gate.arrivals() > 0 {
                        Poll::Ready(())
                    } else {
                        Poll::Pending
                    }
                }),
            );
            block_on(select(Box::pin(call), begun));
            gate.open();
            assert_eq!(read(site.near().must_not_load()).await, Ok(1));
        });
    });
}
