//! Learns which templates have values that are built from other entries.
//!
//! Nothing else can tell, before a body has run. For such a template, a put's entry could outlive its parts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::key::Key;
use crate::table::HashSet;

#[derive(Default)]
pub(crate) struct Nesting {
    /// Spares the hits of most caches the table.
    has_any: AtomicBool,
    templates: ArcSwap<HashSet<&'static str>>,
}

impl Nesting {
    #[inline]
    pub(crate) fn has(&self, key: &Key) -> bool {
        self.has_any.load(Relaxed) && self.templates.load().contains(key.template())
    }

    pub(crate) fn note(&self, key: &Key) {
        if !self.has(key) {
            let with_it =
                |all: &HashSet<_>| HashSet::from_iter(all.iter().copied().chain([key.template()]));
            self.templates.rcu(|all| with_it(all));
            self.has_any.store(true, Relaxed);
        }
    }
}
