//! Environment variables that stop a service at start-up, and those that must not.

use cacheable_runtime::{Cache, ErrorKind};
use test_support::{Child, child};

const URL: (&str, &str) = ("CACHEABLE_URL", "memory://");

/// In the child: says how the getting-started page's two ways to build a cache end.
fn answer() {
    let with_env = Cache::builder().with_env();
    let built = with_env.and_then(|builder| builder.max_loads(18).build());
    for outcome in [built, Cache::from_env()] {
        child::send(outcome.map_or_else(
            |error| {
                assert_eq!(error.kind(), ErrorKind::Config);
                error.to_string()
            },
            |_| "started".to_owned(),
        ));
    }
}

async fn assert_start(variables: &[(&str, &str)], expected: &str) {
    let mut process = Child::spawn(variables);
    for _ in 0..2 {
        let outcome = process.receive().await;
        assert!(
            outcome.contains(expected) && !outcome.contains("hunter2"),
            "{variables:?}: {outcome}"
        );
    }
    process.finish().await;
}

#[tokio::test]
async fn a_missing_or_blank_url_is_an_error() {
    if child::is_child() {
        return answer();
    }
    assert_start(&[], "CACHEABLE_URL is not set").await;
    for blank in ["", " ", "\"\"", "' '\r"] {
        assert_start(&[("CACHEABLE_URL", blank)], "CACHEABLE_URL is not set").await;
    }
    let other = [("REDIS_URL", "redis://:hunter2@127.0.0.1:1/")];
    assert_start(&other, r#"CACHEABLE_URL="$REDIS_URL""#).await;
}

#[tokio::test]
async fn a_url_in_the_code_stands_in_for_the_variable() {
    child::isolated(&[], async || {
        let builder = Cache::builder().url("memory://").with_env().unwrap();
        builder.build().unwrap().ping().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_blank_namespace_or_list_of_keys_is_an_error() {
    if child::is_child() {
        return answer();
    }
    for name in ["CACHEABLE_NAMESPACE", "CACHEABLE_ENCRYPTION_KEYS"] {
        for blank in ["", " \r", "\"\"", "''", "\" \""] {
            assert_start(&[URL, (name, blank)], &format!("{name} is set, but blank")).await;
        }
    }
    assert_start(&[URL, ("CACHEABLE_NAMESPACE", ":")], "it is blank").await;
    assert_start(&[URL, ("CACHEABLE_VERIFY", "\"\"")], "started").await;
}

#[tokio::test]
async fn a_namespace_with_an_unexpanded_variable_is_an_error() {
    if child::is_child() {
        return answer();
    }
    for namespace in ["$STAGE", "shop-${STAGE}", "'shop:$(STAGE)'", "$_stage"] {
        assert_start(&[URL, ("CACHEABLE_NAMESPACE", namespace)], "not expanded").await;
    }
    assert_start(&[URL, ("CACHEABLE_NAMESPACE", "$5-shop$")], "started").await;
}

#[tokio::test]
async fn a_near_miss_of_a_variable_is_an_error() {
    if child::is_child() {
        return answer();
    }
    for (typed, meant) in [
        ("CACHEABLE_URI", "CACHEABLE_URL"),
        ("CACHABLE_URL", "CACHEABLE_URL"),
        ("cacheable_url", "CACHEABLE_URL"),
        ("CACHEABLE_NAME_SPACE", "CACHEABLE_NAMESPACE"),
        ("CACHEABLE_NAMESPACE ", "CACHEABLE_NAMESPACE"),
        ("CACHEABLE_VERFIY", "CACHEABLE_VERIFY"),
        ("CACHEABLE_ENCRYPTION_KEY", "CACHEABLE_ENCRYPTION_KEYS"),
        ("CACHABLE_ENCRYPTION_KEY", "CACHEABLE_ENCRYPTION_KEYS"),
    ] {
        let advice = format!("rename it to {meant}");
        assert_start(&[URL, (typed, "hunter2")], &advice).await;
    }
}

#[tokio::test]
async fn the_variables_of_an_orchestrator_are_left_alone() {
    let variables = [
        URL,
        ("CACHEABLE_PORT", "tcp://10.0.0.1:6379"),
        ("CACHEABLE_PORT_6379_TCP_ADDR", "10.0.0.1"),
        ("CACHEABLE_SERVICE_HOST", "10.0.0.1"),
        ("CACHEABLE_NAME", "/shop/cacheable"),
        ("CACHEABLE_VERSION", "7"),
        ("CACHEABLE_UID", "1000"),
        ("CACHE_URL", "locmem://"),
    ];
    if child::is_child() {
        return answer();
    }
    assert_start(&variables, "started").await;
}

#[tokio::test]
async fn the_limit_and_the_lease_are_read_as_people_write_them() {
    if child::is_child() {
        return child::send(
            Cache::from_env().map_or_else(|error| error.to_string(), |cache| format!("{cache:?}")),
        );
    }
    for (name, value, expected) in [
        ("CACHEABLE_MAX_LOADS", " \"18\"\r", "max_loads: Some(18)"),
        ("CACHEABLE_MAX_LOADS", "", "max_loads: None"),
        ("CACHEABLE_MAX_LOADS", "0", "write a whole number from 1"),
        ("CACHEABLE_MAX_LOADS", "many", "write a whole number from 1"),
        (
            "CACHEABLE_MAXLOADS",
            "18",
            "rename it to CACHEABLE_MAX_LOADS",
        ),
        ("CACHEABLE_LEASE", "5", "lease: 5s"),
        ("CACHEABLE_LEASE", "1.5", "lease: 1.5s"),
        ("CACHEABLE_LEASE", "' 500 MS '", "lease: 500ms"),
        ("CACHEABLE_LEASE", "0", "at least 1 ms"),
        ("CACHEABLE_LEASE", "soon", "such as 3 or 500ms"),
    ] {
        let mut process = Child::spawn(&[URL, (name, value)]);
        let outcome = process.receive().await;
        assert!(outcome.contains(expected), "{name}={value:?}: {outcome}");
        process.finish().await;
    }
}
