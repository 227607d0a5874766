//! Evictions: delivered at once if they can be, and otherwise queued until they are. The `recent` ones are
//! queued again when a master has taken another's place.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::eviction_queue::{CAPACITY, EvictionQueue, Pushed, Queued};
use super::notifications::Notifications;
use super::recent::{Recent, TICK};
use crate::engine::clear::Clears;
use crate::error::Error;
use crate::key::Key;
use crate::report::Reporter;
use crate::runtime::{Backoff, clock, tasks};
use crate::stats::Event;
use crate::store::{Mark, Name, Owner, Store};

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
    pub(crate) fn key(&self) -> &Key {
        let (Self::Entry(key) | Self::Tag(key)) = self;
        key
    }

    pub(crate) fn name(&self) -> Name {
        match self {
            Self::Entry(key) => Name::Entry(key.text().clone()),
            Self::Tag(tag) => Name::Tag(tag.text().clone()),
        }
    }
}

/// Evictions that must still be sent. Whatever is still here when it is dropped is queued.
pub(crate) struct PendingEvictions {
    evictions: Arc<Evictions>,
    /// One for each mark, to count and log it under.
    keys: Vec<Key>,
    marks: Vec<Mark>,
}

pub(crate) struct Evictions {
    store: Arc<dyn Store>,
    notifications: Arc<Notifications>,
    clears: Arc<Clears>,
    report: Arc<Reporter>,
    queue: EvictionQueue,
    recent: Mutex<Recent>,
    /// How long one counts as recent.
    recent_for: Duration,
}

impl Evictions {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        notifications: Arc<Notifications>,
        clears: Arc<Clears>,
        report: Arc<Reporter>,
        recent_for: Duration,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            store
                .lineage()
                .on_change(move || this.upgrade().iter().for_each(Self::repeat_recent));
            Self {
                store,
                notifications,
                clears,
                report,
                queue: EvictionQueue::default(),
                recent: Mutex::default(),
                recent_for,
            }
        })
    }

    /// Whether none is queued.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queued() == 0
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn holds_any(&self, names: impl IntoIterator<Item = Name>) -> bool {
        self.queue.holds_any(names)
    }

    /// Await [`PendingEvictions::deliver`] to evict now, or drop the result to leave it to the queue. The marks of
    /// `writer` then last for `marked_for`.
    pub(crate) fn prepare(
        self: &Arc<Self>,
        targets: Vec<EvictionTarget>,
        writer: Owner,
        marked_for: Duration,
    ) -> PendingEvictions {
        // Nothing is ever stored under a key that could not be rendered.
        let rendered = targets.iter().filter(|target| target.key().is_rendered());
        let with_mark = |target: &EvictionTarget| {
            self.report.count(target.key(), Event::Eviction);
            (
                target.key().clone(),
                Mark::new(target.name(), writer, marked_for),
            )
        };
        let (keys, marks) = rendered.map(with_mark).unzip();
        PendingEvictions {
            evictions: self.clone(),
            keys,
            marks,
        }
    }

    /// For an eviction or a put that the store has acknowledged. `changes` is the count of changed masters from before it was sent.
    pub(crate) fn note_delivery(self: &Arc<Self>, mark: Mark, changes: u32) {
        // Not before the reply, or a lookup could refill the copy from the old entry.
        self.notifications.changed(&mark.name);
        self.remember(
            Queued {
                mark,
                is_repeat: false,
            },
            changes,
        );
    }

    /// Tries every queued eviction once.
    pub(crate) async fn replay(self: &Arc<Self>) -> Result<(), Error> {
        let mut result = self.clear_for_overflow().await;
        let mut after = 0;
        while result.is_ok() || !self.store.is_down() {
            let (places, marks) = self.queue.chunk_after(after);
            let Some(&last) = places.last() else {
                break;
            };
            let changes = self.store.lineage().changes();
            let replies = self.store.evict(&marks).await;
            for ((place, mark), reply) in places.into_iter().zip(&marks).zip(replies) {
                if reply.is_ok() {
                    self.notifications.changed(&mark.name);
                    if let Some(delivered) = self.queue.acknowledge(place) {
                        self.remember(delivered, changes);
                    }
                }
                result = result.and(reply.map(drop));
            }
            after = last;
            // Renewals share this thread, and a chunk that fails at once has not yielded.
            tasks::yield_now().await;
        }
        result
    }

    async fn clear_for_overflow(&self) -> Result<(), Error> {
        if let Some(overflow) = self.queue.overflow() {
            self.clears.send().await?;
            self.queue.acknowledge_overflow(overflow);
            tracing::info!(
                "the namespace is cleared, in place of the evictions that found the queue full"
            );
        }
        Ok(())
    }

    fn start_replaying(self: &Arc<Self>) {
        self.queue
            .start_replaying(|| self.clone().replay_until_empty());
    }

    async fn replay_until_empty(self: Arc<Self>) {
        let mut pauses = 0;
        while self.queue.goes_on_replaying() {
            if self.store.is_down() {
                clock::sleep(OUTAGE_CHECK).await;
            } else if self.replay().await.is_err() {
                clock::sleep(RETRIES.next(&mut pauses)).await;
            }
        }
    }

    fn enqueue(&self, key: &Key, mark: Mark) {
        let name = mark.name.clone();
        match self.queue.push(Queued {
            mark,
            is_repeat: false,
        }) {
            Pushed::Queued => {
                self.report.count(key, Event::QueuedEviction);
                tracing::debug!(%key, "eviction queued");
            }
            Pushed::Overflowed { is_first } => {
                self.report.count(key, Event::LostEviction);
                self.report.count(key, Event::Error);
                if is_first {
                    tracing::error!(%key, "the eviction queue is full at {CAPACITY}, so the whole namespace will be cleared when Redis is back; the cache is then cold");
                }
            }
        }
        // After the push, so that a lookup which was not blocked by it cannot fill a copy.
        self.notifications.changed(&name);
    }

    fn remember(self: &Arc<Self>, delivered: Queued, changes: u32) {
        if !self.store.is_shared() {
            return;
        }
        // A repeat does not grow younger, or a server that is often in doubt would be sent it for ever.
        if !delivered.is_repeat {
            let mut recent = self.recent.lock();
            recent.push(delivered.mark.clone());
            recent.worker.start(|| age_recent(Arc::downgrade(self)));
        }
        // It may have gone to the old master after the others were queued again.
        if self.store.lineage().changes() != changes {
            self.repeat(vec![delivered.mark]);
        }
    }

    fn repeat_recent(self: &Arc<Self>) {
        let recent = self.recent.lock().all();
        if !recent.is_empty() {
            tracing::info!(
                count = recent.len(),
                "sending the last evictions again, as Redis may have lost them"
            );
        }
        self.repeat(recent);
        self.clears.restore();
    }

    fn repeat(self: &Arc<Self>, marks: Vec<Mark>) {
        for mark in marks {
            let name = mark.name.clone();
            self.queue.push(Queued {
                mark,
                is_repeat: true,
            });
            self.notifications.changed(&name);
        }
        self.start_replaying();
    }
}

