//! `local = "only"`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, cacheable, key};
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, on_each_store, put, read, unreachable_url, write,
    write_by_tag,
};
use test_support::eventually;
use tokio::time::sleep;

use super::local::is_local_hit;

on_each_store!(subscribed:
    a_crowd_shares_one_load_and_nothing_is_stored,
    it_follows_every_kind_of_write_from_any_process,
    a_write_voids_a_running_load,
    errors_are_not_kept_but_absences_are,
    a_stale_value_is_served_during_a_refresh_and_after_a_failed_one,
    a_batch_loads_only_what_is_missing,
    no_stored_entry_is_built_from_a_copy,
    a_stored_value_under_the_same_key_is_kept_apart,
);

/// It has no serde.
#[derive(Clone, Debug, PartialEq)]
struct Pattern(u64);

type Found = Result<Pattern, Failed>;

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], local = "only", cache = caller.cache)]
async fn pattern(caller: Caller) -> Found {
    caller.select().await.map(Pattern)
}

#[cacheable(key = key!("row:<caller.id>"), ttl = ttl, stale = "1h", local = "only", cache = caller.cache)]
async fn stale_pattern(caller: Caller, ttl: Duration) -> Found {
    caller.select().await.map(Pattern)
}

async fn a_crowd_shares_one_load_and_nothing_is_stored(site: Site) {
    let holder = site.near().park(pattern).await;
    let crowd = site.near().must_not_load().queue_crowd(50, pattern).await;
    assert_eq!(holder.finish().await, Ok(Pattern(1)));
    crowd.all_get(Ok(Pattern(1))).await;
    assert!(is_local_hit(&site.near(), pattern(site.near())).await);
    assert_eq!(site.near().cached().await, None);
    site.assert_is_empty();
}

async fn it_follows_every_kind_of_write_from_any_process(site: Site) {
    for kind in 0..3 {
        let write_as = async |caller| match kind {
            0 => write(caller).await.map(Pattern),
            1 => write_by_tag(caller).await.map(Pattern),
            _ => put(caller).await.map(Pattern),
        };
        let until_kept = async || {
            eventually("it is kept", async || {
                is_local_hit(&site.near(), pattern(site.near())).await
            })
            .await
        };
        until_kept().await;
        let written = write_as(site.near()).await;
        assert_eq!(pattern(site.near()).await, written);
        until_kept().await;
        let written = write_as(site.far()).await;
        eventually("it is dropped", async || {
            pattern(site.near()).await == written
        })
        .await;
    }
}

async fn a_write_voids_a_running_load(site: Site) {
    for by_tag in [false, true] {
        site.near().cache.evict(site.near().key()).await;
        let old = site.near().park(pattern).await;
        let written = if by_tag {
            write_by_tag(site.near()).await
        } else {
            write(site.near()).await
        };
        let later = site.near().queue(pattern).await;
        old.finish().await.unwrap();
        assert_eq!(later.await.unwrap(), Ok(Pattern(written.unwrap())));
    }
}

async fn errors_are_not_kept_but_absences_are(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = "only", cache = caller.cache)]
    async fn gone(caller: Caller) -> Result<Option<Pattern>, Failed> {
        caller.select().await.map(|_| None)
    }
    #[cacheable(key = "inner", ttl = "1h", local = "only", cache = caller.cache)]
    async fn inner(caller: Caller, _outcome: Result<u8, u8>) -> Option<Result<u8, u8>> {
        Some(_outcome)
    }
    for outcome in [Err(1), Ok(2)] {
        assert_eq!(inner(site.near(), outcome).await, Some(outcome));
    }
    assert_eq!(gone(site.near().failing()).await, Err(Failed));
    assert_eq!(gone(site.near()).await, Ok(None));
    assert_eq!(gone(site.near().must_not_load()).await, Ok(None));
    assert_eq!(site.near().cache.stats().absent_hits, 1);
    assert_eq!(pattern(site.near()).await, Ok(Pattern(1)));
}

