//! Passes on what happens to a key to those in this process who need to know: its waiters and its
//! local copies.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::task::coop::unconstrained;

use crate::engine::Limits;
use crate::engine::clear::LastClear;
use crate::engine::copies::Copies;
use crate::engine::copies::outage::OutageCopies;
use crate::engine::flight::Flights;
use crate::error::Error;
use crate::store::{Listener, Name, Notification};

/// How many changes a watcher may be behind.
const WATCH_BACKLOG: usize = 1 << 14;

pub(crate) struct Notifications {
    pub(crate) flights: Flights,
    pub(crate) copies: Copies,
    pub(crate) outage_copies: Option<OutageCopies>,
    pub(crate) last_clear: LastClear,
    subscription: watch::Sender<(Subscription, Epoch)>,
    /// What keeps this process from subscribing.
    pub(crate) failure: Mutex<Option<Error>>,
    /// How many [`Interest`]s there are.
    interest: watch::Sender<usize>,
    /// Made for the first watcher. `None` tells of a gap.
    watchers: OnceLock<broadcast::Sender<Option<Name>>>,
    /// Whether this process's own changes come back as notifications.
    is_shared: bool,
    lease: Duration,
}

/// Keeps this process subscribed.
pub(crate) struct Interest(watch::Sender<usize>);

/// Changes whenever the subscription does, since a notification may then have been missed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Epoch(u32);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subscription {
    /// It has not been wanted, or is just being started.
    Idle,
    Up,
    Down,
}

impl Notifications {
    pub(crate) fn new(limits: &Limits, is_shared: bool) -> Self {
        Self {
            flights: Flights::new(limits.takeover_after),
            copies: Copies::new(limits.memory_limit),
            outage_copies: (!limits.outage_ttl.is_zero())
                .then(|| OutageCopies::new(limits.outage_ttl, limits.memory_limit)),
            last_clear: LastClear::new(is_shared),
            lease: limits.lease,
            subscription: watch::Sender::new((Subscription::Idle, Epoch(0))),
            failure: Mutex::default(),
            interest: watch::Sender::new(0),
            watchers: OnceLock::new(),
            is_shared,
        }
    }

    pub(crate) fn add_interest(&self) -> Interest {
        self.interest
            .send_if_modified(|count| std::mem::replace(count, *count + 1) == 0);
        Interest(self.interest.clone())
    }

    pub(crate) fn subscription(&self) -> Subscription {
        self.subscription.borrow().0
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.subscription.borrow().1
    }

    pub(crate) async fn subscription_changed_since(&self, then: Epoch) {
        _ = self
            .subscription
            .subscribe()
            .wait_for(|(_, now)| *now != then)
            .await;
    }

    /// For a caller that has an [`Interest`]: ends once subscribing has succeeded or failed.
    pub(crate) async fn first_attempt(&self) {
        if self.subscription() == Subscription::Idle {
            let mut changes = self.subscription.subscribe();
            _ = unconstrained(changes.wait_for(|(state, _)| *state != Subscription::Idle)).await;
        }
    }

    /// This process has evicted an entry or a tag, or put an entry.
    pub(crate) fn changed(&self, name: &Name) {
        self.invalidate(name);
        if !self.is_shared {
            self.tell_watchers(Some(name));
        }
    }

    /// A writer has begun. Its entries are cut short, and so must their copies be.
    pub(crate) fn marked(&self, name: &Name) {
        self.copies.invalidate_after(self.lease, name);
    }

    /// The number comes first, so that a lookup which was judged by the old one cannot fill a copy.
    pub(crate) fn cleared(&self, number: u64) {
        if self.last_clear.raise(number) {
            self.copies.reset();
            self.outage_copies
                .iter()
                .for_each(|kept| kept.copies.reset());
        }
    }

    pub(crate) fn watch(&self) -> broadcast::Receiver<Option<Name>> {
        self.watchers
            .get_or_init(|| broadcast::Sender::new(WATCH_BACKLOG))
            .subscribe()
    }

    fn tell_watchers(&self, name: Option<&Name>) {
        if let Some(watchers) = self.watchers.get() {
            _ = watchers.send(name.cloned());
        }
    }

    fn invalidate(&self, name: &Name) {
        self.copies.invalidate(name);
        if let Some(kept) = &self.outage_copies {
            kept.copies.invalidate(name);
        }
        if let Name::Entry(key) = name {
            self.flights.lock_changed(key);
        }
    }

    fn set_subscription(&self, new: Subscription) {
        self.subscription.send_if_modified(|(state, Epoch(epoch))| {
            let is_changed = std::mem::replace(state, new) != new;
            *epoch = epoch.wrapping_add(is_changed.into());
            is_changed
        });
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0
            .send_if_modified(|count| std::mem::replace(count, *count - 1) == 1);
    }
}

impl Listener for Notifications {
    fn on_notification(&self, notification: Notification) {
        match notification {
            Notification::Unlocked(key) => self.flights.lock_changed(&key),
            Notification::Changed(name) => {
                self.invalidate(&name);
                self.tell_watchers(Some(&name));
            }
            Notification::Marked(name) => self.marked(&name),
            Notification::Cleared(number) => self.cleared(number),
            Notification::AliveUntil(until) => self.copies.trust_until(until),
            Notification::Subscribed(until) => {
                *self.failure.lock() = None;
                self.last_clear.note_subscription();
                self.copies.reset();
                self.copies.trust_until(until);
                self.set_subscription(Subscription::Up);
            }
            Notification::Recovered => {
                if let Some(kept) = &self.outage_copies {
                    kept.copies.clear();
                }
            }
            Notification::Unsubscribed(failure) => {
                if self.subscription() == Subscription::Up {
                    self.tell_watchers(None);
                }
                *self.failure.lock() = failure;
                self.copies.distrust();
                self.set_subscription(Subscription::Down);
            }
            Notification::Idle => {
                self.copies.distrust();
                self.set_subscription(Subscription::Idle);
            }
        }
    }

    fn interest(&self) -> watch::Receiver<usize> {
        self.interest.subscribe()
    }
}
