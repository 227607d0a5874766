//! A value whose body makes a cached call that leaves no ordinary entry.

use std::time::{Duration, UNIX_EPOCH};

use cacheable_runtime::{Cache, cacheable, in_transaction, key};
use test_harness::{
    Answer, Caller, HOUR, Site, on_each_store, read, read_tagged, write, write_by_tag,
};
use test_support::Logs;

use super::track::{kept_row, loads, page, sum};

on_each_store!(
    a_call_that_passes_the_cache_by_on_purpose_is_a_query_of_the_bodys_own,
    any_process_can_check_a_part_that_stays_in_one,
);
on_each_store!(subscribed: a_stand_in_gives_way_to_a_stored_value_of_its_key);

async fn a_call_that_passes_the_cache_by_on_purpose_is_a_query_of_the_bodys_own(site: Site) {
    #[cacheable(key = "passed-by:<caller.id>", ttl = "1h", condition = false, cache = caller.cache)]
    async fn passed_by(caller: Caller) -> Answer {
        read(caller).await
    }

    #[cacheable(key = "unstored:<caller.id>", ttl = Duration::ZERO, cache = caller.cache)]
    async fn unstored(caller: Caller) -> Answer {
        read(caller).await
    }

    #[cacheable(key = "spent:<caller.id>", ttl = |_| 0, cache = caller.cache)]
    async fn spent(caller: Caller) -> Answer {
        read(caller).await
    }

    #[cacheable(key = key!("outer:<caller.id>"), ttl = "1h", cache = caller.cache)]
    async fn lower_layer(caller: Caller) -> Answer {
        read(caller).await
    }

    #[cacheable(key = key!("outer:<caller.id>"), ttl = "1h", cache = caller.cache)]
    async fn outer(caller: Caller) -> Answer {
        match caller.id {
            1 => return passed_by(caller).await,
            2 => return unstored(caller).await,
            3 => return lower_layer(caller).await,
            4 => return spent(caller).await,
            5 => _ = read(Caller::new(Cache::disabled(), caller.table.clone())).await,
            _ => _ = caller.cache.get::<u64>(key!("nothing")).await,
        }
        read(caller).await
    }

    for id in 1..=6 {
        for caller in [site.near(), site.near().must_not_load()] {
            assert_eq!(outer(caller.on_row(id)).await, Ok(1));
        }
        write(site.far().on_row(id)).await.unwrap();
        assert_eq!(outer(site.near().on_row(id)).await, Ok(2), "case {id}");
        assert_eq!(loads(&site.near(), "outer:<caller.id>"), 2 * id);
    }
    assert_eq!(site.near().cache.stats().errors, 0);
}

async fn any_process_can_check_a_part_that_stays_in_one(site: Site) {
    #[cacheable(key = "middle", ttl = "1h", local = "only", tags = ["rows"], cache = caller.cache, skip(caller))]
    async fn middle(caller: Caller) -> Answer {
        kept_row(caller).await
    }

    #[cacheable(key = "top", ttl = "1h", cache = caller.cache, skip(caller))]
    async fn top(caller: Caller) -> Answer {
        middle(caller).await
    }

    assert_eq!(top(site.near()).await, Ok(1));
    assert_eq!(top(site.far().must_not_load()).await, Ok(1));
    write(site.far()).await.unwrap();
    assert_eq!(top(site.far()).await, Ok(2));
    write_by_tag(site.far()).await.unwrap();

    let slow = site.near().park(top).await;
    write(site.far()).await.unwrap();
    assert_eq!(slow.finish().await, Ok(3));
    assert_eq!(top(site.far()).await, Ok(4));
    assert_eq!(top(site.near().must_not_load()).await, Ok(4));
    assert_eq!(site.near().cache.stats().errors, 0);
}

async fn a_stand_in_gives_way_to_a_stored_value_of_its_key(site: Site) {
    #[cacheable(key = "above", ttl = "1h", cache = caller.cache, skip(caller))]
    async fn above(caller: Caller) -> Answer {
        kept_row(caller).await
    }

    above(site.near()).await.unwrap();
    assert_eq!(site.far().cached().await, None);
    assert_eq!(
        site.far()
            .cache
            .inspect(site.far().key())
            .await
            .unwrap()
            .size,
        None
    );
    assert_eq!(read_tagged(site.far()).await, Ok(1));
    assert_eq!(above(site.near()).await, Ok(1));
    assert_eq!(read_tagged(site.far().must_not_load()).await, Ok(1));
    assert_eq!(above(site.far().must_not_load()).await, Ok(1));
    write(site.far()).await.unwrap();
    assert_eq!(above(site.near()).await, Ok(2));
    assert_eq!(site.far().cache.stats().errors, 0);
}

#[tokio::test]
async fn a_function_that_makes_no_cached_call_lists_no_parts() {
    let site = Site::memory();
    read(site.near()).await.unwrap();
    let inspection = site.near().cache.inspect(site.near().key()).await.unwrap();
    assert!(inspection.entry.unwrap().parts.is_none());
}

