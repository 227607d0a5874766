//! The keys and tags of the writers whose bodies a call is in.
//!
//! Their entries go on hitting until the eviction. But a writer that reads one must see its own write.

use std::sync::Arc;

use crate::engine::{EvictionTarget, Query};
use crate::entry::Envelope;
use crate::store::Name;
use crate::table::HashSet;

tokio::task_local! {
    pub(super) static WRITTEN: Option<Arc<Written>>;
}

pub(crate) struct Written {
    names: HashSet<Name>,
    outer: Option<Arc<Written>>,
}

impl Written {
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        WRITTEN.try_with(Clone::clone).ok().flatten()
    }

    pub(crate) fn around<F: Future>(
        targets: &[EvictionTarget],
        body: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let written = Self {
            names: targets.iter().map(EvictionTarget::name).collect(),
            outer: Self::current(),
        };
        WRITTEN.scope(Some(Arc::new(written)), body)
    }

    /// Whether it has the key or one of the tags.
    pub(crate) fn has_any_of(&self, query: &Query) -> bool {
        query
            .tag_names()
            .chain([query.entry_name()])
            .any(|name| self.has(&name))
    }

    /// Whether it has one of the entry's tags or parts.
    pub(crate) fn reaches(&self, entry: &Envelope) -> bool {
        entry.depends_on().any(|part| self.has(&part.name()))
    }

    fn has(&self, name: &Name) -> bool {
        let mut writers = std::iter::successors(Some(self), |written| written.outer.as_deref());
        writers.any(|written| written.names.contains(name))
    }
}
