//! Gives the values that came with a reply to a try at a lock to the waiters who may have them.

use super::missing::Missing;
use super::query::Unsuitable;
use super::state::Engine;
use super::ticket::{RecentFor, Ticket};
use super::verdict::{Found, Miss, Sent, Verdict};
use crate::store::{Handover, Record};

/// An entry that has landed since the lookup goes to everyone who arrived before it was asked for.
pub(super) async fn entries(
    engine: &Engine,
    missing: &mut [Missing<'_>],
    entries: &[(usize, Ticket, Record)],
    sent: Sent,
) {
    let found = entries
        .iter()
        .map(|(at, _, record)| (missing[*at].query, record.clone()));
    let verdicts = engine.examine(found.collect(), Some(sent)).await;
    for (&(at, look, _), verdict) in entries.iter().zip(verdicts) {
        let key = &mut missing[at];
        match verdict {
            Verdict::Fresh(found) => {
                // The caller asks again only if it cannot decode this, and then wants another.
                key.note_miss(Miss::of(&found.entry));
                key.waiter.share(RecentFor::arrivals_before(look), found);
            }
            Verdict::Stale(found) => key.note_miss(Miss::of_stale(&found.entry)),
            Verdict::Missed(miss) => key.note_miss(miss),
        }
    }
}

/// What a voided load has left goes to those who may have it, as `seen_tokens` explains.
pub(super) async fn handovers(
    engine: &Engine,
    missing: &mut [Missing<'_>],
    handovers: Vec<(usize, Handover)>,
    sent: Sent,
) {
    let mut values = Vec::new();
    for (at, handover) in handovers {
        let mut flight = missing[at].waiter.state();
        match (
            flight
                .seen_tokens
                .as_mut()
                .and_then(|seen_tokens| seen_tokens.take_recipients(&handover)),
            handover
                .entry
                .and_then(|bytes| engine.open(&missing[at].query.key, bytes)),
        ) {
            (Some(recipients), Some(entry)) => values.push((at, recipients, entry, handover.life)),
            (Some(_), _) => flight.admission.voided_load_failed(),
            (None, _) => {}
        }
    }
    let entries = values
        .iter()
        .map(|(at, _, entry, _)| (missing[*at].query, entry));
    let are_current = engine.are_current(entries.collect()).await;
    for ((at, recipients, entry, life), is_current) in values.into_iter().zip(are_current) {
        let key = &mut missing[at];
        key.has_met_other_origin |= matches!(key.query.check(&entry), Err(Unsuitable::Origin(_)));
        let recent_for = if is_current {
            recipients.if_tags_are_valid
        } else {
            // If only a tag was evicted, the load has stored these same bytes. They need not be fetched.
            key.note_miss(Miss::of(&entry));
            recipients.in_any_case
        };
        let found = Found {
            fresh_until: life
                .filter(|_| is_current)
                .and_then(|life| sent.fresh_until(&entry, life)),
            ..Found::unstored(entry)
        };
        key.waiter.share(recent_for, found);
    }
}
