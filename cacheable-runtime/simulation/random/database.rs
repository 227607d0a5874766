//! Rows that have only a version, behind queries that take time and can fail.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::promises::WriterId;
use super::run::Run;
use super::scenario::{MAX_VALUE_SIZE, Scenario, chance, up_to};
use crate::simulation::executor::{Thread, Time, now, sleep};

/// The longest that an update whose client has gone may still wait for a row lock.
pub(super) const LATE_COMMIT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) id: usize,
    pub(super) version: u64,
    padding: String,
}

pub(super) struct Failed;

pub(super) struct Database {
    thread: Thread,
    /// For each row, when each version after 0 was committed.
    commits: Mutex<Vec<Vec<Time>>>,
    large_row: Option<usize>,
}

impl Database {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self {
            thread: Thread::start(),
            commits: Mutex::new(vec![Vec::new(); scenario.rows]),
            large_row: scenario.has_large_row.then_some(1),
        }
    }

    pub(super) fn is_large(&self, id: usize) -> bool {
        self.large_row == Some(id)
    }

    fn row(&self, id: usize, lag: Duration) -> Row {
        Row {
            id,
            version: self.commits.lock()[id].partition_point(|at| *at + lag <= now()) as u64,
            padding: " ".repeat(if self.is_large(id) { MAX_VALUE_SIZE } else { 0 }),
        }
    }
}

impl Run {
    /// From a replica, which may lag.
    pub(super) async fn select(&self, ids: &[usize]) -> Result<Vec<Row>, Failed> {
        let [way_there, way_back] = self.draw_query();
        sleep(way_there).await;
        self.may_fail()?;
        let rows = ids
            .iter()
            .map(|&id| self.database.row(id, self.scenario.replica_lag))
            .collect();
        sleep(way_back).await;
        Ok(rows)
    }

    /// It goes on if its client is dropped or killed. It can also fail after its commit.
    pub(super) async fn update(
        self: &Arc<Self>,
        ids: &[usize],
        writer: WriterId,
    ) -> Result<Vec<Row>, Failed> {
        let [way_there, way_back] = self.draw_query();
        let (reply, answer) = oneshot::channel();
        let (run, ids) = (self.clone(), ids.to_vec());
        self.database.thread.spawn(async move {
            sleep(way_there).await;
            if reply.is_closed() && chance(0.5) {
                sleep(up_to(LATE_COMMIT)).await;
            }
            let commit = |&id: &usize| {
                run.database.commits.lock()[id].push(now());
                run.freshness
                    .lock()
                    .committed(writer, id, now() + run.scenario.replica_lag);
                let row = run.database.row(id, Duration::ZERO);
                tracing::info!(id, row.version, writer, "committed");
                row
            };
            let rows = run.may_fail().map(|()| ids.iter().map(commit).collect());
            sleep(way_back).await;
            _ = reply.send(run.may_fail().and(rows));
        });
        // Through a task of the client's, since a waker of the library's may spawn a task in the process that wakes it.
        Thread::current().call(answer).await.unwrap()
    }

    fn draw_query(&self) -> [Duration; 2] {
        let length = self.scenario.query.mul_f64(0.5 + fastrand::f64() / 2.0);
        let way_there = up_to(length);
        [way_there, length - way_there]
    }

    fn may_fail(&self) -> Result<(), Failed> {
        if chance(self.scenario.failing_share) {
            Err(Failed)
        } else {
            Ok(())
        }
    }
}
