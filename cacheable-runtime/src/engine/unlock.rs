//! Unlocks for leases that were dropped, and so could not await them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::sleep;

use super::Engine;
use crate::background;
use crate::error::Error;
use crate::store::Release;

const RETRY: Duration = Duration::from_millis(100);

/// A frozen Redis takes the lock only when it thaws, so an unlock outlasts the lease. If it is given
/// up, the key is blocked for one lease at worst.
const GIVE_UP: Duration = Duration::from_secs(60);

/// A lock that is taken later than about this is left to expire.
const LATEST_ARRIVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Unlocks(Mutex<HashMap<SmolStr, Vec<Release>>>);

impl Unlocks {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn all(&self) -> Vec<Release> {
        self.0.lock().values().flatten().cloned().collect()
    }

    fn add(&self, releases: &[Release]) {
        let mut pending = self.0.lock();
        for release in releases {
            pending
                .entry(release.key.clone())
                .or_default()
                .push(release.clone());
        }
    }

    pub(super) fn of<'k>(&self, keys: impl Iterator<Item = &'k SmolStr>) -> Vec<Release> {
        let pending = self.0.lock();
        keys.filter_map(|key| pending.get(key))
            .flatten()
            .cloned()
            .collect()
    }

    fn holds(&self, release: &Release) -> bool {
        self.0
            .lock()
            .get(&release.key)
            .is_some_and(|pending| pending.contains(release))
    }

    fn remove(&self, release: &Release) {
        let mut pending = self.0.lock();
        if let Some(of_key) = pending.get_mut(&release.key) {
            of_key.retain(|other| other != release);
            if of_key.is_empty() {
                pending.remove(&release.key);
                super::trim(&mut pending);
            }
        }
    }
}

impl Engine {
    pub(super) fn unlock_later(self: &Arc<Self>, releases: Vec<Release>, in_doubt: bool) {
        if releases.is_empty() {
            return;
        }
        self.unlocks.add(&releases);
        let engine = self.clone();
        background::spawn(async move {
            engine.unlock_persistently(releases.clone()).await;
            // The command that takes the lock went by another connection, and may yet arrive.
            let mut pause = RETRY;
            while in_doubt && pause < LATEST_ARRIVAL {
                sleep(pause).await;
                engine.store.release(&releases).await;
                pause *= 2;
            }
        });
    }

    pub(super) async fn deliver_unlocks(&self, releases: Vec<Release>) -> Result<(), Error> {
        if releases.is_empty() {
            return Ok(());
        }
        let mut result = Ok(());
        for (release, reply) in releases.iter().zip(self.store.release(&releases).await) {
            if reply.is_ok() {
                self.unlocks.remove(release);
                self.audience.flights.wake(&release.key);
            }
            result = result.and(reply);
        }
        result
    }

    async fn unlock_persistently(&self, mut releases: Vec<Release>) {
        let since = Instant::now();
        while since.elapsed() < GIVE_UP {
            releases.retain(|release| self.unlocks.holds(release));
            if self.deliver_unlocks(releases.clone()).await.is_ok() {
                return;
            }
            sleep(RETRY).await;
        }
        releases
            .iter()
            .for_each(|release| self.unlocks.remove(release));
    }
}
