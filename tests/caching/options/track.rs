//! An entry follows the cached calls that its body has made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheable_runtime::{Cache, Policy, cache_put, cacheable, key};
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, Table, on_each_store, put_tagged, read, read_tagged, write,
    write_by_tag,
};
use test_support::eventually;

#[cacheable(key = key!("page:<caller.id>"), ttl = "1h", cache = caller.cache)]
pub(super) async fn page(caller: Caller) -> Answer {
    read_tagged(caller).await
}

#[cacheable(key = key!("page:<caller.id>"), ttl = "1h", track = false, cache = caller.cache)]
async fn untracked_page(caller: Caller) -> Answer {
    read_tagged(caller).await
}

#[cacheable(key = "site:<caller.id>", ttl = "1h", spawn = true, cache = caller.cache)]
async fn whole_site(caller: Caller) -> Answer {
    page(caller).await
}

#[cacheable(key = "front:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
async fn front(caller: Caller) -> Answer {
    page(caller).await
}

#[cacheable(key = "kept:<caller.id>", ttl = "1h", local = "only", cache = caller.cache)]
async fn kept(caller: Caller) -> Answer {
    Ok(kept_row(caller.clone()).await? + page(caller.on_row(2)).await?)
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = "only", cache = caller.cache)]
pub(super) async fn kept_row(caller: Caller) -> Answer {
    caller.select().await
}

/// Odd rows are absent until they are written.
#[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), cache = caller.cache, skip(caller))]
async fn rows(caller: Caller, ids: Vec<u64>) -> HashMap<u64, u64> {
    let rows = ids.iter().copied().zip(caller.table.select(&ids));
    rows.filter(|(id, version)| id % 2 == 0 || *version > 1)
        .collect()
}

#[cacheable(key = "sum:<count>", ttl = "1h", cache = caller.cache, skip(caller))]
pub(super) async fn sum(caller: Caller, count: u64) -> u64 {
    rows(caller, (0..count).collect()).await.values().sum()
}

pub(super) fn loads(caller: &Caller, template: &str) -> u64 {
    caller
        .cache
        .stats()
        .template(template)
        .map_or(0, |stats| stats.loads)
}

on_each_store!(
    every_kind_of_write_reaches_an_entry_three_deep,
    a_write_while_the_outer_body_runs_wins,
    a_batch_and_its_absences_are_parts,
    joined_spawned_and_hand_written_calls_are_parts,
    each_id_of_a_tracked_batch_follows_the_parts,
    an_untracked_entry_is_a_miss_and_an_untracked_reader_checks_the_parts,
    a_puts_entry_never_outlives_a_part,
    a_crowd_loads_once_after_a_part_comes_back_unchanged,
);
on_each_store!(subscribed: local_copies_follow_the_parts, a_part_that_another_caller_kept_here_counts_as_its_own);

async fn every_kind_of_write_reaches_an_entry_three_deep(site: Site) {
    assert_eq!(whole_site(site.near()).await, Ok(1));
    write(site.far()).await.unwrap();
    assert_eq!(whole_site(site.near()).await, Ok(2));
    write_by_tag(site.far()).await.unwrap();
    assert_eq!(whole_site(site.near()).await, Ok(3));
    put_tagged(site.far()).await.unwrap();
    assert_eq!(whole_site(site.near()).await, Ok(4));

    write(site.far().on_row(2)).await.unwrap();
    assert_eq!(whole_site(site.far().must_not_load()).await, Ok(4));
    assert_eq!(loads(&site.near(), "site:<caller.id>"), 4);
}

async fn a_write_while_the_outer_body_runs_wins(site: Site) {
    #[cacheable(key = "slow:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
    async fn slow_page(caller: Caller) -> Answer {
        let row = read(Caller::new(caller.cache.clone(), caller.table.clone())).await?;
        caller.query(|_| row).await
    }

    // After the part was read, with a caller that arrives later and waits for this load.
    let slow = site.near().park(slow_page).await;
    write(site.near()).await.unwrap();
    let late = site.far().queue(slow_page).await;
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(late.await.unwrap(), Ok(2));
    assert_eq!(slow_page(site.near()).await, Ok(2));

    // While the part itself is loaded.
    let slow = site.near().on_row(5).park(page).await;
    write(site.far().on_row(5)).await.unwrap();
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(page(site.near().on_row(5)).await, Ok(2));
    assert_eq!(
        site.near()
            .cache
            .stats()
            .template("page:<caller.id>")
            .unwrap()
            .errors,
        0
    );
}

