//! `batch`: one entry and one lock for each id, and one run of the body for those that are missing.
//!
//! A batch waits for one key at a time, in the same contest as a single lookup, and holds nothing
//! meanwhile, so no two batches can deadlock. When it wins that key it claims the rest, all or none.

use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::context::{self, Active, Handle};
use super::form::Form;
use super::read::{Outcome, contend, hit};
use super::rules::{Answer, Fallback, Rules, Value};
use super::{boxed, may_read};
use crate::background;
use crate::engine::{Claimed, Engine, Lease, Lookup, Miss, Query};
use crate::entry::{Absence, Serde};
use crate::error::Error;
use crate::key::Key;
use crate::policy::Policy;
use crate::stats::Event;
use crate::store::{Mode, Writer};

/// After this many claims in a row that gained nothing, a batch loads beside the holders.
const MOST_COLLISIONS: u32 = 10;

/// A function that returns `R` around a collection `C` of values `V`, one for each `Id`.
pub struct Batch<'a, R, C, Id, V> {
    form: Form<R, C>,
    serde: Serde<V>,
    /// Distinct, in the order in which they were first asked for.
    ids: Vec<Id>,
    unpack: Box<dyn Fn(C) -> Vec<(Id, V)> + Send + 'a>,
    pack: fn(Vec<(Id, V)>) -> C,
    cache: Option<(Active, Vec<Query>)>,
}

impl<'a, R, C, Id: Clone + Eq + Hash, V> Batch<'a, R, C, Id, V> {
    pub fn pairs(form: Form<R, C>, ids: &[Id]) -> Self
    where
        C: IntoIterator<Item = (Id, V)> + FromIterator<(Id, V)>,
        V: Value,
    {
        Self::new(
            form,
            ids,
            Box::new(|pairs| pairs.into_iter().collect()),
            C::from_iter,
        )
    }

    pub fn values(form: Form<R, C>, ids: &[Id], by: impl Fn(&V) -> Id + Send + 'a) -> Self
    where
        C: IntoIterator<Item = V> + FromIterator<V>,
        V: Value,
    {
        let unpack = move |values: C| {
            values
                .into_iter()
                .map(|value| (by(&value), value))
                .collect()
        };
        Self::new(form, ids, Box::new(unpack), |pairs| {
            pairs.into_iter().map(|(_, value)| value).collect()
        })
    }

    fn new(
        form: Form<R, C>,
        ids: &[Id],
        unpack: Box<dyn Fn(C) -> Vec<(Id, V)> + Send + 'a>,
        pack: fn(Vec<(Id, V)>) -> C,
    ) -> Self
    where
        V: Value,
    {
        let mut seen = HashSet::default();
        let ids = ids.iter().filter(|id| seen.insert(*id)).cloned().collect();
        Self {
            form,
            serde: Serde::new(),
            ids,
            unpack,
            pack,
            cache: None,
        }
    }

    pub fn cache(&mut self, cache: Handle, describe: impl Fn(&Id) -> (Key, Policy)) {
        let queries = self
            .ids
            .iter()
            .map(describe)
            .map(|(key, policy)| Query { key, policy });
        self.cache = cache.0.map(|engine| (engine, queries.collect()));
    }

    pub fn rules(&self) -> Rules<'a, R, V, ()> {
        Rules::with((), self.serde, Absence::Outside)
    }
}

pub fn batch<'a, R, C, Id: Clone + Eq + Hash, V, F: Future<Output = R>>(
    batch: Batch<'a, R, C, Id, V>,
    rules: Rules<'a, R, V, ()>,
    body: impl FnOnce(Vec<Id>) -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let Batch {
        form,
        ids,
        unpack,
        pack,
        cache,
        ..
    } = batch;
    Box::pin(async move {
        let mut gathering = Gathering {
            rules,
            answers: ids.iter().map(|_| None).collect(),
            missing: Vec::new(),
        };
        let mut lease = None;
        if let Some((engine, queries)) = &cache {
            lease = match gathering.gather(engine, queries).await {
                Ok(lease) => lease,
                Err((fallback, error)) => return fallback(error),
            };
        }
        let Gathering {
            rules,
            mut answers,
            missing,
        } = gathering;
        let unanswered = Vec::from_iter(
            ids.iter()
                .zip(&answers)
                .filter(|(_, answer)| answer.is_none())
                .map(|(id, _)| id.clone()),
        );
        if !unanswered.is_empty() {
            let run = boxed(move || body(unanswered));
            let result = match &cache {
                Some((engine, queries)) => {
                    let keys = missing
                        .iter()
                        .map(|(place, _)| queries[*place].key.clone())
                        .collect();
                    context::loading(engine, keys, run).await
                }
                None => run.await,
            };
            let mut loaded = match (form.split)(result) {
                Ok(Some(collection)) => HashMap::from_iter(unpack(collection)),
                Ok(None) => return form.join(None),
                Err(error) => return error,
            };
            for (id, answer) in ids.iter().zip(&mut answers) {
                answer.get_or_insert_with(|| loaded.remove(id));
            }
        }
        if let (Some(lease), Some((engine, queries))) = (lease, &cache) {
            let draft = |(place, _): &(usize, Miss)| {
                let query = &queries[*place];
                (
                    query,
                    answers[*place]
                        .as_mut()
                        .and_then(|answer| rules.draft(engine, query, answer).ok()),
                )
            };
            let drafts = missing.iter().map(draft).collect();
            lease.commit(drafts, Writer::Load).await;
        }
        let pairs = ids
            .into_iter()
            .zip(answers)
            .filter_map(|(id, answer)| Some((id, answer??)));
        form.join(Some(pack(pairs.collect())))
    })
}

