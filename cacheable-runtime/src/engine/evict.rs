//! Evictions: delivered at once if they can be, and otherwise queued until they are.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::backlog::{CAPACITY, Pushed};
use crate::background;
use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::stats::Event;
use crate::store::{Name, Replies};

const RETRY: Duration = Duration::from_millis(100);

/// A replay that keeps failing goes through the whole queue each time, so it backs off to this.
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum Victim {
    Entry(Key),
    Tag(Key),
}

impl Victim {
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

/// Evictions that are owed. Whatever is still here when it is dropped is queued.
pub(crate) struct Owed {
    engine: Arc<Engine>,
    victims: Vec<Victim>,
}

impl Engine {
    /// Await [`Owed::deliver`] to evict now, or drop the result to leave it to the queue.
    pub(crate) fn owe(self: &Arc<Self>, mut victims: Vec<Victim>) -> Owed {
        // Nothing is ever stored under a key that could not be rendered.
        victims.retain(|victim| victim.key().is_rendered());
        for victim in &victims {
            self.counters.count(victim.key(), Event::Eviction);
        }
        Owed {
            engine: self.clone(),
            victims,
        }
    }

    pub(crate) fn evict_after(self: &Arc<Self>, delay: Duration, victims: Vec<Victim>) {
        let engine = self.clone();
        background::spawn(async move {
            tokio::time::sleep(delay).await;
            engine.owe(victims).deliver().await;
        });
    }

    /// Tries every queued eviction once.
    pub(super) async fn replay(&self) -> Result<(), Error> {
        let (mut result, mut after) = (Ok(()), 0);
        while result.is_ok() || !self.store.is_down() {
            let (places, names) = self.backlog.chunk_after(after);
            let Some(&last) = places.last() else {
                break;
            };
            for ((place, name), reply) in places
                .into_iter()
                .zip(&names)
                .zip(self.send_evictions(&names).await)
            {
                if reply.is_ok() {
                    self.audience.changed(name);
                    self.backlog.acknowledge(place, name);
                }
                result = result.and(reply.map(drop));
            }
            after = last;
            // Renewals share this thread, and a chunk that fails at once has not yielded.
            tokio::task::yield_now().await;
        }
        result
    }

    async fn replay_until_empty(self: Arc<Self>) {
        let mut pause = RETRY;
        while !self.backlog.dismiss_courier() {
            if self.store.is_down() {
                tokio::time::sleep(RETRY).await;
            } else if self.replay().await.is_err() {
                tokio::time::sleep(pause).await;
                pause = SLOWEST_RETRY.min(2 * pause);
            }
        }
    }

    /// One key that an ACL forbids fails its whole command, and must not hold the others back.
    async fn send_evictions(&self, names: &[Name]) -> Replies<bool> {
        let mut replies = self.store.evict(names).await;
        let is_refused = |reply: &Result<bool, Error>| {
            reply
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Refused)
        };
        for (name, reply) in names.iter().zip(&mut replies) {
            if names.len() > 1
                && is_refused(reply)
                && let Some(alone) = self.store.evict(std::slice::from_ref(name)).await.pop()
            {
                *reply = alone;
            }
        }
        replies
    }

    fn enqueue(&self, victim: &Victim) {
        let (key, name) = (victim.key(), victim.name());
        match self.backlog.push(&name) {
            Pushed::Queued => {
                self.counters.count(key, Event::QueuedEviction);
                tracing::debug!(%key, "eviction queued");
            }
            Pushed::Lost { is_first } => {
                self.counters.count(key, Event::LostEviction);
                self.counters.count(key, Event::Error);
                if is_first {
                    tracing::error!(%key, "the eviction queue is full at {CAPACITY}; further evictions are lost, and their old values can last until they expire");
                }
            }
        }
        // After the push, so that a lookup which was not blocked by it cannot fill a copy.
        self.audience.changed(&name);
    }
}

impl Owed {
    pub(crate) async fn deliver(mut self) {
        if self.victims.is_empty() {
            return;
        }
        let names = Vec::from_iter(self.victims.iter().map(Victim::name));
        let replies = self.engine.send_evictions(&names).await;
        let mut has_failed = false;
        for ((victim, name), reply) in std::mem::take(&mut self.victims)
            .into_iter()
            .zip(&names)
            .zip(replies)
        {
            match reply {
                Ok(true) => tracing::debug!(key = %victim.key(), "evicted"),
                Ok(false) => self.engine.report_clash(victim.key()),
                Err(error) => {
                    self.engine.report_failure(victim.key(), &error);
                    self.engine.enqueue(&victim);
                    has_failed = true;
                    continue;
                }
            }
            if has_failed {
                self.engine.backlog.push_overtaker(name);
            }
            // Not before the reply, or a lookup could refill the copy from the old entry.
            self.engine.audience.changed(name);
        }
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        self.victims
            .iter()
            .for_each(|victim| self.engine.enqueue(victim));
        if !self.engine.backlog.is_empty() && self.engine.backlog.hire_courier() {
            background::spawn(self.engine.clone().replay_until_empty());
        }
    }
}