async fn a_batch_and_its_absences_are_parts(site: Site) {
    assert_eq!(sum(site.near(), 1000).await, 500);
    assert_eq!(sum(site.near(), 1000).await, 500);
    write(site.far().on_row(998)).await.unwrap();
    assert_eq!(sum(site.near(), 1000).await, 501);
    write(site.far().on_row(7)).await.unwrap();
    assert_eq!(sum(site.near(), 1000).await, 503);
    assert_eq!(site.table.selects()[1..], [[998], [7]]);
    assert_eq!(loads(&site.near(), "sum:<count>"), 3);
}

async fn joined_spawned_and_hand_written_calls_are_parts(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", spawn = true, cache = caller.cache)]
    async fn spawned(caller: Caller) -> Answer {
        caller.select().await
    }

    let total = async |caller: Caller| {
        let load = || async {
            let third = caller.clone().on_row(3);
            let by_hand = caller
                .cache
                .get_or_load(third.key(), Policy::ttl(HOUR), || third.select());
            let (a, b, c) = tokio::try_join!(
                read(caller.clone()),
                spawned(caller.clone().on_row(2)),
                by_hand
            )?;
            Ok::<_, Failed>(a + b + c)
        };
        caller
            .cache
            .get_or_load(key!("total"), Policy::ttl(HOUR), load)
            .await
    };
    assert_eq!(total(site.near()).await, Ok(3));
    for row in 1..=3 {
        write(site.far().on_row(row)).await.unwrap();
        assert_eq!(total(site.near()).await, Ok(3 + row));
        assert_eq!(
            site.far().cache.get(key!("total")).await.unwrap(),
            Some(3 + row)
        );
    }
}

async fn each_id_of_a_tracked_batch_follows_the_parts(site: Site) {
    #[cacheable(key = "card:<id>", ttl = "1h", batch(id in ids), cache = caller.cache, skip(caller))]
    async fn cards(caller: Caller, ids: Vec<u64>) -> HashMap<u64, u64> {
        rows(caller, ids).await
    }

    assert_eq!(cards(site.near(), vec![1, 2]).await, [(2, 1)].into());
    assert_eq!(
        cards(site.near(), vec![1, 2, 4]).await,
        [(2, 1), (4, 1)].into()
    );
    write(site.far()).await.unwrap();
    assert_eq!(
        cards(site.near(), vec![1, 2, 4]).await,
        [(1, 2), (2, 1), (4, 1)].into()
    );
    assert_eq!(loads(&site.near(), "card:<id>"), 2 + 1 + 2);
}

async fn an_untracked_entry_is_a_miss_and_an_untracked_reader_checks_the_parts(site: Site) {
    #[cacheable(key = key!("page:<caller.id>"), ttl = "1h", track = true, cache = caller.cache)]
    async fn strict_page(caller: Caller) -> Answer {
        read_tagged(caller).await
    }

    assert_eq!(untracked_page(site.far()).await, Ok(1));
    write(site.far()).await.unwrap();
    assert_eq!(untracked_page(site.far()).await, Ok(1));
    assert_eq!(strict_page(site.near()).await, Ok(2));
    write(site.far()).await.unwrap();
    assert_eq!(untracked_page(site.far()).await, Ok(3));
}

async fn a_puts_entry_never_outlives_a_part(site: Site) {
    #[cache_put(key = "page:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn rebuild_page(caller: Caller) -> Answer {
        read_tagged(caller).await
    }

    // This process has not yet seen that a page has parts.
    assert_eq!(rebuild_page(site.far()).await, Ok(1));
    assert_eq!(page(site.near()).await, Ok(1));
    assert_eq!(loads(&site.near(), "page:<caller.id>"), 0);
    write(site.far()).await.unwrap();
    assert_eq!(page(site.near()).await, Ok(2));

    // Now it has, and takes no entry that may lack one.
    site.far()
        .cache
        .put(key!("page:1"), &2, Policy::ttl(HOUR))
        .await;
    write(site.far()).await.unwrap();
    assert_eq!(page(site.near()).await, Ok(3));
}

async fn a_crowd_loads_once_after_a_part_comes_back_unchanged(site: Site) {
    static BODIES: Mutex<Vec<Arc<Table>>> = Mutex::new(Vec::new());

    #[cacheable(key = "plain:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn plain_page(caller: Caller) -> Answer {
        BODIES.lock().unwrap().push(caller.table.clone());
        read(caller).await
    }

    plain_page(site.near()).await.unwrap();
    site.near().cache.evict(site.near().key()).await;
    let holder = site.near().park(plain_page).await;
    let waiters = site.far().queue_crowd(20, plain_page).await;
    assert_eq!(holder.finish().await, Ok(1));
    waiters.all_get(Ok(1)).await;
    assert_eq!(
        BODIES
            .lock()
            .unwrap()
            .iter()
            .filter(|table| Arc::ptr_eq(table, &site.table))
            .count(),
        2
    );
}

