//! The `metrics` feature, as Prometheus scrapes it. The recorder is the whole process's, so each
//! test has a template of its own.

use std::sync::LazyLock;
use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, cacheable, key};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use test_harness::cache_at;
use test_support::{Gate, Server, eventually};

static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

/// The counters of one template that are not zero, sorted, and without that label.
fn counters(template: &str) -> Vec<String> {
    let label = format!("template=\"{template}\"");
    let page = RECORDER.render();
    let wanted =
        |line: &&str| line.contains("_total{") && line.contains(&label) && !line.ends_with(" 0");
    let shorten = |line: &str| {
        line.replace(&label, "")
            .replace("{,", "{")
            .replace("{}", "")
    };
    let mut lines: Vec<_> = page.lines().filter(wanted).map(shorten).collect();
    lines.sort();
    lines
}

fn value(name: &str, template: &str) -> f64 {
    let series = format!("{name}{{template=\"{template}\"}} ");
    let page = RECORDER.render();
    let value = page.lines().find_map(|line| line.strip_prefix(&series));
    value
        .unwrap_or_else(|| panic!("no {series} in {page}"))
        .parse()
        .unwrap()
}

#[tokio::test]
async fn counters_are_labelled_by_template_and_never_by_key() {
    #[cacheable(key = "member:<name>", ttl = 300, tags = ["team:<name>"])]
    async fn member(name: &str) -> Option<usize> {
        name.find('a')
    }
    #[cache_evict(key = "member:<name>", tag = "team:<name>")]
    async fn change(name: &str) {}

    LazyLock::force(&RECORDER);
    let calls = async {
        for name in ["grace", "grace", "edsger", "edsger"] {
            member(name).await;
        }
        change("grace").await;
    };
    Cache::memory().scope(calls).await;

    let expected = [
        "cacheable_absent_hits_total 1",
        "cacheable_evictions_total 1",
        "cacheable_hits_total{source=\"shared\"} 2",
        "cacheable_loads_total 2",
        "cacheable_misses_total{reason=\"new\"} 2",
    ];
    assert_eq!(counters("member:<name>"), expected);
    assert_eq!(counters("team:<name>"), ["cacheable_evictions_total 1"]);
    assert_eq!(value("cacheable_errors_total", "member:<name>"), 0.0);
    let page = RECORDER.render();
    assert!(
        !page.contains("grace") && !page.contains("edsger"),
        "{page}"
    );
}

#[tokio::test]
async fn loads_and_waits_are_timed_in_seconds() {
    const HELD: Duration = Duration::from_millis(20);
    #[cacheable(key = "timed", ttl = 300, cache = cache)]
    async fn timed(cache: &Cache, gate: &Gate) -> usize {
        gate.pass().await
    }

    LazyLock::force(&RECORDER);
    let (cache, gate, started) = (Cache::memory(), Gate::new(), std::time::Instant::now());
    tokio::join!(timed(&cache, &gate), timed(&cache, &gate), async {
        gate.reached().await;
        eventually("a caller waits", async || cache.stats().waits == 1).await;
        tokio::time::sleep(HELD).await;
        gate.open();
    });

    let possible = HELD.as_secs_f64()..=started.elapsed().as_secs_f64();
    for histogram in [
        "cacheable_load_duration_seconds",
        "cacheable_wait_duration_seconds",
    ] {
        assert_eq!(
            value(&format!("{histogram}_count"), "timed"),
            1.0,
            "{histogram}"
        );
        let sum = value(&format!("{histogram}_sum"), "timed");
        assert!(possible.contains(&sum), "{histogram} is {sum}");
    }
    assert_eq!(value("cacheable_waits_total", "timed"), 1.0);
}

#[tokio::test]
async fn an_outage_can_be_alerted_on() {
    #[cache_evict(key = key!("unreachable"), cache = cache)]
    async fn change(cache: &Cache) {}

    LazyLock::force(&RECORDER);
    let redis = Server::start();
    let cache = cache_at(&redis.url());
    redis.kill();
    change(&cache).await;

    assert_eq!(
        value("cacheable_queued_evictions_total", "unreachable"),
        1.0
    );
    assert!(value("cacheable_errors_total", "unreachable") >= 1.0);
}

#[tokio::test]
async fn gauges_show_the_loads_in_flight_and_the_queue() {
    #[cacheable(key = "limited:<id>", ttl = 300, max_loads = 1, cache = cache)]
    async fn limited(cache: &Cache, gate: &Gate, id: u64) -> usize {
        gate.pass().await
    }

    LazyLock::force(&RECORDER);
    let (cache, gate) = (Cache::memory(), Gate::new());
    let values = |names: [&str; 2]| names.map(|name| value(name, "limited:<id>"));
    let gauges = || values(["cacheable_loads_in_flight", "cacheable_queued_callers"]);
    let call = |id| limited(&cache, &gate, id);
    tokio::join!(biased; call(1), call(2), call(2), async {
        eventually("two callers queue", async || gauges() == [1.0, 2.0]).await;
        gate.open();
    });

    assert_eq!(gauges(), [0.0, 0.0]);
    let waits = [
        "cacheable_queued_loads_total",
        "cacheable_queue_duration_seconds_count",
    ];
    assert_eq!(values(waits), [1.0, 1.0]);
}

#[tokio::test]
async fn a_gauge_shows_the_adaptive_limit() {
    #[cacheable(key = "lost:<id>", ttl = 300, cache = cache)]
    async fn lost(cache: &Cache, id: u64) {
        std::future::pending().await
    }

    LazyLock::force(&RECORDER);
    let cache = Cache::memory();
    let mut loads = Box::pin(futures_util::future::join_all(
        (0..64).map(|id| lost(&cache, id)),
    ));
    while cache.stats().loads_in_flight < 64 {
        _ = tokio::time::timeout(Duration::from_millis(50), &mut loads).await;
    }
    // Loads are judged in rounds, and these must have run for a whole one.
    tokio::time::sleep(Duration::from_millis(50)).await;
    drop(loads);
    assert_eq!(
        value("cacheable_adaptive_limit_engagements_total", "lost:<id>"),
        1.0
    );
    assert_eq!(value("cacheable_adaptive_limit", "lost:<id>"), 4.0);
}