#[tokio::test]
async fn a_call_that_leaves_no_entry_leaves_the_outer_value_uncached() {
    #[cacheable(key = "refused", ttl = "1h", unless = |_| true, cache = cache)]
    async fn refused(cache: &Cache) {}

    #[cacheable(key = "expired", ttl = UNIX_EPOCH, cache = cache)]
    async fn expired(cache: &Cache) {}

    #[cacheable(key = "endless", ttl = "1h", cache = cache)]
    async fn endless(cache: &Cache) {
        std::future::pending().await
    }

    #[cacheable(key = "gappy:<case>", ttl = "1h", cache = caller.cache, skip(caller))]
    async fn gappy(caller: Caller, case: u8) {
        match case {
            0 => _ = read(caller.failing()).await,
            1 => refused(&caller.cache).await,
            2 => expired(&caller.cache).await,
            3 => _ = read(Caller::new(Cache::memory(), caller.table)).await,
            4 => _ = futures_util::FutureExt::now_or_never(endless(&caller.cache)),
            _ => _ = in_transaction(read(caller)).await,
        }
    }

    let (site, logs) = (Site::memory(), Logs::capture());
    for case in 0..6 {
        gappy(site.near(), case).await;
        gappy(site.near(), case).await;
        let (stats, calls) = (site.near().cache.stats(), 2 * (u64::from(case) + 1));
        let stats = stats.template("gappy:<case>").unwrap();
        assert_eq!((stats.loads, stats.errors), (calls, calls), "case {case}");
    }
    let warnings = logs.warnings("gappy:<case>");
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("`row:1` left no entry")),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn past_the_limit_a_value_is_returned_uncached_with_one_message() {
    let (site, logs) = (Site::redis(), Logs::capture());
    for count in [16_000, 16_000, 16_002, 16_002] {
        assert_eq!(sum(site.near(), count).await, count / 2);
    }
    assert_eq!(loads(&site.near(), "sum:<count>"), 3);
    assert_eq!(logs.warnings("more than 16000 parts").len(), 1);
}

#[tokio::test]
async fn in_an_outage_callers_share_a_load_and_a_kept_value_follows_its_parts() {
    let site =
        Site::at(&test_harness::unreachable_url()).configured(|cache| cache.outage_ttl(HOUR));
    let holder = site.near().park(page).await;
    let waiter = site.near().queue(page).await;
    assert_eq!(
        (holder.finish().await, waiter.await.unwrap()),
        (Ok(1), Ok(1))
    );
    assert_eq!(page(site.near().must_not_load()).await, Ok(1));
    write(site.near()).await.unwrap();
    assert_eq!(page(site.near()).await, Ok(2));
}

#[tokio::test]
async fn in_an_outage_a_part_that_another_caller_loaded_counts_as_its_own() {
    #[cacheable(key = key!("view:<n>"), ttl = "1h", cache = caller.cache, skip(caller))]
    async fn view(caller: Caller, n: u8) -> Answer {
        read(caller).await
    }

    let site =
        Site::at(&test_harness::unreachable_url()).configured(|cache| cache.outage_ttl(HOUR));
    // These came after the first load began, so they share a second.
    let first = site.near().park(read).await;
    let leader = site.near().queue(|caller| view(caller, 1)).await;
    let follower = site.near().queue(|caller| view(caller, 2)).await;
    assert_eq!(first.finish().await, Ok(1));
    for call in [leader, follower] {
        assert_eq!(call.await.unwrap(), Ok(1));
    }

    assert_eq!(view(site.near().must_not_load(), 2).await, Ok(1));
    assert_eq!(site.loads(), 2);
    write(site.near()).await.unwrap();
    assert_eq!(view(site.near(), 2).await, Ok(2));
}

/// Until that eviction is delivered, the part is loaded without the cache.
#[tokio::test]
async fn a_dropped_writer_of_a_part_is_no_fault_of_the_tracked_function() {
    #[cacheable(key = "blameless", ttl = "1h", cache = caller.cache)]
    async fn blameless(caller: Caller) -> Answer {
        read(caller).await
    }

    let (site, net) = Site::proxied();
    let logs = Logs::capture();
    assert_eq!(blameless(site.near()).await, Ok(1));
    let eviction = net.proxy.hold_command("evict");
    site.near().park(write).await.cancel().await;
    eviction.reached().await;

    assert_eq!(blameless(site.near()).await, Ok(2));
    assert_eq!(logs.warnings("blameless").len(), 0);
    assert_eq!(site.near().cache.stats().errors, 0);
    eviction.release();
}

#[tokio::test(start_paused = true)]
async fn a_stale_window_ends_with_a_part_that_stays_in_its_process() {
    #[cacheable(key = "brief", ttl = |_| 60, jitter = 0, local = "only", cache = caller.cache, skip(caller))]
    async fn brief(caller: Caller) -> Answer {
        caller.select().await
    }

    #[cacheable(key = "lasting", ttl = "1h", stale = "1h", cache = caller.cache, skip(caller))]
    async fn lasting(caller: Caller) -> Answer {
        brief(caller).await
    }

    let site = Site::memory();
    assert_eq!(lasting(site.near()).await, Ok(1));
    tokio::time::advance(Duration::from_secs(61)).await;
    assert!(lasting(site.near().failing()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_value_that_stays_here_has_no_stale_window_beyond_its_part() {
    #[cacheable(key = "part", ttl = 1, cache = caller.cache)]
    async fn part(caller: Caller) -> Answer {
        caller.select().await
    }
    #[cacheable(key = "whole", ttl = "1h", stale = "1h", spawn = true, local = "only", cache = caller.cache)]
    async fn whole(caller: Caller) -> Answer {
        part(caller).await
    }

    let site = Site::memory();
    assert_eq!(whole(site.near()).await, Ok(1));
    site.table.update(site.near().id);
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(whole(site.near()).await, Ok(2));
}
