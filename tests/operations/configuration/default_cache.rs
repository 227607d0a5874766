//! Which cache a function uses when it names none.
//!
//! The default belongs to a whole process, so most of these run in a child.

use cacheable_runtime::{Cache, ErrorKind, cacheable};
use test_harness::cache_at;
use test_support::{Child, Logs, Server, child, eventually};
use tracing::Level;

#[cacheable(key = "greeting", ttl = 300, skip(loaded))]
async fn greeting(loaded: &str) -> String {
    loaded.to_owned()
}

async fn is_cached() -> bool {
    greeting("first").await;
    greeting("second").await == "first"
}

#[track_caller]
fn only_warning(logs: &Logs) -> String {
    let mut lines = logs.all();
    lines.retain(|line| line.level <= Level::WARN);
    assert_eq!(lines.len(), 1, "{lines:#?}");
    lines.remove(0).text
}

#[tokio::test]
async fn with_no_url_the_default_is_embedded_and_says_so_once() {
    child::isolated(&[], async || {
        let logs = Logs::capture();
        assert!(is_cached().await);
        assert!(only_warning(&logs).contains("CACHEABLE_URL"));
    })
    .await;
}

#[tokio::test]
async fn with_a_bad_url_the_default_caches_nothing_and_says_why_once() {
    child::isolated(
        &[("CACHEABLE_URL", "redis://:hunter2@127.0.0.1:port/")],
        async || {
            let logs = Logs::capture();
            assert!(!is_cached().await);
            let warning = only_warning(&logs);
            assert!(
                warning.contains("port") && !warning.contains("hunter2"),
                "{warning}"
            );
            assert_eq!(Cache::from_env().unwrap_err().kind(), ErrorKind::Config);
        },
    )
    .await;
}

#[tokio::test]
async fn the_default_follows_the_variables() {
    if child::is_child() {
        // The default timeout is short for a busy machine, so a call may go uncached.
        return eventually("a call hits", is_cached).await;
    }
    let server = Server::start();
    let url = format!(" {}\r\n", server.url());
    Child::spawn(&[("CACHEABLE_URL", &url), ("CACHEABLE_NAMESPACE", "shop\r")])
        .finish()
        .await;
    assert_eq!(server.keys(), ["shop:greeting"]);
}

#[tokio::test]
async fn the_installed_cache_is_the_default_and_stays_so() {
    child::isolated(&[("CACHEABLE_URL", "none://")], async || {
        let (logs, cache) = (Logs::capture(), Cache::memory());
        cache.install().unwrap();
        let second = Cache::disabled().install();

        assert_eq!(second.unwrap_err().kind(), ErrorKind::AlreadyInstalled);
        assert!(tokio::spawn(is_cached()).await.unwrap());
        assert_eq!((cache.stats().hits, Cache::current().stats().hits), (1, 1));
        assert!(logs.warnings("").is_empty());
    })
    .await;
}

#[tokio::test]
async fn installing_fails_once_the_default_is_in_use() {
    child::isolated(&[], async || {
        greeting("early").await;
        assert_eq!(
            Cache::memory().install().unwrap_err().kind(),
            ErrorKind::AlreadyInstalled
        );
    })
    .await;
}

#[tokio::test]
async fn a_scope_overrides_the_installed_cache_but_not_in_spawned_tasks() {
    child::isolated(&[], async || {
        let scoped = Cache::memory();
        assert_eq!(scoped.scope(greeting("scoped")).await, "scoped");
        Cache::memory()
            .install()
            .expect("a scope does not use the default");
        assert_eq!(greeting("installed").await, "installed");

        assert_eq!(scoped.scope(greeting("again")).await, "scoped");
        let spawned = scoped.scope(async { tokio::spawn(greeting("again")).await });
        assert_eq!(spawned.await.unwrap(), "installed");
    })
    .await;
}

#[tokio::test]
async fn the_innermost_scope_wins() {
    let server = Server::start();
    let (outer, inner) = (cache_at(&server.url()), Cache::memory());
    let answers = outer.scope(async {
        [
            greeting("outer").await,
            inner.scope(greeting("inner")).await,
            greeting("again").await,
        ]
    });

    assert_eq!(answers.await, ["outer", "inner", "outer"]);
    assert_eq!(server.keys(), ["greeting"]);
}

#[tokio::test]
async fn a_disabled_cache_runs_every_body() {
    for cache in [
        Cache::disabled(),
        Cache::builder().url("none://").build().unwrap(),
    ] {
        assert!(!cache.scope(is_cached()).await);
        cache.ping().await.unwrap();
    }
}
