//! `batch`: one entry and one lock for each id, and one run of the body for those that are missing.

mod gather;

use std::hash::Hash;
use std::pin::Pin;

use foldhash::{HashMap, HashSet, HashSetExt};

use super::boxed;
use super::context::{Active, Handle};
use super::form::Form;
use super::rules::{Answer, Rules, Value};
use crate::engine::Query;
use crate::entry::{Absence, Serde};
use crate::key::Key;
use crate::policy::Policy;
use gather::Gathering;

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
        let mut seen = HashSet::with_capacity(ids.len());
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
    if cache.is_none() {
        tracing::debug!("batch not cached: `condition` is false, or the cache is disabled");
    }
    Box::pin(async move {
        let mut answers = Vec::from_iter(ids.iter().map(|_| None));
        let mut gathering = cache
            .as_ref()
            .map(|(engine, queries)| Gathering::new(engine, queries, rules));
        if let Some(gathering) = &mut gathering
            && let Err((fallback, error)) = gathering.gather(&mut answers).await
        {
            return fallback(error);
        }
        let missing = unanswered(&ids, &answers);
        if !missing.is_empty() {
            let body = boxed(move || body(missing));
            let result = match &mut gathering {
                Some(gathering) => gathering.loading(body).await,
                None => body.await,
            };
            let mut loaded = match (form.split)(result) {
                Ok(Some(collection)) => HashMap::from_iter(unpack(collection)),
                Ok(None) => return form.join(None),
                Err(error) => {
                    tracing::debug!("batch not stored: the body returned an `Err`");
                    return error;
                }
            };
            for (id, answer) in ids.iter().zip(&mut answers) {
                answer.get_or_insert_with(|| loaded.remove(id));
            }
        }
        if let Some(gathering) = gathering {
            gathering.store(&mut answers).await;
        }
        let mut pairs = Vec::with_capacity(ids.len());
        let found = ids.into_iter().zip(answers);
        pairs.extend(found.filter_map(|(id, answer)| Some((id, answer??))));
        form.join(Some(pack(pairs)))
    })
}

fn unanswered<Id: Clone, V>(ids: &[Id], answers: &[Option<Answer<V>>]) -> Vec<Id> {
    let ids = ids
        .iter()
        .zip(answers)
        .filter(|(_, answer)| answer.is_none());
    ids.map(|(id, _)| id.clone()).collect()
}
