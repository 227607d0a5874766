//! What a cache counts: the `counters` that it keeps, the `Stats` that are made of them, and their way to `metrics`.

mod counters;
#[cfg(feature = "metrics")]
mod metrics;

use std::collections::BTreeMap;
use std::time::Duration;

use self::counters::Counts;
pub(crate) use self::counters::{Counters, Event, Timing};

/// What one [`Cache`](crate::Cache) has done since it was built, in all and per key template.
///
/// Every lookup is one hit or one miss; a batch makes one lookup per id. Calls that pass the cache
/// by (a false `condition`, a transaction, a disabled cache) are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Lookups answered without a load or a wait: the local, shared and stale hits together.
    pub hits: u64,
    /// Hits on a copy in this process, kept by `local` or by `outage_ttl`.
    pub local_hits: u64,
    /// Hits on a fresh entry in Redis or the embedded store.
    pub shared_hits: u64,
    /// Hits on an entry past its `ttl`.
    pub stale_hits: u64,
    /// Those of the hits that found a cached absence.
    pub absent_hits: u64,
    /// Lookups that found nothing to use, and went on to load or to wait: those of the next six reasons together.
    pub misses: u64,
    /// There was no entry, and this process remembers none. It remembers about the last 16,000 that it has stored or read.
    pub new_misses: u64,
    /// The entry was past its `ttl`, or the last one that this process knew would have been.
    pub expired_misses: u64,
    /// The entry had gone before its time: by an eviction of it or its tag, a clear or a restart, or for want of memory.
    pub evicted_misses: u64,
    /// One of the entry's parts had changed or ended.
    pub part_misses: u64,
    /// The entry was of another `version`, type or origin, or could not be read.
    pub incompatible_misses: u64,
    /// Redis was down, or refused the lookup.
    pub outage_misses: u64,
    /// Keys that a body was run for, apart from those that were only verified.
    pub loads: u64,
    /// Bodies that are running now. A batch's counts as one.
    pub loads_in_flight: u64,
    /// Callers that are now waiting because of `max_loads` or the adaptive limit.
    pub queued_callers: u64,
    /// Loads that had to queue for that, also those whose callers gave up.
    pub queued_loads: u64,
    /// The time that those have spent in the queue, in all. Each adds its time when it leaves.
    pub queue_time: Duration,
    /// How many loads the [adaptive limit](crate::CacheBuilder::adaptive_limit) now allows, or 0 while it holds none back.
    /// It shows under the template that has engaged it.
    pub adaptive_limit: u64,
    /// How often it has engaged.
    pub adaptive_limit_engagements: u64,
    /// Callers that waited for another's load.
    pub waits: u64,
    /// Waits that reached their `wait` limit.
    pub timeouts: u64,
    /// Loaded values that were not stored, because a write or another load came first.
    pub refused_commits: u64,
    /// Keys and tags that were to be evicted.
    pub evictions: u64,
    /// Those of the evictions that had to be queued for later delivery.
    pub queued_evictions: u64,
    /// Evictions that found the queue full, so that the whole namespace is cleared in their place, and writers that
    /// were dropped before they had the `result` that their key needs.
    pub lost_evictions: u64,
    /// Hits that were compared with the body's value, for [`verify`](crate::CacheBuilder::verify).
    pub verified: u64,
    /// Entries that differed from it and that no write then evicted. Each is counted one `lease` after its check.
    pub mismatches: u64,
    /// Failed Redis operations, clashes with foreign keys, and values that could not be stored.
    pub errors: u64,
    templates: BTreeMap<&'static str, Stats>,
}

impl Stats {
    /// The counters of one key or tag template, such as `"user:<id>"`, once it has been used.
    #[must_use]
    pub fn template(&self, template: &str) -> Option<&Stats> {
        self.templates.get(template)
    }

    /// The counters of every template that has been used, in alphabetical order.
    pub fn templates(&self) -> impl Iterator<Item = (&'static str, &Stats)> {
        self.templates.iter().map(|(name, stats)| (*name, stats))
    }

    fn of(counts: &Counts) -> Self {
        let count = |event: Event| counts[event as usize];
        // Two threads' counts are not read at one moment, so an end can be seen without its start.
        let gauge = |start, end| count(start).saturating_sub(count(end));
        let misses = Event::ALL
            .into_iter()
            .filter(|event| event.reason().is_some());
        Self {
            hits: count(Event::LocalHit) + count(Event::SharedHit) + count(Event::StaleHit),
            local_hits: count(Event::LocalHit),
            shared_hits: count(Event::SharedHit),
            stale_hits: count(Event::StaleHit),
            absent_hits: count(Event::AbsentHit),
            misses: misses.map(count).sum(),
            new_misses: count(Event::NewMiss),
            expired_misses: count(Event::ExpiredMiss),
            evicted_misses: count(Event::EvictedMiss),
            part_misses: count(Event::PartMiss),
            incompatible_misses: count(Event::IncompatibleMiss),
            outage_misses: count(Event::OutageMiss),
            loads: count(Event::Load),
            loads_in_flight: gauge(Event::BodyStarted, Event::BodyEnded),
            queued_callers: gauge(Event::CallerQueued, Event::CallerDequeued),
            queued_loads: count(Event::QueuedLoad),
            queue_time: Duration::from_micros(count(Event::QueueMicros)),
            adaptive_limit: gauge(Event::LimitRaised, Event::LimitLowered),
            adaptive_limit_engagements: count(Event::LimitEngaged),
            waits: count(Event::Wait),
            timeouts: count(Event::Timeout),
            refused_commits: count(Event::RefusedCommit),
            evictions: count(Event::Eviction),
            queued_evictions: count(Event::QueuedEviction),
            lost_evictions: count(Event::LostEviction),
            verified: count(Event::Verified),
            mismatches: count(Event::Mismatch),
            errors: count(Event::Error),
            templates: BTreeMap::new(),
        }
    }
}
