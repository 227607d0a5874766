//! An old value is gone within a lease of the write, whatever becomes of the writer. The simulation checks that bound
//! itself. Here the entries last an hour, so a test ends only if something has cut them short.

use std::time::Duration;

use cacheable_runtime::{Policy, cache_evict, cache_put, cacheable, in_transaction, key};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use test_harness::{
    Answer, Caller, HOUR, Site, on_each_store, put, read, read_tagged, write, write_by_tag,
};
use test_support::{Command, Server, eventually};

const LEASE: Duration = Duration::from_millis(300);

on_each_store!(
    every_backend:
    every_kind_of_reader_follows_a_writer_that_never_ends,
    every_kind_of_reader_hits_while_a_writer_runs,
);

on_each_store!(
    a_dropped_writers_commit_may_land_leases_later,
    a_load_that_outlasts_the_mark_is_brief_too,
    a_commit_just_after_the_eviction_wins,
    a_put_by_hand_after_an_eviction_is_brief,
    again_after_allows_for_a_longer_lag,
    a_transaction_keeps_its_marks_to_the_end,
    of_two_puts_keyed_by_their_result_the_older_never_stays,
    an_error_that_is_not_send_evicts_without_blocking,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", stale = "1h", tags = ["rows"], cache = caller.cache)]
async fn read_stale(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, tags = ["rows"], cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = "only", stale = "1h", tags = ["rows"], cache = caller.cache)]
async fn read_local_only(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = "page:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
async fn read_page(caller: Caller) -> Answer {
    read_tagged(caller).await
}

async fn read_in_batch(caller: Caller) -> Answer {
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids), tags = ["rows"], cache = caller.cache, skip(caller))]
    async fn batch(caller: &Caller, ids: &[u64]) -> Vec<(u64, u64)> {
        ids.iter().copied().zip(caller.table.select(ids)).collect()
    }
    Ok(batch(&caller, &[caller.id]).await[0].1)
}

type Call = fn(Caller) -> BoxFuture<'static, Answer>;

const WRITERS: [Call; 3] = [
    |caller| write(caller).boxed(),
    |caller| write_by_tag(caller).boxed(),
    |caller| put(caller).boxed(),
];

/// Each pair of a writer and a reader, in a namespace of its own.
fn pairs(site: &Site) -> Vec<(Site, Call, Call)> {
    let mut readers: Vec<Call> = vec![
        |caller| read_tagged(caller).boxed(),
        |caller| read_stale(caller).boxed(),
        |caller| read_local(caller).boxed(),
        |caller| read_page(caller).boxed(),
        |caller| read_in_batch(caller).boxed(),
    ];
    if site.can_subscribe() {
        readers.push(|caller| read_local_only(caller).boxed());
    }
    let pairs = WRITERS
        .into_iter()
        .flat_map(|writer| readers.iter().map(move |reader| (writer, *reader)));
    let with_site = |(number, (writer, reader))| {
        let mut site = site.in_namespace(&format!("{}-{number}", site.namespace));
        site.table = Default::default();
        (site, writer, reader)
    };
    pairs.enumerate().map(with_site).collect()
}

fn brief(site: &Site) -> Site {
    site.configured(|cache| cache.lease(LEASE))
}

async fn until_read(
    site: &Site,
    reader: impl Fn(Caller) -> BoxFuture<'static, Answer>,
    version: u64,
) {
    eventually("the old value is gone", async || {
        reader(site.far()).await == Ok(version)
    })
    .await;
}

async fn until_row_is(site: &Site, version: u64) {
    until_read(site, |caller| read(caller).boxed(), version).await;
}

/// The second update outdates a value that was loaded under the mark.
async fn every_kind_of_reader_follows_a_writer_that_never_ends(site: Site) {
    let test = async |(site, writer, reader): (Site, Call, Call)| {
        assert_eq!(reader(site.far()).await, Ok(1));
        let _hung = site.near().park(writer).await;
        until_read(&site, reader, 2).await;
        site.table.update(1);
        until_read(&site, reader, 3).await;
    };
    join_all(pairs(&brief(&site)).into_iter().map(test)).await;
}

/// The lease is shorter than the entries' lives, so they are cut, and longer than the test.
async fn every_kind_of_reader_hits_while_a_writer_runs(site: Site) {
    for (site, writer, reader) in pairs(&site.configured(|cache| cache.lease(HOUR / 4))) {
        assert_eq!(reader(site.far()).await, Ok(1));
        let running = site.near().park(writer).await;
        assert_eq!((reader(site.far()).await, site.loads()), (Ok(1), 1));
        assert_eq!(site.far().cache.stats().stale_hits, 0);
        running.finish().await.unwrap();
        until_read(&site, reader, 2).await;
    }
}

async fn a_dropped_writers_commit_may_land_leases_later(site: Site) {
    let site = brief(&site);
    site.near().park_early(write).await.cancel().await;
    site.near().cache.flush().await.unwrap();
    eventually("three entries have come and gone", async || {
        read(site.far()).await.is_ok() && site.loads() > 3
    })
    .await;
    site.table.update(1);
    until_row_is(&site, 2).await;
}

/// The load begins under the mark of an eviction whose commit is yet to come.
async fn a_load_that_outlasts_the_mark_is_brief_too(site: Site) {
    let site = site.configured(|cache| cache.lease(4 * LEASE));
    site.near()
        .cache
        .evict_all([key!("row:1"), key!("row:2")])
        .await;
    let load = site.far().park(read).await;
    site.table.update(1);
    let witness = site.far().on_row(2);
    read(witness.clone()).await.unwrap();
    eventually("the marks have ended", async || {
        witness.cached().await.is_none()
    })
    .await;
    assert_eq!(load.finish().await, Ok(1));
    until_row_is(&site, 2).await;
}

