//! The span of each call, as an OpenTelemetry exporter gets it.

use std::collections::BTreeMap;
use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable, in_transaction, key};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use test_support::{Gate, Logs, eventually};
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;

const SECRET: &str = "hunter2";

#[cacheable(key = "user:<name>", ttl = 300, local = true)]
async fn user(name: &str, gate: Gate) -> Result<String, ()> {
    gate.pass().await;
    name.contains(SECRET).then(|| name.to_owned()).ok_or(())
}

/// The spans of the library that end while `calls` runs in a span of its own, and whose children they all are.
async fn spans_of(calls: impl Future<Output = ()>) -> Vec<SpanData> {
    // With a second subscriber alive, `tracing` asks each thread's own whether it wants a span.
    let _logs = Logs::capture();
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    Cache::memory()
        .scope(calls)
        .instrument(info_span!("request"))
        .await;

    let mut spans = exporter.get_finished_spans().unwrap();
    let request = spans.pop().unwrap();
    for span in &spans {
        assert_eq!(span.parent_span_id, request.span_context.span_id());
        assert!(!format!("{span:?}").contains(SECRET), "{span:?}");
    }
    spans
}

fn attributes(span: &SpanData) -> BTreeMap<&str, String> {
    span.attributes
        .iter()
        .map(|pair| (pair.key.as_str(), pair.value.to_string()))
        .collect()
}

fn summary(span: &SpanData) -> String {
    let attributes = attributes(span);
    assert_eq!(
        span.name,
        format!("{} {}", attributes["sentry.op"], attributes["cache.key"])
    );
    let values =
        ["cache.outcome", "cache.hit", "cache.miss_reason"].map(|name| attributes.get(name));
    values
        .into_iter()
        .flatten()
        .fold(span.name.to_string(), |text, value| text + ", " + value)
}

#[tokio::test]
async fn each_call_has_one_span_with_its_template_and_outcome() {
    #[cache_evict(key = "user:<name>")]
    async fn rename(name: &str) {}
    #[cache_put(key = "user:<name>", ttl = 300)]
    async fn create(name: &str) -> String {
        name.to_owned()
    }

    let read = async |name| _ = user(name, Gate::opened()).await;
    let spans = spans_of(async {
        read(SECRET).await;
        read(SECRET).await;
        rename(SECRET).await;
        read(SECRET).await;
        create(SECRET).await;
        read(SECRET).await;
        read("nobody").await;
        in_transaction(read(SECRET)).await;
        Cache::current()
            .get::<u8>(key!("other:<SECRET>"))
            .await
            .unwrap();
        Cache::current().evict_tag(key!("team:<SECRET>")).await;
    });
    let expected = [
        "cache.get user:<name>, loaded, false, new",
        "cache.get user:<name>, hit, true",
        "cache.remove user:<name>, evicted",
        "cache.get user:<name>, loaded, false, evicted",
        "cache.put user:<name>, stored",
        "cache.get user:<name>, hit, true",
        "cache.get user:<name>, failed, false, new",
        "cache.get user:<name>, bypassed, false",
        "cache.get other:<SECRET>, missed, false, new",
        "cache.remove team:<SECRET>, evicted",
    ];
    assert_eq!(Vec::from_iter(spans.await.iter().map(summary)), expected);
}

#[tokio::test]
async fn a_waiters_span_has_its_wait_also_if_it_gives_up() {
    const LOAD: Duration = Duration::from_millis(30);
    let gate = Gate::new();
    let spans = spans_of(async {
        let meanwhile = async {
            _ = tokio::time::timeout(LOAD, user(SECRET, gate.clone())).await;
            eventually("both wait", async || Cache::current().stats().waits == 2).await;
            gate.open();
        };
        _ = tokio::join!(biased; user(SECRET, gate.clone()), user(SECRET, gate.clone()), meanwhile);
    });
    let waits = BTreeMap::from_iter(spans.await.iter().map(|span| {
        let attributes = attributes(span);
        let wait =
            Duration::from_secs_f64(attributes["cache.wait_ms"].parse::<f64>().unwrap() / 1e3);
        assert!(wait <= span.end_time.duration_since(span.start_time).unwrap());
        (attributes["cache.outcome"].clone(), wait)
    }));
    assert_eq!(
        Vec::from_iter(waits.keys()),
        ["cancelled", "loaded", "waited"]
    );
    assert!(
        waits["waited"] >= LOAD && waits["loaded"] < waits["waited"],
        "{waits:?}"
    );
}

#[tokio::test]
async fn the_span_of_a_stale_hit_does_not_wait_for_its_refresh() {
    #[cacheable(key = "report", ttl = "1ms", stale = 300, spawn = true)]
    async fn report(gate: Gate) {
        gate.pass().await;
    }

    let spans = spans_of(async {
        report(Gate::opened()).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        let gate = Gate::new();
        report(gate.clone()).await;
        Cache::current().evict(key!("report")).await;
        gate.open();
        eventually("the refresh ends", async || {
            Cache::current().stats().refused_commits == 1
        })
        .await;
    });
    let expected = [
        "cache.get report, loaded, false, new",
        "cache.get report, stale, true",
        "cache.remove report, evicted",
    ];
    assert_eq!(Vec::from_iter(spans.await.iter().map(summary)), expected);
}

#[tokio::test]
async fn a_call_outside_any_span_has_one_only_at_debug() {
    for (level, expected) in [(LevelFilter::INFO, 0), (LevelFilter::DEBUG, 1)] {
        let _logs = Logs::capture();
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder()
            .with_simple_exporter(exporter.clone())
            .build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        let _subscriber = tracing::subscriber::set_default(
            tracing_subscriber::registry().with(layer).with(level),
        );
        _ = Cache::memory().scope(user(SECRET, Gate::opened())).await;
        assert_eq!(exporter.get_finished_spans().unwrap().len(), expected);
    }
}
