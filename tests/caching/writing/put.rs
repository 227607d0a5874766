//! `#[cache_put]` and `Cache::put`.

use std::time::Duration;

use cacheable_runtime::{Policy, cache_evict, cache_put, cacheable, key};
use serde::{Deserialize, Serialize};
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, on_each_store, put, read, read_tagged, write_by_tag,
};
use test_support::eventually;

on_each_store!(
    always_runs_and_replaces_the_entry,
    wakes_waiters_with_its_value,
    an_error_evicts_and_frees_the_key,
    a_panic_evicts,
    a_dropped_call_evicts,
    a_result_that_is_not_stored_evicts,
    a_value_too_large_to_store_evicts,
    a_false_condition_evicts,
    an_absence_evicts_and_hides_no_row,
    the_entry_expires,
    the_entry_has_the_given_version,
    the_key_can_come_from_the_result,
    a_body_can_call_the_reader_of_its_own_key,
    stacked_attributes_all_apply,
    the_top_attribute_applies_first,
    the_method_stores_with_its_policy,
);

async fn always_runs_and_replaces_the_entry(site: Site) {
    assert_eq!(read(site.far()).await, Ok(1));
    assert_eq!(put(site.near()).await, Ok(2));
    assert_eq!(put(site.near()).await, Ok(3));
    assert_eq!(read(site.far()).await, Ok(3));
    assert_eq!(site.loads(), 1);
}

async fn wakes_waiters_with_its_value(site: Site) {
    let writer = site.near().park(put).await;
    let reader = site.far().queue(read).await;
    assert_eq!(writer.finish().await, Ok(2));
    assert_eq!(reader.await.unwrap(), Ok(2));
    assert_eq!(site.loads(), 0);
}

async fn an_error_evicts_and_frees_the_key(site: Site) {
    read(site.far()).await.unwrap();
    assert_eq!(put(site.near().failing()).await, Err(Failed));
    assert_eq!(site.far().cached().await, None);

    assert_eq!(put(site.near().on_row(2).failing()).await, Err(Failed));
    assert_eq!(read(site.far().on_row(2)).await, Ok(2));
}

async fn a_panic_evicts(site: Site) {
    read(site.far()).await.unwrap();
    let outcome = tokio::spawn(put(site.near().panicking())).await;
    assert!(outcome.unwrap_err().is_panic());
    assert_eq!(read(site.near()).await, Ok(2));
    site.near().cache.flush().await.unwrap();
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn a_dropped_call_evicts(site: Site) {
    read(site.far()).await.unwrap();
    site.near().park(put).await.cancel().await;
    assert_eq!(read(site.near()).await, Ok(2));
    site.near().cache.flush().await.unwrap();
    assert_eq!(read(site.far()).await, Ok(2));
}

async fn a_result_that_is_not_stored_evicts(site: Site) {
    #[cache_put(key = "row:1", ttl = "1h", unless = |version| *version == 2, cache = caller.cache)]
    async fn unless(caller: Caller) -> Answer {
        caller.update().await
    }
    #[cache_put(key = "row:1", ttl = |_| Duration::ZERO, cache = caller.cache)]
    async fn without_life(caller: Caller) -> Answer {
        caller.update().await
    }
    #[cache_put(key = "row:1", ttl = "1h", null_ttl = 0, cache = caller.cache)]
    async fn absent(caller: Caller) -> Option<u64> {
        None
    }

    read(site.far()).await.unwrap();
    assert_eq!(unless(site.near()).await, Ok(2));
    assert_eq!(site.far().cached().await, None);

    read(site.far()).await.unwrap();
    assert_eq!(without_life(site.near()).await, Ok(3));
    assert_eq!(site.far().cached().await, None);

    read(site.far()).await.unwrap();
    assert_eq!(absent(site.near()).await, None);
    assert_eq!(site.far().cached().await, None);
}

async fn a_value_too_large_to_store_evicts(site: Site) {
    #[cache_put(key = "text", ttl = "1h", cache = caller.cache)]
    async fn put_text(caller: &Caller, length: usize) -> String {
        "x".repeat(length)
    }
    let caller = site.process(|cache| cache.max_value_size(500));
    let cached = async || caller.cache.get::<String>(key!("text")).await.unwrap();

    put_text(&caller, 1).await;
    assert_eq!(cached().await.as_deref(), Some("x"));
    assert_eq!(put_text(&caller, 1000).await.len(), 1000);
    assert_eq!(cached().await, None);
}

async fn a_false_condition_evicts(site: Site) {
    #[cache_put(key = "row:1", ttl = publish.then_some(HOUR).unwrap(), condition = publish, cache = caller.cache)]
    async fn put_if(caller: Caller, publish: bool) -> Answer {
        caller.update().await
    }
    read(site.far()).await.unwrap();
    assert_eq!(put_if(site.near(), false).await, Ok(2));
    assert_eq!(site.far().cached().await, None);
    assert_eq!(put_if(site.near(), true).await, Ok(3));
    assert_eq!(site.far().cached().await, Some(3));
}

async fn an_absence_evicts_and_hides_no_row(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
    async fn find(caller: Caller) -> Option<u64> {
        caller.select().await.ok()
    }
    #[cache_put(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn update_nothing(caller: Caller) -> Result<Option<u64>, Failed> {
        Ok(None)
    }
    #[cache_put(key = "row:<caller.id>", ttl = "1h", cache = caller.cache,
        not_found(is = |_| true, make = || Failed))]
    async fn update_missing(caller: Caller) -> Answer {
        Err(Failed)
    }

    assert_eq!(find(site.far()).await, Some(1));
    assert_eq!(update_nothing(site.near()).await, Ok(None));
    assert_eq!((find(site.far()).await, site.loads()), (Some(1), 2));

    assert_eq!(find(site.far().on_row(2)).await, Some(1));
    assert_eq!(update_missing(site.near().on_row(2)).await, Err(Failed));
    assert_eq!(
        (find(site.far().on_row(2)).await, site.loads()),
        (Some(1), 4)
    );
}

