//! No read is older than the promises allow.
//!
//! A write binds its own process once it has ended, and the others once its eviction is delivered. Local
//! copies and `outage_ttl` may then lag by as much as the manual says.

use std::time::Duration;

use crate::simulation::executor::{Time, now};
use crate::table::HashMap;

/// A row's id and version.
type Write = (usize, u64);

#[derive(Default)]
pub struct Freshness {
    /// By process and row, the newest version that a write has ended with.
    written: HashMap<(usize, usize), u64>,
    /// By process, the writes whose evictions may be queued.
    undelivered: HashMap<usize, Vec<Write>>,
    /// By row, each rise of the version that binds every process.
    delivered: HashMap<usize, Vec<(Time, u64)>>,
    lost: Vec<LostWrites>,
}

/// The versions of a row whose evictions a failover may have lost.
struct LostWrites {
    id: usize,
    after: u64,
    through: u64,
}

impl Freshness {
    pub fn write_ended(&mut self, process: usize, (id, version): Write) {
        let written = self.written.entry((process, id)).or_default();
        *written = version.max(*written);
        self.undelivered
            .entry(process)
            .or_default()
            .push((id, version));
    }

    pub fn queue_is_empty(&mut self, process: usize) {
        for (id, version) in self.undelivered.remove(&process).into_iter().flatten() {
            if version > self.delivered_by(id, now()) {
                self.delivered.entry(id).or_default().push((now(), version));
            }
        }
    }

    /// Redis has gone back to what it had at `then`, and the rows have these versions now.
    pub fn forgive_since(&mut self, then: Time, versions: &[u64]) {
        for (id, &through) in versions.iter().enumerate() {
            let after = self.delivered_by(id, then);
            self.lost.push(LostWrites { id, after, through });
        }
    }

    /// The oldest version for a read that begins now, if it may miss other processes' writes for `lag`.
    pub fn floor(&self, process: usize, id: usize, lag: Duration) -> u64 {
        let own = self.written.get(&(process, id)).copied().unwrap_or(0);
        own.max(self.delivered_by(id, now().saturating_sub(lag)))
    }

    pub fn allows(&self, (id, version): Write, floor: u64) -> bool {
        let losses = self.lost.iter().rev().filter(|lost| lost.id == id);
        version
            >= losses.fold(floor, |floor, lost| match floor <= lost.through {
                true => floor.min(lost.after),
                false => floor,
            })
    }

    fn delivered_by(&self, id: usize, time: Time) -> u64 {
        let rises = self.delivered.get(&id).map_or(&[][..], Vec::as_slice);
        let count = rises.partition_point(|(at, _)| *at <= time);
        rises[..count].last().map_or(0, |(_, version)| *version)
    }
}