async fn local_copies_follow_the_parts(site: Site) {
    let local_hits = || site.near().cache.stats().local_hits;
    for expected in [(Ok(1), Ok(2)), (Ok(1), Ok(2))] {
        assert_eq!(
            (front(site.near()).await, kept(site.near()).await),
            expected
        );
    }
    assert_eq!(local_hits(), 2);

    write(site.near()).await.unwrap();
    assert_eq!(
        (front(site.near()).await, kept(site.near()).await),
        (Ok(2), Ok(3))
    );
    write_by_tag(site.far()).await.unwrap();
    eventually("the copy goes", async || front(site.near()).await == Ok(3)).await;
    write(site.far().on_row(2)).await.unwrap();
    eventually("the value goes", async || kept(site.near()).await == Ok(5)).await;
}

async fn a_part_that_another_caller_kept_here_counts_as_its_own(site: Site) {
    #[cacheable(key = key!("view:<n>"), ttl = "1h", local = "only", cache = caller.cache, skip(caller))]
    async fn view(caller: Caller, n: u8) -> Answer {
        kept_row(caller).await
    }

    #[cacheable(key = "shared", ttl = "1h", cache = caller.cache, skip(caller))]
    async fn shared(caller: Caller) -> Answer {
        kept_row(caller).await
    }

    // These came after the first load began, so they share a second.
    let first = site.near().park(kept_row).await;
    let leader = site.near().queue(|caller| view(caller, 1)).await;
    let follower = site.near().queue(|caller| view(caller, 2)).await;
    let in_the_store = site.near().queue(shared).await;
    assert_eq!(first.finish().await, Ok(1));
    for call in [leader, follower, in_the_store] {
        assert_eq!(call.await.unwrap(), Ok(1));
    }

    assert_eq!(view(site.near().must_not_load(), 2).await, Ok(1));
    let stats = site.near().cache.stats();
    assert_eq!(stats.errors, 0);
    assert_eq!(shared(site.far().must_not_load()).await, Ok(1));
    write(site.near()).await.unwrap();
    assert_eq!(shared(site.far()).await, Ok(2));
    assert_eq!(view(site.near(), 2).await, Ok(2));
}

#[tokio::test]
async fn a_hit_takes_one_more_command_and_no_part_values() {
    #[cacheable(key = "text:<id>", ttl = "1h", tags = ["texts"], cache = cache)]
    async fn text(cache: &Cache, id: u64) -> String {
        "x".repeat(50_000)
    }

    #[cacheable(key = "length", ttl = "1h", tags = ["lengths"], cache = cache)]
    async fn length(cache: &Cache) -> usize {
        futures_util::future::join_all((0..20).map(|id| text(cache, id)))
            .await
            .concat()
            .len()
    }

    let (site, net) = Site::proxied();
    let sent = || {
        let info: redis::InfoDict = net.server.query(&["INFO", "stats"]);
        info.get::<u64>("total_net_output_bytes").unwrap()
    };
    length(&site.far().cache).await;
    length(&site.near().cache).await;
    net.proxy.reset_counts();
    let before = sent();
    assert_eq!(length(&site.near().cache).await, 1_000_000);
    assert!(sent() - before < 10_000);
    assert_eq!(net.proxy.commands().len(), 2);
}

#[tokio::test]
async fn a_queued_eviction_of_a_part_is_seen_by_its_own_process() {
    let (site, net) = Site::proxied();
    assert_eq!(page(site.near()).await, Ok(1));
    let held = net.proxy.hold_command("evict");
    let writer = tokio::spawn(write(site.near()));
    held.reached().await;
    writer.abort();
    assert!(writer.await.is_err());
    assert_eq!(site.near().on_another_runtime(page).await, Ok(2));
}

#[tokio::test]
async fn a_refused_eviction_of_a_part_is_seen_by_its_own_process() {
    let (site, net) = Site::proxied();
    assert_eq!(page(site.near()).await, Ok(1));
    net.proxy
        .enforce(|command| command.is("evict").then_some("ERR not now"));
    write(site.near()).await.unwrap();
    assert_eq!(page(site.far().must_not_load()).await, Ok(1));
    assert_eq!(page(site.near()).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_fresh_no_longer_than_its_oldest_part() {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1m", jitter = 0, stale = "1h", cache = caller.cache)]
    async fn brief(caller: Caller) -> Answer {
        caller.select().await
    }

    #[cacheable(key = "long:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
    async fn long(caller: Caller) -> Answer {
        brief(caller).await
    }

    let site = Site::memory();
    brief(site.near()).await.unwrap();
    tokio::time::advance(Duration::from_secs(50)).await;
    long(site.near()).await.unwrap();
    site.table.update(1);
    tokio::time::advance(Duration::from_secs(9)).await;
    assert_eq!(long(site.near()).await, Ok(1));
    tokio::time::advance(Duration::from_secs(2)).await;
    assert_eq!(long(site.near()).await, Ok(2));
}
