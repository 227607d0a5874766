//! Judges entries that have differed from their body's value under `verify`.
//!
//! That is no fault yet:
//!
//! 1. A writer commits to the database.
//! 2. A reader hits the old entry, and its body reads the new row.
//! 3. The writer evicts.
//!
//! So it is a mismatch only if the same entry is still there one lease later. The same value, stored again, is
//! another entry, since each has the time of its token.

use std::sync::Arc;

use super::evictions::EvictionTarget;
use crate::engine::Engine;
use crate::engine::lookup;
use crate::engine::lookup::verdict::Verdict;
use crate::engine::query::Query;
use crate::entry::{Entry, FieldPath};
use crate::key::Key;
use crate::runtime::{clock, tasks};
use crate::stats::Event;
use crate::store::{Identity, Owner, Writer};

pub(crate) fn suspect(
    engine: &Arc<Engine>,
    query: &Query,
    entry: &Entry,
    field: Option<FieldPath>,
) {
    let suspect = (query.key.clone(), Identity::of(entry.identity()));
    if !engine.suspects.add(suspect.clone()) {
        return;
    }
    tracing::debug!(key = %query.key, "the body's value differs from the entry, which should be evicted within a lease");
    let engine = engine.clone();
    let query = query.clone();
    tasks::spawn(async move {
        clock::sleep(engine.limits.lease).await;
        if still_has(&engine, &query, suspect.1).await {
            evict_mismatch(&engine, &query.key, field).await;
        }
        engine.suspects.remove(&suspect);
    });
}

async fn still_has(engine: &Engine, query: &Query, identity: Identity) -> bool {
    matches!(
        lookup::find(engine, &[query], false).await.pop(),
        Some(Verdict::Fresh(found) | Verdict::Stale(found)) if found.entry.identity() == identity.as_bytes()
    )
}

async fn evict_mismatch(engine: &Engine, key: &Key, field: Option<FieldPath>) {
    let place = field
        .map(|field| format!(", first in the field `{field}`"))
        .unwrap_or_default();
    tracing::warn!(
        %key, template = key.template(),
        "mismatch: the cached value differed from the body's{place}, and no write evicted it, so it is evicted now; \
         check that every writer evicts this very key, that the key has every argument which the value depends on, \
         and that `:hash` sees all of them"
    );
    let targets = vec![EvictionTarget::Entry(key.clone())];
    engine
        .evictions
        .prepare(targets, Owner::new(Writer::Put), engine.limits.lease)
        .deliver()
        .await;
    engine.report.count(key, Event::Mismatch);
}
