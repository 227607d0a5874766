use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use crate::key::Key;

/// What one [`Cache`](crate::Cache) has done since it was built, in all and per key template.
///
/// Every lookup is one hit or one miss; a batch makes one lookup per id. Calls that pass the cache
/// by (a false `condition`, a transaction, a disabled cache) are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Lookups answered without a load or a wait: the local, shared and stale hits together.
    pub hits: u64,
    /// Hits on a copy in this process.
    pub local_hits: u64,
    /// Hits on a fresh entry in Redis or the embedded store.
    pub shared_hits: u64,
    /// Hits on an entry past its `ttl`.
    pub stale_hits: u64,
    /// Those of the hits that found a cached absence.
    pub absent_hits: u64,
    /// Lookups that found nothing to use, and went on to load or to wait.
    pub misses: u64,
    /// Keys that a body was run for.
    pub loads: u64,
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
    /// Evictions that were dropped because the queue was full.
    pub lost_evictions: u64,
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

    fn add(&mut self, counts: &[u64; Event::ALL.len()]) {
        let count = |event: Event| counts[event as usize];
        self.local_hits += count(Event::LocalHit);
        self.shared_hits += count(Event::SharedHit);
        self.stale_hits += count(Event::StaleHit);
        self.hits = self.local_hits + self.shared_hits + self.stale_hits;
        self.absent_hits += count(Event::AbsentHit);
        self.misses += count(Event::Miss);
        self.loads += count(Event::Load);
        self.waits += count(Event::Wait);
        self.timeouts += count(Event::Timeout);
        self.refused_commits += count(Event::RefusedCommit);
        self.evictions += count(Event::Eviction);
        self.queued_evictions += count(Event::QueuedEviction);
        self.lost_evictions += count(Event::LostEviction);
        self.errors += count(Event::Error);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    LocalHit,
    SharedHit,
    StaleHit,
    AbsentHit,
    Miss,
    Load,
    Wait,
    Timeout,
    RefusedCommit,
    Eviction,
    QueuedEviction,
    LostEviction,
    Error,
}

#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Load,
    Wait,
}

impl Event {
    const ALL: [Self; 13] = [
        Self::LocalHit,
        Self::SharedHit,
        Self::StaleHit,
        Self::AbsentHit,
        Self::Miss,
        Self::Load,
        Self::Wait,
        Self::Timeout,
        Self::RefusedCommit,
        Self::Eviction,
        Self::QueuedEviction,
        Self::LostEviction,
        Self::Error,
    ];
}

/// Only one thread writes to it, so counting takes no atomic read-modify-write.
type Tally = [AtomicU64; Event::ALL.len()];

/// The address and length of a template, which hash faster than its text.
type Identity = (usize, usize);

/// Each thread counts for itself, so that hits on different cores share no cache line.
#[derive(Default)]
pub(crate) struct Counters {
    own: ThreadLocal<RefCell<HashMap<Identity, Arc<Tally>>>>,
    all: Mutex<Vec<(&'static str, Arc<Tally>)>>,
}

impl Counters {
    #[inline]
    pub(crate) fn count(&self, key: &Key, event: Event) {
        let template = key.template();
        let identity = (template.as_ptr().addr(), template.len());
        let own = self.own.get_or_default();
        let bump = |tally: &Arc<Tally>| {
            let count = &tally[event as usize];
            count.store(count.load(Relaxed) + 1, Relaxed);
        };
        if own.borrow().get(&identity).map(bump).is_none() {
            let tally = self.register(template);
            bump(&tally);
            own.borrow_mut().insert(identity, tally);
        }
        facade::count(template, event, 1);
    }

    #[cold]
    fn register(&self, template: &'static str) -> Arc<Tally> {
        // A rate over a series that does not exist yet is no rate of zero, but no data.
        for event in Event::ALL {
            facade::count(template, event, 0);
        }
        let tally = Arc::<Tally>::default();
        self.all.lock().push((template, tally.clone()));
        tally
    }

    pub(crate) fn time(&self, template: &'static str, timing: Timing, elapsed: Duration) {
        facade::time(template, timing, elapsed);
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let mut stats = Stats::default();
        for (template, tally) in &*self.all.lock() {
            let counts = tally.each_ref().map(|count| count.load(Relaxed));
            stats.add(&counts);
            stats.templates.entry(template).or_default().add(&counts);
        }
        stats
    }
}

#[cfg(feature = "metrics")]
mod facade {
    use metrics::{counter, histogram};

    use super::{Duration, Event, Timing};

    pub(super) fn count(template: &'static str, event: Event, times: u64) {
        let hits = |source: &'static str| counter!("cacheable_hits_total", "template" => template, "source" => source);
        let named = |name: &'static str| counter!(name, "template" => template);
        let counter = match event {
            Event::LocalHit => hits("local"),
            Event::SharedHit => hits("shared"),
            Event::StaleHit => hits("stale"),
            Event::AbsentHit => named("cacheable_absent_hits_total"),
            Event::Miss => named("cacheable_misses_total"),
            Event::Load => named("cacheable_loads_total"),
            Event::Wait => named("cacheable_waits_total"),
            Event::Timeout => named("cacheable_timeouts_total"),
            Event::RefusedCommit => named("cacheable_refused_commits_total"),
            Event::Eviction => named("cacheable_evictions_total"),
            Event::QueuedEviction => named("cacheable_queued_evictions_total"),
            Event::LostEviction => named("cacheable_lost_evictions_total"),
            Event::Error => named("cacheable_errors_total"),
        };
        counter.increment(times);
    }

    pub(super) fn time(template: &'static str, timing: Timing, elapsed: Duration) {
        let name = match timing {
            Timing::Load => "cacheable_load_duration_seconds",
            Timing::Wait => "cacheable_wait_duration_seconds",
        };
        histogram!(name, "template" => template).record(elapsed);
    }
}

#[cfg(not(feature = "metrics"))]
mod facade {
    use super::{Duration, Event, Timing};

    pub(super) fn count(_: &'static str, _: Event, _: u64) {}
    pub(super) fn time(_: &'static str, _: Timing, _: Duration) {}
}
