//! Tags from the loaded value: a write wins for them as for any other.

use std::time::Duration;

use cacheable_runtime::{Cache, Key, Policy, cache_evict, cache_put, cacheable, key};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use test_harness::{Answer, Caller, Failed, HOUR, Site, on_each_store};
use test_support::{Logs, eventually};

/// Post `id` is by the author of the same number, whose row has this version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Post {
    author: u64,
    version: u64,
}

fn author(id: u64) -> Key {
    key!("author:<id>")
}

async fn join(caller: &Caller) -> Result<Post, Failed> {
    let version = caller.select().await?;
    Ok(Post {
        author: caller.id,
        version,
    })
}

fn join_all(caller: &Caller, ids: &[u64]) -> Vec<Post> {
    let rows = ids.iter().zip(caller.table.select(ids));
    rows.map(|(&author, version)| Post { author, version })
        .collect()
}

#[cacheable(key = "post:<caller.id>", ttl = "1h", tags = ["author:<result.author>"], cache = caller.cache)]
async fn post(caller: Caller) -> Result<Post, Failed> {
    join(&caller).await
}

#[cacheable(key = "copied:<caller.id>", ttl = "1h", local = true, stale = "1h", spawn = true, tags = [author(result.author)], cache = caller.cache)]
async fn copied(caller: Caller) -> Result<Post, Failed> {
    join(&caller).await
}

#[cacheable(key = "kept:<caller.id>", ttl = "1h", local = "only", stale = "1h", tags = ["posts", author(result.author)], cache = caller.cache)]
async fn kept(caller: Caller) -> Result<Post, Failed> {
    join(&caller).await
}

#[cacheable(key = "byline:<caller.id>", ttl = "1h", cache = caller.cache)]
async fn byline(caller: Caller) -> Result<Post, Failed> {
    post(caller).await
}

#[cacheable(key = "over-kept:<caller.id>", ttl = "1h", cache = caller.cache)]
async fn over_kept(caller: Caller) -> Result<Post, Failed> {
    kept(caller).await
}

#[cacheable(key = "feed:<count>", ttl = "1h", tags = [result.iter().map(|post| author(post.author))], cache = caller.cache, skip(caller))]
async fn feed(caller: Caller, count: u64) -> Vec<Post> {
    join_all(&caller, &Vec::from_iter(1..=count))
}

#[cache_evict(tag = "author:<caller.id>", cache = caller.cache)]
async fn rename(caller: Caller) -> Answer {
    caller.update().await
}

type Reader = fn(Caller) -> BoxFuture<'static, Result<Post, Failed>>;

/// Each with a row of its own.
fn readers() -> impl Iterator<Item = (u64, Reader)> {
    let readers: [Reader; 5] = [
        |caller| post(caller).boxed(),
        |caller| copied(caller).boxed(),
        |caller| kept(caller).boxed(),
        |caller| byline(caller).boxed(),
        |caller| over_kept(caller).boxed(),
    ];
    (1..).zip(readers)
}

fn version(post: Result<Post, Failed>) -> u64 {
    post.unwrap().version
}

on_each_store!(every_backend: a_list_follows_each_of_its_rows);
on_each_store!(
    subscribed:
    every_kind_of_reader_hits_until_the_tag_is_evicted,
    a_write_while_the_body_runs_wins,
    a_writer_that_never_ends_is_followed,
);
on_each_store!(
    a_caller_that_arrives_after_the_write_does_not_share_the_load,
    each_row_of_a_batch_has_its_own,
    a_put_has_them_too,
);

async fn every_kind_of_reader_hits_until_the_tag_is_evicted(site: Site) {
    for (id, read) in readers() {
        let near = || site.near().on_row(id);
        assert_eq!(version(read(near()).await), 1);
        rename(site.near().on_row(99)).await.unwrap();
        assert_eq!(version(read(near().must_not_load()).await), 1);
        rename(near()).await.unwrap();
        assert_eq!(version(read(near()).await), 2, "reader {id}");
    }
    assert_eq!(site.near().cache.stats().errors, 0);
}

async fn a_write_while_the_body_runs_wins(site: Site) {
    for (id, read) in readers() {
        let slow = site.near().on_row(id).park(read).await;
        rename(site.far().on_row(id)).await.unwrap();
        assert_eq!(version(slow.finish().await), 1);
        assert_eq!(
            version(read(site.near().on_row(id)).await),
            2,
            "reader {id}"
        );
    }
}

async fn a_writer_that_never_ends_is_followed(site: Site) {
    let site = site.configured(|cache| cache.lease(Duration::from_millis(300)));
    let follow = async |(id, read): (u64, Reader)| {
        let writer = site.far().on_row(id).park_early(rename).await;
        assert_eq!(version(read(site.near().on_row(id)).await), 1);
        writer.run_query().await;
        eventually("the old value is gone", async || {
            version(read(site.near().on_row(id)).await) == 2
        })
        .await;
    };
    futures_util::future::join_all(readers().map(follow)).await;
}

async fn a_caller_that_arrives_after_the_write_does_not_share_the_load(site: Site) {
    let slow = site.near().park(post).await;
    rename(site.far()).await.unwrap();
    let late = [site.near().queue(post).await, site.far().queue(post).await];
    assert_eq!(version(slow.finish().await), 1);
    for caller in late {
        assert_eq!(version(caller.await.unwrap()), 2);
    }
}

