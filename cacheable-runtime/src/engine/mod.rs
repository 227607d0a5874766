//! The protocol, over bytes. It knows neither the caller's types nor Redis.
//!
//! A call names its keys as [`Query`]s, and one key is a batch of one. In the order of a read:
//!
//! | Folder | Job |
//! |---|---|
//! | `lookup` | Looks for each value, and says whether it will do. A hit ends here. |
//! | `miss` | Takes the other keys to another caller's value, or to the right to load them. **Start here.** |
//! | `lease` | Holds that right through the body, and commits the values. A put is a lease too. |
//!
//! They share the rest:
//!
//! | Folder | Job |
//! |---|---|
//! | `flight` | The callers of one key in this process: who leads, who may load, and who may have a value |
//! | `limits` | The permits of `max_loads` and of the adaptive limit, and turns at the store in a burst |
//! | `copies` | The values that this process keeps: for `local`, and in an outage |
//! | `clear` | Ends every entry at once |
//! | `upkeep` | What goes on without a caller: renewals, marks, unlocks, evictions and notifications |

mod clear;
mod copies;
mod flight;
mod lease;
mod limits;
pub(crate) mod lookup;
mod miss;
mod query;
mod upkeep;

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use self::clear::Clears;
use self::copies::Copies;
pub(crate) use self::copies::{CopyPermit, CopyValue};
pub(crate) use self::flight::moment::Sighting;
pub(crate) use self::lease::Lease;
pub(crate) use self::lease::value::{CommitStatus, Draft, Reach};
use self::limits::acquire_queue::AcquireQueue;
pub(crate) use self::limits::demand::LoadOutcome;
use self::limits::permits::Permits;
pub(crate) use self::limits::permits::{Covered, LoadPermit};
use self::lookup::coldness::Coldness;
use self::lookup::expiries::Expiries;
use self::lookup::nesting::Nesting;
use self::lookup::sizes::Sizes;
pub(crate) use self::lookup::verdict::{Found, Miss, Verdict, Verdicts};
pub(crate) use self::lookup::witnessed::Witnessed;
pub(crate) use self::miss::{KeyRecord, Need, Pause, Resolver, locking_lookup};
pub(crate) use self::query::{Query, Terms};
use self::upkeep::evictions::Evictions;
pub(crate) use self::upkeep::evictions::{EvictionTarget, PendingEvictions};
use self::upkeep::marks::Marks;
pub(crate) use self::upkeep::marks::RunningMarks;
pub(crate) use self::upkeep::notifications::Interest;
use self::upkeep::notifications::Notifications;
pub(crate) use self::upkeep::notifications::Subscription;
use self::upkeep::renewals::Renewals;
use self::upkeep::suspects::Suspects;
use self::upkeep::unlocks::Unlocks;
pub(crate) use self::upkeep::verify::suspect;
use self::upkeep::watchdog::Watchdog;
use crate::entry::{Birth, Envelope, Namespace, Packing};
use crate::error::Error;
use crate::policy::Home;
use crate::report::{Problem, Reporter};
use crate::runtime::entry_clock;
use crate::store::Store;
use crate::tuning::Tunings;

/// The settings of [`CacheBuilder`](crate::CacheBuilder) that do not depend on the store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) takeover_after: Duration,
    pub(crate) wait: Option<Duration>,
    pub(crate) max_loads: Option<usize>,
    pub(crate) is_adaptive: bool,
    pub(crate) outage_ttl: Duration,
    pub(crate) max_value_size: usize,
    pub(crate) memory_limit: usize,
    pub(crate) verify: f64,
    pub(crate) keep_across_restarts: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(3),
            takeover_after: Duration::from_secs(30),
            wait: None,
            max_loads: None,
            is_adaptive: true,
            outage_ttl: Duration::ZERO,
            max_value_size: 16 << 20,
            memory_limit: 64 << 20,
            verify: 0.0,
            keep_across_restarts: false,
        }
    }
}

/// What all calls of one cache share.
pub(crate) struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) limits: Limits,
    pub(crate) tunings: Tunings,
    pub(crate) packing: Packing,
    pub(crate) namespace: Namespace,
    pub(crate) report: Arc<Reporter>,
    pub(crate) evictions: Arc<Evictions>,
    pub(crate) marks: Arc<Marks>,
    pub(crate) clears: Arc<Clears>,
    pub(crate) notifications: Arc<Notifications>,
    pub(crate) permits: Arc<Permits>,
    pub(crate) unlocks: Arc<Unlocks>,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) acquire_queue: Arc<AcquireQueue>,
    pub(crate) sizes: Sizes,
    pub(crate) coldness: Coldness,
    pub(crate) expiries: Expiries,
    pub(crate) nesting: Nesting,
    pub(crate) suspects: Suspects,
    /// Set by the first reader that keeps local copies, which need every eviction from then on.
    interest_of_copies: OnceLock<Interest>,
    listen: Once,
}

