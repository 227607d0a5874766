//! Why a lookup missed.

use std::time::Duration;

use cacheable_runtime::{Cache, Policy, Stats, key};
use test_harness::{HOUR, Site, cache_at, on_each_store, unreachable_url};

on_each_store!(
    each_miss_has_one_reason,
    another_processs_entry_that_has_gone_early_was_evicted
);

const NONE: [u64; 6] = [0; 6];
const NEW: [u64; 6] = [1, 0, 0, 0, 0, 0];
const EXPIRED: [u64; 6] = [0, 1, 0, 0, 0, 0];
const EVICTED: [u64; 6] = [0, 0, 1, 0, 0, 0];
const PART: [u64; 6] = [0, 0, 0, 1, 0, 0];
const INCOMPATIBLE: [u64; 6] = [0, 0, 0, 0, 1, 0];
const OUTAGE: [u64; 6] = [0, 0, 0, 0, 0, 1];

fn reasons(stats: &Stats) -> [u64; 6] {
    let reasons = [
        stats.new_misses,
        stats.expired_misses,
        stats.evicted_misses,
        stats.part_misses,
        stats.incompatible_misses,
        stats.outage_misses,
    ];
    assert_eq!(stats.misses, reasons.iter().sum::<u64>());
    reasons
}

/// What one call adds to the reasons of its template.
async fn read(cache: &Cache, id: u64, policy: Policy) -> [u64; 6] {
    let now = || cache.stats().template("page:<id>").map_or(NONE, reasons);
    let before = now();
    let part = async || Ok::<_, ()>(1);
    let body = async || match id {
        0 => {
            cache
                .get_or_load(key!("part"), Policy::ttl(HOUR), part)
                .await
        }
        _ => Ok(1),
    };
    assert_eq!(
        cache.get_or_load(key!("page:<id>"), policy, body).await,
        Ok(1)
    );
    let after = now();
    std::array::from_fn(|at| after[at] - before[at])
}

async fn each_miss_has_one_reason(site: Site) {
    let (cache, writer) = (site.near().cache, site.far().cache);
    let long = || Policy::ttl(HOUR);
    for id in 0..4 {
        assert_eq!(read(&cache, id, long().tag(key!("tag:<id>"))).await, NEW);
    }
    writer.evict_all([key!("part"), key!("page:1")]).await;
    writer.evict_tag(key!("tag:2")).await;
    assert_eq!(read(&cache, 0, long()).await, PART);
    assert_eq!(read(&cache, 1, long()).await, EVICTED);
    assert_eq!(read(&cache, 2, long()).await, EVICTED);
    assert_eq!(read(&cache, 3, long()).await, NONE);
    assert_eq!(read(&cache, 3, long().version(2)).await, INCOMPATIBLE);

    writer.put(key!("page:4"), &"text".to_owned(), long()).await;
    assert_eq!(read(&cache, 4, long()).await, INCOMPATIBLE);

    let brief = Duration::from_millis(20);
    assert_eq!(read(&cache, 5, Policy::ttl(brief)).await, NEW);
    assert_eq!(read(&cache, 6, Policy::ttl(brief).stale(HOUR)).await, NEW);
    tokio::time::sleep(2 * brief).await;
    assert_eq!(read(&cache, 5, long()).await, EXPIRED);
    assert_eq!(read(&cache, 6, long().stale(HOUR)).await, EXPIRED);
}

async fn another_processs_entry_that_has_gone_early_was_evicted(site: Site) {
    let (cache, other) = (site.near().cache, site.far().cache);
    read(&other, 1, Policy::ttl(HOUR)).await;
    assert_eq!(read(&cache, 1, Policy::ttl(HOUR)).await, NONE);
    other.evict(key!("page:1")).await;
    assert_eq!(read(&cache, 1, Policy::ttl(HOUR)).await, EVICTED);
}

#[tokio::test]
async fn an_outage_is_a_reason() {
    let cache = cache_at(&unreachable_url());
    assert_eq!(read(&cache, 1, Policy::ttl(HOUR)).await, OUTAGE);
}
