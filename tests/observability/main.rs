//! What an operator can see: counters, metrics, log events and spans.

mod events;
#[cfg(feature = "metrics")]
mod metrics;
mod spans;
mod stats;

use cacheable_runtime::Cache;
use test_support::PATIENCE;

fn cache_at(url: &str) -> Cache {
    Cache::builder().url(url).timeout(PATIENCE).build().unwrap()
}
