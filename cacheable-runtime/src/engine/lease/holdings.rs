//! What one call holds that others may be waiting for: its locks and loads, the lead of a flight, and permits.
//!
//! The call gives it up when it ends, however that is. The watchdog does so for a call that has stalled,
//! which is why this is shared and the keys' records are not.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::future::join;
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;

use super::tags::EarlyVersions;
use crate::engine::flight::leader::Lead;
use crate::engine::flight::running_load::{LoadHandle, RunningLoad};
use crate::engine::limits::acquire_queue::AcquirePermit;
use crate::engine::limits::demand::Demand;
use crate::engine::miss::record::{KeyRecord, Lock};
use crate::engine::upkeep::renewals::Renewal;
use crate::engine::upkeep::watchdog::{OnStall, PollMonitor, Watchdog};
use crate::engine::{Engine, LoadPermit};
use crate::error::Error;
use crate::list::PerKey;
use crate::store::{
    Acquired, Claim, Ending, ExpectedSize, Fence, Mode, Name, Owner, Release, Replies, Seized,
    Token, Writer,
};

pub(crate) struct Holdings(Monitor);

/// Whatever the call awaits must run under this, so that the watchdog sees if it stalls.
pub(crate) type Monitor = Arc<PollMonitor<SharedHoldings>>;

pub(crate) struct SharedHoldings {
    engine: Arc<Engine>,
    writer: Writer,
    held: Mutex<Held>,
}

struct Held {
    /// Names this try at the locks. It is known before they are asked for, so a lost reply can be undone.
    owner: Owner,
    /// Of the locks that the call has or is asking for, and of those beside which it loads.
    renewal: Renewal,
    /// For the watchdog: each key whose lock has been asked for, and each load. It may give up more than is held.
    asked: PerKey<SmolStr>,
    loads: PerKey<LoadHandle>,
    /// Whether a command that takes a lock may still be on its way.
    is_in_doubt: bool,
    leader: Option<Lead>,
    permit: Option<Arc<LoadPermit>>,
    turn_to_acquire: Option<Box<AcquirePermit>>,
    tag_versions: EarlyVersions,
}

impl Holdings {
    pub(crate) fn new(engine: &Arc<Engine>, writer: Writer) -> Self {
        Self(PollMonitor::new(SharedHoldings {
            engine: engine.clone(),
            writer,
            held: Mutex::new(Held {
                owner: Owner::new(writer),
                renewal: Renewal::new(&engine.renewals),
                asked: PerKey::new(),
                loads: PerKey::new(),
                is_in_doubt: false,
                leader: None,
                permit: None,
                turn_to_acquire: None,
                tag_versions: EarlyVersions::default(),
            }),
        }))
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.0.clone()
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.watched.engine
    }

    pub(super) fn writer(&self) -> Writer {
        self.0.watched.writer
    }

    pub(super) fn owner(&self) -> Owner {
        self.held().owner
    }

    pub(crate) fn set_leader(&self, permit: Option<Lead>) {
        self.held().leader = permit;
    }

    /// Shows the watchdog that this leader is at work. Returns `false` if the call does not lead.
    pub(crate) fn renew_lead(&self) -> bool {
        self.held().leader.as_ref().is_some_and(Lead::renew)
    }

    /// Its permit under `max_loads`, or its request for one.
    pub(crate) fn permit(&self) -> Option<Arc<LoadPermit>> {
        self.held().permit.clone()
    }

    /// Returns whether the call has such a permit, or has just taken one without queueing.
    pub(crate) fn try_permit(&self, demand: Demand) -> bool {
        match self.permit() {
            Some(request) if request.is_queued() => false,
            Some(permit) if permit.is_granted() => true,
            // It has none, or the watchdog has taken it back.
            _ => {
                let permit = self.engine().permits.try_acquire(demand);
                self.set_permit(permit.clone());
                permit.is_some()
            }
        }
    }

    pub(crate) fn set_permit(&self, permit: Option<Arc<LoadPermit>>) {
        let mut held = self.held();
        if let Some((leader, request)) = held.leader.as_ref().zip(permit.as_ref()) {
            leader.queue_for_all(request);
        }
        held.permit = permit;
    }

    /// Ends when it is this call's turn to ask for the locks of so many keys.
    pub(crate) async fn turn_to_acquire(&self, keys: usize) {
        let join = || Box::new(self.engine().acquire_queue.join(keys));
        // If the watchdog has taken its place, it queues again. A runtime that is far behind would
        // otherwise let a whole burst through at once.
        poll_fn(|context| {
            self.held()
                .turn_to_acquire
                .get_or_insert_with(join)
                .poll_granted(context)
        })
        .await;
    }

    pub(crate) fn end_turn_to_acquire(&self) {
        let _turn = self.held().turn_to_acquire.take();
    }

    pub(crate) fn add_load(&self, record: &mut KeyRecord, load: RunningLoad) {
        self.held().loads.push(load.handle());
        record.load = Some(load);
    }

    /// Sets what a key is to be committed under. Another caller's token is kept alive from now on, as its own is already.
    pub(crate) fn set_fence(&self, record: &mut KeyRecord, fence: Fence) {
        if record.lock != Lock::Held {
            let lock = Name::Entry(record.key.clone());
            self.held().renewal.add(lock, fence.token.clone());
        }
        record.fence = Some(fence);
    }

