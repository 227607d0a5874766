//! A write from its marks to its evictions, however it ends.

use std::sync::Arc;
use std::time::Duration;

use super::transaction::Transaction;
use crate::engine::{Engine, EvictionTarget, PendingEvictions, RunningMarks};
use crate::report::Problem;
use crate::runtime::clock::FOREVER;
use crate::store::{Owner, Writer};

/// What a write that is under way must evict.
///
/// If it is dropped, the write was cancelled or panicked, and its database commit may be in flight:
///
/// 1. The writer sends `COMMIT` and is dropped. Its key is evicted.
/// 2. A reader loads the old row and stores it.
/// 3. The commit lands.
///
/// So its key stays marked as long as a killed writer's does, and what the reader stores is brief.
pub(crate) struct WriteGuard {
    pub(super) engine: Arc<Engine>,
    pub(crate) targets: Vec<EvictionTarget>,
    /// What the body has named with `will_evict`, each with marks of its own.
    pub(crate) declared: Vec<Self>,
    marks: RunningMarks,
    /// How long after the commit a read may still find the old row, as far as the user has said.
    pub(crate) again_after: Duration,
    /// Whether the function was given a database transaction.
    pub(crate) has_transaction: bool,
    /// Whether the commit may land at any time after the eviction.
    may_commit_later: bool,
    transaction: Option<Arc<Transaction>>,
}

impl WriteGuard {
    pub(crate) fn new(engine: &Arc<Engine>, targets: Vec<EvictionTarget>) -> Self {
        Self::named(engine, targets, Owner::new(Writer::Put))
    }

    /// For a put, whose commit ends the marks of its lease's owner.
    pub(crate) fn named(engine: &Arc<Engine>, targets: Vec<EvictionTarget>, writer: Owner) -> Self {
        Self {
            engine: engine.clone(),
            targets,
            declared: Vec::new(),
            marks: RunningMarks::new(&engine.marks, writer),
            again_after: Duration::ZERO,
            has_transaction: false,
            may_commit_later: false,
            transaction: Transaction::current(),
        }
    }

    /// Whether the write is not yet committed when its function returns.
    pub(crate) fn is_in_transaction(&self) -> bool {
        self.transaction.is_some() || self.has_transaction
    }

    /// Must end before the write begins.
    pub(crate) async fn mark(&self) {
        let rendered = self
            .targets
            .iter()
            .filter(|target| target.key().is_rendered());
        self.marks
            .set(rendered.map(EvictionTarget::name).collect())
            .await;
    }

    /// The function has returned: evicts now, or when its transaction ends.
    pub(crate) async fn finish(self) {
        // The commit is yet to come, so it is not too late for the targets that are new.
        if self.transaction.is_some() {
            self.mark().await;
        }
        if let Some(evictions) = self.end() {
            evictions.deliver().await;
        }
    }

    /// The same for a caller that cannot await. Dropping the result leaves the evictions to the queue.
    pub(crate) fn end(mut self) -> Option<PendingEvictions> {
        if let Some(transaction) = self.transaction.take() {
            transaction.add(self);
            return None;
        }
        let first = self
            .declared
            .iter()
            .chain([&self])
            .find_map(|write| write.targets.first());
        if let Some(target) = first.filter(|_| self.has_transaction) {
            let message = "a writer is given a transaction outside `in_transaction`, so the old value can be served for one \
                           `lease` after the commit; put `in_transaction` around the writer and the commit";
            self.engine
                .report
                .log_once(target.key(), Problem::WriterInTransaction, message);
            self.may_commit_later = true;
        }
        Some(self.into_evictions())
    }

    /// Its own targets were not written.
    pub(crate) fn dismiss(&mut self) {
        self.targets.clear();
        self.marks.withdraw();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.declared.is_empty()
    }

    /// For a write that is yet to come, and whose end nobody will tell.
    pub(super) async fn abandon(mut self) {
        self.may_commit_later = true;
        self.into_evictions().deliver().await;
    }

    pub(super) fn into_evictions(mut self) -> PendingEvictions {
        self.take_evictions()
    }

    fn take_evictions(&mut self) -> PendingEvictions {
        let Engine {
            marks,
            limits,
            evictions,
            ..
        } = &*self.engine;
        let again_after = self.again_after.min(FOREVER);
        let marked_for = match self.may_commit_later {
            true => marks.life + again_after,
            false => again_after.max(limits.lease),
        };
        self.marks.stop();
        let mut pending = evictions.prepare(
            std::mem::take(&mut self.targets),
            self.marks.writer,
            marked_for,
        );
        for mut declared in self.declared.drain(..) {
            declared.may_commit_later = self.may_commit_later;
            pending.try_append(&mut declared.into_evictions());
        }
        pending
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if self.is_empty() {
            return;
        }
        self.may_commit_later = true;
        match self.transaction.take() {
            Some(transaction) => {
                let mut rest = Self::new(&self.engine, Vec::new());
                rest.transaction = None;
                transaction.add(std::mem::replace(self, rest));
            }
            None => drop(self.take_evictions()),
        }
    }
}