struct Gathering<'a, R, V> {
    rules: Rules<'a, R, V, ()>,
    /// One for each id.
    answers: Vec<Option<Answer<V>>>,
    /// The ids to lock, by place. The first is the one to wait for.
    missing: Vec<(usize, Miss)>,
}

impl<'a, R, V> Gathering<'a, R, V> {
    /// Answers what the cache can, and returns the lease under which to load the rest.
    async fn gather(
        &mut self,
        engine: &Arc<Engine>,
        queries: &[Query],
    ) -> Result<Option<Box<Lease>>, (Fallback<'a, R>, Error)> {
        let readable =
            Vec::from_iter((0..queries.len()).filter(|&place| may_read(engine, &queries[place])));
        self.look_up(engine, queries, readable, true).await;
        // Batches with the same ids then meet at the same key.
        self.missing
            .sort_by_key(|(place, _)| queries[*place].key.text());
        let deadline = queries
            .first()
            .and_then(|query| query.policy.wait)
            .map(|wait| Instant::now() + wait);
        let mut collisions = 0;
        while let Some((first, miss)) = self.missing.first().cloned() {
            let before = self.missing.len();
            match contend(engine, &queries[first], &mut self.rules, miss, deadline).await {
                Outcome::GiveUp(fallback, error) => return Err((fallback, error)),
                Outcome::Answer(answer) => {
                    self.answers[first] = Some(answer);
                    let rest = self
                        .missing
                        .drain(..)
                        .skip(1)
                        .map(|(place, _)| place)
                        .collect();
                    self.look_up(engine, queries, rest, false).await;
                }
                Outcome::Load(mut lease) => {
                    let insist = lease.is_beside()
                        || !queries[first].policy.waits()
                        || collisions >= MOST_COLLISIONS;
                    if self.claim_rest(engine, queries, &mut lease, insist).await {
                        lease
                            .begin(&Vec::from_iter(
                                self.missing.iter().map(|(place, _)| &queries[*place]),
                            ))
                            .await;
                        return Ok(Some(lease));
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
        Ok(None)
    }

    async fn look_up(
        &mut self,
        engine: &Engine,
        queries: &[Query],
        places: Vec<usize>,
        is_first: bool,
    ) {
        if places.is_empty() {
            return;
        }
        let asked = Vec::from_iter(places.iter().map(|&place| &queries[place]));
        for (place, lookup) in places.into_iter().zip(engine.lookup(&asked).await) {
            let key = &queries[place].key;
            let answer = match lookup {
                Lookup::Fresh(found) if is_first => hit(engine, key, &self.rules, &found),
                lookup => self.decode(engine, key, lookup),
            };
            if is_first && answer.is_err() {
                engine.counters.count(key, Event::Miss);
            }
            self.note(place, answer);
        }
    }

    /// Whether the batch may load. If not, the key to wait for is now the first.
    async fn claim_rest(
        &mut self,
        engine: &Engine,
        queries: &[Query],
        lease: &mut Lease,
        insist: bool,
    ) -> bool {
        let mode = if insist { Mode::Each } else { Mode::AllOrNone };
        let mut unclaimed = self.missing.split_off(1);
        // An entry that turns up and cannot be used costs one more claim; the last takes no entries.
        for is_last in [false, true] {
            if unclaimed.is_empty() {
                break;
            }
            let wanted = Vec::from_iter(
                unclaimed
                    .iter()
                    .map(|(place, miss)| (&queries[*place], miss)),
            );
            let claims = lease.claim(&wanted, mode).await;
            let mut busy = None;
            for ((place, miss), claimed) in std::mem::take(&mut unclaimed).into_iter().zip(claims) {
                match claimed {
                    Claimed::Entry(lookup) => {
                        match self.decode(engine, &queries[place].key, lookup) {
                            Err(Miss::Seen(_)) if !is_last => {
                                unclaimed.push((place, Miss::of_any()))
                            }
                            answer => self.note(place, answer),
                        }
                        continue;
                    }
                    Claimed::Busy(holder) if insist => {
                        lease.stand_beside(&queries[place], Some(holder.attempt.token))
                    }
                    Claimed::Busy(_) => _ = busy.get_or_insert(self.missing.len()),
                    Claimed::Held(_) | Claimed::Skipped | Claimed::Blind => {}
                }
                self.missing.push((place, miss));
            }
            if let Some(busy) = busy {
                self.missing[..=busy].rotate_right(1);
                self.missing.append(&mut unclaimed);
                return false;
            }
        }
        true
    }

    fn decode(&self, engine: &Engine, key: &Key, lookup: Lookup) -> Result<Answer<V>, Miss> {
        match lookup {
            Lookup::Fresh(found) => self
                .rules
                .accept(engine, key, &found)
                .ok_or_else(|| Miss::of(&found.entry)),
            Lookup::Stale(found) => Err(Miss::of_stale(&found.entry)),
            Lookup::Missed(miss) => Err(miss),
        }
    }

    fn note(&mut self, place: usize, answer: Result<Answer<V>, Miss>) {
        match answer {
            Ok(answer) => self.answers[place] = Some(answer),
            Err(miss) => self.missing.push((place, miss)),
        }
    }
}