impl Engine {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        limits: Limits,
        packing: Packing,
        namespace: &str,
    ) -> Self {
        let report = Arc::<Reporter>::default();
        let notifications = Arc::new(Notifications::new(&limits, store.is_shared()));
        let clears = Clears::new(store.clone(), notifications.clone());
        Self {
            evictions: Evictions::new(
                store.clone(),
                notifications.clone(),
                clears.clone(),
                report.clone(),
                limits.takeover_after,
            ),
            marks: Marks::new(store.clone(), notifications.clone(), &limits),
            clears,
            permits: Permits::new(&limits, report.clone()),
            unlocks: Unlocks::new(store.clone(), notifications.clone()),
            renewals: Renewals::new(store.clone(), limits.lease),
            acquire_queue: Arc::default(),
            sizes: Sizes::default(),
            coldness: Coldness::new(),
            expiries: Expiries::new(),
            nesting: Nesting::default(),
            suspects: Suspects::default(),
            interest_of_copies: OnceLock::new(),
            listen: Once::new(),
            tunings: Tunings::new(limits.verify),
            packing,
            watchdog: Arc::default(),
            namespace: Namespace::named(namespace),
            store,
            limits,
            report,
            notifications,
        }
    }

    #[inline]
    pub(crate) fn copies(&self) -> &Copies {
        &self.notifications.copies
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        self.store.ping().await?;
        self.store.try_script().await
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        self.suspects.judged().await;
        if !self.evictions.is_empty() || !self.unlocks.is_empty() {
            // Closes the breaker of a server that is back. One that is not fails the deliveries.
            _ = self.store.ping().await;
            let evictions = self.evictions.replay().await;
            evictions.and(self.unlocks.deliver_all().await)?;
        }
        self.clears.until_known_everywhere().await;
        Ok(())
    }

    /// Why an entry has ended although the store still has it, if it has.
    #[inline]
    pub(crate) fn end_of(&self, entry: &Envelope) -> Option<&'static str> {
        self.end_for(entry, u64::MAX)
    }

    /// The same for a caller that need heed no clear after this one.
    #[inline]
    fn end_for(&self, entry: &Envelope, last_clear: u64) -> Option<&'static str> {
        let birth = entry.birth();
        if birth.clear < self.notifications.last_clear.number().min(last_clear) {
            Some("the entry is from before a clear")
        } else if birth.precedes(self.store.lineage().last_restart())
            && !self.limits.keep_across_restarts
        {
            Some("the entry is from before a restart of Redis, which may have lost its eviction")
        } else {
            None
        }
    }

    /// For a body that is about to begin.
    fn birth(&self) -> Birth {
        Birth::after(
            self.notifications.last_clear.number(),
            self.store.lineage().last_restart(),
        )
    }

    /// Done at the first miss or local copy, since a process that only hits needs to hear nothing.
    pub(crate) fn listen(&self) {
        self.listen
            .call_once(|| self.store.subscribe(self.notifications.clone()));
    }

    /// Waits for the first try at subscribing, so that the first lookup can already fill a copy.
    async fn prepare_copies(&self, home: Home) {
        self.interest_of_copies
            .get_or_init(|| self.notifications.add_interest());
        self.listen();
        let _hold = entry_clock::hold();
        self.notifications.first_attempt().await;
        let is_subscribed = self.notifications.subscription() == Subscription::Up;
        if home == Home::Store && is_subscribed && !self.notifications.last_clear.allows_copies() {
            // If it fails, so does the lookup.
            _ = self.clears.read().await;
        }
    }

    /// Whether this process has yet to evict the key or one of its tags. Until it has, the store may
    /// hold a value from before one of its own writes.
    #[inline]
    fn has_queued_eviction(&self, query: &Query) -> bool {
        !self.evictions.is_empty()
            && self
                .evictions
                .holds_any(query.tag_names().chain([query.entry_name()]))
    }

    /// Whether a query's key and tags could all be rendered. If not, its call runs uncached.
    #[inline]
    pub(crate) fn accepts(&self, query: &Query) -> bool {
        let mut names = std::iter::once(&query.key).chain(&query.policy.tags);
        let Some(key) = names.find(|key| !key.is_rendered()) else {
            return true;
        };
        let message = "a part of the key failed to format or serialize, so the call runs uncached";
        self.report.problem(key, Problem::Unrenderable, message);
        false
    }
}

/// The queue outlives the cache, but not the process.
impl Drop for Engine {
    fn drop(&mut self) {
        let count = self.evictions.queued();
        if count > 0 {
            tracing::warn!(
                count,
                "a cache is dropped with {count} evictions that Redis has not taken; they are sent while this process lives; await `Cache::flush` before it exits"
            );
        }
    }
}
