//! Counts each run of a body against the promises on loads.

use std::time::Duration;

use super::promises::Entry;
use super::scenario::Storage;
use super::service::Read;
use crate::simulation::executor::now;

/// Dropped without success, it allows more loads.
pub(super) struct Body<'r> {
    read: &'r Read,
    entries: Vec<Entry>,
}

impl<'r> Body<'r> {
    pub(super) fn begin(read: &'r Read, entries: Vec<Entry>) -> Self {
        let Read {
            run,
            reader,
            process,
            ..
        } = read;
        let scenario = &run.scenario;
        let patience = run.patience.lock();
        let mut loads = run.loads.lock();
        let is_calm = patience.is_calm_since(now());
        run.summary.lock().loads += entries.len() as u64;
        // A body of several levels and slow queries can pass for hung, and is then loaded beside.
        let may_hang = scenario.query > Duration::from_secs(1) && scenario.has_nesting();

        let running = loads.running_in(*process);
        *running += usize::from(!read.is_nested);
        let running = *running;
        if let Some(most) = scenario
            .max_loads
            .filter(|_| patience.troubles() == 0 && !scenario.may_stall())
        {
            assert!(
                running <= most,
                "at {:?}, {running} bodies run under `max_loads({most})`",
                now()
            );
        }

        let loads_once =
            reader.lock && reader.wait.is_none() && !read.is_refresh && scenario.verify == 0.0;
        // Each kind of copy replaces the other under one key.
        let is_replaced =
            reader.storage == Storage::LocalOnly && scenario.has_storage(Storage::RedisAndLocal);
        // A copy is never built into another entry.
        let is_own = reader.storage == Storage::LocalOnly && read.is_nested;
        // A stored row replaces the stand-in of one that stays in its process, and so ends what was built on that.
        let loses_stand_ins = matches!(entries[0], Entry::Page(..))
            && scenario.has_reader(|reader| reader.storage_of_parts == Storage::LocalOnly)
            && scenario.readers.len() > 1;
        if loads_once && !loses_stand_ins && is_calm && !may_hang && !is_replaced && !is_own {
            let own = (reader.storage == Storage::LocalOnly).then_some(*process);
            for &entry in entries.iter().filter(|entry| read.is_storable(entry)) {
                loads.count(entry, own, scenario.ttl, patience.troubles());
            }
        }
        Self { read, entries }
    }

    /// To the waiters of other processes, a value that is too large to store is a failure too.
    pub(super) fn succeed(mut self) {
        let read = self.read;
        self.entries.retain(|entry| !read.is_storable(entry));
    }
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        let mut loads = self.read.run.loads.lock();
        *loads.running_in(self.read.process) -= usize::from(!self.read.is_nested);
        for entry in &self.entries {
            loads.note_failure(&self.read.run.scenario, entry.rows());
        }
    }
}

impl Read {
    fn is_storable(&self, entry: &Entry) -> bool {
        !entry
            .rows()
            .iter()
            .any(|&id| self.run.database.is_large(id))
    }
}
