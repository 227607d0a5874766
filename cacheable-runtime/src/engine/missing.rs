//! One key that a caller has missed, and how far the caller has got with it.

use super::flight::Waiter;
use super::query::Query;
use super::verdict::Miss;
use crate::error::Error;
use crate::store::{Awaited, Claim, Holder, Rejected};

/// After this many unusable entries in a row, the caller stops looking at new ones and loads.
const MOST_REJECTIONS: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// The caller has nothing, and will wait for a value.
    Value,
    /// The caller has a stale value, and loads only if nobody else does.
    StaleReload,
    /// The caller loads whatever is there, and stores as a put does.
    Replacement,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Open,
    /// The caller's body is to load it.
    Loading,
    /// The caller leaves the refresh to somebody else.
    KeepsStale,
    Answered,
}

pub(super) struct Missing<'a> {
    /// Its position among the caller's queries.
    pub(super) index: usize,
    pub(super) query: &'a Query,
    pub(super) waiter: Waiter,
    pub(super) need: Need,
    pub(super) status: Status,
    /// What was last learnt about its entry.
    miss: Miss,
    rejections: u8,
    /// Whether a load has ended since the lookup, with a value for callers of another origin.
    pub(super) has_met_other_origin: bool,
    /// Whether the store was down when it was last asked.
    pub(super) is_in_outage: bool,
}

impl<'a> Missing<'a> {
    pub(super) fn new(
        index: usize,
        query: &'a Query,
        waiter: Waiter,
        need: Need,
        miss: Miss,
    ) -> Self {
        Self {
            index,
            query,
            waiter,
            need,
            status: Status::Open,
            is_in_outage: miss.outage().is_some(),
            miss,
            rejections: 0,
            has_met_other_origin: false,
        }
    }

    pub(super) fn is_open(&self, need: Need) -> bool {
        self.status == Status::Open && self.need == need
    }

    pub(super) fn takes_answers(&self) -> bool {
        matches!(self.status, Status::Open | Status::KeepsStale) && self.need != Need::Replacement
    }

    pub(super) fn has_answer(&self) -> bool {
        self.takes_answers() && self.waiter.has_answer()
    }

    /// The outage that keeps this caller from a value, if there is one.
    pub(super) fn outage(&self) -> Option<&Error> {
        self.miss
            .outage()
            .filter(|_| self.is_open(Need::Value) || self.need == Need::Replacement)
    }

    /// Notes what the store had, so that it is not asked for the same again.
    pub(super) fn note_miss(&mut self, miss: Miss) {
        self.rejections = self.rejections.saturating_add(1);
        self.has_met_other_origin |= matches!(miss, Miss::OtherOrigin(_));
        (self.is_in_outage, self.miss) = (miss.outage().is_some(), miss);
    }

    /// Whether the caller has waited through a load for callers of another origin, and `holder` may be the
    /// next. It then loads without the lock, and stores nothing. Otherwise a thousand tenants under one key
    /// would load one after another.
    pub(super) fn is_contested(&self, holder: &Holder) -> bool {
        let has_changed_hands = || {
            let seen = &self.waiter.state().seen_tokens;
            seen.as_ref()
                .is_some_and(|seen| seen.is_later(&holder.attempt.fence.token))
        };
        // A load that is voided leaves no entry to tell by.
        self.has_met_other_origin || has_changed_hands() && self.waiter.has_other_lanes()
    }

    /// The caller has given its locks back in order to wait.
    pub(super) fn reopen(&mut self) {
        self.rejections = 0;
        if self.status == Status::Loading {
            self.status = Status::Open;
        }
    }

    pub(super) fn store_has_failed(&self) -> bool {
        matches!(self.miss, Miss::StoreUnusable(_))
    }

    /// After a sleep, the store may be back.
    pub(super) fn forget_failure(&mut self) {
        if self.store_has_failed() {
            self.miss = Miss::Seen(Rejected::Nothing);
        }
    }

    /// What to ask of the store. If that has just failed, this try is skipped, so that the caller does
    /// not spend a second timeout on the lock. The next try asks again.
    pub(super) fn next_claim(&mut self, takes_handovers: bool) -> Option<Claim> {
        if self.query.policy.is_local_only {
            return None;
        }
        let Some(rejected) = self.miss.rejected() else {
            self.miss = Miss::Seen(Rejected::Nothing);
            return None;
        };
        let wants_entries = self.rejections < MOST_REJECTIONS;
        Some(Claim {
            key: self.query.key.text().clone(),
            rejected: if wants_entries {
                rejected
            } else {
                Rejected::Everything
            },
            awaited: match &self.waiter.state().seen_tokens {
                Some(seen_tokens) if takes_handovers => seen_tokens.awaited(),
                _ => Awaited::default(),
            },
        })
    }
}
