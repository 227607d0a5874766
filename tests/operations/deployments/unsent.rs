//! Messages that a script cannot publish.

use cacheable_runtime::cacheable;
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Site, put, write};
use test_support::{Logs, Proxy, Server, eventually, rules};

#[cacheable(key = "row:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

async fn until_copied(reader: &Caller, version: u64) {
    eventually("a local copy hits", async || {
        let hits = reader.cache.stats().local_hits;
        assert_eq!(read_local(reader.clone()).await, Ok(version));
        reader.cache.stats().local_hits > hits
    })
    .await;
}

async fn until_version(reader: &Caller, version: u64) {
    eventually("the copy is gone", async || {
        read_local(reader.clone()).await == Ok(version)
    })
    .await;
}

#[tokio::test]
async fn they_go_as_commands_where_only_scripts_cannot_publish() {
    let server = Server::with_config(
        "user default on nopass ~* resetchannels &*cacheable:0 +@all",
        [""; 0],
    );
    let proxy = Proxy::start(&server);
    proxy.enforce(rules::scripts_in_one_slot);
    proxy.rewrite(rules::scripts_cannot_publish);
    let site = Site::new(&proxy.url(), &proxy.url());
    let rows = async |id| {
        let (reader, writer) = (site.near().on_row(id), site.far().on_row(id));
        until_copied(&reader, 1).await;
        write(writer.clone()).await.unwrap();
        until_version(&reader, 2).await;
        until_copied(&reader, 2).await;
        put(writer).await.unwrap();
        until_version(&reader, 3).await;
    };
    join_all((0..20).map(rows)).await;
    assert_eq!(
        (proxy.count("flag"), site.far().cache.stats().errors),
        (0, 0)
    );
}

#[tokio::test]
async fn no_process_trusts_its_copies_while_a_writer_cannot_publish() {
    let logs = Logs::capture();
    let server = Server::with_config("user mute on >secret ~* resetchannels +@all", [""; 0]);
    let site = Site::new(
        &server.url(),
        &server.url().replace("://", "://mute:secret@"),
    );
    until_copied(&site.near(), 1).await;
    write(site.far()).await.unwrap();
    until_version(&site.near(), 2).await;
    for version in 3..6 {
        assert_eq!(read_local(site.near()).await, Ok(version - 1));
        write(site.far()).await.unwrap();
    }
    let warnings = logs.warnings(&site.namespace);
    for words in [
        "this process cannot publish",
        "another process of this namespace cannot publish",
    ] {
        assert_eq!(
            warnings
                .iter()
                .filter(|line| line.text.contains(words))
                .count(),
            1,
            "{warnings:#?}"
        );
    }

    // As when the flag has expired.
    server.run(&["FLUSHALL"]);
    until_copied(&site.near(), 5).await;
}

#[tokio::test]
async fn an_eviction_whose_message_is_lost_on_its_way_is_sent_again() {
    let server = Server::with_config(
        "user default on nopass ~* resetchannels &*cacheable:0 +@all",
        [""; 0],
    );
    let proxy = Proxy::start(&server);
    proxy.rewrite(rules::scripts_cannot_publish);
    proxy.enforce(|command| {
        command
            .is("PUBLISH")
            .then_some("LOADING Redis is loading the dataset in memory")
    });
    let site = Site::new(&server.url(), &proxy.url());
    until_copied(&site.near(), 1).await;
    write(site.far()).await.unwrap();
    assert_eq!(site.far().cache.stats().queued_evictions, 1);
    proxy.enforce(|_| None);
    until_version(&site.near(), 2).await;
}

#[tokio::test]
async fn a_process_that_only_reads_raises_no_flag() {
    let server = Server::with_config("user mute on >secret ~* resetchannels +@all", [""; 0]);
    let site = Site::new(
        &server.url(),
        &server.url().replace("://", "://mute:secret@"),
    );
    let site = site.configured(|cache| cache.lease(std::time::Duration::from_millis(300)));
    let holder = site.far().park(read_local).await;
    let waiter = tokio::spawn(read_local(site.near()));
    eventually("it waits", async || site.near().cache.stats().waits == 1).await;
    assert_eq!(
        [holder.finish().await, waiter.await.unwrap()],
        [Ok(1), Ok(1)]
    );
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*unsent*"]), [""; 0]);
}
