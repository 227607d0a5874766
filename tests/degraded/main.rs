//! The promises hold while only part of the cache works.

mod evictions;
mod loads;

use std::time::Duration;

use cacheable_runtime::{Cache, CacheBuilder, Policy};
use test_support::PATIENCE;

const HOUR: Duration = Duration::from_secs(3600);

/// A cache in which nothing happens by the clock unless the test asks for it.
fn patient(url: &str) -> CacheBuilder {
    let builder = Cache::builder().url(url).timeout(PATIENCE);
    builder.lease(HOUR).takeover_after(HOUR)
}

fn an_hour() -> Policy {
    Policy::ttl(HOUR)
}
