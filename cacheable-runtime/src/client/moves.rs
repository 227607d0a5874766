use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Counts the events after which a command may reach another server than the last did: a connection that
/// closes, a new master and a redirection. Each is counted before any command is sent anew.
#[derive(Clone, Default)]
pub(crate) struct Moves(Arc<AtomicU32>);

impl Moves {
    pub(super) fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.load(SeqCst)
    }
}
