//! While a template is mostly missing, its lookup is a try at the lock. That saves a miss one of its three round trips.
//!
//! The try brings the entry if there is one, and a hit must not wait for anybody. So it is made only by a caller that
//! has the key to itself, and only if a permit and a turn are free. Unless it gets the lock, it leaves the flight again:
//! waiters are given values by what they had seen *before* they joined.

use std::pin::pin;
use std::slice;
use std::sync::Arc;

use futures_util::FutureExt;

use super::missed_keys::MissedKeys;
use super::{Need, Resolver};
use crate::engine::flight::admission::LockState;
use crate::engine::lookup::verdict::Sent;
use crate::engine::{Covered, Engine, Lease, Miss, Query, Verdict, lookup};
use crate::policy::Home;
use crate::store::{Mode, Rejected};

#[inline]
pub(crate) fn is_worthwhile(engine: &Engine, Query { key, policy }: &Query) -> bool {
    policy.home == Home::Store && !policy.is_refresh && engine.coldness.is_cold(key)
}

/// With a lease if the key was missing and its lock free. `None` if an ordinary lookup is needed after all.
pub(crate) async fn find(
    engine: &Arc<Engine>,
    query: &Query,
    covered: Covered,
) -> Option<(Verdict, Option<Lease>)> {
    if query.policy.keeps_copies() {
        Box::pin(engine.prepare_copies(Home::Store)).await;
    }
    let presumed = (0, Need::Value, Miss::Seen(Rejected::Nothing));
    let mut resolver = Resolver::new(engine, slice::from_ref(query), [presumed], covered);
    if !may_ask_at_once(&mut resolver.missed) {
        return None;
    }
    let sent = Sent::now(engine, [query].into_iter());
    let monitor = resolver.missed.monitor();
    let mut findings = monitor.run(pin!(resolver.ask(&[0], Mode::Each))).await;

    if let Some((_, entry)) = findings.entries.pop() {
        drop(resolver);
        let mut verdicts = lookup::examine(engine, vec![(query, entry)], Some(sent)).await;
        return Some((verdicts.pop()?, None));
    }
    let nothing = || Verdict::Missed(Miss::of_nothing(&query.key));
    if let [(_, LockState::Held(_))] = *findings.locks {
        resolver.admit(findings.locks, true);
        return Some((nothing(), resolver.into_lease()));
    }
    engine.coldness.forget(&query.key);
    match (&*findings.locks, &resolver.missed.awaited().record.miss) {
        ([(_, LockState::Busy(_))], _) => Some((nothing(), None)),
        // Another lookup could cost a second timeout.
        (_, miss @ Miss::Outage(error)) if error.is_in_doubt() => {
            Some((lookup::missed(engine, query, miss.clone()), None))
        }
        // A store that refuses the lock may still give the entry.
        _ => None,
    }
}

fn may_ask_at_once(missed: &mut MissedKeys<'_>) -> bool {
    missed.awaited().waiter.is_alone()
        && missed.try_lead()
        && missed.try_permit()
        && missed.holdings().turn_to_acquire(1).now_or_never() == Some(())
}
