//! One try at the locks: the resolver's step that asks the store, and the only reader of its replies.

use smol_str::SmolStr;

use super::missed_keys::MissedKey;
use super::record::{Lock, Need};
use super::resolver::{Resolver, Step, Wait};
use super::share;
use crate::engine::Miss;
use crate::engine::flight::admission::{Decision, LockState, locks_at_once};
use crate::engine::flight::moment::Moment;
use crate::engine::lookup::verdict::Sent;
use crate::engine::upkeep::notifications::Epoch;
use crate::error::Error;
use crate::list::PerKey;
use crate::store::{Acquired, Awaited, Claim, Handover, Holder, Mode, Record};

/// One key of a try. Its `moment` is just before the store was asked, so the reply is newer than any caller
/// who had arrived by then.
#[derive(Clone, Copy)]
pub(super) struct Look {
    pub(super) at: usize,
    pub(super) moment: Moment,
}

/// What a try has found, sorted by what to do about it.
#[derive(Default)]
pub(super) struct Findings {
    /// The keys that have no value yet. Their flights decide whether this call loads or waits.
    pub(super) locks: PerKey<(Look, LockState)>,
    /// Entries that have been stored since the lookup.
    pub(super) entries: Vec<(Look, Record)>,
    /// What other processes' loads have left for their waiters.
    handovers: Vec<(Look, Handover)>,
    /// Whether a free lock was not taken: another key's is busy, or the call has no permit.
    has_free_lock: bool,
}