async fn a_stale_value_is_served_during_a_refresh_and_after_a_failed_one(site: Site) {
    const BRIEF: Duration = Duration::from_millis(20);
    let site = site.configured(|cache| cache.lease(HOUR));
    stale_pattern(site.near(), BRIEF).await.unwrap();
    site.table.update(1);
    sleep(BRIEF).await;
    let refresh = site
        .near()
        .park(|caller| stale_pattern(caller, BRIEF))
        .await;
    assert_eq!(
        stale_pattern(site.near().must_not_load(), BRIEF).await,
        Ok(Pattern(1))
    );
    assert_eq!(refresh.finish().await, Ok(Pattern(2)));

    sleep(BRIEF).await;
    assert_eq!(
        stale_pattern(site.near().failing(), BRIEF).await,
        Ok(Pattern(2))
    );
    assert_eq!(
        stale_pattern(site.near().must_not_load(), BRIEF).await,
        Ok(Pattern(2))
    );
    write(site.near()).await.unwrap();
    assert_eq!(
        stale_pattern(site.near().failing(), BRIEF).await,
        Err(Failed)
    );
}

async fn a_batch_loads_only_what_is_missing(site: Site) {
    #[cacheable(key = "row:<id>", ttl = "1h", tags = ["rows"], local = "only", batch(id in ids), cache = caller.cache)]
    async fn patterns(caller: Caller, ids: &[u64]) -> HashMap<u64, Pattern> {
        ids.iter()
            .copied()
            .zip(caller.table.select(ids).into_iter().map(Pattern))
            .collect()
    }
    pattern(site.near()).await.unwrap();
    for _ in ["miss", "hit"] {
        assert_eq!(patterns(site.near(), &[1, 2, 3]).await.len(), 3);
    }
    assert_eq!(site.table.selects(), [&[1][..], &[2, 3]]);
}

async fn no_stored_entry_is_built_from_a_copy(site: Site) {
    #[cacheable(key = "page", ttl = "1h", cache = caller.cache)]
    async fn page(caller: Caller) -> Answer {
        pattern(caller).await.map(|Pattern(version)| version)
    }
    pattern(site.near()).await.unwrap();
    // As if the news of its eviction were still on its way.
    site.table.update(1);
    assert_eq!(page(site.near()).await, Ok(2));
}

