//! No read is older than the promises allow.
//!
//! A write whose writer has returned binds its own process at once, and the others once its eviction is delivered.
//! Any write that was marked binds everybody one lease and one load after it can be read, whatever became of its writer.
//! Local copies and `outage_ttl` may then lag by as much as the manual says.

use std::time::Duration;

use crate::simulation::executor::{Time, now};
use crate::table::HashMap;

/// Marks, and the evictions that a process keeps for a failover, last the default `takeover_after`, which is a little more.
const REMEMBERED: Duration = Duration::from_secs(28);

/// No reader may lag by more.
const MOST_LAG: Duration = Duration::from_secs(2);

pub type WriterId = usize;

#[derive(Default)]
pub struct Freshness {
    /// One lease and one load.
    bound: Duration,
    /// Whether a writer's return makes its row certain, as it does not with a replica that lags, or a put by hand.
    is_exact: bool,
    writers: Vec<Writer>,
    /// By process, the writers whose evictions may be queued.
    undelivered: HashMap<usize, Vec<WriterId>>,
    dead: Vec<usize>,
    rows: HashMap<usize, Row>,
    /// When the last fault is over that can hold up a mark or a load. A kill does neither.
    disturbed_until: Time,
    /// The writers whose processes have yet to make up for what Redis has forgotten.
    at_risk: Vec<WriterId>,
}

struct Writer {
    process: usize,
    began: Time,
    is_marked: bool,
    ended: Option<Time>,
    delivered: Option<Time>,
    /// By when its evictions were last sent again, after Redis had forgotten them.
    repeated: Time,
    /// Its writes that can be read only after this bind nobody: for now, and for good.
    suspended_after: Time,
    lost_after: Time,
}

#[derive(Default)]
struct Row {
    /// Each version's writer, and from when every query reads it. The first is version 1.
    writes: Vec<(WriterId, Time)>,
    /// A version that is known to bind every reader.
    settled: u64,
}

impl Freshness {
    pub fn new(bound: Duration, is_exact: bool) -> Self {
        Self {
            bound,
            is_exact,
            ..Self::default()
        }
    }

    pub fn writer_began(&mut self, process: usize) -> WriterId {
        self.writers.push(Writer {
            process,
            began: now(),
            is_marked: false,
            ended: None,
            delivered: None,
            repeated: Time::ZERO,
            suspended_after: Time::MAX,
            lost_after: Time::MAX,
        });
        self.writers.len() - 1
    }

    /// Its marks must be in Redis by now, unless that could not be reached.
    pub fn body_began(&mut self, id: WriterId) {
        self.writers[id].is_marked = self.disturbed_until <= self.writers[id].began;
    }

    /// Every query reads the row's next version from `visible` on.
    pub fn committed(&mut self, id: WriterId, row: usize, visible: Time) {
        let writer = &mut self.writers[id];
        if writer
            .ended
            .is_some_and(|ended| ended + REMEMBERED < visible)
        {
            writer.lost_after = Time::ZERO;
        }
        self.rows.entry(row).or_default().writes.push((id, visible));
    }

    /// It has sent its evictions, or queued them.
    pub fn writer_ended(&mut self, id: WriterId) {
        let writer = &mut self.writers[id];
        writer.ended = Some(now());
        self.undelivered.entry(writer.process).or_default().push(id);
    }

    pub fn queue_is_empty(&mut self, process: usize) {
        for id in self.undelivered.remove(&process).into_iter().flatten() {
            self.writers[id].delivered = Some(now());
        }
    }

    pub fn note_disturbance(&mut self, length: Duration) {
        self.disturbed_until = self.disturbed_until.max(now() + length);
    }

    pub fn note_death(&mut self, process: usize) {
        self.dead.push(process);
        for &id in &self.at_risk {
            let writer = &mut self.writers[id];
            if writer.process == process {
                writer.lost_after = writer.lost_after.min(writer.suspended_after);
            }
        }
    }

    /// Redis has forgotten what it was told `since` then. That matters for the writes which can be read only `after` that time.
    /// Without `is_mended`, not even a process that lives makes up for it.
    pub fn note_loss(&mut self, since: Time, after: Time, is_mended: bool) {
        for (id, writer) in self.writers.iter_mut().enumerate() {
            let is_dead = self.dead.contains(&writer.process);
            if writer
                .delivered
                .is_some_and(|delivered| delivered.max(writer.repeated) < since)
            {
                continue;
            }
            if !is_mended || is_dead || writer.ended.is_some() && writer.began + REMEMBERED < now()
            {
                writer.lost_after = writer.lost_after.min(after);
            } else {
                writer.suspended_after = writer.suspended_after.min(after);
                writer.repeated = self.disturbed_until;
                self.at_risk.push(id);
            }
        }
        self.rows.values_mut().for_each(|row| row.settled = 0);
    }

    /// The oldest version for a read that begins now, if it may miss other processes' writes for `lag`.
    pub fn floor(&mut self, process: usize, row: usize, lag: Duration) -> u64 {
        if self.disturbed_until < now() {
            for id in self.at_risk.drain(..) {
                self.writers[id].suspended_after = Time::MAX;
            }
        }
        let settled = self.newest_that_binds(None, row, MOST_LAG);
        self.rows.entry(row).or_default().settled = settled;
        self.newest_that_binds(Some(process), row, lag)
    }

    fn newest_that_binds(&self, process: Option<usize>, row: usize, lag: Duration) -> u64 {
        let Some(Row { writes, settled }) = self.rows.get(&row) else {
            return 0;
        };
        let binds = |&(id, visible): &(WriterId, Time)| {
            let writer = &self.writers[id];
            let has_returned = self.is_exact && writer.ended.is_some_and(|ended| ended >= visible);
            let is_delivered = writer
                .delivered
                .is_some_and(|delivered| delivered + lag <= now());
            let known = if writer.is_marked {
                Some(visible)
            } else {
                writer.delivered
            };
            let is_overdue = known.is_some_and(|known| {
                known.max(visible).max(self.disturbed_until) + self.bound + lag <= now()
            });
            visible < writer.suspended_after.min(writer.lost_after)
                && (is_overdue || has_returned && (is_delivered || process == Some(writer.process)))
        };
        let newer = writes[*settled as usize..].iter().rposition(binds);
        newer.map_or(*settled, |at| settled + at as u64 + 1)
    }
}
