//! The `Drop` of a local value is the user's code: it may block or panic.

use std::sync::Mutex;
use std::thread;

use cacheable_runtime::{cacheable, key};
use serde::{Deserialize, Serialize};
use test_harness::{Caller, Site, write};
use test_support::eventually;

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
