//! Loads stay in proportion to writes and expiries, and within `max_loads`.

use std::time::Duration;

use crate::simulation::executor::now;
use crate::simulation::random::scenario::{Scenario, Shape, Storage};
use crate::table::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    Row(usize),
    /// Its level, and its rows.
    Page(u32, [usize; 2]),
}

#[derive(Default)]
pub struct Loads {
    /// By entry, and by process if each has its own.
    counts: HashMap<(Entry, Option<usize>), usize>,
    /// By row, how many loads its writes and failures allow.
    allowances: HashMap<usize, usize>,
    /// By process, the bodies that hold a permit.
    running: HashMap<usize, usize>,
}

impl Loads {
    pub fn note_eviction(&mut self, scenario: &Scenario, ids: &[usize]) {
        // A process hears of its own eviction twice, and each time voids a load that has no lock.
        let is_heard_twice = scenario.has_storage(Storage::LocalOnly);
        self.allow(1 + usize::from(is_heard_twice), ids);
    }

    /// Each process then lets one more caller try. A put counts too, since it hands nothing over to its
    /// waiters if it is voided.
    pub fn note_failure(&mut self, scenario: &Scenario, ids: &[usize]) {
        // A batch that may load beside the holder of one key does so for all of its keys.
        let reached = match scenario.has_reader(|reader| reader.shape == Shape::Batch) {
            true => &Vec::from_iter(0..scenario.rows),
            false => ids,
        };
        self.allow(1 + scenario.processes, reached);
    }

    /// What is loaded under a mark lasts a lease, or until the mark ends.
    pub fn note_mark(&mut self, scenario: &Scenario, ids: &[usize], length: Duration) {
        let leases = length.div_duration_f64(scenario.lease).ceil() as usize;
        // A tracked value can be loaded twice more as its part expires.
        self.allow(
            if scenario.has_nesting() {
                3 * leases
            } else {
                leases
            },
            ids,
        );
    }

    fn allow(&mut self, loads: usize, ids: &[usize]) {
        for &id in ids {
            *self.allowances.entry(id).or_default() += loads;
        }
    }

    /// For a load that the library promises to make only once for each write, failure or expiry.
    pub fn count(&mut self, entry: Entry, process: Option<usize>, ttl: Duration, troubles: usize) {
        // Jitter takes up to a tenth off each life.
        let expiries = now().div_duration_f64(ttl.mul_f64(0.9)) as usize;
        // A tracked value ends just before its oldest part, so it can be loaded twice more as that expires.
        let expiries = if let Entry::Page(..) = entry {
            3 * expiries
        } else {
            expiries
        };
        let of_row = |id| 1 + expiries + 2 * troubles + self.allowances.get(id).unwrap_or(&0);
        let allowed: usize = entry.rows().iter().map(of_row).sum();
        let count = self.counts.entry((entry, process)).or_default();
        *count += 1;
        assert!(
            *count <= allowed,
            "at {:?}, {entry:?} has had {count} loads, and its writes, failures and expiries allow {allowed}",
            now()
        );
    }

    pub fn running_in(&mut self, process: usize) -> &mut usize {
        self.running.entry(process).or_default()
    }
}

impl Entry {
    pub fn rows(&self) -> &[usize] {
        match self {
            Self::Row(id) => std::slice::from_ref(id),
            Self::Page(_, ids) => ids,
        }
    }
}
