//! The entries that `verify` has found to differ, and has not judged yet.

use tokio::sync::watch;
use tokio::task::coop::unconstrained;

use crate::key::Key;
use crate::runtime::entry_clock;
use crate::store::Identity;
use crate::table::HashSet;

/// Further ones are found by a later hit.
const MOST_SUSPECTS: usize = 10_000;

type Suspect = (Key, Identity);

#[derive(Default)]
pub(crate) struct Suspects(watch::Sender<HashSet<Suspect>>);

impl Suspects {
    /// Returns whether it is new, and there was room for it.
    pub(crate) fn add(&self, suspect: Suspect) -> bool {
        self.0
            .send_if_modified(|all| all.len() < MOST_SUSPECTS && all.insert(suspect))
    }

    pub(crate) fn remove(&self, suspect: &Suspect) {
        self.0.send_modify(|all| _ = all.remove(suspect));
    }

    /// Ends when those that are suspected now have been judged.
    pub(crate) async fn judged(&self) {
        let now = self.0.borrow().clone();
        let _hold = entry_clock::hold();
        // Unconstrained, or this would stay pending under another executor's `block_on`, which never refills tokio's budget.
        _ = unconstrained(self.0.subscribe().wait_for(|left| left.is_disjoint(&now))).await;
    }
}
