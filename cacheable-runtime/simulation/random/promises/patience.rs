//! Every call ends within a bound, while the writes go on.

use std::time::Duration;

use crate::simulation::executor::{Time, now};
use crate::simulation::random::scenario::{Reader, Scenario, Shape, Writer};
use crate::simulation::random::writers::REST_OF_TRANSACTION;

const CLEAR: Duration = Duration::from_millis(1500);

/// The faults so far.
#[derive(Default)]
pub struct Patience(Vec<Trouble>);

struct Trouble {
    /// When its last effect is over.
    until: Time,
    /// How long it may hold up a call, at each level of nesting.
    delay: Duration,
}

impl Patience {
    pub fn note_trouble(&mut self, length: Duration, delay: Duration) {
        let until = now() + length;
        self.0.push(Trouble { until, delay });
    }

    pub fn troubles(&self) -> usize {
        self.0.len()
    }

    pub fn is_calm_since(&self, then: Time) -> bool {
        self.0.iter().all(|trouble| trouble.until < then)
    }

    /// For a call that began `then`. `None` is a writer, which waits for nobody.
    pub fn bound(&self, scenario: &Scenario, reader: Option<Reader>, then: Time) -> Duration {
        let met = self.0.iter().filter(|trouble| trouble.until >= then);
        let delay: Duration = met.map(|trouble| trouble.delay).sum();
        let load = scenario.load();
        let Some(reader) = reader else {
            let pause = |writer: &Writer| match writer {
                Writer::Clear => CLEAR,
                Writer::GivenTransaction => REST_OF_TRANSACTION,
                _ => Duration::ZERO,
            };
            return load + delay + scenario.writers.iter().map(pause).sum::<Duration>();
        };
        // A caller can wait for a load that is too old for it, for one that is recent enough, and then load itself.
        let mut loads = 3;
        // Each round of failures lets twice as many callers through.
        if scenario.failing_share + scenario.dropped_share > 0.0
            || scenario.has_puts()
            || scenario.has_large_row
        {
            loads += 2 + (scenario.processes * scenario.callers_per_process).ilog2();
        }
        let mut level = load * loads;
        // The unlock of a dropped call can overtake its try at the lock, and is sent again after 100 ms.
        if scenario.dropped_share > 0.0 {
            level += Duration::from_millis(500);
        }
        // The queue of `max_loads` serves the oldest request with every fourth permit, after a second.
        let may_lose_loads =
            scenario.has_adaptive_limit && scenario.dropped_share + scenario.failing_share > 0.0;
        if scenario.has_limits() || may_lose_loads {
            level += Duration::from_secs(1) + level * 4 * scenario.callers_per_process as u32;
        }
        let waits = match reader.shape {
            Shape::Row => 1,
            Shape::Batch | Shape::View => 2,
            Shape::Page(levels) | Shape::Tasks(levels) => 1 + levels,
        };
        (level + delay) * waits
    }
}
