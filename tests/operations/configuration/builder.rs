//! URLs, namespaces and limits: good ones as people type them, and bad ones.

use std::error::Error as _;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::{Cache, CacheBuilder, Error, ErrorKind, key};
use test_harness::{Caller, Network, Site, patient, read};
use test_support::{Logs, Server, free_port};

const PASSWORD: &str = "hunter2";

/// Everything that a user could print of an error.
fn printed(error: &Error) -> String {
    let causes = iter::successors(error.source(), |&cause| cause.source());
    let causes: String = causes.map(|cause| format!(" {cause} {cause:?}")).collect();
    format!("{error} {error:?}{causes}")
}

#[track_caller]
fn assert_refused(builder: CacheBuilder, cause: &str) {
    let settings = format!("{builder:?}");
    let error = builder.build().expect_err(cause);
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(
        error.to_string().contains(cause),
        "{error:?} does not mention {cause:?}"
    );
    assert!(!printed(&error).contains(PASSWORD), "{error:?}");
    assert!(!settings.contains(PASSWORD), "{settings}");
}

fn caller_of(builder: CacheBuilder) -> Caller {
    Caller::new(builder.build().unwrap(), Arc::default())
}

async fn assert_stores_as(builder: CacheBuilder, server: &Server, key: &str) {
    let caller = caller_of(builder);
    assert_eq!(read(caller.clone()).await, Ok(1));
    assert_eq!(server.keys(), [key], "{:?}", caller.cache);
    server.run(&["DEL", key]);
}

#[test]
fn a_bad_url_names_its_cause_and_hides_its_password() {
    for (url, cause) in [
        ("", "URL"),
        ("127.0.0.1:6379", "redis://"),
        ("localhost:6379", "redis://host:port"),
        (
            "shop.redis.example:6380,password=hunter2=,ssl=True,abortConnect=False",
            "rediss://:password@host:port",
        ),
        (
            "rediss://shop.redis.example:6380,password=hunter2=,ssl=True",
            "rediss://:password@host:port",
        ),
        (
            "redis+cluster://shop.redis.example:6379,Password=hunter2=",
            "rediss://:password@host:port",
        ),
        (
            "redis://app:hunter2@localhost/1?db=2",
            "different databases",
        ),
        (
            "redis://app:hunter2@localhost/?ssl_cert_reqs=hunter2",
            "`required` or `none`",
        ),
        ("app:hunter2@localhost", "redis://"),
        ("hunter2:x@localhost", "redis://"),
        ("http://app:hunter2@localhost/", "redis://"),
        ("redis://", "host"),
        ("redis://app:hunter2@/", "host"),
        ("redis://app:hunter2@localhost:port/", "port"),
        ("redis://app:hunter2@localhost:65536/", "port"),
        ("redis://app:hunter2@localhost/first", "database"),
        ("redis://app:hunter2@localhost/-1", "database"),
        (
            "redis://app:hunter2@localhost/?pasword=hunter2",
            "unknown parameter",
        ),
        ("redis+unix://?pass=hunter2", "path"),
    ] {
        assert_refused(Cache::builder().url(url), cause);
    }
}

/// Each of these characters ends the authority, which leaves part of the password in another field.
#[test]
fn a_password_that_needed_escaping_is_not_echoed() {
    for password in [
        "hunter2/x",
        "x/hunter2",
        "1/hunter2",
        "1?hunter2",
        "1#hunter2",
        "x@hunter2/",
    ] {
        let url = format!("redis://app:{password}@localhost/");
        assert_refused(Cache::builder().url(&url), "%2F");
    }
}

#[test]
fn a_url_for_a_missing_feature_names_the_feature() {
    for (url, feature, enabled) in [
        ("rediss://localhost/", "tls", cfg!(feature = "tls")),
        (
            "redis+cluster://localhost:1,localhost:2",
            "cluster",
            cfg!(feature = "cluster"),
        ),
        (
            "redis+sentinel://localhost:1/main",
            "sentinel",
            cfg!(feature = "sentinel"),
        ),
    ] {
        if enabled {
            Cache::builder().url(url).build().unwrap();
        } else {
            assert_refused(Cache::builder().url(url), feature);
        }
    }
}

#[test]
fn a_bad_namespace_or_limit_is_named() {
    for namespace in [
        "{shop}",
        "sh}op",
        "my shop",
        "sh\nop",
        " ",
        "''",
        "shop-$STAGE",
    ] {
        assert_refused(Cache::builder().namespace(namespace), "namespace");
    }
    assert_refused(Cache::builder().timeout(Duration::ZERO), "timeout");
    assert_refused(
        Cache::builder().connect_timeout(Duration::ZERO),
        "connect_timeout",
    );
    assert_refused(Cache::builder().lease(Duration::ZERO), "lease");
    assert_refused(
        Cache::builder().takeover_after(Duration::ZERO),
        "takeover_after",
    );
}

#[tokio::test]
async fn the_largest_limits_mean_no_limit() {
    let server = Server::start();
    for url in ["memory://", &server.url()] {
        let builder = Cache::builder()
            .url(url)
            .memory_limit(usize::MAX)
            .max_value_size(usize::MAX);
        let builder = builder
            .timeout(Duration::MAX)
            .connect_timeout(Duration::MAX)
            .lease(Duration::MAX)
            .takeover_after(Duration::MAX);
        let caller = caller_of(builder);
        assert_eq!(read(caller.clone()).await, Ok(1));
        assert_eq!(read(caller.must_not_load()).await, Ok(1));
    }
}

