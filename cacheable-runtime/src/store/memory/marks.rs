//! The marks of the embedded store. They go by tokio's clock, as the entries do that they cut short.

use crate::runtime::entry_clock::{self, Instant};
use crate::store::{Mark, Name, Owner};
use crate::table::{HashMap, trim};

#[derive(Default)]
pub(super) struct Marks {
    by_name: HashMap<Name, OfName>,
    sweep_at: usize,
}

/// The end of each mark, by whose it is.
type OfName = HashMap<Marker, Instant>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Marker {
    Running(Owner),
    /// The puts that have stored.
    Stored,
    /// All other writers that have ended.
    Ended,
}

impl Marks {
    pub(super) fn set(&mut self, mark: &Mark) {
        let of_name = self.of_name(&mark.name);
        of_name.insert(Marker::Running(mark.writer), entry_clock::now() + mark.life);
    }

    /// Replaces the mark of a running writer, if it has one.
    pub(super) fn end(&mut self, mark: &Mark, marker: Marker) {
        let ends = entry_clock::now() + mark.life;
        let of_name = self.of_name(&mark.name);
        of_name.remove(&Marker::Running(mark.writer));
        let shared = of_name.entry(marker).or_insert(ends);
        *shared = ends.max(*shared);
    }

    /// When the last mark of `name` ends, if it has any.
    pub(super) fn until(&self, name: &Name) -> Option<Instant> {
        self.of(name).map(|(_, ends)| ends).max()
    }

    pub(super) fn of(&self, name: &Name) -> impl Iterator<Item = (Marker, Instant)> {
        let now = entry_clock::now();
        let marks = self.by_name.get(name).into_iter().flatten();
        marks
            .map(|(marker, ends)| (*marker, *ends))
            .filter(move |(_, ends)| *ends > now)
    }

    /// Forgets the marks that have ended each time that a table has doubled.
    fn of_name(&mut self, name: &Name) -> &mut OfName {
        let now = entry_clock::now();
        if self.by_name.len() >= self.sweep_at {
            self.by_name
                .retain(|_, of_name| of_name.values().any(|ends| *ends > now));
            trim(&mut self.by_name);
            self.sweep_at = (2 * self.by_name.len()).max(64);
        }
        let of_name = self.by_name.entry(name.clone()).or_default();
        if of_name.len() == of_name.capacity() {
            of_name.retain(|_, ends| *ends > now);
        }
        of_name
    }
}
