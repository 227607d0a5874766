//! Keeps the locks and tag versions of running loads alive, all in one operation.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::list::PerKey;
use crate::runtime::{Worker, clock, tasks};
use crate::store::{CHUNK, Condition, Extension, MOST_LEASES, Name, Store, Token, leases_for};
use crate::table::{HashMap, HashSet, trim};

pub(crate) struct Renewals {
    store: Arc<dyn Store>,
    lease: Duration,
    state: Mutex<RenewalsState>,
}

#[derive(Default)]
struct RenewalsState {
    /// By the id of their [`Renewal`].
    held: HashMap<NonZeroU64, RenewedNames>,
    ids: u64,
    worker: Worker,
    /// How long each name took, in the last round that was large enough to tell.
    time_per_name: Duration,
    /// When `time_per_name` is forgotten, so that one slow round does not lengthen locks for ever.
    measure_ends: Option<Instant>,
}

#[derive(Default)]
struct RenewedNames {
    names: PerKey<Renewed>,
    /// How many of them, at the end, are locks that are still being asked for.
    unconfirmed: usize,
    /// `None` is the next round.
    due: Option<Instant>,
}

/// An [`Extension`], whose life is decided when it is due.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Renewed {
    name: Name,
    token: Token,
    condition: Condition,
}

/// The locks or tags of one caller, which are renewed until this is dropped.
pub(crate) struct Renewal {
    renewals: Arc<Renewals>,
    id: Option<NonZeroU64>,
}

impl Renewals {
    pub(crate) fn new(store: Arc<dyn Store>, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            store,
            lease,
            state: Mutex::default(),
        })
    }

    /// A lock then outlasts one renewal that is lost or late.
    fn period(&self) -> Duration {
        (self.lease / 3).max(Duration::from_millis(1))
    }

    async fn renew_until_idle(self: Arc<Self>) {
        let mut began = clock::now();
        loop {
            clock::sleep_until(began + self.period()).await;
            began = clock::now();
            let Some((due, leases)) = self.state.lock().take_due(began, self.period()) else {
                return;
            };
            // In a task of its own, or a long round would keep new locks waiting until they expire.
            if !due.is_empty() {
                tasks::spawn(self.clone().renew(due, self.lease * leases, began));
            }
        }
    }

    async fn renew(self: Arc<Self>, due: Vec<Renewed>, life: Duration, began: Instant) {
        let extensions = Vec::from_iter(due.iter().map(|renewed| renewed.lasting(life)));
        let replies = self.store.extend(&extensions).await;
        let shows_speed = due.len() > CHUNK && replies.iter().all(Result::is_ok);
        let gone = due
            .iter()
            .zip(replies)
            .filter(|(_, reply)| matches!(reply, Ok(None)));
        let gone = gone.map(|(gone, _)| gone).collect();

        let mut state = self.state.lock();
        state.forget(&gone);
        if shows_speed {
            state.time_per_name = clock::since(began).div_f64(due.len() as f64);
            // No name waits longer than this for its next round.
            state.measure_ends = clock::now().checked_add(self.period() * MOST_LEASES);
        }
    }
}

impl RenewalsState {
    /// What to renew, the most urgent first, and for how many leases. `None` ends the task.
    fn take_due(&mut self, now: Instant, period: Duration) -> Option<(Vec<Renewed>, u32)> {
        let goes_on = self.worker.goes_on_if(!self.held.is_empty());
        if !goes_on || self.measure_ends.take_if(|end| *end < now).is_some() {
            self.time_per_name = Duration::ZERO;
        }
        if !goes_on {
            return None;
        }
        let leases = self.leases(period);
        let is_due = |held: &RenewedNames| held.due.is_none_or(|due| due <= now);
        let mut due = Vec::from_iter(self.held.iter_mut().filter(|(_, held)| is_due(held)));
        // A huge batch goes last, since its locks were taken for longer.
        due.sort_unstable_by_key(|(id, held)| (leases_for(held.names.len()), held.due, **id));
        let mut names = Vec::new();
        let mut seen = HashSet::default();
        for (_, held) in due {
            // A lock that is still being asked for may be taken after this round, which then adds no life.
            let periods = match held.unconfirmed {
                0 => leases,
                asked => leases_for(asked),
            };
            held.due = Some(now + period * periods);
            names.extend(held.names.iter().filter(|&name| seen.insert(name)).cloned());
        }
        Some((names, leases))
    }

    /// So many that renewing takes at most half of the time, also on a machine that is short of CPU.
    fn leases(&self, period: Duration) -> u32 {
        let names = self.held.values().map(|held| held.names.len()).sum();
        let periods = self.time_per_name.div_duration_f64(period) * names as f64;
        leases_for(names).max((2.0 * periods).ceil().min(MOST_LEASES.into()) as u32)
    }

    /// A load that has lost its token may hang for ever, and must not be renewed for ever.
    fn forget(&mut self, gone: &HashSet<&Renewed>) {
        if !gone.is_empty() {
            self.held.retain(|_, held| {
                if held.unconfirmed == 0 {
                    held.names.retain(|name| !gone.contains(name));
                }
                !held.names.is_empty()
            });
        }
    }
}

impl RenewedNames {
    fn drop_unconfirmed(&mut self) {
        self.names
            .truncate(self.names.len() - std::mem::take(&mut self.unconfirmed));
    }
}

impl Renewed {
    fn own_lock(name: Name, token: Token) -> Self {
        Self {
            name,
            token,
            condition: Condition::UnlessCooling,
        }
    }

