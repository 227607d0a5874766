//! The evictions that a body names while it runs.

use super::Handle;
use super::guard::WriteGuard;
use super::transaction::is_in_transaction;
use super::written::Written;
use crate::engine::EvictionTarget;

/// Marks `targets`, and leaves their eviction to the transaction or the writer around this call. Outside a writer they are of `default_cache`.
pub(crate) async fn declare(targets: Vec<EvictionTarget>, default_cache: fn() -> Handle) {
    let writer = Written::current();
    let engine = match &writer {
        Some(writer) => writer.engine.clone(),
        None => default_cache().0.map(std::borrow::Cow::into_owned),
    };
    let Some(engine) = engine else { return };
    let mut write = WriteGuard::new(&engine, targets);
    writer.iter().for_each(|writer| writer.note(&mut write));
    match writer {
        _ if is_in_transaction() => write.finish().await,
        Some(writer) => {
            write.mark().await;
            writer.add(write);
        }
        None => write.abandon().await,
    }
}
