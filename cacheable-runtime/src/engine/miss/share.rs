//! Gives the values that came with a reply to a try at a lock to the waiters who are allowed them.
//!
//! A value is recent enough for a waiter only if it reflects every write that had returned when the waiter
//! arrived. So each is shared with a [`RecentFor`], which says up to which arrival that holds.

use super::acquire::Look;
use super::missed_keys::MissedKey;
use crate::engine::flight::moment::RecentFor;
use crate::engine::lookup::open::open;
use crate::engine::lookup::verdict::Sent;
use crate::engine::query::Unsuitable;
use crate::engine::{Engine, Found, Miss, Verdict, lookup};
use crate::store::{Handover, Record};

/// An entry that has landed since the lookup goes to everyone who arrived before it was asked for.
pub(super) async fn entries(
    engine: &Engine,
    keys: &mut [MissedKey<'_>],
    entries: &[(Look, Record)],
    sent: Sent,
) {
    let found = entries
        .iter()
        .map(|(look, stored)| (keys[look.at].query, stored.clone()));
    let verdicts = lookup::examine(engine, found.collect(), Some(sent)).await;
    for ((look, _), verdict) in entries.iter().zip(verdicts) {
        let MissedKey { record, waiter, .. } = &mut keys[look.at];
        match verdict {
            Verdict::Fresh(found) => {
                // If the call turns out unable to decode this entry, its next try is not to bring it again.
                record.note_miss(Miss::of(&found.entry));
                waiter.share(RecentFor::arrivals_before(look.moment), found);
            }
            Verdict::Stale(found) => record.note_miss(Miss::of_stale(&found.entry)),
            Verdict::KeptInOutage(_, error) => record.note_miss(Miss::Outage(error)),
            Verdict::Missed(miss) => record.note_miss(miss),
        }
    }
}

/// A value that a load has handed over goes to the waiters who arrived before its token was last seen, if
/// its tags and parts are still valid. If they are not, it goes only to those who arrived before its body began.
pub(super) async fn handovers(
    engine: &Engine,
    keys: &mut [MissedKey<'_>],
    handovers: Vec<(Look, Handover)>,
    sent: Sent,
) {
    let mut values = Vec::new();
    for (Look { at, .. }, handover) in handovers {
        let MissedKey { query, waiter, .. } = &keys[at];
        let Some(recipients) = waiter.take_recipients(&handover) else {
            continue;
        };
        match handover
            .entry
            .and_then(|bytes| open(engine, &query.key, bytes))
        {
            Some(entry) => values.push((at, recipients, entry, handover.life)),
            None => waiter.note_failure_elsewhere(),
        }
    }
    let entries = values
        .iter()
        .map(|(at, _, entry, life)| (keys[*at].query, entry, *life));
    let current = lookup::current(engine, entries.collect(), sent).await;
    for ((at, recipients, entry, _), current) in values.into_iter().zip(current) {
        let MissedKey {
            record,
            query,
            waiter,
        } = &mut keys[at];
        record.has_met_other_origin |= matches!(query.check(&entry), Err(Unsuitable::Origin(_)));
        match current {
            Some(found) => waiter.share(recipients.if_tags_are_valid, found),
            None => {
                // If only a tag was evicted, the load has stored these same bytes. They need not be fetched.
                record.note_miss(Miss::of(&entry));
                waiter.share(recipients.in_any_case, Found::unstored(entry));
            }
        }
    }
}
