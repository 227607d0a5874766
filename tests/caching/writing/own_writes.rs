//! A writer's body sees its own write, and everything else as usual.

use cacheable_runtime::{cache_evict, cache_put, cacheable, key};
use test_harness::{Answer, Caller, Site, on_each_store, read, read_tagged};

on_each_store!(subscribed: through_its_key_its_tag_or_a_part, other_keys_hit, a_page_that_is_missing_is_not_stored);

#[cacheable(key = "page:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
async fn page(caller: Caller) -> Answer {
    read_tagged(caller).await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, spawn = true, tags = ["rows"], cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

async fn read_all(caller: Caller) -> [Answer; 3] {
    [
        read_tagged(caller.clone()).await,
        read_local(caller.clone()).await,
        page(caller).await,
    ]
}

async fn update_and_read(caller: Caller) -> Answer {
    let version = caller.update().await?;
    assert_eq!(
        read_all(caller).await,
        [Ok(version), Ok(version), Ok(version)]
    );
    Ok(version)
}

async fn through_its_key_its_tag_or_a_part(site: Site) {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    async fn by_key(caller: Caller) -> Answer {
        update_and_read(caller).await
    }
    #[cache_evict(tag = "rows", cache = caller.cache)]
    #[cache_evict(key = "other", cache = caller.cache)]
    async fn by_tag(caller: Caller) -> Answer {
        update_and_read(caller).await
    }
    #[cache_put(key = "row:1", ttl = "1h", cache = caller.cache)]
    async fn by_put(caller: Caller) -> Answer {
        update_and_read(caller).await
    }

    _ = read_all(site.near()).await;
    assert_eq!(by_key(site.near()).await, Ok(2));
    _ = read_all(site.near()).await;
    assert_eq!(by_tag(site.near()).await, Ok(3));
    _ = read_all(site.near()).await;
    assert_eq!(by_put(site.near()).await, Ok(4));
    assert_eq!(site.near().cache.stats().errors, 0);
}

async fn other_keys_hit(site: Site) {
    #[cache_evict(key = "row:2", cache = caller.cache)]
    async fn write_other(caller: Caller) -> [Answer; 3] {
        read_all(caller.must_not_load()).await
    }
    _ = read_all(site.near()).await;
    assert_eq!(write_other(site.near()).await, [Ok(1), Ok(1), Ok(1)]);
}

async fn a_page_that_is_missing_is_not_stored(site: Site) {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    async fn write_and_show(caller: Caller) -> Answer {
        caller.update().await?;
        page(caller).await
    }
    read(site.near()).await.unwrap();
    assert_eq!(write_and_show(site.near()).await, Ok(2));
    assert!(
        site.near()
            .cache
            .inspect(key!("page:1"))
            .await
            .unwrap()
            .size
            .is_none()
    );
    assert_eq!(site.near().cache.stats().errors, 0);
}
