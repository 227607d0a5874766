//! The `Clone` and `Drop` of a local value are the user's code: they may block or panic.

use std::cell::RefCell;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use cacheable_runtime::{cacheable, key};
use serde::{Deserialize, Serialize};
use test_harness::{Caller, Site, read, write};
use test_support::{Gate, eventually, soon};

use super::local::is_local_hit;

/// The thread on which each copy was dropped, by its row.
static DROPS: Mutex<Vec<(u64, Option<String>)>> = Mutex::new(Vec::new());

/// Only the cache's own copy of a value is ever dropped, since the tests forget the rest.
#[derive(PartialEq, Serialize, Deserialize)]
struct Row {
    id: u64,
    version: u64,
    #[serde(skip)]
    is_clone: bool,
}

impl Clone for Row {
    fn clone(&self) -> Self {
        Self {
            is_clone: true,
            ..*self
        }
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        if self.is_clone {
            DROPS
                .lock()
                .unwrap()
                .push((self.id, thread::current().name().map(str::to_owned)));
            // Past the panic hook, whose backtrace would take longer than the test.
            std::panic::resume_unwind(Box::new("the copy panics"));
        }
    }
}

async fn version(caller: Caller) -> u64 {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
    async fn read_row(caller: Caller) -> Row {
        let version = caller.select().await.unwrap();
        Row {
            id: caller.id,
            version,
            is_clone: false,
        }
    }
    std::mem::ManuallyDrop::new(read_row(caller).await).version
}

async fn copy(caller: &Caller) {
    eventually("a copy is served", async || {
        is_local_hit(caller, version(caller.clone())).await
    })
    .await;
}

fn threads_that_dropped(row: u64) -> Vec<Option<String>> {
    let drops = DROPS.lock().unwrap();
    drops
        .iter()
        .filter(|(id, _)| *id == row)
        .map(|(_, thread)| thread.clone())
        .collect()
}

#[tokio::test]
async fn a_copy_is_dropped_by_a_caller_and_its_panic_harms_nothing() {
    let (site, net) = Site::proxied();
    for written in 2..=4 {
        copy(&site.near()).await;
        write(site.far()).await.unwrap();
        eventually("the copy follows", async || {
            version(site.near()).await == written
        })
        .await;
    }
    copy(&site.near()).await;
    let before = threads_that_dropped(1).len();
    net.proxy.cut_subscriptions();
    eventually("the copy is replaced", async || {
        version(site.near()).await;
        threads_that_dropped(1).len() > before
    })
    .await;

    let own_thread = thread::current().name().map(str::to_owned);
    assert!(before >= 3);
    assert!(
        threads_that_dropped(1)
            .iter()
            .all(|thread| *thread == own_thread)
    );
}

/// The subscription's task is the last to let go of the copies.
#[tokio::test]
async fn the_copies_of_a_dropped_cache_are_not_dropped_on_the_librarys_thread() {
    let site = Site::redis().with_default_settings();
    copy(&site.near().on_row(2)).await;
    let before = threads_that_dropped(2).len();
    drop(site);
    eventually("the copy is dropped", async || {
        threads_that_dropped(2).len() > before
    })
    .await;
    assert!(!threads_that_dropped(2).contains(&Some("cacheable".to_owned())));
}

#[tokio::test]
async fn a_clone_that_blocks_holds_up_no_renewal_and_no_other_caller() {
    thread_local! {
        static BLOCKS_AT: RefCell<Option<Gate>> = const { RefCell::new(None) };
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Slow(u64);
    impl Clone for Slow {
        fn clone(&self) -> Self {
            if let Some(gate) = BLOCKS_AT.take() {
                thread::spawn(move || futures_executor::block_on(gate.pass()))
                    .join()
                    .unwrap();
            }
            Self(self.0)
        }
    }
    #[cacheable(key = key!("row:1"), ttl = "1h", local = true, cache = caller.cache)]
    async fn read_slow(caller: Caller) -> Slow {
        Slow(caller.select().await.unwrap())
    }

    let (site, net) = Site::proxied();
    let site = site.configured(|cache| cache.lease(Duration::from_millis(600)));
    eventually("a copy is served", async || {
        is_local_hit(&site.near(), read_slow(site.near())).await
    })
    .await;
    let mut changes = site.near().cache.watch().await.unwrap();
    let _holder = site.near().on_row(2).park(read).await;
    let clone = Gate::new();
    let (caller, gate) = (site.near(), clone.clone());
    let blocked = thread::spawn(move || {
        BLOCKS_AT.set(Some(gate));
        futures_executor::block_on(read_slow(caller))
    });
    clone.reached().await;

    write(site.far()).await.unwrap();
    soon("the library's thread has removed the copy", changes.next()).await;
    let renewals = net.proxy.count("extend");
    eventually("renewals go on", async || {
        net.proxy.count("extend") > renewals + 1
    })
    .await;
    assert_eq!(read_slow(site.near()).await, Slow(2));
    clone.open();
    assert_eq!(blocked.join().unwrap(), Slow(1));
}
