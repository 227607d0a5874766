//! A body names what it is about to write.

use std::time::Duration;

use cacheable_runtime::{
    Cache, Key, cache_evict, cache_put, in_transaction, key, will_evict, will_evict_tag,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use test_harness::{Answer, Caller, Failure, Site, on_each_store, read, read_tagged};
use test_support::{Logs, eventually};

#[cache_evict(always = false, cache = caller.cache)]
async fn by_key(caller: Caller) -> Answer {
    will_evict(caller.key()).await;
    caller.update().await
}

#[cache_evict(key = "other", condition = caller.id > 1, cache = caller.cache)]
async fn by_tag(caller: Caller) -> Answer {
    will_evict_tag([key!("rows"), key!("others")]).await;
    caller.update().await
}

#[cache_put(key = "other:<result>", ttl = "1h", cache = caller.cache)]
async fn in_a_put(caller: Caller) -> Answer {
    will_evict(Some(caller.key())).await;
    caller.update().await
}

async fn in_a_transaction(caller: Caller) -> Answer {
    let write = in_transaction(async {
        will_evict(caller.key()).await;
        caller.update().await
    });
    caller.cache.scope(write).await
}

type Writer = fn(Caller) -> BoxFuture<'static, Answer>;

/// Each with a namespace and a table of its own.
fn writers(site: &Site) -> impl Iterator<Item = (Site, Writer)> {
    let writers: [Writer; 4] = [
        |caller| by_key(caller).boxed(),
        |caller| by_tag(caller).boxed(),
        |caller| in_a_put(caller).boxed(),
        |caller| in_a_transaction(caller).boxed(),
    ];
    (0..).zip(writers).map(|(number, writer)| {
        let mut site = site.in_namespace(&format!("{}-{number}", site.namespace));
        site.table = Default::default();
        (site, writer)
    })
}

on_each_store!(
    its_keys_are_evicted_however_the_writer_ends,
    its_keys_are_marked_at_once,
    anywhere_else_it_leaves_a_mark,
    the_body_reads_its_own_write,
);

async fn its_keys_are_evicted_however_the_writer_ends(site: Site) {
    for (site, write) in writers(&site) {
        let running = site.near().park_early(write).await;
        for caller in [site.far(), site.far().must_not_load()] {
            assert_eq!(read_tagged(caller).await, Ok(1));
        }
        assert_eq!(running.finish().await, Ok(2));
        assert_eq!(read_tagged(site.far()).await, Ok(2));
        for (failure, version) in Failure::ALL.into_iter().zip(3..) {
            site.near().park_to_fail(failure, write).await.fail().await;
            site.near().cache.flush().await.unwrap();
            assert_eq!(read_tagged(site.far()).await, Ok(version), "{failure:?}");
        }
        assert_eq!(site.near().cache.stats().lost_evictions, 0);
    }
}

async fn its_keys_are_marked_at_once(site: Site) {
    let site = site.configured(|cache| cache.lease(Duration::from_millis(300)));
    let follow = async |(site, write): (Site, Writer)| {
        assert_eq!(read_tagged(site.far()).await, Ok(1));
        let _never_ends = site.near().park(write).await;
        eventually("the old value is gone", async || {
            read_tagged(site.far()).await == Ok(2)
        })
        .await;
    };
    futures_util::future::join_all(writers(&site).map(follow)).await;
}

async fn anywhere_else_it_leaves_a_mark(site: Site) {
    let site = site.configured(|cache| cache.lease(Duration::from_millis(100)));
    site.near()
        .cache
        .scope(async { will_evict(site.near().key()).await })
        .await;
    for version in 1..=4 {
        eventually("the old value is gone", async || {
            read(site.far()).await == Ok(version)
        })
        .await;
        site.table.update(1);
    }
}

async fn the_body_reads_its_own_write(site: Site) {
    #[cache_evict(cache = caller.cache)]
    async fn write_and_read(caller: Caller) -> Answer {
        assert_eq!(read(caller.clone().must_not_load()).await, Ok(1));
        will_evict(caller.key()).await;
        caller.update().await?;
        read(caller).await
    }

    read(site.near()).await.unwrap();
    assert_eq!(write_and_read(site.near()).await, Ok(2));
}

#[tokio::test]
async fn it_uses_the_writers_cache_even_if_that_is_disabled() {
    let default = Cache::memory();
    let caller = Caller::new(Cache::disabled(), Default::default());
    default.scope(by_key(caller.clone())).await.unwrap();
    default.scope(in_a_put(caller)).await.unwrap();
    assert_eq!(default.stats().evictions, 0);
}

#[tokio::test]
async fn a_dropped_writer_whose_key_needs_the_result_is_counted_and_logged_once() {
    fn late_key(version: u64) -> Key {
        key!("late:<version>")
    }

    #[cache_evict(key = "late:<result>", cache = caller.cache)]
    async fn late_eviction(caller: Caller) -> Answer {
        caller.update().await
    }

    #[cache_put(key = late_key(*result), ttl = "1h", cache = caller.cache)]
    async fn late_put(caller: Caller) -> Answer {
        caller.update().await
    }

    let (site, logs) = (Site::memory(), Logs::capture());
    let writers: [(Writer, _); 2] = [
        (|caller| late_eviction(caller).boxed(), "late:<result>"),
        (|caller| late_put(caller).boxed(), "<result of late_put>"),
    ];
    for (write, template) in writers {
        write(site.near()).await.unwrap();
        for failure in Failure::ALL {
            site.near().park_to_fail(failure, write).await.fail().await;
        }
        let stats = site.near().cache.stats();
        let stats = stats.template(template).unwrap();
        assert_eq!((stats.lost_evictions, stats.errors), (2, 2));
        let warnings = logs.warnings(template);
        assert!(
            matches!(&warnings[..], [only] if only.text.contains("will_evict")),
            "{warnings:?}"
        );
    }
}
