//! Passes each count on to the `metrics` facade.

use std::time::Duration;

use metrics::{Unit, counter, gauge, histogram};

use super::{Event, Timing};

macro_rules! metrics {
    ($($constant:ident = $describe:ident($name:literal, $unit:ident, $description:literal);)*) => {
        $(const $constant: &str = $name;)*

        fn describe() {
            $(metrics::$describe!($name, Unit::$unit, $description);)*
        }
    };
}

metrics! {
    HITS = describe_counter("cacheable_hits_total", Count, "Lookups answered without a load or a wait, by source.");
    ABSENT_HITS = describe_counter("cacheable_absent_hits_total", Count, "Hits that found a cached absence.");
    MISSES = describe_counter("cacheable_misses_total", Count, "Lookups that found nothing to use, by reason.");
    LOADS = describe_counter("cacheable_loads_total", Count, "Keys that a body was run for.");
    QUEUED_LOADS = describe_counter("cacheable_queued_loads_total", Count, "Loads that a limit made wait.");
    ENGAGEMENTS = describe_counter("cacheable_adaptive_limit_engagements_total", Count, "Times that the adaptive limit has engaged.");
    WAITS = describe_counter("cacheable_waits_total", Count, "Callers that waited for another's load.");
    TIMEOUTS = describe_counter("cacheable_timeouts_total", Count, "Waits that reached their limit.");
    REFUSED_COMMITS = describe_counter("cacheable_refused_commits_total", Count, "Loaded values that were not stored, because a write or another load came first.");
    EVICTIONS = describe_counter("cacheable_evictions_total", Count, "Keys and tags that were to be evicted.");
    QUEUED_EVICTIONS = describe_counter("cacheable_queued_evictions_total", Count, "Evictions that were queued for later delivery.");
    LOST_EVICTIONS = describe_counter("cacheable_lost_evictions_total", Count, "Evictions that found the queue full, or whose writer was dropped before it knew the key.");
    VERIFIED = describe_counter("cacheable_verified_total", Count, "Hits that were compared with the body's value.");
    MISMATCHES = describe_counter("cacheable_mismatches_total", Count, "Entries that differed from the body's value, and were evicted.");
    ERRORS = describe_counter("cacheable_errors_total", Count, "Failed Redis operations, clashes with foreign keys, and values that could not be stored.");
    LOADS_IN_FLIGHT = describe_gauge("cacheable_loads_in_flight", Count, "Bodies that are running.");
    QUEUED_CALLERS = describe_gauge("cacheable_queued_callers", Count, "Callers that are waiting because of a limit on loads.");
    ADAPTIVE_LIMIT = describe_gauge("cacheable_adaptive_limit", Count, "How many loads the adaptive limit allows, or 0 while it holds none back.");
    LOAD_DURATION = describe_histogram("cacheable_load_duration_seconds", Seconds, "How long a body ran.");
    WAIT_DURATION = describe_histogram("cacheable_wait_duration_seconds", Seconds, "How long a caller waited for another's load.");
    QUEUE_DURATION = describe_histogram("cacheable_queue_duration_seconds", Seconds, "How long a load waited for a limit.");
}

/// A rate over a series that does not exist yet is no rate of zero, but no data.
pub(super) fn register(template: &'static str) {
    describe();
    for event in Event::ALL {
        count(template, event, 0);
    }
    for name in [LOAD_DURATION, QUEUE_DURATION, WAIT_DURATION] {
        _ = histogram!(name, "template" => template);
    }
}

pub(super) fn count(template: &'static str, event: Event, times: u64) {
    let hits = |source: &'static str| counter!(HITS, "template" => template, "source" => source);
    let named = |name: &'static str| counter!(name, "template" => template);
    let change = |name: &'static str, sign: f64| {
        gauge!(name, "template" => template).increment(sign * times as f64)
    };
    let counter = match event {
        Event::BodyStarted => return change(LOADS_IN_FLIGHT, 1.0),
        Event::BodyEnded => return change(LOADS_IN_FLIGHT, -1.0),
        Event::CallerQueued => return change(QUEUED_CALLERS, 1.0),
        Event::CallerDequeued => return change(QUEUED_CALLERS, -1.0),
        Event::LimitRaised => return change(ADAPTIVE_LIMIT, 1.0),
        Event::LimitLowered => return change(ADAPTIVE_LIMIT, -1.0),
        // The histogram has the sum.
        Event::QueueMicros => return,
        Event::QueuedLoad => named(QUEUED_LOADS),
        Event::LimitEngaged => named(ENGAGEMENTS),
        Event::LocalHit => hits("local"),
        Event::SharedHit => hits("shared"),
        Event::StaleHit => hits("stale"),
        Event::AbsentHit => named(ABSENT_HITS),
        Event::NewMiss
        | Event::ExpiredMiss
        | Event::EvictedMiss
        | Event::PartMiss
        | Event::IncompatibleMiss
        | Event::OutageMiss => {
            counter!(MISSES, "template" => template, "reason" => event.reason().unwrap_or_default())
        }
        Event::Load => named(LOADS),
        Event::Wait => named(WAITS),
        Event::Timeout => named(TIMEOUTS),
        Event::RefusedCommit => named(REFUSED_COMMITS),
        Event::Eviction => named(EVICTIONS),
        Event::QueuedEviction => named(QUEUED_EVICTIONS),
        Event::LostEviction => named(LOST_EVICTIONS),
        Event::Verified => named(VERIFIED),
        Event::Mismatch => named(MISMATCHES),
        Event::Error => named(ERRORS),
    };
    counter.increment(times);
}

pub(super) fn time(template: &'static str, timing: Timing, elapsed: Duration) {
    let name = match timing {
        Timing::Load => LOAD_DURATION,
        Timing::Queue => QUEUE_DURATION,
        Timing::Wait => WAIT_DURATION,
    };
    histogram!(name, "template" => template).record(elapsed);
}