    fn lasting(&self, life: Duration) -> Extension {
        Extension {
            name: self.name.clone(),
            token: self.token.clone(),
            life,
            condition: self.condition,
        }
    }
}

impl Renewal {
    pub(crate) fn new(renewals: &Arc<Renewals>) -> Self {
        Self {
            renewals: renewals.clone(),
            id: None,
        }
    }

    /// Renews another caller's lock, or a tag's version, for as long as it holds `token`.
    pub(crate) fn add(&mut self, name: Name, token: Token) {
        let renewed = Renewed {
            name,
            token,
            condition: Condition::Always,
        };
        self.update(|held| {
            let confirmed = held.names.len() - held.unconfirmed;
            held.names.insert(confirmed, renewed);
            held.due = None;
        });
    }

    /// Renews the locks that are being asked for, if their tokens start like this.
    pub(crate) fn add_until_confirmed(
        &mut self,
        names: impl ExactSizeIterator<Item = Name>,
        start: &Token,
    ) {
        let count = names.len();
        let period = self.renewals.period();
        if count == 0 {
            return;
        }
        self.update(|held| {
            // The locks of a huge batch last several leases, and an early round would only delay them.
            let delay = period * (leases_for(count) - 1);
            held.due = (held.names.is_empty() && !delay.is_zero()).then(|| clock::now() + delay);
            held.names
                .extend(names.map(|name| Renewed::own_lock(name, start.clone())));
            held.unconfirmed += count;
        });
    }

    /// Replaces the locks that were asked for with those that were granted. That is one step, so no
    /// round finds only a part of them.
    pub(crate) fn confirm(&mut self, granted: PerKey<(Name, Token)>) {
        if self.id.is_some() {
            self.update(|held| {
                held.drop_unconfirmed();
                let granted = granted.into_iter();
                held.names
                    .extend(granted.map(|(name, token)| Renewed::own_lock(name, token)));
                held.due = None;
            });
        }
    }

    /// For a holder that has stalled, and has left its locks vacant. Those that it has not yet heard of
    /// are kept too, or a runtime that is far behind would store none of its loads.
    pub(crate) fn only_while_vacant(&self) {
        let Some(id) = self.id else { return };
        if let Some(held) = self.renewals.state.lock().held.get_mut(&id) {
            for renewed in &mut held.names {
                renewed.condition = Condition::IfVacant;
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        if let Some(id) = self.id.take() {
            let held = &mut self.renewals.state.lock().held;
            held.remove(&id);
            trim(held);
        }
    }

    fn update(&mut self, update: impl FnOnce(&mut RenewedNames)) {
        let state = &mut *self.renewals.state.lock();
        state.ids += 1;
        let id = *self
            .id
            .get_or_insert(NonZeroU64::MIN.saturating_add(state.ids));
        let held = state.held.entry(id).or_default();
        update(held);
        if held.names.is_empty() {
            state.held.remove(&id);
        } else {
            state
                .worker
                .start(|| self.renewals.clone().renew_until_idle());
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(1);

    fn holding(locks: usize, unconfirmed: usize) -> RenewalsState {
        let lock = |n| Renewed::own_lock(Name::Entry(format!("{n}").into()), Token::default());
        let held = RenewedNames {
            names: (0..locks).map(lock).collect(),
            unconfirmed,
            due: None,
        };
        RenewalsState {
            held: HashMap::from_iter([(NonZeroU64::MIN, held)]),
            ..RenewalsState::default()
        }
    }

    /// How many names are due at each of these seconds, and for how many leases.
    fn rounds<const N: usize>(state: &mut RenewalsState, seconds: [u32; N]) -> [(usize, u32); N] {
        let start = clock::now();
        seconds.map(|second| {
            let (names, leases) = state.take_due(start + PERIOD * second, PERIOD).unwrap();
            (names.len(), leases)
        })
    }

    #[test]
    fn the_time_that_a_round_takes_counts_towards_the_next() {
        assert_eq!(
            rounds(&mut holding(15_000, 0), [0, 1, 2, 7]),
            [(15_000, 2), (0, 2), (15_000, 2), (15_000, 2)]
        );
    }

    #[test]
    fn one_slow_round_is_forgotten() {
        let mut state = holding(200, 0);
        state.time_per_name = Duration::from_millis(10);
        state.measure_ends = Some(clock::now() + PERIOD * MOST_LEASES);
        assert_eq!(rounds(&mut state, [0, 101]), [(200, 4), (200, 1)]);
    }

    #[test]
    fn a_tag_goes_ahead_of_a_huge_batch() {
        let mut state = holding(15_000, 0);
        let tag = Name::Tag("rows".into());
        let held = state.held.entry(NonZeroU64::MAX).or_default();
        held.names.push(Renewed {
            name: tag.clone(),
            token: Token::default(),
            condition: Condition::Always,
        });
        let (names, _) = state.take_due(clock::now(), PERIOD).unwrap();
        assert!(names[0].name == tag);
    }

    #[test]
    fn slow_rounds_give_longer_lives_but_not_to_locks_that_may_not_be_taken_yet() {
        for (unconfirmed, due_next) in [(0, 0), (2000, 2000)] {
            let mut state = holding(2000, unconfirmed);
            state.time_per_name = Duration::from_micros(1100);
            assert_eq!(rounds(&mut state, [0, 1]), [(2000, 5), (due_next, 5)]);
        }
    }
}
