//! The one place that looks for a value: among this process's copies, and in the store.
//!
//! A `reading` fetches entries with the `heads` of their tags and parts. `open` unpacks the bytes, and the
//! `verdict` says whether they will do. The rest learn from it: `sizes` how large a reply to expect, `coldness` which templates
//! are mostly missing, `nesting` which entries must list parts, and `expiries` why one is gone. A part that stays in its process is `witnessed` first.

pub(super) mod coldness;
pub(super) mod expiries;
pub(crate) mod heads;
pub(super) mod nesting;
pub(super) mod open;
mod reading;
pub(super) mod sizes;
pub(super) mod verdict;
pub(super) mod witnessed;

use std::time::Duration;

use self::reading::{Reading, lacks_life, parse_reply};
use self::verdict::{Found, Miss, Sent, Verdict, Verdicts};
use super::copies::{CopyValue, local_only};
use super::{Engine, Query};
use crate::entry::Entry;
use crate::list::PerKey;
use crate::policy::Home;
use crate::store::{Life, Record};

/// The local copy of a key, if there is one that this reader may have. It needs no `await`, so it is tried first.
#[inline]
pub(crate) fn copy(engine: &Engine, query: &Query, must_stand_alone: bool) -> Option<CopyValue> {
    engine
        .copies()
        .fresh(&query.key, query.policy.local, |copy| {
            query.check(copy).is_ok() && (!must_stand_alone || copy.stands_alone())
        })
}

/// One round trip, unless an entry has parts, or a tag or a stale window that its reader does not.
/// With `needs_life`, each entry comes with when it stops being fresh. All queries are of one function.
pub(crate) async fn find(engine: &Engine, queries: &[&Query], needs_life: bool) -> Verdicts {
    let Some(Query { policy, .. }) = queries.first() else {
        return Verdicts::new();
    };
    if policy.keeps_copies() {
        Box::pin(engine.prepare_copies(policy.home)).await;
    }
    if policy.home == Home::Process {
        let find = |query: &&Query| {
            local_only::find(engine, query).unwrap_or_else(|miss| missed(engine, query, miss))
        };
        return queries.iter().map(find).collect();
    }
    let least = if needs_life {
        Life::Exact
    } else {
        Life::Unread
    };
    let life = queries
        .iter()
        .map(|query| query.life())
        .fold(least, Life::max);
    // In a block, so that the future of a hit does not hold the reading twice.
    let rest = {
        let reading = Reading::fetch(engine, queries, life).await;
        if reading.is_complete() {
            return judge(engine, queries, reading);
        }
        Box::pin(complete(engine, queries, reading))
    };
    rest.await
}

/// The same for one [plain](Query::is_plain) key. Most hits are such, and this spares them the lists.
pub(crate) async fn find_plain(engine: &Engine, query: &Query) -> Verdicts {
    let is_queued = engine.has_queued_eviction(query);
    let name = [query.entry_name()];
    let size = engine.sizes.expected(&query.key);
    // In a block, so that the future does not hold the entry while it waits.
    let rest = {
        let reply = engine
            .clears
            .beside(1, engine.store.lookup(&name, query.life(), size))
            .await
            .pop();
        match parse_reply(engine, query, reply.unwrap_or(Ok(None)), is_queued) {
            Ok((entry, life)) if entry.stands_alone() && !lacks_life(&entry, life) => {
                engine.sizes.note(&query.key, entry.bytes().len());
                let verdict = verdict::check_birth(engine, query, &entry)
                    .map(|()| verdict::by_age(query, entry, life, None));
                return Verdicts::from_buf([verdict.unwrap_or_else(Verdict::Missed)]);
            }
            Err(miss) => return Verdicts::from_buf([missed(engine, query, miss)]),
            parsed => {
                let reading = Reading::of(PerKey::from_buf([parsed]), None);
                Box::pin(async move { complete(engine, &[query], reading).await })
            }
        }
    };
    rest.await
}

/// Judges entries that came with the reply to a try at their locks, like those of any lookup.
pub(super) async fn examine<'q>(
    engine: &Engine,
    found: Vec<(&'q Query, Record)>,
    sent: Option<Sent>,
) -> Verdicts {
    if found.is_empty() {
        return Verdicts::new();
    }
    let parse = |(query, record): (&'q Query, _)| {
        (query, parse_reply(engine, query, Ok(Some(record)), false))
    };
    let (queries, entries): (Vec<_>, _) = found.into_iter().map(parse).unzip();
    Box::pin(complete(engine, &queries, Reading::of(entries, sent))).await
}

/// For entries that were handed over, each with its remaining life if it was stored too. Gives those that suit their
/// readers, and whose tags and parts are still as they record them.
pub(super) async fn current(
    engine: &Engine,
    entries: Vec<(&Query, &Entry, Option<Duration>)>,
    sent: Sent,
) -> Vec<Option<Found>> {
    // Their age is not judged: they are as new as any that their waiters could have.
    let record = |entry: &Entry| Record {
        bytes: entry.bytes().clone(),
        life: Some(Duration::MAX),
    };
    let records = entries
        .iter()
        .map(|(query, entry, _)| (*query, record(entry)));
    let verdicts = examine(engine, records.collect(), Some(sent)).await;
    let current = |(verdict, (_, entry, life))| {
        let Verdict::Fresh(found) = verdict else {
            return None;
        };
        let own = Option::and_then(life, |life| sent.fresh_until(entry, life));
        Some(Found {
            fresh_until: own.min(found.fresh_until),
            ..Found::unstored(found.entry)
        })
    };
    verdicts.into_iter().zip(entries).map(current).collect()
}

async fn complete(engine: &Engine, queries: &[&Query], mut reading: Reading) -> Verdicts {
    reading.fetch_the_rest(engine, queries).await;
    judge(engine, queries, reading)
}

#[inline]
fn judge(engine: &Engine, queries: &[&Query], reading: Reading) -> Verdicts {
    let mut verdicts = Verdicts::with_capacity(queries.len());
    for (query, parsed) in queries.iter().zip(reading.entries) {
        let verdict = parsed.and_then(|(entry, life)| {
            engine.sizes.note(&query.key, entry.bytes().len());
            reading.heads.check(engine, query, &entry)?;
            // After its tags and parts, whose servers may have been new to this process.
            verdict::check_birth(engine, query, &entry)?;
            let timing = reading
                .sent
                .map(|sent| (sent, reading.heads.least_life(&entry)));
            Ok(verdict::by_age(query, entry, life, timing))
        });
        verdicts.push(verdict.unwrap_or_else(|miss| missed(engine, query, miss)));
    }
    verdicts
}

/// In an outage, this process may have kept the value.
pub(super) fn missed(engine: &Engine, query: &Query, miss: Miss) -> Verdict {
    if let (Miss::Outage(error), Some(kept)) = (&miss, &engine.notifications.outage_copies)
        && let Some(found) = kept.get(query)
    {
        return Verdict::KeptInOutage(found, error.clone());
    }
    Verdict::Missed(miss)
}
