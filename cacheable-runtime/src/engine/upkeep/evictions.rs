//! Evictions: delivered at once if they can be, and otherwise queued until they are.

use std::sync::Arc;
use std::time::Duration;

use super::eviction_queue::{CAPACITY, EvictionQueue, Pushed};
use super::notifications::Notifications;
use crate::error::Error;
use crate::key::Key;
use crate::report::Reporter;
use crate::runtime::{Backoff, clock, tasks};
use crate::stats::Event;
use crate::store::{Name, Store};

/// How often the replay looks whether a store that is down has come back.
const OUTAGE_CHECK: Duration = Duration::from_millis(100);

/// A replay that keeps failing goes through the whole queue each time.
const RETRIES: Backoff = Backoff::millis(100, 1000);

#[derive(Clone)]
pub(crate) enum EvictionTarget {
    Entry(Key),
    Tag(Key),
}

impl EvictionTarget {
    fn key(&self) -> &Key {
        let (Self::Entry(key) | Self::Tag(key)) = self;
        key
    }

    fn name(&self) -> Name {
        match self {
            Self::Entry(key) => Name::Entry(key.text().clone()),
            Self::Tag(tag) => Name::Tag(tag.text().clone()),
        }
    }
}

/// Evictions that must still be sent. Whatever is still here when it is dropped is queued.
pub(crate) struct PendingEvictions {
    evictions: Arc<Evictions>,
    targets: Vec<EvictionTarget>,
}

pub(crate) struct Evictions {
    store: Arc<dyn Store>,
    notifications: Arc<Notifications>,
    report: Arc<Reporter>,
    queue: EvictionQueue,
}

impl Evictions {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        notifications: Arc<Notifications>,
        report: Arc<Reporter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            notifications,
            report,
            queue: EvictionQueue::default(),
        })
    }

    /// Whether none is queued.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn holds_any(&self, names: impl IntoIterator<Item = Name>) -> bool {
        self.queue.holds_any(names)
    }

    /// Await [`PendingEvictions::deliver`] to evict now, or drop the result to leave it to the queue.
    pub(crate) fn prepare(self: &Arc<Self>, mut targets: Vec<EvictionTarget>) -> PendingEvictions {
        // Nothing is ever stored under a key that could not be rendered.
        targets.retain(|target| target.key().is_rendered());
        for target in &targets {
            self.report.count(target.key(), Event::Eviction);
        }
        PendingEvictions {
            evictions: self.clone(),
            targets,
        }
    }

    pub(crate) fn evict_after(self: &Arc<Self>, delay: Duration, targets: Vec<EvictionTarget>) {
        let evictions = self.clone();
        tasks::spawn(async move {
            clock::sleep(delay).await;
            evictions.prepare(targets).deliver().await;
        });
    }

    /// Tries every queued eviction once.
    pub(crate) async fn replay(&self) -> Result<(), Error> {
        let mut result = Ok(());
        let mut after = 0;
        while result.is_ok() || !self.store.is_down() {
            let (places, names) = self.queue.chunk_after(after);
            let Some(&last) = places.last() else {
                break;
            };
            for ((place, name), reply) in places
                .into_iter()
                .zip(&names)
                .zip(self.store.evict(&names).await)
            {
                if reply.is_ok() {
                    self.notifications.changed(name);
                    self.queue.acknowledge(place, name);
                }
                result = result.and(reply.map(drop));
            }
            after = last;
            // Renewals share this thread, and a chunk that fails at once has not yielded.
            tasks::yield_now().await;
        }
        result
    }

    async fn replay_task(self: Arc<Self>) {
        let mut pauses = 0;
        while self.queue.goes_on_replaying() {
            if self.store.is_down() {
                clock::sleep(OUTAGE_CHECK).await;
            } else if self.replay().await.is_err() {
                clock::sleep(RETRIES.next(&mut pauses)).await;
            }
        }
    }

    fn enqueue(&self, target: &EvictionTarget) {
        let key = target.key();
        let name = target.name();
        match self.queue.push(&name) {
            Pushed::Queued => {
                self.report.count(key, Event::QueuedEviction);
                tracing::debug!(%key, "eviction queued");
            }
            Pushed::Lost { is_first } => {
                self.report.count(key, Event::LostEviction);
                self.report.count(key, Event::Error);
                if is_first {
                    tracing::error!(%key, "the eviction queue is full at {CAPACITY}; further evictions are lost, and their old values can last until they expire");
                }
            }
        }
        // After the push, so that a lookup which was not blocked by it cannot fill a copy.
        self.notifications.changed(&name);
    }
}

impl PendingEvictions {
    pub(crate) async fn deliver(mut self) {
        if self.targets.is_empty() {
            return;
        }
        let names = Vec::from_iter(self.targets.iter().map(EvictionTarget::name));
        let replies = self.evictions.store.evict(&names).await;
        let mut has_failed = false;
        for ((target, name), reply) in std::mem::take(&mut self.targets)
            .into_iter()
            .zip(&names)
            .zip(replies)
        {
            match reply {
                Ok(true) => tracing::debug!(key = %target.key(), "evicted"),
                Ok(false) => _ = self.evictions.report.clash(target.key()),
                Err(error) => {
                    self.evictions.report.store_failure(target.key(), &error);
                    self.evictions.enqueue(&target);
                    has_failed = true;
                    continue;
                }
            }
            if has_failed {
                self.evictions.queue.push_out_of_order(name);
            }
            // Not before the reply, or a lookup could refill the copy from the old entry.
            self.evictions.notifications.changed(name);
        }
    }
}

impl Drop for PendingEvictions {
    fn drop(&mut self) {
        self.targets
            .iter()
            .for_each(|target| self.evictions.enqueue(target));
        let replay = || self.evictions.clone().replay_task();
        self.evictions.queue.start_replaying(replay);
    }
}
