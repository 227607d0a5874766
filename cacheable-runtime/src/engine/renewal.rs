//! Keeps the locks and tag versions of running loads alive, all in one command.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Engine;
use crate::background;
use crate::store::Extension;

#[derive(Default)]
pub(super) struct Renewals(Mutex<State>);

#[derive(Default)]
struct State {
    held: HashMap<u64, Vec<Extension>>,
    last_id: u64,
    is_ticking: bool,
}

/// Renewal stops when this is dropped.
pub(super) struct Renewal {
    engine: Arc<Engine>,
    id: u64,
}

impl Engine {
    pub(super) fn keep_renewing(self: &Arc<Self>, held: Vec<Extension>) -> Option<Renewal> {
        if held.is_empty() {
            return None;
        }
        let mut state = self.renewals.0.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.held.insert(id, held);
        if !std::mem::replace(&mut state.is_ticking, true) {
            background::spawn(self.clone().renew_until_idle());
        }
        Some(Renewal {
            engine: self.clone(),
            id,
        })
    }

    async fn renew_until_idle(self: Arc<Self>) {
        let period = (self.limits.lease / 3).max(Duration::from_millis(1));
        let mut last = Instant::now();
        loop {
            sleep_until(last + period).await;
            last = Instant::now();
            let Some(due) = self.renewals.due() else {
                return;
            };
            let replies = self.store.extend(&due).await;
            let gone = due
                .iter()
                .zip(replies)
                .filter(|(_, reply)| matches!(reply, Ok(false)));
            self.renewals
                .forget(&gone.map(|(extension, _)| extension).collect());
        }
    }
}

impl Renewals {
    fn due(&self) -> Option<Vec<Extension>> {
        let mut state = self.0.lock();
        state.is_ticking = !state.held.is_empty();
        let distinct = HashSet::from_iter(state.held.values().flatten());
        state
            .is_ticking
            .then(|| distinct.into_iter().cloned().collect())
    }

    /// A load that has lost its token may hang for ever, and must not be renewed for ever.
    fn forget(&self, gone: &HashSet<&Extension>) {
        if !gone.is_empty() {
            self.0.lock().held.retain(|_, held| {
                held.retain(|extension| !gone.contains(extension));
                !held.is_empty()
            });
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let held = &mut self.engine.renewals.0.lock().held;
        held.remove(&self.id);
        super::trim(held);
    }
}