impl Resolver<'_> {
    pub(super) async fn acquire(&mut self) -> Step {
        let engine = self.missed.engine;

        // 1. Choose the keys, and how to ask for them.
        let has_permit = self.missed.try_permit();
        if has_permit && self.try_load_beside() {
            return Step::Choose;
        }
        let (mode, keys) = self.keys_to_acquire(has_permit);

        // 2. Ask. The time and the subscription are noted first, so that no change from now on is missed.
        let sent = Sent::now(engine, keys.iter().map(|&at| self.missed.keys[at].query));
        let epoch = engine.notifications.epoch();
        let findings = self.ask(&keys, mode).await;

        // 3. A load in this process may have ended meanwhile, with a value that the store did not get.
        let has_answer = |(look, _): &(Look, _)| self.missed.keys[look.at].has_answer();
        if mode != Mode::StaleReload && findings.locks.iter().any(has_answer) {
            self.missed.withdraw();
            return Step::Choose;
        }

        // 4. Decide for each key whether to load it. One that must be waited for makes the whole call wait.
        let would_load =
            findings.has_free_lock || !findings.locks.is_empty() || self.missed.loads() > 0;
        let next = match self.admit(findings.locks, has_permit) {
            Some((look, lock)) => self.start_waiting(look, &lock, epoch),
            None if would_load && !has_permit => self.start_queueing(),
            None => Step::Choose,
        };

        // 5. Give the values that came to their flights. This call then takes them as any other waiter does.
        let keys = &mut self.missed.keys;
        if !findings.entries.is_empty() {
            Box::pin(share::entries(engine, keys, &findings.entries, sent)).await;
        }
        if !findings.handovers.is_empty() {
            Box::pin(share::handovers(engine, keys, findings.handovers, sent)).await;
        }
        for (Look { at, .. }, _) in findings.entries {
            // Somebody else has just replaced the stale entry, so there is nothing to reload.
            if mode == Mode::StaleReload && self.missed.keys[at].record.miss.rejected().is_some() {
                self.missed.keep_stale(at);
            }
        }
        next
    }

    /// While loads keep failing, a flight lets several callers load at once. Each uses the token that
    /// was last seen, rather than ask the store in turn.
    fn try_load_beside(&mut self) -> bool {
        let MissedKey { record, waiter, .. } = self.missed.awaited();
        let may_take = record.is_open(Need::Value) && !self.loads_beside;
        let Some((load, fence)) = may_take.then(|| waiter.take_place()).flatten() else {
            return false;
        };
        self.loads_beside = true;
        self.missed.register_load(self.missed.awaited, load, fence);
        true
    }

    /// The keys that the call needs come first. Stale ones follow when it has no more to wait for.
    fn keys_to_acquire(&mut self, has_permit: bool) -> (Mode, PerKey<usize>) {
        let missed = &mut self.missed;
        let mut needed = PerKey::from_iter(missed.open(Need::Value));
        if needed.is_empty() {
            let mut stale = PerKey::from_iter(missed.open(Need::StaleReload));
            stale.retain(|&mut at| {
                // Without a permit it serves the old values rather than queue.
                let is_tried = has_permit && missed.try_stale_reload(at);
                if !is_tried {
                    missed.keep_stale(at);
                }
                is_tried
            });
            (Mode::StaleReload, stale)
        } else if !has_permit {
            (Mode::Peek, needed)
        } else if self.loads_beside {
            (Mode::Each, needed)
        } else {
            needed.truncate(locks_at_once(missed.loads(), self.collisions));
            (Mode::AllOrNone, needed)
        }
    }

    /// One round trip, unless none of the keys can use the store.
    pub(super) async fn ask(&mut self, keys: &[usize], mode: Mode) -> Findings {
        let engine = self.missed.engine;
        let takes_handovers = !self.loads_beside && mode != Mode::StaleReload;
        let mut findings = Findings::default();
        let mut looks = PerKey::with_capacity(keys.len());
        let mut claims = PerKey::with_capacity(keys.len());
        for &at in keys {
            let MissedKey {
                record,
                query,
                waiter,
            } = &mut self.missed.keys[at];
            let look = Look {
                at,
                moment: waiter.look(),
            };
            let Some(rejected) = record
                .begin_try()
                .filter(|_| !engine.has_queued_eviction(query))
            else {
                findings.locks.push((look, LockState::Bypassed));
                continue;
            };
            if mode != Mode::Peek {
                record.lock = Lock::InDoubt;
            }
            looks.push(look);
            claims.push(Claim {
                key: record.key.clone(),
                rejected,
                awaited: match takes_handovers {
                    true => waiter.awaited_handovers(),
                    false => Awaited::default(),
                },
            });
        }
        let tags = if mode == Mode::Peek {
            Vec::new()
        } else {
            self.tags_to_read(&looks)
        };
        let size = engine.sizes.expected(&self.missed.awaited().query.key);
        let replies = self
            .missed
            .holdings()
            .acquire(&claims, &tags, mode, size)
            .await;
        for (look, reply) in looks.into_iter().zip(replies) {
            self.sort_reply(look, reply, mode, &mut findings);
        }
        findings
    }

    /// A load needs its tags' versions, and reading them beside the lock saves it a round trip. A leader
    /// that has waited before would most likely read them in vain.
    fn tags_to_read(&self, looks: &[Look]) -> Vec<SmolStr> {
        let keys = looks.iter().map(|look| &self.missed.keys[look.at]);
        let new =
            keys.filter(|key| !key.query.policy.tags.is_empty() && !key.waiter.has_seen_a_token());
        let mut tags = Vec::from_iter(
            new.flat_map(|key| &key.query.policy.tags)
                .map(|tag| tag.text().clone()),
        );
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    fn sort_reply(
        &mut self,
        look: Look,
        reply: Result<Acquired, Error>,
        mode: Mode,
        findings: &mut Findings,
    ) {
        let engine = self.missed.engine;
        let key = &mut self.missed.keys[look.at];
        let is_granted = reply
            .as_ref()
            .map(|reply| matches!(reply, Acquired::Held(_)));
        key.record.note_lock_reply(is_granted);
        match reply {
            Ok(Acquired::Held(attempt)) => {
                engine.coldness.note_lock(&key.query.key);
                findings.locks.push((look, LockState::Held(attempt)));
            }
            Ok(Acquired::Busy(holder))
                if mode != Mode::StaleReload && is_likely_for_another_origin(key, &holder) =>
            {
                findings.locks.push((look, LockState::Bypassed));
            }
            Ok(Acquired::Busy(holder)) => findings.locks.push((look, LockState::Busy(holder))),
            Ok(Acquired::Entry(stored)) => findings.entries.push((look, stored)),
            Ok(Acquired::Handover(handover)) => findings.handovers.push((look, handover)),
            Ok(Acquired::Free) => findings.has_free_lock = true,
            // The key holds data that this library did not write.
            Ok(Acquired::Foreign) => {
                engine.report.clash(&key.query.key);
                findings.locks.push((look, LockState::Bypassed));
            }
            // The key stays open, and the next try goes on without the store.
            Err(error) => key
                .record
                .note_miss(Miss::of_failure(engine, key.query, error)),
        }
    }

    /// Puts each lock to its flight, which says whether this call may load the key. Returns the lock to wait
    /// for, if there is one. A call without a permit starts no load.
    pub(super) fn admit(
        &mut self,
        locks: PerKey<(Look, LockState)>,
        has_permit: bool,
    ) -> Option<(Look, LockState)> {
        let missed = &mut self.missed;
        let mut busy = Vec::new();
        for (look, lock) in locks {
            let MissedKey { record, waiter, .. } = &missed.keys[look.at];
            let fence = lock.fence().cloned();
            waiter.note_lock(look.moment, &lock);
            if record.need == Need::StaleReload {
                match waiter.may_reload_stale(&lock) {
                    true => missed.mark_to_load(look.at, fence),
                    false => missed.keep_stale(look.at),
                }
            } else if !has_permit {
                if !self.loads_beside && waiter.decide_whether_to_wait(&lock) {
                    busy.push((look, lock));
                }
            } else if let Some((decision, load)) = waiter.admit(&lock) {
                self.loads_beside |= decision == Decision::LoadBeside;
                missed.register_load(look.at, load, fence);
            } else {
                busy.push((look, lock));
            }
        }
        if self.loads_beside {
            for (Look { at, .. }, lock) in busy.drain(..) {
                let load = missed.keys[at].waiter.start_load();
                missed.register_load(at, load, lock.fence().cloned());
            }
        }
        // It stays with the key that it awaits, or else takes the first.
        busy.into_iter()
            .min_by_key(|(look, _)| (look.at != missed.awaited, look.at))
    }

    /// A call that waits holds no lock and no permit, or two calls could wait for each other.
    fn start_waiting(&mut self, look: Look, lock: &LockState, epoch: Epoch) -> Step {
        self.collisions += u32::from(self.missed.loads() > 0);
        self.missed.withdraw();
        self.missed.give_up_permit_and_turn();
        self.missed.await_key(look.at);
        if !self.missed.try_lead() {
            return Step::Follow;
        }
        let engine = self.missed.engine;
        let MissedKey { query, waiter, .. } = self.missed.awaited();
        self.clock.start(&query.key);
        if matches!(lock, LockState::Busy(_)) {
            self.interest
                .get_or_insert_with(|| engine.notifications.add_interest());
        }
        Step::Wait(Wait {
            look: look.moment,
            epoch,
            next_look_in: self.clock.next_look_in(waiter, lock),
        })
    }
}

/// Whether the call has waited through a load for callers of another origin, and `holder` may be the
/// next such. It then loads without the lock, and stores nothing. Otherwise a thousand tenants under one key
/// would load one after another.
fn is_likely_for_another_origin(key: &MissedKey<'_>, holder: &Holder) -> bool {
    // A load that is voided leaves no entry to tell its origin by.
    key.record.has_met_other_origin
        || key.waiter.has_changed_hands(&holder.attempt.fence.token) && key.waiter.has_other_lanes()
}
