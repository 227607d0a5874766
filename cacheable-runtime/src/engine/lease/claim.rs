//! Taking locks.

use smol_str::SmolStr;

use super::Lease;
use crate::engine::{Lookup, Miss, Query};
use crate::error::Error;
use crate::store::{Acquired, Attempt, Claim, Holder, Mode, Rejected, Token};

pub(crate) enum Claimed {
    /// Not a lock, but an entry or an error to judge like those of a lookup.
    Entry(Lookup),
    Held(Attempt),
    Busy(Holder),
    Skipped,
    /// The store cannot be used for this key.
    Blind,
}

impl Lease {
    pub(crate) async fn claim_one(&mut self, query: &Query, miss: &Miss, mode: Mode) -> Claimed {
        self.claim(&[(query, miss)], mode)
            .await
            .pop()
            .unwrap_or(Claimed::Blind)
    }

    pub(crate) async fn claim(&mut self, wanted: &[(&Query, &Miss)], mode: Mode) -> Vec<Claimed> {
        let engine = self.engine.clone();
        let queries = Vec::from_iter(wanted.iter().map(|(query, _)| *query));
        let sent = engine.sending(&queries);
        self.is_refresh = mode == Mode::Refresh;
        let (places, claims): (Vec<_>, Vec<_>) = (0..)
            .zip(wanted)
            .filter_map(|(place, (query, miss))| {
                let Miss::Seen(rejected) = miss else {
                    return None;
                };
                let claim = Claim {
                    key: query.key.text().clone(),
                    rejected: Rejected::clone(rejected),
                };
                (!engine.is_blocked(query)).then_some((place, claim))
            })
            .unzip();
        // A caller must not wait for a lock that this process has already given up.
        let given_up = engine.unlocks.of(claims.iter().map(|claim| &claim.key));
        _ = engine.deliver_unlocks(given_up).await;

        let was_in_doubt = self.arm(claims.iter().map(|claim| claim.key.clone()));
        let replies = engine.store.acquire(&claims, self.owner, mode).await;
        self.in_doubt = was_in_doubt;

        let mut claimed = Vec::from_iter(wanted.iter().map(|_| Claimed::Blind));
        let (mut entries, mut records) = (Vec::new(), Vec::new());
        for (place, reply) in places.into_iter().zip(replies) {
            let query: &Query = queries[place];
            self.settle(
                query,
                reply.as_ref().map(|reply| match reply {
                    Acquired::Held(attempt) => Some(&attempt.token),
                    _ => None,
                }),
            );
            claimed[place] = match reply {
                Ok(Acquired::Held(attempt)) => Claimed::Held(attempt),
                Ok(Acquired::Busy(holder)) => Claimed::Busy(holder),
                Ok(Acquired::Skipped) => Claimed::Skipped,
                Ok(Acquired::Entry(record)) => {
                    entries.push(place);
                    records.push(record);
                    continue;
                }
                Ok(Acquired::Foreign) => {
                    engine.report_clash(&query.key);
                    continue;
                }
                Err(error) => Claimed::Entry(Lookup::Missed(engine.blind(query, error))),
            };
        }
        let readers = Vec::from_iter(entries.iter().map(|&place| queries[place]));
        for (place, lookup) in entries
            .into_iter()
            .zip(engine.examine(&readers, records, sent).await)
        {
            claimed[place] = Claimed::Entry(lookup);
        }
        claimed
    }

    /// Takes the lock for a put. Only a token that is confirmed here can fence its commit.
    pub(crate) async fn seize(&mut self, query: &Query) {
        let keys = [query.key.text().clone()];
        let was_in_doubt = self.arm(keys.clone());
        let replies = self.engine.store.seize(&keys, self.owner).await;
        self.in_doubt = was_in_doubt;
        for reply in replies {
            self.settle(query, reply.as_ref().map(Option::as_ref));
            match reply {
                Ok(Some(_)) => {}
                Ok(None) => self.engine.report_clash(&query.key),
                Err(error) => self.engine.report_failure(&query.key, &error),
            }
        }
        self.renew();
    }

    /// A command that times out or is cancelled may still take the lock, so the unlock is armed first.
    fn arm(&mut self, keys: impl IntoIterator<Item = SmolStr>) -> bool {
        self.locks.extend(keys);
        std::mem::replace(&mut self.in_doubt, true)
    }

    fn settle(&mut self, query: &Query, taken: Result<Option<&Token>, &Error>) {
        let key = query.key.text();
        match taken {
            Ok(Some(token)) => _ = self.tokens.insert(key.clone(), token.clone()),
            Err(error) if error.is_in_doubt() => self.in_doubt = true,
            _ => _ = self.locks.remove(key),
        }
    }
}