/// It also finds the new master for a process that has written, and makes no more calls.
async fn age_recent(evictions: Weak<Evictions>) {
    loop {
        clock::sleep(TICK).await;
        let Some(evictions) = evictions.upgrade() else {
            return;
        };
        if evictions.store.follow_servers().await
            && !evictions.recent.lock().tick(evictions.recent_for)
        {
            return;
        }
    }
}

impl PendingEvictions {
    /// Takes the evictions of `later` after its own, if they are for the same cache.
    pub(crate) fn try_append(&mut self, later: &mut Self) -> bool {
        let is_alike = Arc::ptr_eq(&self.evictions, &later.evictions);
        if is_alike {
            self.keys.append(&mut later.keys);
            self.marks.append(&mut later.marks);
        }
        is_alike
    }

    pub(crate) async fn deliver(mut self) {
        if self.marks.is_empty() {
            return;
        }
        let evictions = &self.evictions;
        let changes = evictions.store.lineage().changes();
        let replies = evictions.store.evict(&self.marks).await;
        let mut has_failed = false;
        for ((key, mark), reply) in self.keys.drain(..).zip(self.marks.drain(..)).zip(replies) {
            match reply {
                Ok(true) => tracing::debug!(%key, "evicted"),
                Ok(false) => _ = evictions.report.clash(&key),
                Err(error) => {
                    evictions.report.store_failure(&key, &error);
                    evictions.enqueue(&key, mark);
                    has_failed = true;
                    continue;
                }
            }
            if has_failed {
                evictions.queue.push_out_of_order(mark.clone());
            }
            evictions.note_delivery(mark, changes);
        }
    }
}

impl Drop for PendingEvictions {
    fn drop(&mut self) {
        let Evictions {
            store,
            notifications,
            ..
        } = &*self.evictions;
        if !store.is_shared() && !self.marks.is_empty() {
            drop(store.evict(&self.marks));
            return self
                .marks
                .iter()
                .for_each(|mark| notifications.changed(&mark.name));
        }
        for (key, mark) in self.keys.iter().zip(self.marks.drain(..)) {
            self.evictions.enqueue(key, mark);
        }
        self.evictions.start_replaying();
    }
}
