//! `in_transaction`.

use cacheable_runtime::{Policy, cacheable, in_transaction, key};
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, on_each_store, put, read, read_tagged, write, write_by_tag,
};

on_each_store!(
    readers_see_the_transactions_own_writes,
    a_rollback_leaves_nothing_uncommitted,
    every_kind_of_write_waits_for_the_outermost_end,
    a_row_cached_before_the_commit_is_evicted,
    evicts_after_a_panic,
    evicts_when_dropped,
    evicts_in_each_cache_that_was_written,
);

fn policy() -> Policy {
    Policy::ttl(HOUR)
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", spawn = true, cache = caller.cache)]
async fn read_spawned(caller: Caller) -> Answer {
    read(caller.on_row(1)).await
}

#[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache)]
async fn read_batch(caller: Caller, ids: Vec<u64>) -> Vec<(u64, u64)> {
    ids.iter().copied().zip(caller.table.select(&ids)).collect()
}

/// Reads row 1 in every way there is.
async fn read_every_way(caller: Caller) -> [Answer; 5] {
    let loader = || caller.select();
    [
        read(caller.clone()).await,
        read_local(caller.clone()).await,
        read_spawned(caller.clone().on_row(2)).await,
        Ok(read_batch(caller.clone(), vec![1]).await[0].1),
        caller
            .cache
            .get_or_load(caller.key(), policy(), loader)
            .await,
    ]
}

/// The entries of the rows 1 to 6, as a task outside any transaction sees them.
async fn entries(site: &Site) -> Vec<Option<u64>> {
    let mut entries = Vec::new();
    for row in 1..=6 {
        let reader = site.far().on_row(row);
        entries.push(
            tokio::spawn(async move { reader.cached().await })
                .await
                .unwrap(),
        );
    }
    entries
}

async fn readers_see_the_transactions_own_writes(site: Site) {
    assert_eq!(read_every_way(site.near()).await, [const { Ok(1) }; 5]);
    let answers = in_transaction(async {
        site.table.update(1);
        read_every_way(site.near()).await
    });
    assert_eq!(answers.await, [const { Ok(2) }; 5]);
}

async fn a_rollback_leaves_nothing_uncommitted(site: Site) {
    let outcome = in_transaction(async {
        site.table.update(1);
        assert_eq!(read_every_way(site.near()).await, [const { Ok(2) }; 5]);
        put(site.near().on_row(3)).await?;
        site.near().cache.put(key!("row:4"), &2_u64, policy()).await;
        assert_eq!(entries(&site).await, [None; 6]);
        Answer::Err(Failed)
    });
    assert_eq!(outcome.await, Err(Failed));
    assert_eq!(entries(&site).await, [None; 6]);
}

async fn every_kind_of_write_waits_for_the_outermost_end(site: Site) {
    for row in 1..=5 {
        read(site.far().on_row(row)).await.unwrap();
    }
    read_tagged(site.far().on_row(6)).await.unwrap();
    let cache = site.near().cache;
    let inner = async {
        write(site.near()).await.unwrap();
        put(site.near().on_row(2)).await.unwrap();
        cache.put(key!("row:3"), &2_u64, policy()).await;
        cache.evict(key!("row:4")).await;
        cache.evict_all([key!("row:5")]).await;
        write_by_tag(site.near().on_row(6)).await.unwrap();
    };
    in_transaction(async {
        in_transaction(inner).await;
        assert_eq!(entries(&site).await, [Some(1); 6]);
    })
    .await;
    assert_eq!(entries(&site).await, [None; 6]);
}

/// The evicting function returns first, and the row changes at the commit.
async fn write_then_commit(caller: Caller) -> Answer {
    in_transaction(async {
        caller.cache.evict(caller.key()).await;
        caller.update().await
    })
    .await
}

async fn a_row_cached_before_the_commit_is_evicted(site: Site) {
    let transaction = site.near().park_early(write_then_commit).await;
    assert_eq!(read(site.far()).await, Ok(1));
    assert_eq!(transaction.finish().await, Ok(2));
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn evicts_after_a_panic(site: Site) {
    read(site.far()).await.unwrap();
    let outcome = tokio::spawn(write_then_commit(site.near().panicking())).await;
    assert!(outcome.unwrap_err().is_panic());
    site.near().cache.flush().await.unwrap();
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn evicts_when_dropped(site: Site) {
    read(site.far()).await.unwrap();
    site.near().park(write_then_commit).await.cancel().await;
    site.near().cache.flush().await.unwrap();
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn evicts_in_each_cache_that_was_written(site: Site) {
    let namespace = format!("{}-other", site.namespace);
    let callers = [
        site.near(),
        site.process(|cache| cache.namespace(&namespace)),
    ];
    for caller in &callers {
        read(caller.clone()).await.unwrap();
    }
    in_transaction(async {
        for caller in &callers {
            write(caller.clone()).await.unwrap();
        }
    })
    .await;
    for caller in &callers {
        assert_eq!(caller.cached().await, None);
    }
}