    /// Tries for the locks, and reads the versions of `tags` in the same round trip.
    pub(crate) async fn acquire(
        &self,
        claims: &[Claim],
        tags: &[SmolStr],
        mode: Mode,
        size: ExpectedSize,
    ) -> Replies<Acquired> {
        let engine = self.engine();
        let keys = || claims.iter().map(|claim| &claim.key);
        if !engine.unlocks.is_empty() {
            Box::pin(engine.unlocks.deliver_for(keys())).await;
        }
        if mode != Mode::Peek {
            self.note_asking(keys());
        }
        let acquire = engine.store.acquire(claims, self.owner(), mode, size);
        let acquire = engine.clears.beside(claims.len(), acquire);
        let replies = if tags.is_empty() {
            acquire.await
        } else {
            let read_tags = EarlyVersions::read(engine, tags, self.owner());
            let (replies, versions) = Box::pin(join(acquire, read_tags)).await;
            self.held().tag_versions.append(versions);
            replies
        };
        self.end_turn_to_acquire();
        self.note_replies(keys(), &replies, |reply| match reply {
            Acquired::Held(attempt) => Some(&attempt.fence.token),
            _ => None,
        });
        replies
    }

    /// Takes the locks from whoever holds them. `None` is a foreign key.
    pub(super) async fn seize(&self, keys: &[SmolStr]) -> Replies<Option<Seized>> {
        self.note_asking(keys.iter());
        let engine = self.engine();
        let replies = engine
            .clears
            .beside(keys.len(), engine.store.seize(keys, self.owner()))
            .await;
        self.note_replies(keys.iter(), &replies, |seized| {
            Some(&seized.as_ref()?.token)
        });
        replies
    }

    pub(super) fn take_tag_versions(&self) -> EarlyVersions {
        std::mem::take(&mut self.held().tag_versions)
    }

    /// Gives up the locks and loads of keys whose body has not run.
    pub(crate) fn withdraw<'r>(&self, records: impl IntoIterator<Item = &'r mut KeyRecord>) {
        self.release(records, |_| Ending::Withdrawn);
    }

    /// Gives up the locks and loads of these keys. It cannot await, so the unlocks go in the background.
    pub(super) fn release<'r>(
        &self,
        records: impl IntoIterator<Item = &'r mut KeyRecord>,
        ending: impl Fn(&KeyRecord) -> Ending,
    ) {
        let mut releases = Vec::new();
        let mut loads = PerKey::new();
        let mut is_in_doubt = false;
        for record in records {
            let fence = record.fence.take();
            if record.lock != Lock::NotHeld {
                releases.push(Release {
                    key: record.key.clone(),
                    owner: self.owner(),
                    fence,
                    ending: ending(record),
                });
            }
            is_in_doubt |= std::mem::replace(&mut record.lock, Lock::NotHeld) == Lock::InDoubt;
            loads.extend(record.load.take());
        }
        self.engine().unlocks.queue(releases, is_in_doubt);
        // Only now, since ending a load wakes a waiter, which then delivers the unlock itself.
        drop(loads);
    }

    /// For a call that has given up every key. The unlocks on their way must not undo its next try, so that has a new owner.
    pub(crate) fn begin_anew(&self) {
        let mut held = self.held();
        held.owner = Owner::new(self.writer());
        held.renewal.clear();
        held.asked.clear();
        held.loads.clear();
        held.is_in_doubt = false;
        held.tag_versions = EarlyVersions::default();
    }

    /// A lock is renewed from before it is asked for, since the reply may be long in coming.
    fn note_asking<'k>(&self, keys: impl ExactSizeIterator<Item = &'k SmolStr> + Clone) {
        let mut held = self.held();
        let start_of_token = held.owner.start_of_tokens();
        held.asked.extend(keys.clone().cloned());
        held.is_in_doubt = true;
        held.renewal
            .add_until_confirmed(keys.cloned().map(Name::Entry), &start_of_token);
    }

    fn note_replies<'k, T>(
        &self,
        keys: impl Iterator<Item = &'k SmolStr>,
        replies: &Replies<T>,
        granted_token: fn(&T) -> Option<&Token>,
    ) {
        let granted = keys.zip(replies).filter_map(|(key, reply)| {
            let token = granted_token(reply.as_ref().ok()?)?;
            Some((Name::Entry(key.clone()), token.clone()))
        });
        let mut held = self.held();
        held.is_in_doubt = replies
            .iter()
            .any(|reply| reply.as_ref().is_err_and(Error::is_in_doubt));
        held.renewal.confirm(granted.collect());
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.watched.held.lock()
    }
}

/// A waker that the body has left somewhere can keep the shared part alive, so that is emptied.
impl Drop for Holdings {
    fn drop(&mut self) {
        let mut held = self.held();
        held.permit = None;
        held.turn_to_acquire = None;
        held.renewal.clear();
        held.asked.clear();
        held.loads.clear();
        held.leader = None;
    }
}

impl OnStall for SharedHoldings {
    fn watchdog(&self) -> &Arc<Watchdog> {
        &self.engine.watchdog
    }

    /// The tokens stay in their locks, so the call can still commit if it resumes in time.
    fn on_stall(&self) {
        let mut held = self.held.lock();
        held.renewal.only_while_vacant();
        let release = |key| Release {
            key,
            owner: held.owner,
            fence: None,
            ending: Ending::Stalled,
        };
        let releases = held.asked.iter().cloned().map(release).collect();
        self.engine.unlocks.queue(releases, held.is_in_doubt);
        held.leader = None;
        held.turn_to_acquire = None;
        held.permit.iter().for_each(|permit| permit.give_up());
        held.loads.iter().for_each(LoadHandle::stall);
    }
}
