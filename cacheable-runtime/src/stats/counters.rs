//! The events, and their counts for each template.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Stats;
#[cfg(feature = "metrics")]
use super::metrics;
use crate::table::HashMap;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    LocalHit,
    SharedHit,
    StaleHit,
    AbsentHit,
    NewMiss,
    ExpiredMiss,
    EvictedMiss,
    PartMiss,
    IncompatibleMiss,
    OutageMiss,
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
    pub(super) const ALL: [Self; 29] = [
        Self::LocalHit,
        Self::SharedHit,
        Self::StaleHit,
        Self::AbsentHit,
        Self::NewMiss,
        Self::ExpiredMiss,
        Self::EvictedMiss,
        Self::PartMiss,
        Self::IncompatibleMiss,
        Self::OutageMiss,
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

    /// For a miss, as its label and its span have it.
    pub(crate) fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::NewMiss => "new",
            Self::ExpiredMiss => "expired",
            Self::EvictedMiss => "evicted",
            Self::PartMiss => "part",
            Self::IncompatibleMiss => "incompatible",
            Self::OutageMiss => "outage",
            _ => return None,
        })
    }
}

pub(super) type Counts = [u64; Event::ALL.len()];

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
        #[cfg(feature = "metrics")]
        metrics::count(template, event, times);
    }

    #[cold]
    fn register(&self, template: &'static str) -> Arc<Tally> {
        #[cfg(feature = "metrics")]
        metrics::register(template);
        let tally = Arc::<Tally>::default();
        self.all.lock().push((template, tally.clone()));
        tally
    }

    pub(crate) fn time(&self, template: &'static str, timing: Timing, elapsed: Duration) {
        if let Timing::Queue = timing {
            self.add(template, Event::QueueMicros, elapsed.as_micros() as u64);
        }
        #[cfg(feature = "metrics")]
        metrics::time(template, timing, elapsed);
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let mut total = Counts::default();
        let mut templates = BTreeMap::<_, Counts>::new();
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