#[tokio::test]
async fn a_url_works_as_people_type_it() {
    let server = Server::start();
    let port = server.port();
    for url in [
        format!("redis://127.0.0.1:{port}"),
        format!("redis://127.0.0.1:{port}/0"),
        format!("redis://127.0.0.1:{port}/0/"),
        format!("redis://localhost:{port}/"),
        format!("REDIS://LOCALHOST:{port}/"),
        format!("  redis://127.0.0.1:{port}/\r\n"),
        format!("\u{a0}redis://127.0.0.1:{port}/\u{a0}"),
        format!("\u{feff}redis://127.0.0.1:{port}/"),
        format!("\"redis://127.0.0.1:{port}/\""),
        format!("'redis://127.0.0.1:{port}/'"),
    ] {
        assert_stores_as(patient(&url), &server, "row:1").await;
    }
}

#[tokio::test]
async fn a_password_works_as_people_type_it() {
    let server = Server::with_args(["--requirepass", "p@ss:w+rd=é"]);
    for credentials in [
        ":p%40ss%3Aw%2Brd%3D%C3%A9",
        ":p@ss:w+rd=é",
        "default:p%40ss:w+rd=é",
    ] {
        let url = format!("redis://{credentials}@{}/", server.address());
        assert_stores_as(patient(&url), &server, "row:1").await;
    }
}

#[tokio::test]
async fn a_plus_in_a_parameter_is_not_a_space() {
    let server = Server::with_args(["--requirepass", "c2+cmV0==", "--unixsocket", "redis.sock"]);
    let url = format!(
        "redis+unix://{}/redis.sock?pass=c2+cmV0==",
        server.dir().display()
    );
    assert_stores_as(patient(&url), &server, "row:1").await;
}

#[tokio::test]
async fn a_namespace_works_as_people_type_it() {
    let server = Server::start();
    for (namespace, key) in [
        ("shop", "shop:row:1"),
        ("shop:", "shop:row:1"),
        (" shop\r\n", "shop:row:1"),
        ("\"shop\"", "shop:row:1"),
        ("Shop:eu-1", "Shop:eu-1:row:1"),
        ("商店", "商店:row:1"),
        ("", "row:1"),
    ] {
        assert_stores_as(patient(&server.url()).namespace(namespace), &server, key).await;
    }
}

#[tokio::test]
async fn namespaces_and_databases_keep_caches_apart() {
    let server = Server::start();
    let callers = [("0", "shop"), ("0", "blog"), ("1", "shop")].map(|(database, namespace)| {
        Site::at(&(server.url() + database))
            .in_namespace(namespace)
            .near()
    });
    for (version, caller) in (1..).zip(&callers) {
        // Each has its own table, and a version that tells its entry from the others.
        for _ in 1..version {
            caller.table.update(1);
        }
        assert_eq!(read(caller.clone()).await, Ok(version));
    }
    callers[0].cache.evict(key!("row:1")).await;
    for (version, caller) in (1..).zip(callers).skip(1) {
        assert_eq!(read(caller.must_not_load()).await, Ok(version));
    }
}

#[test]
fn building_needs_no_runtime_and_no_connection() {
    let net = Network::start();
    let _cache = Cache::builder().url(net.proxy.url()).build().unwrap();
    net.server.run(&["PING"]);
    assert_eq!(net.proxy.open_connections(), 0);
}

#[tokio::test]
async fn no_password_is_printed_or_logged() {
    let logs = Logs::capture();
    let strict = Server::with_args(["--requirepass", "another", "--unixsocket", "redis.sock"]);
    // Redis quotes the arguments of a command that it does not know.
    let chatty = Server::with_config("rename-command AUTH \"\"", [] as [&str; 0]);
    for url in [
        format!("redis://:{PASSWORD}@{}/", strict.address()),
        format!("redis://app:{PASSWORD}@{}/", strict.address()),
        format!("redis://app:{PASSWORD}@{}/", chatty.address()),
        format!("redis://app:{PASSWORD}@127.0.0.1:{}/", free_port()),
        format!(
            "redis+unix://{}/redis.sock?pass={PASSWORD}",
            strict.dir().display()
        ),
    ] {
        let builder = patient(&url);
        let settings = format!("{builder:?}");
        let caller = caller_of(builder);
        assert_eq!(read(caller.clone()).await, Ok(1));
        let error = caller.cache.ping().await.unwrap_err();

        assert_eq!(error.kind(), ErrorKind::Unavailable);
        let output = format!("{settings} {:?} {}", caller.cache, printed(&error));
        assert!(!output.contains(PASSWORD), "{output}");
    }
    assert!(
        !logs.warnings(&strict.address()).is_empty(),
        "the fault is logged"
    );
    assert!(
        logs.containing(PASSWORD).is_empty(),
        "{:#?}",
        logs.containing(PASSWORD)
    );
}

#[tokio::test]
async fn the_urls_of_other_clients() {
    let server = Server::with_args(["--unixsocket", "redis.sock"]);
    let (address, socket) = (
        server.address(),
        server.dir().join("redis.sock").display().to_string(),
    );
    for url in [
        format!("valkey://{address}"),
        format!("redis://{address}/0?protocol=resp3&family=0"),
        format!("redis://{address}?db=0&ssl_cert_reqs=required"),
        format!("redis://{address}/#insecure"),
        format!("unix://{socket}"),
        format!("unix:{socket}?protocol=3"),
        format!("valkey+unix://{socket}?db=0"),
        format!("redis+unix://localhost{socket}"),
    ] {
        assert_stores_as(Cache::builder().url(url), &server, "row:1").await;
    }
    read(caller_of(
        Cache::builder().url(format!("redis://{address}?db=2")),
    ))
    .await
    .unwrap();
    assert!(
        server
            .query::<String>(&["INFO", "keyspace"])
            .contains("db2:keys=1")
    );
}
