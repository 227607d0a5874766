//! Holds the evictions of writers back until their database transaction has ended.

use std::sync::Arc;

use parking_lot::Mutex;

use super::guard::WriteGuard;

tokio::task_local! {
    static TRANSACTION: Arc<Transaction>;
}

/// Runs `future`, which writes inside a database transaction and commits it.
///
/// Within it, cached functions run their bodies and store nothing, since they may see rows that
/// are not committed. Evictions of every kind, and puts as evictions, are held back until the
/// outermost `in_transaction` ends: by returning anything, by a panic or by being dropped.
/// Their keys and tags stay marked until then, in case the process dies after the commit.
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
    let mut pending = Vec::from_iter(writes.into_iter().map(WriteGuard::into_evictions));
    pending.dedup_by(|later, earlier| earlier.try_append(later));
    for evictions in pending {
        evictions.deliver().await;
    }
    output
}

/// The writers that have ended within it. Dropping it counts as dropping each of them.
#[derive(Default)]
pub(super) struct Transaction(Mutex<Vec<WriteGuard>>);

impl Transaction {
    pub(super) fn current() -> Option<Arc<Self>> {
        TRANSACTION.try_with(Arc::clone).ok()
    }

    pub(super) fn add(&self, write: WriteGuard) {
        self.0.lock().push(write);
    }
}

#[inline]
pub(crate) fn is_in_transaction() -> bool {
    TRANSACTION.try_with(|_| ()).is_ok()
}
