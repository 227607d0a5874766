//! The protocol, over bytes. It knows neither the caller's types nor Redis.
//!
//! A reader makes a [`lookup`](Engine::lookup), and on a miss joins a [`Contest`] for the key. That
//! ends in an entry or in a [`Lease`], which commits a value or unlocks when it is dropped.

mod audience;
mod backlog;
mod contest;
mod evict;
mod flight;
mod lease;
mod lookup;
mod renewal;
mod rounds;
mod unlock;

use std::fmt;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::error::Error;
use crate::key::Key;
use crate::local::Copies;
use crate::policy::Policy;
use crate::stats::{Counters, Event};
use crate::store::Store;
use audience::Audience;
use backlog::Backlog;
pub(crate) use contest::{Contest, Step};
pub(crate) use evict::{Owed, Victim};
pub(crate) use lease::{Claimed, Draft, Lease};
pub(crate) use lookup::{Found, Harvest, Lookup, Miss};
use renewal::Renewals;
use unlock::Unlocks;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) takeover_after: Duration,
    pub(crate) max_value_size: usize,
    pub(crate) memory_limit: usize,
}

/// A key, and how its entry is cached.
#[derive(Clone)]
pub(crate) struct Query {
    pub(crate) key: Key,
    pub(crate) policy: Policy,
}

pub(crate) struct Engine {
    store: Box<dyn Store>,
    pub(crate) limits: Limits,
    pub(crate) counters: Counters,
    audience: Arc<Audience>,
    subscribe: Once,
    backlog: Backlog,
    unlocks: Unlocks,
    renewals: Renewals,
    reported: Mutex<HashSet<(&'static str, Problem)>>,
}

/// Something that will go wrong on every call until a person changes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    Clash,
    Unrenderable,
    TooLarge,
    /// With the type's name.
    Unfit(&'static str),
}

impl Engine {
    pub(crate) fn new(store: Box<dyn Store>, limits: Limits) -> Self {
        Self {
            store,
            limits,
            counters: Counters::default(),
            audience: Arc::new(Audience::new(limits.memory_limit)),
            subscribe: Once::new(),
            backlog: Backlog::default(),
            unlocks: Unlocks::default(),
            renewals: Renewals::default(),
            reported: Mutex::default(),
        }
    }

    pub(crate) fn copies(&self) -> &Copies {
        &self.audience.copies
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        self.store.ping().await
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        if self.backlog.is_empty() && self.unlocks.is_empty() {
            return Ok(());
        }
        // Closes the breaker of a server that is back. One that is not fails the deliveries.
        _ = self.store.ping().await;
        let evictions = self.replay().await;
        evictions.and(self.deliver_unlocks(self.unlocks.all()).await)
    }

    /// Waits for the first try at subscribing, so that the first lookup can already fill a copy.
    pub(crate) async fn prepare_copies(&self) {
        self.subscribe();
        self.audience.first_attempt().await;
    }

    /// A process that only ever hits needs no subscription.
    fn subscribe(&self) {
        self.subscribe
            .call_once(|| self.store.subscribe(self.audience.clone()));
    }

    /// Whether all of a query's names were rendered. A call with one that was not runs uncached.
    pub(crate) fn accepts(&self, query: &Query) -> bool {
        let Some(key) = query.names().find(|key| !key.is_rendered()) else {
            return true;
        };
        self.report(
            key,
            Problem::Unrenderable,
            "a part of the key failed to format or serialize, so the call runs uncached",
        );
        false
    }

    /// Counts a problem each time, and logs it once per template.
    pub(crate) fn report(&self, key: &Key, problem: Problem, message: impl fmt::Display) {
        self.counters.count(key, Event::Error);
        let template = key.template();
        let is_news = self.reported.lock().insert((template, problem));
        match (is_news, problem) {
            (false, _) => tracing::debug!(%key, template, "{message}"),
            (true, Problem::Unfit(_) | Problem::Unrenderable) => {
                tracing::error!(%key, template, "{message}")
            }
            (true, Problem::Clash | Problem::TooLarge) => {
                tracing::warn!(%key, template, "{message}")
            }
        }
    }

    fn report_clash(&self, key: &Key) {
        let message = "the key, its lock or its tag holds data that this library did not write; it is left \
                       alone and the call runs uncached; change the template or set a namespace";
        self.report(key, Problem::Clash, message);
    }

    /// The store logs a fault when it starts and ends; this says which call it touched.
    fn report_failure(&self, key: &Key, error: &Error) {
        self.counters.count(key, Event::Error);
        tracing::debug!(%key, %error, "the store failed");
    }
}

impl Query {
    /// When a wait that begins now is over.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.policy.wait.map(|wait| Instant::now() + wait)
    }

    fn names(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.key).chain(&self.policy.tags)
    }
}

/// Gives back the memory that a burst of keys has left in a table.
fn trim<K: Eq + std::hash::Hash, V>(table: &mut foldhash::HashMap<K, V>) {
    if table.capacity() > 4 * table.len().max(64) {
        table.shrink_to(2 * table.len());
    }
}
