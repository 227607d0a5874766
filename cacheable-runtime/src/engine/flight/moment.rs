//! The order of events among one process's callers of one key.
//!
//! A value is recent enough for a caller only if no write that had returned when the caller arrived
//! is missing from it. What goes wrong otherwise:
//!
//! 1. A's body reads the old row.
//! 2. A write commits, and its eviction returns.
//! 3. B arrives, and finds A loading. A's value would undo the write for B.
//!
//! So a caller notes the moment of its arrival, and another moment is noted just before a body starts or a
//! command is sent. The result then goes only to the callers that arrived earlier.

use crate::store::Identity;

/// A place in the order of one flight's events. The default comes before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

#[derive(Default)]
pub(crate) struct Timeline(u64);

impl Timeline {
    /// A moment that is later than all so far.
    pub(crate) fn next(&mut self) -> Moment {
        self.0 += 1;
        Moment(self.0)
    }
}

/// A caller, as it joined the others.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) moment: Moment,
    pub(crate) sighting: Sighting,
}

/// What a caller's own lookup found under the key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sighting {
    /// The store did not answer, or was not asked.
    Unknown,
    Nothing,
    Entry(Identity),
}

/// The callers for whom a value is recent enough.
#[derive(Clone, Copy)]
pub(crate) struct RecentFor {
    /// Everyone who arrived before this.
    pub(super) all_before: Moment,
    /// And those who arrived before this, if their lookup found something other than this entry.
    pub(super) some_before: Option<(Moment, Identity)>,
}

impl RecentFor {
    pub(crate) fn arrivals_before(moment: Moment) -> Self {
        Self {
            all_before: moment,
            some_before: None,
        }
    }

    pub(crate) fn includes(&self, caller: &Arrival) -> bool {
        let has_seen_a_change = |(before, entry)| {
            caller.moment < before
                && ![Sighting::Unknown, Sighting::Entry(entry)].contains(&caller.sighting)
        };
        caller.moment < self.all_before || self.some_before.is_some_and(has_seen_a_change)
    }

    /// Nobody who arrived from this moment on is included.
    pub(crate) fn end(&self) -> Moment {
        self.some_before
            .map_or(self.all_before, |(before, _)| before.max(self.all_before))
    }
}
