//! The writers whose bodies a call is in, with their keys and tags.
//!
//! Their entries go on hitting until the eviction. But a writer that reads one must see its own write.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::guard::WriteGuard;
use crate::engine::{Engine, EvictionTarget, Query};
use crate::entry::Envelope;
use crate::key::Key;
use crate::report::Problem;
use crate::stats::Event;
use crate::store::Name;
use crate::table::HashSet;

tokio::task_local! {
    pub(super) static WRITTEN: Option<Arc<Written>>;
}

/// The body of one writer.
pub(crate) struct Written {
    /// `None` if the writer's cache is disabled.
    pub(super) engine: Option<Arc<Engine>>,
    again_after: Duration,
    has_transaction: bool,
    state: Mutex<WrittenState>,
    outer: Option<Arc<Written>>,
}

#[derive(Default)]
struct WrittenState {
    names: HashSet<Name>,
    /// Of its calls of `will_evict`. Dropping these counts as dropping the writer.
    declared: Vec<WriteGuard>,
    /// The template of a key that only the result will give, while the body runs and has named none itself.
    awaits_result: Option<&'static str>,
}

impl Written {
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        WRITTEN.try_with(Clone::clone).ok().flatten()
    }

    /// For a writer whose cache is disabled.
    pub(crate) fn around_uncached<F: Future>(body: F) -> impl Future<Output = F::Output> {
        let written = Self {
            engine: None,
            again_after: Duration::ZERO,
            has_transaction: false,
            state: Mutex::default(),
            outer: Self::current(),
        };
        WRITTEN.scope(Some(Arc::new(written)), body)
    }

    /// `awaits_result` is the template of a key that only the result gives, if the writer has any.
    pub(crate) fn new(write: &WriteGuard, awaits_result: Option<&'static str>) -> Arc<Self> {
        Arc::new(Self {
            engine: Some(write.engine.clone()),
            again_after: write.again_after,
            has_transaction: write.has_transaction,
            state: Mutex::new(WrittenState {
                names: write.targets.iter().map(EvictionTarget::name).collect(),
                declared: Vec::new(),
                awaits_result,
            }),
            outer: Self::current(),
        })
    }

    pub(crate) fn around<F: Future>(
        self: &Arc<Self>,
        body: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        WRITTEN.scope(Some(self.clone()), body)
    }

    /// The body has returned. Gives the evictions that it has declared.
    pub(crate) fn end(&self) -> Vec<WriteGuard> {
        let mut state = self.state.lock();
        state.awaits_result = None;
        std::mem::take(&mut state.declared)
    }

    /// The body is about to write what `write` names.
    pub(super) fn note(&self, write: &mut WriteGuard) {
        write.again_after = self.again_after;
        write.has_transaction = self.has_transaction;
        for written in self.outwards() {
            written.state.lock().awaits_result = None;
        }
        let names = write.targets.iter().map(EvictionTarget::name);
        self.state.lock().names.extend(names);
    }

    /// Holds `write` back until the body has ended.
    pub(super) fn add(&self, write: WriteGuard) {
        self.state.lock().declared.push(write);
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
        self.outwards()
            .any(|written| written.state.lock().names.contains(name))
    }

    fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |written| written.outer.as_deref())
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        if let Some((engine, template)) =
            self.engine.as_ref().zip(self.state.get_mut().awaits_result)
        {
            let key = Key::unrendered(template);
            let message = "a writer was dropped or has panicked before it had the `result` that its key needs, so an old value can \
                           last until its `ttl`; have its body call `will_evict` or `will_evict_tag` before it writes";
            engine.report.count(&key, Event::LostEviction);
            engine
                .report
                .problem(&key, Problem::DroppedBeforeResult, message);
        }
    }
}
