//! A body's own events must land in the trace of the request that ran it.

use std::collections::HashMap;
use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable, key};
use test_support::{Gate, Logs, eventually};
use tracing::{Instrument, Span, info_span};

/// The name of the current span, read after a suspension.
async fn current_span() -> String {
    tokio::task::yield_now().await;
    Span::current()
        .metadata()
        .map_or("none", |span| span.name())
        .to_owned()
}

#[tokio::test]
async fn every_kind_of_body_runs_in_its_callers_span() {
    #[cacheable(key = "plain", ttl = 300)]
    async fn plain() -> String {
        current_span().await
    }
    #[cacheable(key = "spawned", ttl = 300, spawn = true)]
    async fn spawned() -> String {
        current_span().await
    }
    #[cacheable(key = "batch:<id>", ttl = 300, batch(id in ids))]
    async fn batch(ids: &[u8]) -> HashMap<u8, String> {
        HashMap::from([(ids[0], current_span().await)])
    }
    #[cache_put(key = key!("put"), ttl = 300)]
    #[cache_evict(key = key!("evicted"))]
    async fn write() -> String {
        current_span().await
    }

    let _subscriber = Logs::capture();
    let calls = async {
        [
            plain().await,
            spawned().await,
            batch(&[1]).await[&1].clone(),
            write().await,
        ]
    };
    let seen = Cache::memory()
        .scope(calls.instrument(info_span!("request")))
        .await;
    assert_eq!(seen, ["request"; 4]);
}

#[tokio::test]
async fn a_background_refresh_stays_in_the_span_of_a_caller_that_has_returned() {
    #[cacheable(key = "report", ttl = "1ms", stale = 300, spawn = true)]
    async fn report(gate: Gate) -> String {
        gate.pass().await;
        current_span().await
    }

    let _subscriber = Logs::capture();
    let gate = Gate::opened();
    let calls = async {
        report(gate.clone()).instrument(info_span!("first")).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        gate.close();
        assert_eq!(
            report(gate.clone()).instrument(info_span!("second")).await,
            "first"
        );
        gate.reached_by(2).await;
        gate.admit_one();
        eventually("the refresh is stored", async || {
            report(gate.clone()).await == "second"
        })
        .await;
    };
    Cache::memory().scope(calls).await;
}