async fn a_stored_value_under_the_same_key_is_kept_apart(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", cache = caller.cache)]
    async fn optional(caller: Caller) -> Result<Option<u64>, Failed> {
        caller.select().await.map(Some)
    }
    let holder = site.near().park(pattern).await;
    let other = tokio::spawn(optional(site.near()));
    holder.finish().await.unwrap();
    assert_eq!(other.await.unwrap(), Ok(Some(1)));
    assert_eq!(read(site.near().must_not_load()).await, Ok(1));
    assert_eq!(pattern(site.near().must_not_load()).await, Ok(Pattern(1)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn callers_that_arrive_as_a_load_ends_do_not_load_again() {
    let site = Site::memory();
    for row in 0..500 {
        site.near()
            .on_row(row)
            .crowd(8, pattern)
            .all_get(Ok(Pattern(1)))
            .await;
    }
    assert_eq!(site.loads(), 500);
}

#[tokio::test]
async fn a_load_only_asks_redis_for_marks_and_a_hit_asks_nothing() {
    let (site, net) = Site::proxied();
    pattern(site.near()).await.unwrap();
    net.proxy.reset_counts();
    for row in [1, 2, 2] {
        pattern(site.near().on_row(row)).await.unwrap();
    }
    site.near().cache.flush().await.unwrap();
    assert_eq!((site.loads(), net.proxy.count("marked")), (2, 1));
    assert_eq!(net.proxy.commands().len(), 1);
}

#[tokio::test]
async fn in_an_outage_it_is_kept_only_for_outage_ttl() {
    let site = Site::at(&unreachable_url());
    for (outage_ttl, loads) in [(Duration::ZERO, 2), (HOUR, 1)] {
        let caller = site.process(|cache| cache.outage_ttl(outage_ttl));
        for _ in 0..2 {
            pattern(caller.clone()).await.unwrap();
        }
        assert_eq!(caller.cache.stats().loads, loads);
        let written = write(caller.clone()).await.map(Pattern);
        assert_eq!(pattern(caller).await, written);
    }
}

#[tokio::test]
async fn values_stay_within_the_memory_limit_and_none_is_too_large() {
    #[cacheable(key = "text:<id>", ttl = "1h", local = "only", cache = cache)]
    async fn text(cache: &Cache, id: u64, _bytes: usize) -> std::sync::Arc<String> {
        "x".repeat(_bytes).into()
    }
    let cache = Cache::builder().memory_limit(1 << 20).build().unwrap();
    let mut texts = Vec::new();
    for id in 0..1000 {
        texts.push(std::sync::Arc::downgrade(&text(&cache, id, 10_000).await));
    }
    let kept = texts.iter().filter(|text| text.strong_count() > 0).count();
    assert!((50..=105).contains(&kept), "{kept}");

    for _ in 0..2 {
        text(&cache, 1000, 2 << 20).await;
    }
    assert_eq!(cache.stats().hits, 1);
}

#[tokio::test]
async fn evictions_of_other_keys_leave_a_tagged_value_alone() {
    let caller = Site::memory().near();
    pattern(caller.clone()).await.unwrap();
    caller
        .cache
        .evict_all((0..100_000).map(|id| key!("other:<id>")))
        .await;
    assert_eq!(pattern(caller.must_not_load()).await, Ok(Pattern(1)));
}

#[tokio::test]
async fn an_error_behind_a_type_parameter_is_not_kept() {
    #[cacheable(key = "memo:<_name>", ttl = 300, local = "only")]
    async fn memo<T: Clone + Send + Sync + 'static>(
        _name: &str,
        load: impl Future<Output = T>,
    ) -> T {
        load.await
    }
    async fn last<T: Clone + Send + Sync + 'static>(outcomes: [T; 3]) -> T {
        let (cache, mut last) = (Cache::memory(), None);
        for outcome in outcomes {
            last = Some(cache.scope(memo("rate", async { outcome })).await);
        }
        last.unwrap()
    }
    assert_eq!(last([Err("503"), Ok(1), Ok(2)]).await, Ok(1));
    // This `Result` has no room for a tag of its own.
    let text = |text: &str| Ok(text.to_owned());
    assert_eq!(last([Err(()), text("a"), text("b")]).await, text("a"));
    // Deeper down an `Err` cannot be told from an `Ok`, so neither is kept.
    let outcomes = [Err("503"), Ok(1), Ok(2)];
    assert_eq!(last(outcomes.map(Some)).await, Some(Ok(2)));
    assert_eq!(last(outcomes.map(Ok::<_, ()>)).await, Ok(Ok(2)));
    assert_eq!(*last(outcomes.map(Arc::new)).await, Ok(2));
    // A list of outcomes is a value.
    assert_eq!(last(outcomes.map(|one| vec![one])).await, [Err("503")]);
}

#[tokio::test]
async fn a_value_is_kept_however_many_other_keys_and_tags_are_evicted() {
    #[cacheable(key = "page", ttl = "1h", tags = ["rows"], local = "only", track = true, cache = caller.cache)]
    async fn page(caller: Caller) -> Found {
        let part = Caller::new(caller.cache.clone(), caller.table.clone());
        read(part.on_row(2)).await?;
        caller.select().await.map(Pattern)
    }
    #[cache_evict(key = "other:<id>", tag = "others:<id>", batch(id in ids), cache = cache)]
    async fn evict_others(cache: &Cache, ids: Vec<u32>) {}

    let site = Site::memory();
    let cache = site.near().cache;
    let holder = site.near().park(page).await;
    evict_others(&cache, (0..100_000).collect()).await;
    assert_eq!(holder.finish().await, Ok(Pattern(1)));
    for _ in 0..2 {
        assert_eq!(page(site.near().must_not_load()).await, Ok(Pattern(1)));
        evict_others(&cache, (0..100_000).collect()).await;
    }
    assert_eq!(page(site.near().must_not_load()).await, Ok(Pattern(1)));
    write_by_tag(site.near()).await.unwrap();
    assert_eq!(page(site.near()).await, Ok(Pattern(2)));
}
