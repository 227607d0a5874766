//! Settings of one key template that change while the program runs.

use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::key::Key;
use crate::runtime::clock::FOREVER;
use crate::table::HashMap;

/// What [`Cache::tune`](crate::Cache::tune) changes for one key template. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Tuning {
    pub(crate) is_off: bool,
    pub(crate) ttl: Option<Duration>,
    verify: Option<f64>,
}

impl Tuning {
    /// With `false`, calls run their bodies as if they had no attribute, and so outside every limit on loads.
    ///
    /// Evictions go on and puts evict, so that nothing old is served when it is switched on again.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.is_off = !enabled;
        self
    }

    /// The `ttl` of what is stored from now on. Entries that are there keep their life.
    ///
    /// It does not outlast a deadline, nor store a value whose own `ttl` is zero. An absence lasts no longer.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl.min(FOREVER));
        self
    }

    /// The share of hits to [verify](crate::CacheBuilder::verify), in place of the cache's. Below 0 it is
    /// none, and above 1 all.
    pub fn verify(mut self, share: f64) -> Self {
        self.verify = Some(share);
        self
    }
}

/// Readers take no lock, and write to no memory that they share.
pub(crate) struct Tunings {
    verify: f64,
    /// Spares the calls of most caches the table.
    has_any: AtomicBool,
    by_template: ArcSwap<HashMap<String, Tuning>>,
}

impl Tunings {
    pub(crate) fn new(verify: f64) -> Self {
        Self {
            verify,
            has_any: false.into(),
            by_template: ArcSwap::default(),
        }
    }

    /// Returns whether that is a change.
    pub(crate) fn set(&self, template: &str, tuning: Tuning) -> bool {
        let before = self.by_template.rcu(|all| {
            let mut all = HashMap::clone(all);
            all.insert(template.to_owned(), tuning);
            all.retain(|_, tuning| *tuning != Tuning::default());
            all
        });
        self.has_any.store(true, Release);
        before.get(template).copied().unwrap_or_default() != tuning
    }

    #[inline]
    pub(crate) fn of(&self, key: &Key) -> Tuning {
        if self.has_any.load(Acquire) {
            self.look_up(key)
        } else {
            Tuning::default()
        }
    }

    /// Draws whether a call's hits are to be verified.
    #[inline]
    pub(crate) fn samples(&self, tuning: Tuning) -> bool {
        let share = tuning.verify.unwrap_or(self.verify);
        share > 0.0 && fastrand::f64() < share
    }

    fn look_up(&self, key: &Key) -> Tuning {
        self.by_template
            .load()
            .get(key.template())
            .copied()
            .unwrap_or_default()
    }
}
