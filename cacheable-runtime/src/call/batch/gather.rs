//! A batch's dealings with the cache.
//!
//! It waits for one key at a time, in the same contest as a single lookup, and holds nothing
//! meanwhile, so no two batches can deadlock. When it wins that key it claims the rest, all or none.

use std::sync::Arc;
use std::time::Duration;

use crate::background;
use crate::call::read::{Outcome, contend, hit};
use crate::call::rules::{Answer, Fallback, Rules};
use crate::call::{context, may_read};
use crate::engine::{Claimed, Contest, Engine, Harvest, Lease, Lookup, Miss, Query};
use crate::error::Error;
use crate::stats::Event;
use crate::store::{Mode, Writer};

/// After this many claims in a row that gained nothing, a batch loads beside the holders.
const MOST_COLLISIONS: u32 = 10;

/// One for each id, once it is known.
type Answers<V> = [Option<Answer<V>>];

/// An id's position among the queries and the answers, and what was seen of its entry.
type Missing = (usize, Miss);

pub(super) struct Gathering<'c, 'a, R, V> {
    engine: &'c Arc<Engine>,
    queries: &'c [Query],
    rules: Rules<'a, R, V, ()>,
    /// The ids to lock. The first is the one to wait for.
    missing: Vec<Missing>,
    lease: Option<Box<Lease>>,
}

impl<'c, 'a, R, V> Gathering<'c, 'a, R, V> {
    pub(super) fn new(
        engine: &'c Arc<Engine>,
        queries: &'c [Query],
        rules: Rules<'a, R, V, ()>,
    ) -> Self {
        Self {
            engine,
            queries,
            rules,
            missing: Vec::new(),
            lease: None,
        }
    }

    /// Answers what the cache can, and takes the lease under which to load the rest.
    pub(super) async fn gather(
        &mut self,
        answers: &mut Answers<V>,
    ) -> Result<(), (Fallback<'a, R>, Error)> {
        let (engine, queries) = (self.engine, self.queries);
        self.look_up(answers).await;
        // Batches with the same ids then meet at the same key.
        self.missing
            .sort_by_key(|(place, _)| queries[*place].key.text());
        let deadline = queries.first().and_then(Query::deadline);
        let mut collisions = 0;
        while let Some((first, miss)) = self.missing.first().cloned() {
            let before = self.missing.len();
            let mut contest = Contest::join(engine, &queries[first], miss, deadline);
            let outcome = contend(&mut contest, &mut self.rules).await;
            // It may have the turn, which others need while this batch goes on.
            drop(contest);
            match outcome {
                Outcome::GiveUp(fallback, error) => return Err((fallback, error)),
                Outcome::Answer(answer, harvest) => {
                    answers[first] = Some(answer);
                    self.look_again(answers, harvest).await;
                }
                Outcome::Load(mut lease) => {
                    let insist = lease.is_beside()
                        || !queries[first].policy.waits()
                        || collisions >= MOST_COLLISIONS;
                    if self.claim_rest(answers, &mut lease, insist).await {
                        lease.begin(&queries_of(queries, &self.missing)).await;
                        self.lease = Some(lease);
                        break;
                    }
                }
            }
            collisions = if self.missing.len() < before {
                0
            } else {
                collisions + 1
            };
            // Two batches that each gave way to the other must not come back in step.
            if collisions > 1 {
                background::sleep(Duration::from_micros(fastrand::u64(..500 << collisions))).await;
            }
        }
        Ok(())
    }

    pub(super) fn loading<F: Future>(&self, body: F) -> context::Loading<F> {
        let keys = self
            .missing
            .iter()
            .map(|(place, _)| self.queries[*place].key.clone());
        context::loading(self.engine, keys.collect(), body)
    }

    pub(super) async fn store(self, answers: &mut Answers<V>) {
        let Some(lease) = self.lease else {
            return;
        };
        let draft = |(place, _): &Missing| {
            let (query, answer) = (&self.queries[*place], answers[*place].as_mut()?);
            Some((query, self.rules.draft(self.engine, query, answer).ok()?))
        };
        let drafts = self.missing.iter().filter_map(draft).collect();
        lease.commit(drafts, Writer::Load).await;
    }

