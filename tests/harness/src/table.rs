//! The fake database.

use std::collections::HashMap;

use parking_lot::Mutex;

/// A row's version. Every row starts at 1.
pub type Answer = Result<u64, Failed>;

#[derive(Debug, PartialEq)]
pub struct Failed;

#[derive(Default)]
pub struct Table {
    versions: Mutex<HashMap<u64, u64>>,
    selects: Mutex<Vec<Vec<u64>>>,
}

impl Table {
    pub fn select(&self, ids: &[u64]) -> Vec<u64> {
        self.selects.lock().push(ids.to_vec());
        ids.iter().map(|id| self.version(*id)).collect()
    }

    pub fn update(&self, id: u64) -> u64 {
        let mut versions = self.versions.lock();
        *versions
            .entry(id)
            .and_modify(|version| *version += 1)
            .or_insert(2)
    }

    /// Reads a row without counting as a `select`.
    pub fn version(&self, id: u64) -> u64 {
        self.versions.lock().get(&id).copied().unwrap_or(1)
    }

    /// The ids of each `select` so far.
    pub fn selects(&self) -> Vec<Vec<u64>> {
        self.selects.lock().clone()
    }
}