async fn a_list_follows_each_of_its_rows(site: Site) {
    for (renamed, sum) in [(1, 1000), (1000, 1001), (1001, 1002), (0, 1002)] {
        let posts = feed(site.near(), 1000).await;
        assert_eq!(posts.iter().map(|post| post.version).sum::<u64>(), sum);
        rename(site.far().on_row(renamed)).await.unwrap();
    }
    assert_eq!(site.loads(), 3);
}

async fn each_row_of_a_batch_has_its_own(site: Site) {
    #[cacheable(key = "post:<id>", ttl = "1h", batch(id in ids, by = |post| post.author), tags = ["author:<result.author>"], cache = caller.cache, skip(caller))]
    async fn posts(caller: Caller, ids: &[u64]) -> Vec<Post> {
        join_all(&caller, ids)
    }

    /// Each thread has the posts 10 × its id and the next.
    #[cacheable(key = "thread:<id>", ttl = "1h", batch(id in ids, group_by = |post| post.author / 10), tags = ["author:<result.author>"], cache = caller.cache, skip(caller))]
    async fn threads(caller: Caller, ids: &[u64]) -> Vec<Post> {
        join_all(
            &caller,
            &Vec::from_iter(ids.iter().flat_map(|id| [10 * id, 10 * id + 1])),
        )
    }

    for renamed in [2, 21, 0] {
        posts(site.near(), &[1, 2, 3]).await;
        threads(site.near(), &[1, 2]).await;
        rename(site.far().on_row(renamed)).await.unwrap();
    }
    assert_eq!(site.table.selects()[2..], [vec![2], vec![20, 21]]);
}

async fn a_put_has_them_too(site: Site) {
    #[cache_put(key = "post:<caller.id>", ttl = "1h", tags = ["author:<result.author>"], cache = caller.cache)]
    async fn edit(caller: Caller) -> Result<Post, Failed> {
        join(&caller).await
    }

    edit(site.far()).await.unwrap();
    assert_eq!(version(post(site.near().must_not_load()).await), 1);
    rename(site.far()).await.unwrap();
    assert_eq!(version(post(site.near()).await), 2);

    let slow = site.near().park(edit).await;
    rename(site.far()).await.unwrap();
    assert_eq!(version(slow.finish().await), 2);
    assert_eq!(version(post(site.near()).await), 3);

    // No eviction of the author would reach this entry.
    let untagged = Post {
        author: 1,
        version: 0,
    };
    site.far()
        .cache
        .put(key!("post:1"), &untagged, Policy::ttl(HOUR))
        .await;
    assert_eq!(version(post(site.near()).await), 3);
}

#[tokio::test]
async fn a_template_may_mix_arguments_with_the_result_and_an_absence_has_only_the_others() {
    #[cacheable(key = "member:<org>:<id>", ttl = "1h", tags = ["org:<org>", "team:<org>:<result>"], cache = cache)]
    async fn team_of(cache: &Cache, org: String, id: u64) -> Option<u64> {
        drop(org);
        id.checked_sub(1)
    }

    let cache = Cache::memory();
    for (id, expected) in [(0, &["org:a"][..]), (8, &["org:a", "team:a:7"])] {
        team_of(&cache, "a".into(), id).await;
        let entry = cache
            .inspect(key!("member:a:<id>"))
            .await
            .unwrap()
            .entry
            .unwrap();
        assert_eq!(
            Vec::from_iter(entry.tags.iter().map(|tag| tag.key.to_string())),
            expected
        );
    }
}

#[tokio::test]
async fn a_field_that_is_not_stored_can_give_one() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Anonymous {
        #[serde(skip)]
        author: u64,
    }

    #[cacheable(key = "anonymous", ttl = "1h", lossy = true, tags = ["author:<result.author>"], cache = cache)]
    async fn anonymous(cache: &Cache) -> Anonymous {
        Anonymous { author: 7 }
    }

    let cache = Cache::memory();
    for evicted in [8, 7, 8] {
        anonymous(&cache).await;
        cache.evict_tag(author(evicted)).await;
    }
    assert_eq!(cache.stats().loads, 2);
}

#[tokio::test]
async fn past_the_limit_a_value_is_returned_uncached_with_one_message() {
    let (site, logs) = (Site::redis(), Logs::capture());
    for count in [10_000, 10_000, 10_001, 10_001] {
        assert_eq!(feed(site.near(), count).await.len() as u64, count);
    }
    assert_eq!((site.loads(), site.near().cache.stats().errors), (3, 2));
    assert_eq!(logs.warnings("more than 10000 tags").len(), 1);
}

#[tokio::test]
async fn in_an_outage_a_kept_value_follows_this_processs_writes() {
    let site =
        Site::at(&test_harness::unreachable_url()).configured(|cache| cache.outage_ttl(HOUR));
    for caller in [site.near(), site.near().must_not_load()] {
        assert_eq!(version(post(caller).await), 1);
    }
    rename(site.near()).await.unwrap();
    assert_eq!(version(post(site.near()).await), 2);
}

#[tokio::test]
async fn the_local_copy_of_a_reader_that_lacks_the_tag_is_not_used() {
    #[cacheable(key = key!("both:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
    async fn untagged(caller: Caller) -> Result<Post, Failed> {
        join(&caller).await
    }
    #[cacheable(key = key!("both:<caller.id>"), ttl = "1h", local = true, tags = [author(result.author)], cache = caller.cache)]
    async fn tagged(caller: Caller) -> Result<Post, Failed> {
        join(&caller).await
    }

    let site = Site::redis();
    assert_eq!(untagged(site.near()).await.unwrap().version, 1);
    rename(site.near()).await.unwrap();
    assert_eq!(tagged(site.near()).await.unwrap().version, 2);
}