    async fn look_up(&mut self, answers: &mut Answers<V>) {
        let engine = self.engine;
        let readable = self
            .queries
            .iter()
            .enumerate()
            .filter(|(_, query)| may_read(engine, query));
        let (places, asked): (Vec<_>, Vec<_>) = readable.unzip();
        for (place, lookup) in places.into_iter().zip(engine.lookup(&asked).await) {
            let key = &self.queries[place].key;
            let answer = match lookup {
                Lookup::Fresh(found) => hit(engine, key, &self.rules, &found),
                lookup => self.decode(place, lookup),
            };
            self.note(
                answers,
                place,
                answer.inspect_err(|_| engine.counters.count(key, Event::Miss)),
            );
        }
    }

    /// After a wait: takes what the load that was waited for gave, and looks up the rest.
    async fn look_again(&mut self, answers: &mut Answers<V>, harvest: Option<Harvest>) {
        let mut rest = self.missing.split_off(1);
        self.missing.clear();
        rest.retain(|&(place, _)| {
            let found = harvest
                .as_ref()
                .and_then(|harvest| harvest.get(&self.queries[place]));
            answers[place] = found.and_then(|found| self.decode(place, Lookup::Fresh(found)).ok());
            answers[place].is_none()
        });
        let lookups = self.engine.lookup(&queries_of(self.queries, &rest)).await;
        for ((place, _), lookup) in rest.into_iter().zip(lookups) {
            self.note(answers, place, self.decode(place, lookup));
        }
    }

    /// Whether the batch may load. If not, the key to wait for is now the first.
    async fn claim_rest(
        &mut self,
        answers: &mut Answers<V>,
        lease: &mut Lease,
        insist: bool,
    ) -> bool {
        let mode = if insist { Mode::Each } else { Mode::AllOrNone };
        let (queries, any) = (self.queries, Miss::of_any());
        let mut unclaimed = self.missing.split_off(1);
        // An entry that turns up and cannot be used costs a second claim, which takes no entries.
        let mut is_second = false;
        while !unclaimed.is_empty() {
            let wanted = unclaimed
                .iter()
                .map(|(place, miss)| (&queries[*place], if is_second { &any } else { miss }));
            let wanted = Vec::from_iter(wanted);
            let claims = lease.claim(&wanted, mode).await;
            let mut busy = None;
            for ((place, mut miss), claimed) in
                std::mem::take(&mut unclaimed).into_iter().zip(claims)
            {
                let query = &queries[place];
                let is_busy = match claimed {
                    Claimed::Held(_) | Claimed::Skipped => false,
                    Claimed::Busy(holder) if insist => {
                        lease.stand_beside(query, Some(holder.attempt.token));
                        false
                    }
                    Claimed::Busy(_) => true,
                    Claimed::Blind => !lease.claim_here(query),
                    Claimed::Entry(lookup) => match self.decode(place, lookup) {
                        Ok(answer) => {
                            answers[place] = Some(answer);
                            continue;
                        }
                        Err(seen @ Miss::Seen(_)) if !is_second => {
                            unclaimed.push((place, seen));
                            continue;
                        }
                        Err(blind) => {
                            miss = blind;
                            !lease.claim_here(query)
                        }
                    },
                };
                if is_busy && !insist {
                    busy.get_or_insert(self.missing.len());
                }
                self.missing.push((place, miss));
            }
            if let Some(busy) = busy {
                self.missing[..=busy].rotate_right(1);
                self.missing.append(&mut unclaimed);
                return false;
            }
            is_second = true;
        }
        true
    }

    fn decode(&self, place: usize, lookup: Lookup) -> Result<Answer<V>, Miss> {
        match lookup {
            Lookup::Fresh(found) => self
                .rules
                .accept(self.engine, &self.queries[place].key, &found)
                .ok_or_else(|| Miss::of(&found.entry)),
            Lookup::Stale(found) => Err(Miss::of_stale(&found.entry)),
            Lookup::Missed(miss) => Err(miss),
        }
    }

    fn note(&mut self, answers: &mut Answers<V>, place: usize, answer: Result<Answer<V>, Miss>) {
        match answer {
            Ok(answer) => answers[place] = Some(answer),
            Err(miss) => self.missing.push((place, miss)),
        }
    }
}

fn queries_of<'q>(queries: &'q [Query], missing: &[Missing]) -> Vec<&'q Query> {
    missing.iter().map(|(place, _)| &queries[*place]).collect()
}