/// A replica that lags looks the same.
async fn a_commit_just_after_the_eviction_wins(site: Site) {
    let site = site.configured(|cache| cache.lease(4 * LEASE));
    site.near().cache.evict(key!("row:1")).await;
    site.near().cache.evict_tag(key!("rows")).await;
    let tagged = site.far().on_row(2);
    assert_eq!(
        [read(site.far()).await, read_tagged(tagged.clone()).await],
        [Ok(1), Ok(1)]
    );
    site.table.update(1);
    site.table.update(2);
    until_row_is(&site, 2).await;
    until_read(&site, |caller| read_tagged(caller.on_row(2)).boxed(), 2).await;
}

async fn a_put_by_hand_after_an_eviction_is_brief(site: Site) {
    let site = site.configured(|cache| cache.lease(4 * LEASE));
    write(site.near()).await.unwrap();
    site.far()
        .cache
        .put(key!("row:1"), &1_u64, Policy::ttl(HOUR))
        .await;
    until_row_is(&site, 2).await;
}

async fn again_after_allows_for_a_longer_lag(site: Site) {
    #[cache_evict(key = "row:1", again_after = "1h", cache = caller.cache)]
    async fn write_primary(caller: Caller) {}

    let site = brief(&site);
    write_primary(site.near()).await;
    eventually("three entries have come and gone", async || {
        read(site.far()).await.is_ok() && site.loads() > 3
    })
    .await;
    site.table.update(1);
    until_row_is(&site, 2).await;
}

async fn a_transaction_keeps_its_marks_to_the_end(site: Site) {
    let site = brief(&site);
    read(site.far()).await.unwrap();
    let _hung_after_its_commit = site
        .near()
        .park(|caller| {
            in_transaction(async move {
                caller.cache.evict(key!("row:1")).await;
                caller.update().await
            })
        })
        .await;
    until_row_is(&site, 2).await;
}

async fn of_two_puts_keyed_by_their_result_the_older_never_stays(site: Site) {
    #[cache_put(key = { let _ = result; key!("row:1") }, ttl = "1h", cache = caller.cache)]
    async fn save(caller: Caller) -> Answer {
        caller.update().await
    }

    let older = site.near().park(save).await;
    assert_eq!(
        (save(site.far()).await, site.far().cached().await),
        (Ok(3), Some(3))
    );
    assert_eq!(
        (older.finish().await, site.far().cached().await),
        (Ok(2), None)
    );

    // This time the newer one's mark has ended when the older one returns.
    let site = brief(&site.in_namespace(&format!("{}-brief", site.namespace)));
    let older = site.near().park(save).await;
    save(site.far()).await.unwrap();
    tokio::time::sleep(2 * LEASE).await;
    older.finish().await.unwrap();
    assert_eq!(read(site.far()).await, Ok(5));
}

async fn an_error_that_is_not_send_evicts_without_blocking(site: Site) {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    #[cache_put(key = "row:2", ttl = "1h", cache = caller.cache)]
    async fn fail(caller: Caller) -> Result<u64, Box<dyn std::error::Error>> {
        Err("the mail server is down".into())
    }

    for row in [1, 2] {
        read(site.far().on_row(row)).await.unwrap();
    }
    let writer = site.near();
    assert!(
        tokio::spawn(async { fail(writer).await.is_err() })
            .await
            .unwrap()
    );
    for row in [1, 2] {
        assert_eq!(site.near().on_row(row).cached().await, None);
        eventually("it is delivered", async || {
            site.far().on_row(row).cached().await.is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn a_call_with_such_an_error_returns_while_its_eviction_is_held_up() {
    #[cache_evict(key = "row:1", cache = caller.cache)]
    async fn fail(caller: Caller) -> Result<(), Box<dyn std::error::Error>> {
        Err("the mail server is down".into())
    }
    let (site, net) = Site::proxied();
    let eviction = net.proxy.hold_command("evict");
    assert!(fail(site.near()).await.is_err());
    eviction.reached().await;
}

#[tokio::test]
async fn a_put_stores_for_its_whole_ttl_unless_another_writer_overlaps_it() {
    let server = Server::start();
    let site = Site::at(&server.url()).configured(|cache| cache.lease(HOUR / 4));
    let is_whole = || server.query::<u64>(&["TTL", "row:1"]) > HOUR.as_secs() / 2;
    for _ in 0..2 {
        put(site.near()).await.unwrap();
        assert!(is_whole());
    }
    let other = site.far().park_early(write).await;
    assert!(!is_whole());
    assert_eq!(
        (put(site.near()).await, site.far().cached().await),
        (Ok(4), Some(4))
    );
    assert!(!is_whole());
    other.finish().await.unwrap();
}

#[tokio::test]
async fn a_write_is_two_round_trips_and_writers_share_their_marks_commands() {
    let (site, net) = Site::proxied();
    write(site.near()).await.unwrap();
    put(site.near()).await.unwrap();
    for writer in WRITERS {
        net.proxy.reset_counts();
        writer(site.near()).await.unwrap();
        assert_eq!(net.proxy.round_trips(), 2, "{:#?}", net.proxy.commands());
    }
    net.proxy.reset_counts();
    join_all((1..=64).map(|row| write(site.near().on_row(row)))).await;
    assert!(net.proxy.count(|command: &Command| command.is("mark")) <= 8);
}
