use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use crate::table::HashMap;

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
    /// Lookups that found nothing to use, and went on to load or to wait.
    pub misses: u64,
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
        Self {
            hits: count(Event::LocalHit) + count(Event::SharedHit) + count(Event::StaleHit),
            local_hits: count(Event::LocalHit),
            shared_hits: count(Event::SharedHit),
            stale_hits: count(Event::StaleHit),
            absent_hits: count(Event::AbsentHit),
            misses: count(Event::Miss),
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

#[derive(Clone, Copy)]
pub(crate) enum Event {
    LocalHit,
    SharedHit,
    StaleHit,
    AbsentHit,
    Miss,
    Load,
    BodyStarted,
    BodyEnded,
    QueuedLoad,
    CallerQueued,
    CallerDequeued,
    QueueMicros,
    LimitEngaged,
    LimitRaised,
    LimitLowered,
    Wait,
    Timeout,
    RefusedCommit,
    Eviction,
    QueuedEviction,
    LostEviction,
    Verified,
    Mismatch,
    Error,
}

#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Load,
    Queue,
    Wait,
}

impl Event {
    const ALL: [Self; 24] = [
        Self::LocalHit,
        Self::SharedHit,
        Self::StaleHit,
        Self::AbsentHit,
        Self::Miss,
        Self::Load,
        Self::BodyStarted,
        Self::BodyEnded,
        Self::QueuedLoad,
        Self::CallerQueued,
        Self::CallerDequeued,
        Self::QueueMicros,
        Self::LimitEngaged,
        Self::LimitRaised,
        Self::LimitLowered,
        Self::Wait,
        Self::Timeout,
        Self::RefusedCommit,
        Self::Eviction,
        Self::QueuedEviction,
        Self::LostEviction,
        Self::Verified,
        Self::Mismatch,
        Self::Error,
    ];
}

type Counts = [u64; Event::ALL.len()];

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
    pub(crate) fn add(&self, template: &'static str, event: Event, times: u64) {
        let identity = (template.as_ptr().addr(), template.len());
        let own = self.own.get_or_default();
        let bump = |tally: &Arc<Tally>| {
            let count = &tally[event as usize];
            count.store(count.load(Relaxed) + times, Relaxed);
        };
        if own.borrow().get(&identity).map(bump).is_none() {
            let tally = self.register(template);
            bump(&tally);
            own.borrow_mut().insert(identity, tally);
        }
        facade::count(template, event, times);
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
        if let Timing::Queue = timing {
            self.add(template, Event::QueueMicros, elapsed.as_micros() as u64);
        }
        facade::time(template, timing, elapsed);
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let (mut total, mut templates) = (Counts::default(), BTreeMap::<_, Counts>::new());
        for (template, tally) in &*self.all.lock() {
            let own = templates.entry(*template).or_default();
            for (at, count) in tally.iter().map(|count| count.load(Relaxed)).enumerate() {
                total[at] += count;
                own[at] += count;
            }
        }
        Stats {
            templates: templates
                .iter()
                .map(|(name, counts)| (*name, Stats::of(counts)))
                .collect(),
            ..Stats::of(&total)
        }
    }
}

#[cfg(feature = "metrics")]
mod facade {
    use metrics::{counter, gauge, histogram};

    use super::{Duration, Event, Timing};

    pub(super) fn count(template: &'static str, event: Event, times: u64) {
        let hits = |source: &'static str| counter!("cacheable_hits_total", "template" => template, "source" => source);
        let named = |name: &'static str| counter!(name, "template" => template);
        let change = |name: &'static str, sign: f64| {
            gauge!(name, "template" => template).increment(sign * times as f64)
        };
        let counter = match event {
            Event::BodyStarted => return change("cacheable_loads_in_flight", 1.0),
            Event::BodyEnded => return change("cacheable_loads_in_flight", -1.0),
            Event::CallerQueued => return change("cacheable_queued_callers", 1.0),
            Event::CallerDequeued => return change("cacheable_queued_callers", -1.0),
            Event::LimitRaised => return change("cacheable_adaptive_limit", 1.0),
            Event::LimitLowered => return change("cacheable_adaptive_limit", -1.0),
            // The histogram has the sum.
            Event::QueueMicros => return,
            Event::QueuedLoad => named("cacheable_queued_loads_total"),
            Event::LimitEngaged => named("cacheable_adaptive_limit_engagements_total"),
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
            Event::Verified => named("cacheable_verified_total"),
            Event::Mismatch => named("cacheable_mismatches_total"),
            Event::Error => named("cacheable_errors_total"),
        };
        counter.increment(times);
    }

    pub(super) fn time(template: &'static str, timing: Timing, elapsed: Duration) {
        let name = match timing {
            Timing::Load => "cacheable_load_duration_seconds",
            Timing::Queue => "cacheable_queue_duration_seconds",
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
