//! Evictions that belong to a write: when they are applied, and what happens if it is cut short.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{Engine, EvictionTarget, PendingEvictions};

tokio::task_local! {
    static TRANSACTION: Arc<Transaction>;
}

/// Runs `future`, which writes inside a database transaction and commits it.
///
/// Within it, cached functions run their bodies and store nothing, since they may see rows that
/// are not committed. Evictions of every kind, and puts as evictions, are held back until the
/// outermost `in_transaction` ends: by returning anything, by a panic or by being dropped.
///
/// It does not reach into a task that `future` spawns.
///
/// The returned future is `Send` only if the output of `future` is, because that is held while the
/// evictions are sent. For an error such as `Box<dyn Error>`, use `Box<dyn Error + Send + Sync>`.
///
/// ```
/// # use cacheable_runtime::{cache_evict, in_transaction};
/// # struct Tx; impl Tx { async fn commit(self) -> std::io::Result<()> { Ok(()) } }
/// #[cache_evict(key = "user:<id>")]
/// async fn rename(tx: &mut Tx, id: u64, name: &str) -> std::io::Result<()> {
///     // UPDATE users SET name = …
/// #   Ok(())
/// }
///
/// # async fn example(mut tx: Tx) -> std::io::Result<()> {
/// in_transaction(async {
///     rename(&mut tx, 42, "Ada").await?;
///     tx.commit().await
/// })
/// .await // "user:42" is evicted here, after the commit
/// # }
/// ```
pub async fn in_transaction<F: IntoFuture>(future: F) -> F::Output {
    if is_in_transaction() {
        return future.await;
    }
    let transaction = Arc::new(Transaction::default());
    let output = TRANSACTION
        .scope(transaction.clone(), future.into_future())
        .await;
    let writes = std::mem::take(&mut *transaction.0.lock());
    // All are pending before the first is awaited, so that a cancellation loses none.
    for evictions in Vec::from_iter(merged(writes).iter_mut().map(WriteGuard::take_evictions)) {
        evictions.deliver().await;
    }
    output
}

#[derive(Default)]
struct Transaction(Mutex<Vec<WriteGuard>>);

#[inline]
pub(crate) fn is_in_transaction() -> bool {
    TRANSACTION.try_with(|_| ()).is_ok()
}

/// Joins neighbours, so that a transaction's evictions usually go in one command.
fn merged(mut writes: Vec<WriteGuard>) -> Vec<WriteGuard> {
    writes.dedup_by(|later, earlier| {
        let is_alike =
            Arc::ptr_eq(&later.engine, &earlier.engine) && later.repeats == earlier.repeats;
        if is_alike {
            earlier.targets.append(&mut later.targets);
        }
        is_alike
    });
    writes
}

/// What a write that is under way must evict.
///
/// If it is dropped, the write was cancelled or panicked, and its database commit may be in flight:
///
/// 1. The writer sends `COMMIT` and is dropped. Its key is evicted.
/// 2. A reader loads the old row and stores it.
/// 3. The commit lands.
///
/// So it evicts at once, and again one lease later.
pub(crate) struct WriteGuard {
    engine: Arc<Engine>,
    pub(crate) targets: Vec<EvictionTarget>,
    /// The delays after which it evicts again.
    repeats: Vec<Duration>,
    transaction: Option<Arc<Transaction>>,
}

impl WriteGuard {
    pub(crate) fn begin(
        engine: &Arc<Engine>,
        targets: Vec<EvictionTarget>,
        again_after: Option<Duration>,
    ) -> Self {
        Self {
            engine: engine.clone(),
            targets,
            repeats: Vec::from_iter(again_after),
            transaction: TRANSACTION.try_with(Arc::clone).ok(),
        }
    }

    /// Whether its evictions wait for the end of a transaction.
    pub(crate) fn is_deferred(&self) -> bool {
        self.transaction.is_some()
    }

    /// The write is over: evicts now, or when its transaction ends.
    pub(crate) fn finish(mut self) -> impl Future<Output = ()> + Send + 'static {
        self.defer();
        self.take_evictions().deliver()
    }

    /// Nothing was written.
    pub(crate) fn dismiss(mut self) {
        self.targets.clear();
    }

    fn defer(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            let targets = std::mem::take(&mut self.targets);
            let write = Self {
                engine: self.engine.clone(),
                targets,
                repeats: std::mem::take(&mut self.repeats),
                transaction: None,
            };
            transaction.0.lock().push(write);
        }
    }

    fn take_evictions(&mut self) -> PendingEvictions {
        let targets = std::mem::take(&mut self.targets);
        for delay in self.repeats.drain(..).filter(|_| !targets.is_empty()) {
            self.engine.evictions.evict_after(delay, targets.clone());
        }
        self.engine.evictions.prepare(targets)
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if self.targets.is_empty() {
            return;
        }
        let lease = self.engine.limits.lease;
        let lag = self.repeats.last().map(|lag| lease.saturating_add(*lag));
        self.repeats = [lease].into_iter().chain(lag).collect();
        self.defer();
        drop(self.take_evictions());
    }
}
