use std::time::Duration;

use cacheable_runtime::{
    Cache, Change, EntryState, ErrorKind, Key, Policy, Tuning, in_transaction, key,
};
use test_harness::{
    Failure, HOUR, Site, on_each_store, put, read, read_tagged, unreachable_url, write_by_tag,
};
use test_support::{Server, soon};

on_each_store!(inspecting_shows_an_entry_its_tags_and_its_lock);
on_each_store!(subscribed: a_watch_sees_each_change_once, a_scan_finds_entries_and_running_loads);

async fn inspecting_shows_an_entry_its_tags_and_its_lock(site: Site) {
    let inspect = async || site.far().cache.inspect(site.far().key()).await.unwrap();
    let first = site.near().park_to_fail(Failure::Error, read).await;
    let second = site
        .near()
        .queue(async |caller| caller.park(read_tagged).await)
        .await;
    first.fail().await;
    let second = second.await.unwrap();
    let found = inspect().await;
    let lock = found.lock.unwrap();
    assert_eq!(
        (found.state, lock.failures, lock.holder.is_some()),
        (EntryState::Absent, 1, site.can_subscribe())
    );

    second.finish().await.unwrap();
    let found = inspect().await;
    assert!(
        found.state == EntryState::Fresh && found.lock.is_none() && found.life > Some(HOUR / 2)
    );
    assert_eq!(found.entry.unwrap().payload(), Some(&[1][..]));

    write_by_tag(site.near()).await.unwrap();
    let found = inspect().await;
    let tag = &found.entry.unwrap().tags[0];
    assert_eq!(
        (found.state, &tag.key, tag.is_valid),
        (EntryState::Outdated, &key!("rows"), false)
    );
}

async fn a_watch_sees_each_change_once(site: Site) {
    let mut watch = site.near().cache.watch().await.unwrap();
    put(site.near()).await.unwrap();
    assert_eq!(watch.next().await, Change::Key(key!("row:1")));
    write_by_tag(site.far()).await.unwrap();
    assert_eq!(watch.next().await, Change::Tag(key!("rows")));
}

async fn a_scan_finds_entries_and_running_loads(site: Site) {
    read_tagged(site.near()).await.unwrap();
    let _load = site.near().on_row(2).park(read).await;
    let (cache, mut found) = (site.far().cache, Vec::new());
    cache.put(key!("other"), &1, Policy::ttl(HOUR)).await;
    let mut scan = cache.scan("row");
    while let Some(keys) = scan.next().await.unwrap() {
        found.extend(keys);
    }
    assert_eq!(
        (found, scan.progress()),
        (vec![key!("row:2"), key!("row:1")], 1.0)
    );
}

#[tokio::test]
async fn a_watch_tells_of_a_gap_and_goes_on() {
    let (site, net) = Site::proxied();
    let mut watch = site.near().cache.watch().await.unwrap();
    net.proxy.cut_subscriptions();
    assert_eq!(soon("the gap is told", watch.next()).await, Change::Gap);
    test_support::eventually("it subscribes again", async || {
        put(site.far()).await.unwrap();
        futures_util::FutureExt::now_or_never(watch.next()).is_some()
    })
    .await;
}

#[tokio::test]
async fn a_watch_that_could_not_start_does_once_redis_is_back() {
    let (site, net) = Site::proxied();
    let cache = site.near().cache;
    net.proxy.refuse();
    assert!(cache.watch().await.is_err());
    net.proxy.resume();
    // Calls in quick succession could keep the subscription wanted between them.
    let mut calls = tokio::time::interval(Duration::from_secs(1));
    calls.reset();
    for _ in 0..5 {
        calls.tick().await;
        if cache.watch().await.is_ok() {
            return;
        }
    }
    panic!("the old failure is still given");
}

#[test]
fn a_rendered_key_parses_to_itself() {
    let (odd, long) = ("a:b {c}\n%", "x".repeat(600));
    for key in [key!("user:<odd>"), key!("two words:<long>")] {
        assert_eq!(format!(" {key}\r\n").parse::<Key>().unwrap(), key);
    }
    assert_eq!(
        format!("user:{long}").parse::<Key>().unwrap(),
        key!("user:<long>")
    );
    for text in ["", " ", "{user:1}:lock", "a\nb", "a\u{1b}"] {
        assert_eq!(
            text.parse::<Key>().unwrap_err().kind(),
            ErrorKind::InvalidKey,
            "{text:?}"
        );
    }
}

#[tokio::test]
async fn connections_are_named_after_their_process() {
    let server = Server::start();
    let near = Site::at(&server.url()).near();
    near.stay_subscribed().await;
    read(near.clone()).await.unwrap();
    let clients: String = server.query(&["CLIENT", "LIST"]);
    let mut ours = clients
        .lines()
        .filter(|client| !client.contains("cmd=client"));
    assert!(
        ours.clone().count() >= 2
            && ours.all(|client| client.contains(&format!(":{}:", std::process::id()))),
        "{clients}"
    );
}

#[tokio::test]
async fn try_put_says_why_it_did_not_store() {
    let server = Server::start();
    let cache = Cache::builder()
        .url(server.url())
        .max_value_size(10)
        .build()
        .unwrap();
    let (hour, never) = (Policy::ttl(HOUR), Policy::ttl(Duration::ZERO));
    let refusal = async |cache: &Cache, key: Key, value: &str, policy: &Policy| {
        let error = cache
            .try_put(key, &value.to_owned(), policy.clone())
            .await
            .unwrap_err();
        format!("{error:?}")
    };
    server.set("theirs", "x");
    server.set("{their-tag}:tag", "x");
    cache.tune("off", Tuning::default().enabled(false));
    cache.try_put(key!("a"), &1, hour.clone()).await.unwrap();
    assert_eq!(cache.get(key!("a")).await.unwrap(), Some(1));

    let down = Cache::builder().url(unreachable_url()).build().unwrap();
    for (error, kind, cause) in [
        (
            refusal(&cache, key!("a"), "more than ten bytes", &hour).await,
            "NotStored",
            "max_value_size",
        ),
        (
            refusal(&cache, key!("a"), "", &never).await,
            "NotStored",
            "`ttl` is zero",
        ),
        (
            refusal(&cache, key!("off"), "", &hour).await,
            "NotStored",
            "switched off",
        ),
        (
            in_transaction(refusal(&cache, key!("a"), "", &hour)).await,
            "NotStored",
            "in_transaction",
        ),
        (
            refusal(&Cache::disabled(), key!("a"), "", &hour).await,
            "NotStored",
            "disabled",
        ),
        (
            refusal(&cache, key!("theirs"), "", &hour).await,
            "Refused",
            "did not write",
        ),
        (
            refusal(&cache, key!("a"), "", &hour.clone().tag(key!("their-tag"))).await,
            "Refused",
            "did not write",
        ),
        (
            refusal(&down, key!("a"), "", &hour).await,
            "Unavailable",
            "cannot reach",
        ),
    ] {
        assert!(error.starts_with(kind) && error.contains(cause), "{error}");
    }
    assert_eq!(cache.get::<u8>(key!("a")).await.unwrap(), None);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(refusal(&cache, key!("a"), "", &hour).await.contains("OOM"));
}

#[tokio::test]
async fn a_scan_fails_if_its_server_restarts() {
    let server = test_support::Server::start();
    let cache = test_harness::cache_at(&server.url());
    let mut scan = cache.scan("row:");
    scan.next().await.unwrap();
    server.restart();
    let error = loop {
        match scan.next().await {
            Ok(keys) => assert!(keys.is_some(), "it has ended in success"),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("run it again"), "{error}");
}
