//! The one record of a key that a call has missed or writes, from its lookup to its commit.
//!
//! The resolver makes it, and hands it to the lease if the call is to load the key. A put has no lookup,
//! so its records begin in the lease.

use smol_str::SmolStr;

use crate::engine::flight::running_load::RunningLoad;
use crate::engine::lease::value::Loaded;
use crate::engine::{Miss, Query};
use crate::error::Error;
use crate::policy::Home;
use crate::store::{Fence, Rejected};

/// After this many unusable entries in a row, the caller stops looking at new ones and loads.
const MOST_REJECTIONS: u8 = 4;

pub(crate) struct KeyRecord {
    /// Of its query, among those of the call.
    pub(crate) position: usize,
    pub(crate) key: SmolStr,
    pub(crate) home: Home,
    pub(crate) need: Need,
    pub(crate) stage: Stage,

    /// What was last learnt about its entry.
    pub(crate) miss: Miss,
    rejections: u8,
    /// Whether a load has ended since the lookup, with a value for callers of another origin.
    pub(super) has_met_other_origin: bool,
    /// Whether the store was down when this key last needed it.
    pub(crate) is_in_outage: bool,

    pub(crate) lock: Lock,
    /// What to commit under: the caller's own token, or that of the holder beside which it loads. Without
    /// one the key is loaded, but cannot be stored.
    pub(crate) fence: Option<Fence>,
    /// While this is here, the flight counts the caller as loading the key.
    pub(crate) load: Option<RunningLoad>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// The caller has nothing, and will wait for a value.
    Value,
    /// The caller has a stale value, and loads only if nobody else does.
    StaleReload,
    /// The entry must go, whatever it is. If the caller stores no other, it evicts.
    Replacement,
}

/// A key begins `Open`, and ends `Answered`, `KeepsStale` or `Loaded`, or else `Loading` if the body gives
/// nothing to store. A caller that must wait after all takes its keys back from `Loading` to `Open`.
pub(crate) enum Stage {
    Open,
    /// Another caller's value has come.
    Answered,
    /// The caller leaves the reload to somebody else.
    KeepsStale,
    /// The caller's body is to load it.
    Loading,
    Loaded(Box<Loaded>),
}

/// Whether this caller has the key's lock, and so must give it up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lock {
    NotHeld,
    /// It is being asked for, or the reply was lost. A command that times out or is cancelled may still run.
    InDoubt,
    Held,
}

impl KeyRecord {
    pub(crate) fn new(position: usize, query: &Query, need: Need, miss: Miss) -> Self {
        Self {
            position,
            key: query.key.text().clone(),
            home: query.policy.home,
            need,
            stage: Stage::Open,
            is_in_outage: matches!(miss, Miss::Outage(_)),
            miss,
            rejections: 0,
            has_met_other_origin: false,
            lock: Lock::NotHeld,
            fence: None,
            load: None,
        }
    }

    pub(super) fn is_open(&self, need: Need) -> bool {
        matches!(self.stage, Stage::Open) && self.need == need
    }

    pub(crate) fn is_loading(&self) -> bool {
        matches!(self.stage, Stage::Loading)
    }

    pub(super) fn takes_answers(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::KeepsStale) && self.need != Need::Replacement
    }

    pub(crate) fn loaded(&self) -> Option<&Loaded> {
        match &self.stage {
            Stage::Loaded(loaded) => Some(loaded),
            _ => None,
        }
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.loaded().is_some_and(Loaded::is_stored)
    }

    /// The outage that keeps this caller from a value, if there is one.
    pub(super) fn outage(&self) -> Option<&Error> {
        match &self.miss {
            Miss::Outage(error) if self.is_open(Need::Value) || self.need == Need::Replacement => {
                Some(error)
            }
            _ => None,
        }
    }

    /// Notes what the store had, so that it is not asked for the same again.
    pub(crate) fn note_miss(&mut self, miss: Miss) {
        self.rejections = self.rejections.saturating_add(1);
        self.has_met_other_origin |= matches!(miss, Miss::OtherOrigin(_));
        self.is_in_outage = matches!(miss, Miss::Outage(_));
        self.miss = miss;
    }

    /// For the reply to a try at the lock: whether that was granted, or why there is none.
    pub(crate) fn note_lock_reply(&mut self, is_granted: Result<bool, &Error>) {
        self.lock = match is_granted {
            Ok(true) => Lock::Held,
            Err(error) if error.is_in_doubt() => self.lock,
            Ok(false) | Err(_) => Lock::NotHeld,
        };
    }

    /// The caller has given its locks back in order to wait.
    pub(super) fn reopen(&mut self) {
        self.rejections = 0;
        if self.is_loading() {
            self.stage = Stage::Open;
        }
    }

    /// The store may be back, so the next try asks it.
    pub(super) fn forget_failure(&mut self) {
        if self.miss.rejected().is_none() {
            self.miss = Miss::Seen(Rejected::Nothing);
        }
    }

    /// Returns the entry that the call has rejected, which the store need not send again. `None` if this try is
    /// to bypass the store: the value is not kept there, or the store has just failed, and would cost a second timeout.
    pub(super) fn begin_try(&mut self) -> Option<Rejected> {
        if self.home == Home::Process {
            return None;
        }
        let rejected = self.miss.rejected();
        self.forget_failure();
        let wants_entries = self.rejections < MOST_REJECTIONS;
        rejected.map(|rejected| {
            if wants_entries {
                rejected
            } else {
                Rejected::Everything
            }
        })
    }
}
