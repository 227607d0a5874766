//! When the embedded store's tags were last written.

use std::time::{Duration, Instant};

use smol_str::SmolStr;

use crate::runtime::{clock, entry_clock};
use crate::store::TRACE;
use crate::table::{HashMap, trim};

#[derive(Default)]
pub(super) struct Traces {
    by_tag: HashMap<SmolStr, Trace>,
    sweep_at: usize,
}

struct Trace {
    /// By the real clock, as a load is timed.
    evicted: Instant,
    marked_until: entry_clock::Instant,
}

impl Traces {
    /// A writer in this process cannot die without the store, so only its eviction need be noted.
    pub(super) fn note_eviction(&mut self, tag: &SmolStr, marked_for: Duration) {
        if self.by_tag.len() >= self.sweep_at {
            self.by_tag
                .retain(|_, trace| trace.history().into_iter().any(|since| since < TRACE));
            trim(&mut self.by_tag);
            self.sweep_at = (2 * self.by_tag.len()).max(64);
        }
        let ends = entry_clock::now() + marked_for;
        let trace = Trace {
            evicted: clock::now(),
            marked_until: self
                .by_tag
                .get(tag)
                .map_or(ends, |last| ends.max(last.marked_until)),
        };
        self.by_tag.insert(tag.clone(), trace);
    }

    /// For at least how long the tag has had no eviction, and no mark of a writer that has ended.
    pub(super) fn history(&self, tag: &str) -> [Duration; 2] {
        self.by_tag.get(tag).map_or([TRACE; 2], Trace::history)
    }
}

impl Trace {
    fn history(&self) -> [Duration; 2] {
        [
            clock::since(self.evicted),
            entry_clock::now() - self.marked_until,
        ]
    }
}
