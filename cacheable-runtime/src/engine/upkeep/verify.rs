//! Judges entries that have differed from their body's value under `verify`.
//!
//! That is no fault yet:
//!
//! 1. A writer commits to the database.
//! 2. A reader hits the old entry, and its body reads the new row.
//! 3. The writer evicts.
//!
//! So it is a mismatch only if the same entry is still there one lease later.

use std::sync::Arc;
use std::time::Duration;

use super::evictions::EvictionTarget;
use crate::engine::Engine;
use crate::engine::lookup;
use crate::engine::lookup::verdict::{Found, Verdict};
use crate::engine::query::Query;
use crate::entry::{Entry, FieldPath};
use crate::key::Key;
use crate::policy::Home;
use crate::runtime::entry_clock::{self, Instant};
use crate::runtime::{clock, tasks};
use crate::stats::Event;
use crate::store::Identity;

/// The store counts in milliseconds, by a clock of its own.
const CLOCK_ERROR: Duration = Duration::from_millis(10);

/// An entry, as one lookup found it.
pub(crate) struct Sample {
    pub(crate) entry: Entry,
    /// It stops being fresh between these. That tells it from the same value stored again, as
    /// after a write and a second one that undoes it.
    fresh_until: [Instant; 2],
}

impl Sample {
    /// For a lookup that began at `asked`, and has just ended.
    pub(crate) fn of(found: &Found, asked: Instant) -> Option<Self> {
        let earliest = found.fresh_until?;
        Some(Self {
            entry: found.entry.clone(),
            fresh_until: [
                earliest,
                earliest + (entry_clock::now() - asked) + CLOCK_ERROR,
            ],
        })
    }
}

pub(crate) fn suspect(
    engine: &Arc<Engine>,
    query: &Query,
    sample: &Sample,
    field: Option<FieldPath>,
) {
    let suspect = (query.key.clone(), Identity::of(sample.entry.identity()));
    if !engine.suspects.add(suspect.clone()) {
        return;
    }
    tracing::debug!(key = %query.key, "the body's value differs from the entry, which should be evicted within a lease");
    let engine = engine.clone();
    let query = query.clone();
    let mut fresh_until = sample.fresh_until;
    // Redis and the library's thread go by the real clock, even while the caller's is paused.
    if engine.store.is_shared() && query.policy.home == Home::Store {
        let own = entry_clock::now();
        let real = Instant::from(clock::now());
        fresh_until = fresh_until.map(|until| real + (until - own));
    }
    tasks::spawn(async move {
        clock::sleep(engine.limits.lease).await;
        if still_has(&engine, &query, suspect.1, fresh_until).await {
            evict_mismatch(&engine, &query.key, field).await;
        }
        engine.suspects.remove(&suspect);
    });
}

async fn still_has(
    engine: &Engine,
    query: &Query,
    identity: Identity,
    [earliest, latest]: [Instant; 2],
) -> bool {
    let asked = entry_clock::now();
    let Some(Verdict::Fresh(found) | Verdict::Stale(found)) =
        lookup::find(engine, &[query], true).await.pop()
    else {
        return false;
    };
    Sample::of(&found, asked).is_some_and(
        |Sample {
             entry,
             fresh_until: [from, to],
         }| { entry.identity() == identity.as_bytes() && from <= latest && earliest <= to },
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
    engine
        .evictions
        .prepare(vec![EvictionTarget::Entry(key.clone())])
        .deliver()
        .await;
    engine.report.count(key, Event::Mismatch);
}
