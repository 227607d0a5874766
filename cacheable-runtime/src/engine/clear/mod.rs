//! Ends every entry of the namespace at once.
//!
//! Each clear has a higher number than the last. An entry records the number that its loader knew before the
//! body, and is a miss for a process that knows a higher one. A process that is being called reads the number
//! once a second, beside a lookup, and trusts no reading for longer than [`TRUST`]. So a clear only has to wait that long.

mod last;

use std::sync::Arc;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Instant, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::join;
use parking_lot::Mutex;

pub(super) use self::last::LastClear;
use self::last::TRUST;
use super::upkeep::notifications::Notifications;
use crate::error::Error;
use crate::runtime::{clock, entry_clock, tasks};
use crate::store::{Pending, Store};

pub(crate) struct Clears {
    store: Arc<dyn Store>,
    notifications: Arc<Notifications>,
    /// When every process knows of the last clear that this one has sent.
    known_at: Mutex<Option<Instant>>,
    is_restoring: AtomicBool,
    warn_of_acl: Once,
}

impl Clears {
    pub(super) fn new(store: Arc<dyn Store>, notifications: Arc<Notifications>) -> Arc<Self> {
        Arc::new(Self {
            store,
            notifications,
            known_at: Mutex::default(),
            is_restoring: AtomicBool::new(false),
            warn_of_acl: Once::new(),
        })
    }

    pub(crate) async fn clear(&self) -> Result<(), Error> {
        let number = self.send().await?;
        self.until_known_everywhere().await;
        // It may have gone to a master that was just being replaced.
        if self.store.is_shared() && self.store.last_clear().await? < Some(number) {
            self.send().await?;
            self.until_known_everywhere().await;
        }
        Ok(())
    }

    /// The clear takes effect in this process at once. Returns its number.
    pub(super) async fn send(&self) -> Result<u64, Error> {
        let last = self
            .store
            .highest_clear()
            .await?
            .max(self.notifications.last_clear.number());
        // The time, so that it is higher even if the store has lost the last.
        let time = clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default();
        let number = last.saturating_add(1).max(time.as_millis() as u64);
        self.store.clear(number).await?;
        self.notifications.cleared(number);
        *self.known_at.lock() = self.store.is_shared().then(|| clock::now() + TRUST);
        Ok(number)
    }

    pub(super) async fn until_known_everywhere(&self) {
        let known_at = self.known_at.lock().filter(|at| *at > clock::now());
        if let Some(known_at) = known_at {
            let _hold = entry_clock::hold();
            clock::sleep_until(known_at).await;
        }
    }

    /// For an operation on so many `items`, whose replies are judged by the last clear, or that precedes a body. If the number is due to
    /// be read, that shares its round trip, and the operation fails if the reading does.
    #[inline]
    pub(crate) fn beside<'a, T: Send + 'a>(
        self: &'a Arc<Self>,
        items: usize,
        operation: Pending<'a, T>,
    ) -> Pending<'a, T> {
        if items == 0 || !self.notifications.last_clear.takes_turn_to_read() {
            return operation;
        }
        let both = async move {
            let (mut replies, reading) = join(operation, self.read()).await;
            if let Err(error) = reading {
                for reply in replies.iter_mut().filter(|reply| reply.is_ok()) {
                    *reply = Err(error.clone().in_doubt());
                }
            }
            replies
        };
        both.boxed()
    }

    pub(crate) async fn read(self: &Arc<Self>) -> Result<(), Error> {
        let last_clear = &self.notifications.last_clear;
        let known = last_clear.number();
        let asked = clock::now();
        match self.store.last_clear().await? {
            Some(number) if number < known => self.restore(),
            Some(number) => self.notifications.cleared(number),
            None => self.warn_of_acl.call_once(|| {
                tracing::warn!("`Cache::clear` does not reach this process, which would stop caching if its eviction queue overflowed; let its Redis user use the namespace's keys that end in `}}:tag`");
            }),
        }
        last_clear.note_reading(asked);
        Ok(())
    }

    /// For a store that may have lost the number, as in a failover. A new process would serve what was cleared.
    pub(super) fn restore(self: &Arc<Self>) {
        let number = self.notifications.last_clear.number();
        if number > 0 && !self.is_restoring.swap(true, SeqCst) {
            let this = self.clone();
            tasks::spawn(async move {
                _ = this.store.clear(number).await;
                this.is_restoring.store(false, SeqCst);
            });
        }
    }
}
