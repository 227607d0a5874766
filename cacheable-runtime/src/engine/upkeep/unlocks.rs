//! Unlocks for leases that were dropped, and so could not await them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::Notify;

use super::notifications::Notifications;
use crate::error::Error;
use crate::runtime::{Backoff, Worker, clock, tasks};
use crate::store::{Release, Store};
use crate::table::{HashMap, trim};

const RETRIES: Backoff = Backoff::millis(100, 800);

/// Retries that are due within this time of each other go together.
const NEAR: Duration = Duration::from_millis(50);

/// A frozen Redis takes the lock only when it thaws, so an unlock outlasts the lease. If it is given
/// up, the key is blocked for one lease at worst.
const GIVE_UP: Duration = Duration::from_secs(60);

/// How often an acknowledged unlock is repeated if the command that takes the lock may still be on its
/// way by another connection. That covers about two seconds; a lock taken later is left to expire.
const REPEATS_IN_DOUBT: u8 = 5;

pub(crate) struct Unlocks {
    store: Arc<dyn Store>,
    notifications: Arc<Notifications>,
    state: Mutex<UnlocksState>,
    added: Notify,
}

#[derive(Default)]
struct UnlocksState {
    /// By key, those that the store has not acknowledged.
    pending: HashMap<SmolStr, Pending>,
    /// What is to be sent when.
    schedule: BTreeMap<Instant, Vec<Job>>,
    last_id: u64,
    worker: Worker,
}

#[derive(Default)]
struct Pending {
    by_id: BTreeMap<u64, Release>,
    /// A caller has sent those up to this id. If each did, a crowd would send them all many times over.
    sent_by_caller: u64,
}

#[derive(Clone)]
struct Unlock {
    id: u64,
    release: Release,
}

struct Job {
    unlock: Unlock,
    queued: Instant,
    pauses: u8,
    repeats: u8,
}

impl Unlocks {
    pub(crate) fn new(store: Arc<dyn Store>, notifications: Arc<Notifications>) -> Arc<Self> {
        Arc::new(Self {
            store,
            notifications,
            state: Mutex::default(),
            added: Notify::new(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().pending.is_empty()
    }

    pub(crate) fn queue(self: &Arc<Self>, releases: Vec<Release>, in_doubt: bool) {
        if releases.is_empty() {
            return;
        }
        let state = &mut *self.state.lock();
        let now = clock::now();
        for release in releases {
            state.last_id += 1;
            let id = state.last_id;
            let of_key = state.pending.entry(release.key.clone()).or_default();
            of_key.by_id.insert(id, release.clone());
            state.schedule.entry(now).or_default().push(Job {
                unlock: Unlock { id, release },
                queued: now,
                pauses: 0,
                repeats: if in_doubt { REPEATS_IN_DOUBT } else { 0 },
            });
        }
        state.worker.start(|| self.clone().unlock_until_idle());
        self.added.notify_one();
    }

    pub(crate) async fn deliver_all(&self) -> Result<(), Error> {
        let all = Vec::from_iter(
            self.state
                .lock()
                .pending
                .values()
                .flat_map(|of_key| of_key.after(0)),
        );
        self.deliver(all).await
    }

    /// Delivers the pending unlocks of `keys` now, so that the caller does not wait for a lock which
    /// its own process has given up.
    pub(crate) async fn deliver_for(&self, keys: impl Iterator<Item = &SmolStr>) {
        let unlocks = self.state.lock().take_for_caller(keys);
        _ = self.deliver(unlocks).await;
    }

    async fn deliver(&self, unlocks: Vec<Unlock>) -> Result<(), Error> {
        if unlocks.is_empty() {
            return Ok(());
        }
        let releases = Vec::from_iter(unlocks.iter().map(|unlock| unlock.release.clone()));
        let mut result = Ok(());
        for (unlock, reply) in unlocks.iter().zip(self.store.release(&releases).await) {
            if reply.is_ok() {
                self.state.lock().remove(unlock);
                self.notifications.flights.lock_changed(&unlock.release.key);
            }
            result = result.and(reply);
        }
        result
    }

    async fn unlock_until_idle(self: Arc<Self>) {
        while let Some(next) = self.next_time() {
            if next > clock::now() {
                clock::timeout(next - clock::now(), self.added.notified()).await;
            }
            let jobs = self.state.lock().take_due();
            let unlocks = jobs.iter().map(|job| job.unlock.clone()).collect();
            _ = self.deliver(unlocks).await;
            self.state.lock().reschedule(jobs);
            // Renewals share this thread, and a delivery that fails at once has not yielded.
            tasks::yield_now().await;
        }
    }

    fn next_time(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let next = state.schedule.keys().next().copied();
        state.worker.goes_on_if(next.is_some());
        next
    }
}

impl UnlocksState {
    fn take_for_caller<'k>(&mut self, keys: impl Iterator<Item = &'k SmolStr>) -> Vec<Unlock> {
        let mut unlocks = Vec::new();
        for key in keys {
            if let Some(of_key) = self.pending.get_mut(key) {
                let sent = std::mem::replace(&mut of_key.sent_by_caller, self.last_id);
                unlocks.extend(of_key.after(sent));
            }
        }
        unlocks
    }

    fn is_pending(&self, Unlock { id, release }: &Unlock) -> bool {
        self.pending
            .get(&release.key)
            .is_some_and(|of_key| of_key.by_id.contains_key(id))
    }

    fn remove(&mut self, Unlock { id, release }: &Unlock) {
        if let Some(of_key) = self.pending.get_mut(&release.key) {
            of_key.by_id.remove(id);
            if of_key.by_id.is_empty() {
                self.pending.remove(&release.key);
                trim(&mut self.pending);
            }
        }
    }

    fn take_due(&mut self) -> Vec<Job> {
        let due = self.schedule.extract_if(..=clock::now(), |_, _| true);
        let mut jobs = Vec::from_iter(due.flat_map(|(_, jobs)| jobs));
        jobs.retain(|job| job.repeats > 0 || self.is_pending(&job.unlock));
        jobs
    }

    fn reschedule(&mut self, jobs: Vec<Job>) {
        let now = clock::now();
        for mut job in jobs {
            let is_pending = self.is_pending(&job.unlock);
            job.repeats = job.repeats.saturating_sub(u8::from(!is_pending));
            if now - job.queued > GIVE_UP {
                self.remove(&job.unlock);
            } else if is_pending || job.repeats > 0 {
                let due = now + RETRIES.next(&mut job.pauses);
                // It joins those that are due about then, so that an outage's unlocks go in few commands.
                let near = self.schedule.range(due - NEAR..due + NEAR).next();
                let due = near.map_or(due, |(&near, _)| near);
                self.schedule.entry(due).or_default().push(job);
            }
        }
    }
}

impl Pending {
    fn after(&self, id: u64) -> impl Iterator<Item = Unlock> {
        self.by_id.range(id + 1..).map(|(&id, release)| Unlock {
            id,
            release: release.clone(),
        })
    }
}