async fn the_entry_expires(site: Site) {
    #[cache_put(key = "row:1", ttl = "50ms", cache = caller.cache)]
    async fn put_briefly(caller: Caller) -> Answer {
        caller.update().await
    }
    put(site.near()).await.unwrap();
    put_briefly(site.near()).await.unwrap();
    eventually("it expires", async || site.far().cached().await.is_none()).await;
}

async fn the_entry_has_the_given_version(site: Site) {
    #[cache_put(key = "row:1", ttl = "1h", version = 2, cache = caller.cache)]
    async fn put_second(caller: Caller) -> Answer {
        caller.update().await
    }
    #[cacheable(key = key!("row:1"), ttl = "1h", version = 2, cache = caller.cache)]
    async fn read_second(caller: Caller) -> Answer {
        caller.select().await
    }
    put_second(site.near()).await.unwrap();
    assert_eq!(site.far().cached().await, None);
    assert_eq!(read_second(site.far()).await, Ok(2));
    assert_eq!(site.loads(), 0);
}

async fn the_key_can_come_from_the_result(site: Site) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: u64,
    }
    #[cache_put(key = "order:<result.id>", ttl = "1h", cache = caller.cache)]
    async fn create(caller: Caller, id: Option<u64>) -> Result<Option<Order>, Failed> {
        Ok(id.map(|id| Order { id }))
    }
    assert_eq!(
        create(site.near(), Some(7)).await,
        Ok(Some(Order { id: 7 }))
    );
    assert_eq!(create(site.near(), None).await, Ok(None));
    let order = site.far().cache.get(key!("order:7")).await.unwrap();
    assert_eq!(order, Some(Order { id: 7 }));
}

async fn a_body_can_call_the_reader_of_its_own_key(site: Site) {
    #[cache_put(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn update_and_reread(caller: Caller) -> Answer {
        caller.update().await?;
        read(caller).await
    }
    read(site.near()).await.unwrap();
    for (row, entry) in [(1, "an old entry"), (2, "no entry")] {
        assert_eq!(
            update_and_reread(site.near().on_row(row)).await,
            Ok(2),
            "{entry}"
        );
        assert_eq!(site.far().on_row(row).cached().await, Some(2), "{entry}");
    }
}

async fn stacked_attributes_all_apply(site: Site) {
    #[cache_put(key = "row:1", ttl = "1h", cache = caller.cache)]
    #[cache_put(key = "row:2", ttl = "1h", cache = caller.cache)]
    #[cache_evict(key = "row:3", cache = caller.cache)]
    async fn stacked(caller: Caller) -> Answer {
        caller.update().await
    }
    read(site.far().on_row(3)).await.unwrap();
    assert_eq!(stacked(site.near()).await, Ok(2));
    for (row, entry) in [(1, Some(2)), (2, Some(2)), (3, None)] {
        assert_eq!(site.far().on_row(row).cached().await, entry);
    }
}

async fn the_top_attribute_applies_first(site: Site) {
    #[cache_put(key = "row:1", ttl = "1h", cache = caller.cache)]
    #[cache_evict(key = "row:1", cache = caller.cache)]
    async fn put_then_evict(caller: Caller) -> Answer {
        caller.update().await
    }
    assert_eq!(put_then_evict(site.near()).await, Ok(2));
    assert_eq!(site.far().cached().await, None);
}

async fn the_method_stores_with_its_policy(site: Site) {
    let policy = Policy::ttl(HOUR).tag(key!("rows"));
    site.near().cache.put(key!("row:1"), &7_u64, policy).await;
    assert_eq!(read_tagged(site.far()).await, Ok(7));
    write_by_tag(site.near()).await.unwrap();
    assert_eq!(site.far().cached().await, None);
}
