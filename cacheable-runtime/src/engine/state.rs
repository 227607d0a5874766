//! What all calls of one cache share.

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use super::acquire_queue::AcquireQueue;
use super::notifications::{Interest, Notifications};
use super::permits::Permits;
use super::query::Query;
use super::sizes::Sizes;
use super::suspects::Suspects;
use super::upkeep::evictions::Evictions;
use super::upkeep::renewals::Renewals;
use super::upkeep::unlocks::Unlocks;
use super::upkeep::watchdog::Watchdog;
use crate::entry::{Namespace, Packing};
use crate::error::Error;
use crate::local::Copies;
use crate::report::{Problem, Reporter};
use crate::store::Store;
use crate::tuning::Tunings;

/// The settings of [`CacheBuilder`](crate::CacheBuilder) that do not depend on the store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) takeover_after: Duration,
    pub(crate) wait: Option<Duration>,
    pub(crate) max_loads: Option<usize>,
    pub(crate) outage_ttl: Duration,
    pub(crate) max_value_size: usize,
    pub(crate) memory_limit: usize,
    pub(crate) verify: f64,
}

pub(crate) struct Engine {
    pub(super) store: Arc<dyn Store>,
    pub(crate) limits: Limits,
    pub(crate) tunings: Tunings,
    pub(super) packing: Packing,
    pub(super) namespace: Namespace,
    pub(crate) report: Arc<Reporter>,
    pub(crate) evictions: Arc<Evictions>,
    pub(super) notifications: Arc<Notifications>,
    pub(super) permits: Arc<Permits>,
    pub(super) unlocks: Arc<Unlocks>,
    pub(super) renewals: Arc<Renewals>,
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) acquire_queue: Arc<AcquireQueue>,
    pub(super) sizes: Sizes,
    pub(super) suspects: Suspects,
    /// Set by the first reader that keeps local copies, which need every eviction from then on.
    pub(super) interest_of_copies: OnceLock<Interest>,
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
        let watchdog = Arc::<Watchdog>::default();
        let notifications = Arc::new(Notifications::new(
            limits.memory_limit,
            limits.takeover_after,
            limits.outage_ttl,
            store.is_shared(),
        ));
        Self {
            evictions: Evictions::new(store.clone(), notifications.clone(), report.clone()),
            permits: Permits::new(
                limits.max_loads,
                limits.takeover_after,
                report.clone(),
                watchdog.clone(),
            ),
            unlocks: Unlocks::new(store.clone(), notifications.clone()),
            renewals: Renewals::new(store.clone(), limits.lease),
            acquire_queue: Arc::default(),
            sizes: Sizes::default(),
            suspects: Suspects::default(),
            interest_of_copies: OnceLock::new(),
            listen: Once::new(),
            tunings: Tunings::new(limits.verify),
            packing,
            watchdog,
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
        if self.evictions.is_empty() && self.unlocks.is_empty() {
            return Ok(());
        }
        // Closes the breaker of a server that is back. One that is not fails the deliveries.
        _ = self.store.ping().await;
        let evictions = self.evictions.replay().await;
        evictions.and(self.unlocks.deliver_all().await)
    }

    /// Done at the first miss or local copy, since a process that only hits needs to hear nothing.
    pub(super) fn listen(&self) {
        self.listen
            .call_once(|| self.store.subscribe(self.notifications.clone()));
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
