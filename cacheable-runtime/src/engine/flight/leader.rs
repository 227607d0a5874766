//! Of the callers that wait for one key, one at a time is the *leader* and talks to the store. The
//! *followers* sleep until they have an answer, or until it is their turn to lead.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::engine::limits::demand::Demand;
use crate::engine::limits::permits::LoadPermit;
use crate::engine::upkeep::watchdog::{Check, Watchdog};
use crate::runtime::clock;

/// If the follower that was woken to lead has not done so in this time, all of them are woken.
const TIME_TO_LEAD: Duration = Duration::from_millis(100);

/// Callers that share a leader. They all need the same permit under `max_loads`: otherwise one could
/// wait in the queue of a limit that is not its own, or for a permit that the load around it holds.
pub(crate) struct Group {
    pub(crate) demand: Option<Demand>,
    takeover_after: Duration,
    state: Mutex<GroupState>,
    wake_follower: Notify,
}

struct GroupState {
    /// How many leaders there have been. Only the last one's permit is valid.
    terms: u64,
    has_leader: bool,
    /// When the lead last changed hands, or the leader last asked the store.
    last_progress: Instant,
    followers: usize,
    /// The leader's request in the queue of `max_loads`, whose priority is the size of this group.
    request: Weak<LoadPermit>,
    /// Whether the watchdog is checking that the followers have a working leader.
    is_checked: bool,
}

/// Dropping it wakes a follower to lead.
pub(crate) struct Lead {
    group: Arc<Group>,
    term: u64,
}

impl Group {
    pub(crate) fn new(demand: Option<Demand>, takeover_after: Duration) -> Arc<Self> {
        Arc::new(Self {
            demand,
            takeover_after,
            state: Mutex::new(GroupState {
                terms: 0,
                has_leader: false,
                last_progress: clock::now(),
                followers: 0,
                request: Weak::new(),
                is_checked: false,
            }),
            wake_follower: Notify::new(),
        })
    }

    /// Takes the lead unless others are waiting for it. Only they may use a round's places, so a
    /// newcomer that led would leave those unused.
    pub(crate) fn try_lead(self: &Arc<Self>) -> Option<Lead> {
        self.lead_if(|state| state.followers == 0)
    }

    /// Sleeps until this caller leads or has an answer. Followers get their turns in order of arrival.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        watchdog: &Arc<Watchdog>,
        has_answer: impl Fn() -> bool,
    ) -> Option<Lead> {
        let _counted = Follower::count(self, watchdog);
        let mut was_woken = false;
        loop {
            let woken = self.wake_follower.notified();
            if has_answer() {
                return None;
            }
            if let Some(permit) = self.lead_if(|state| was_woken || state.followers == 1) {
                return Some(permit);
            }
            woken.await;
            was_woken = true;
        }
    }

    pub(super) fn wake_all(&self) {
        self.wake_follower.notify_waiters();
    }

    /// Whether the leader waits for a permit of `max_loads`, rather than for a load.
    pub(crate) fn is_queued(&self) -> bool {
        self.state.lock().is_queued()
    }

    fn lead_if(self: &Arc<Self>, may_lead: impl FnOnce(&GroupState) -> bool) -> Option<Lead> {
        let mut state = self.state.lock();
        if state.has_leader || !may_lead(&state) {
            return None;
        }
        state.terms += 1;
        state.has_leader = true;
        state.last_progress = clock::now();
        Some(Lead {
            group: self.clone(),
            term: state.terms,
        })
    }

    fn find_a_leader(&self, state: MutexGuard<'_, GroupState>) {
        let is_needed = !state.has_leader && state.followers > 0;
        drop(state);
        if is_needed {
            self.wake_follower.notify_one();
        }
    }
}

impl GroupState {
    fn is_queued(&self) -> bool {
        self.request
            .upgrade()
            .is_some_and(|request| request.is_queued())
    }

    fn set_followers(&mut self, followers: usize) {
        self.followers = followers;
        if let Some(request) = self.request.upgrade() {
            request.set_callers(followers + 1);
        }
    }

    fn end_term(&mut self) {
        self.has_leader = false;
        self.last_progress = clock::now();
        self.request = Weak::new();
    }
}

/// Followers have no timers. So the watchdog passes over a follower that is woken to lead but never
/// polled, and a leader whose runtime has stopped.
impl Check for Group {
    fn tick(&self) -> bool {
        let mut state = self.state.lock();
        if state.is_queued() {
            state.last_progress = clock::now();
        }
        let limit = if state.has_leader {
            self.takeover_after
        } else {
            TIME_TO_LEAD
        };
        state.is_checked = state.followers > 0;
        if !state.is_checked || clock::since(state.last_progress) < limit {
            return state.is_checked;
        }
        state.end_term();
        drop(state);
        self.wake_all();
        true
    }
}

/// Counts a sleeping follower. If that leaves without leading, the next is woken in its place.
struct Follower<'g>(&'g Group);

impl<'g> Follower<'g> {
    fn count(group: &'g Arc<Group>, watchdog: &Arc<Watchdog>) -> Self {
        let state = &mut *group.state.lock();
        state.set_followers(state.followers + 1);
        if !std::mem::replace(&mut state.is_checked, true) {
            watchdog.check(Arc::<Group>::downgrade(group));
        }
        Self(group)
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let followers = state.followers - 1;
        state.set_followers(followers);
        self.0.find_a_leader(state);
    }
}

impl Lead {
    /// Tells the watchdog that this leader is at work. Returns `false` if it has been passed over.
    pub(crate) fn renew(&self) -> bool {
        self.state()
            .map(|mut state| state.last_progress = clock::now())
            .is_some()
    }

    /// Makes the followers count towards the priority of `request`.
    pub(crate) fn queue_for_all(&self, request: &Arc<LoadPermit>) {
        if let Some(mut state) = self.state() {
            state.request = Arc::downgrade(request);
            request.set_callers(state.followers + 1);
        }
    }

    fn state(&self) -> Option<MutexGuard<'_, GroupState>> {
        Some(self.group.state.lock()).filter(|state| state.has_leader && state.terms == self.term)
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        if let Some(mut state) = self.state() {
            state.end_term();
            self.group.find_a_leader(state);
        }
    }
}
