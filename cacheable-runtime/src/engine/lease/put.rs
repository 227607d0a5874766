//! The lease of a put or a `refresh`, which replaces its entries whatever they are.
//!
//! It takes its keys' locks under new tokens *before* its body. If a token is gone afterwards, another
//! write has overlapped it and nobody knows whose row is newer. So that key is evicted instead, as is
//! every other that it does not store.

use std::sync::Arc;

use super::Lease;
use super::holdings::Holdings;
use crate::engine::miss::record::{KeyRecord, Lock, Need, Stage};
use crate::engine::{Engine, EvictionTarget, Miss, Query};
use crate::error::Error;
use crate::list::PerKey;
use crate::policy::{Home, Policy};
use crate::runtime::clock;
use crate::store::{Owner, Writer};

/// Only a token that is confirmed here can fence a commit. Returns whether another writer has marked any of the keys.
pub(crate) async fn seize(holdings: &Holdings, mut keys: PerKey<(&Query, &mut KeyRecord)>) -> bool {
    let engine = holdings.engine();
    keys.retain(|(_, record)| record.home == Home::Store);
    keys.iter_mut()
        .for_each(|(_, record)| record.lock = Lock::InDoubt);
    let names = PerKey::from_iter(keys.iter().map(|(_, record)| record.key.clone()));
    let replies = holdings.seize(&names).await;
    let has_other_marks = replies
        .iter()
        .flatten()
        .flatten()
        .any(|seized| seized.has_other_marks);
    for ((query, record), reply) in keys.into_iter().zip(replies) {
        record.note_lock_reply(reply.as_ref().map(Option::is_some));
        match reply {
            Ok(Some(seized)) => holdings.set_fence(record, seized.token.into()),
            Ok(None) => record.note_miss(Miss::Refused(engine.report.clash(&query.key))),
            Err(error) => record.note_miss(Miss::of_failure(engine, query, error)),
        }
    }
    has_other_marks
}

impl Lease {
    /// For a body that writes the rows.
    pub(crate) fn of_put(engine: &Arc<Engine>) -> Self {
        Self::new(Holdings::new(engine, Writer::Put), PerKey::new())
    }

    /// For a value that was read at any time before.
    pub(crate) fn of_value(engine: &Arc<Engine>) -> Self {
        Self::new(Holdings::new(engine, Writer::Refresh), PerKey::new())
    }

    /// Its commit ends the marks that were set under this name.
    pub(crate) fn owner(&self) -> Owner {
        self.holdings.owner()
    }

    /// Adds a key that is to be evicted, unless it is seized and stored.
    pub(crate) fn add_replacement(&mut self, position: usize, query: &Query) {
        self.records.push(KeyRecord::new(
            position,
            query,
            Need::Replacement,
            Miss::NotLookedUp,
        ));
    }

    /// All that must come before the value is read or written. `later_policy` is for a key that only the result gives.
    pub(crate) async fn fence(&mut self, queries: &[Query], later_policy: Option<&Policy>) {
        let policies = queries
            .iter()
            .map(|query| &query.policy)
            .chain(later_policy);
        let tags = policies.flat_map(|policy| &policy.tags);
        self.tags
            .pin(
                &self.holdings,
                tags.filter(|tag| tag.is_rendered()).collect(),
            )
            .await;
        self.seize(queries).await;
        self.birth = self.holdings.engine().birth();
        self.began = clock::now();
    }

    /// Takes the lock of each key that has been added since the last time, and that can be cached. Returns
    /// whether another writer has marked any of them.
    pub(crate) async fn seize(&mut self, queries: &[Query]) -> bool {
        let engine = self.holdings.engine();
        let mut keys = PerKey::new();
        for record in self
            .records
            .iter_mut()
            .filter(|record| !record.is_loading())
        {
            let query = &queries[record.position];
            record.stage = Stage::Loading;
            if engine.accepts(query) && !engine.tunings.of(&query.key).is_off {
                keys.push((query, record));
            }
        }
        seize(&self.holdings, keys).await
    }

    /// Why a lock could not be taken, or else a tag's version not be read.
    pub(crate) fn failure(&self) -> Option<&Error> {
        let of_lock = self.records.iter().find_map(|record| record.miss.error());
        of_lock.or(self.tags.failure.as_ref())
    }

    /// The keys whose entries must go, and that have no new one so far.
    pub(crate) fn unreplaced(&self, queries: &[Query]) -> Vec<EvictionTarget> {
        let is_unreplaced =
            |record: &&KeyRecord| record.need == Need::Replacement && !record.is_stored();
        let target =
            |record: &KeyRecord| EvictionTarget::Entry(queries[record.position].key.clone());
        self.records
            .iter()
            .filter(is_unreplaced)
            .map(target)
            .collect()
    }
}
