//! Rows that have only a version, behind queries that take time and can fail.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::scenario::{MAX_VALUE_SIZE, Scenario, chance};
use crate::simulation::executor::sleep;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) id: usize,
    pub(super) version: u64,
    padding: String,
}

pub(super) struct Failed;

/// The id and the new version of each row that an update has changed.
pub(super) type Written = Mutex<Vec<(usize, u64)>>;

pub(super) struct Database {
    versions: Mutex<Vec<u64>>,
    query: Duration,
    failing_share: f64,
    large_row: Option<usize>,
}

impl Database {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self {
            versions: Mutex::new(vec![0; scenario.rows]),
            query: scenario.query,
            failing_share: scenario.failing_share,
            large_row: scenario.has_large_row.then_some(1),
        }
    }

    pub(super) fn is_large(&self, id: usize) -> bool {
        self.large_row == Some(id)
    }

    pub(super) fn versions(&self) -> Vec<u64> {
        self.versions.lock().clone()
    }

    pub(super) async fn select(&self, ids: &[usize]) -> Result<Vec<Row>, Failed> {
        self.query(ids, None).await
    }

    /// One that fails has written nothing. One that is dropped may have, which `written` tells.
    pub(super) async fn update(
        &self,
        ids: &[usize],
        written: &Written,
    ) -> Result<Vec<Row>, Failed> {
        self.query(ids, Some(written)).await
    }

    async fn query(&self, ids: &[usize], written: Option<&Written>) -> Result<Vec<Row>, Failed> {
        let length = self.query.mul_f64(0.5 + fastrand::f64() / 2.0);
        let way_there = length.mul_f64(fastrand::f64());
        sleep(way_there).await;
        if chance(self.failing_share) {
            return Err(Failed);
        }
        let row = |&id: &usize| {
            let version = &mut self.versions.lock()[id];
            if let Some(written) = written {
                *version += 1;
                written.lock().push((id, *version));
            }
            Row {
                id,
                version: *version,
                padding: " ".repeat(if self.is_large(id) { MAX_VALUE_SIZE } else { 0 }),
            }
        };
        let rows = ids.iter().map(row).collect();
        sleep(length - way_there).await;
        Ok(rows)
    }
}
