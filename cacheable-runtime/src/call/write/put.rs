//! `#[cache_put]` and `Cache::put`, and the ending that a `refresh` shares with them.

use std::pin::Pin;
use std::sync::Arc;

use crate::call::context::guard::{WriteGuard, is_in_transaction};
use crate::call::context::{Active, Frame, Handle, boxed};
use crate::call::target::{Queries, Target};
use crate::call::typed::draft::{self, Unstored};
use crate::call::typed::layout::{Answers, Layout, Single};
use crate::call::typed::returns::ReturnKind;
use crate::call::typed::rules::{Rules, Value};
use crate::engine::{CommitStatus, Draft, Engine, Lease, Query, Reach};
use crate::entry::Traits;
use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::policy::Policy;

pub fn put<R, T, L: Layout<R, T>, F: Future<Output = R>>(
    target: Option<Target>,
    rules: Rules<'_, R, T, L>,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let target = target.and_then(|Target { cache, queries, .. }| Some((cache.0?, queries, None)));
    Box::pin(around_body(target, None::<fn(&T) -> Key>, rules, body))
}

/// The key is known only after the body, so only the tags can be fenced against it.
pub fn put_by_result<R, T, F: Future<Output = R>>(
    target: Option<(Handle, Policy)>,
    rules: Rules<'_, R, T>,
    key: impl FnOnce(&T) -> Key,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let target = target
        .and_then(|(cache, policy)| Some((cache.0?, Queries::Many(Vec::new()), Some(policy))));
    Box::pin(around_body(target, Some(key), rules, body))
}

pub(crate) fn put_value<T: Value + PartialEq>(
    target: Target,
    value: &T,
) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
    let Target { cache, queries, .. } = target;
    let rules = Rules::new(Single::new(ReturnKind::<T, T>::plain())).traits(Traits::by_equality);
    let draft = |engine: Active| {
        (
            draft::of_value(&engine, &queries[0], &mut rules.candidate(value)),
            engine,
        )
    };
    put_draft(cache.0.map(draft), queries)
}

async fn put_draft(
    drafted: Option<(Result<Draft, Unstored>, Active)>,
    queries: Queries,
) -> Result<(), Error> {
    let Query { key, .. } = &queries[0];
    let not_stored = |reason| {
        Error::new(
            ErrorKind::NotStored,
            format_args!("`{key}` was not stored: {reason}"),
        )
    };
    let (draft, engine) = drafted.ok_or_else(|| not_stored("the cache is disabled"))?;
    let obstacle = match &draft {
        _ if is_in_transaction() => "inside `in_transaction` a put evicts instead",
        _ if engine.tunings.of(key).is_off => "its template is switched off by `tune`",
        Err(unstored) => unstored.reason(),
        Ok(draft) if draft.reach != Reach::Store => "it is larger than `max_value_size`",
        Ok(_) => "a part of its key or of a tag failed to format or serialize",
    };
    let mut put = Put::new(&engine);
    let monitor = put.lease.monitor();
    let steps = async {
        put.begin(&queries, None).await;
        let lease = put.finish(&queries, vec![draft.ok()]).await;
        let loaded = lease.records.first().and_then(|record| record.loaded());
        match (loaded.map(|loaded| &loaded.status), lease.failure()) {
            (Some(CommitStatus::Stored), _) => Ok(()),
            (Some(CommitStatus::Failed(error)), _) | (_, Some(error)) => Err(error.clone()),
            (Some(CommitStatus::Voided), _) => {
                Err(not_stored("another write of it came at the same time"))
            }
            _ => Err(not_stored(obstacle)),
        }
    };
    monitor.run(Box::pin(steps)).await
}

/// `target` has the keys that are known now, and the policy of the one that `key_from_result` gives.
async fn around_body<R, T, L: Layout<R, T>, F: Future<Output = R>>(
    target: Option<(Active, Queries, Option<Policy>)>,
    key_from_result: Option<impl FnOnce(&T) -> Key>,
    mut rules: Rules<'_, R, T, L>,
    body: impl FnOnce() -> F,
) -> R {
    let Some((engine, mut queries, later_policy)) = target else {
        return boxed(body).await;
    };
    let mut put = Put::new(&engine);
    let monitor = put.lease.monitor();
    let steps = async move {
        put.begin(&queries, later_policy.as_ref()).await;
        let keys = queries.iter().map(|query| query.key.clone()).collect();
        let result = Frame::of_put(&engine, keys).run(boxed(body)).await;
        let mut answers = match rules.layout.split_written(result) {
            Ok(answers) => answers,
            Err(error) => {
                put.guard.dismiss();
                return error;
            }
        };
        if let (Some(key), Some(policy), [(_, Some(value))]) =
            (key_from_result, later_policy, &answers[..])
        {
            queries = Queries::One(Query {
                key: key(value),
                policy,
            });
        }
        let drafts = drafts(&engine, &rules, &queries, &mut answers);
        put.finish(&queries, drafts).await;
        rules.layout.join(answers.into_iter())
    };
    monitor.run(Box::pin(steps)).await
}

/// One for each query. A key for which the body returned no value, or several, has none.
fn drafts<R, T, L: Layout<R, T>>(
    engine: &Engine,
    rules: &Rules<'_, R, T, L>,
    queries: &[Query],
    answers: &mut Answers<T>,
) -> Vec<Option<Draft>> {
    let mut drafts = Vec::from_iter(queries.iter().map(|_| None));
    if is_in_transaction() {
        return drafts;
    }
    let mut is_repeated = vec![false; queries.len()];
    for (at, answer) in answers.iter_mut().filter(|(at, _)| *at < queries.len()) {
        let is_first = !std::mem::replace(&mut is_repeated[*at], true);
        drafts[*at] = (is_first && rules.layout.flaw(*at).is_none())
            .then(|| rules.draft(engine, &queries[*at], answer).ok())
            .flatten();
    }
    drafts
}

/// Inside a transaction, or for a template that is switched off, a put takes no lock, and only evicts.
struct Put {
    lease: Lease,
    /// Evicts the keys if the put is dropped, or panics.
    guard: WriteGuard,
}

impl Put {
    fn new(engine: &Arc<Engine>) -> Self {
        Self {
            lease: Lease::of_put(engine),
            guard: WriteGuard::begin(engine, Vec::new(), None),
        }
    }

    /// Before the write: fences the tags, and the keys that are known.
    async fn begin(&mut self, queries: &[Query], later_policy: Option<&Policy>) {
        self.add_keys(queries);
        if !self.guard.is_deferred() {
            let policies = queries.iter().map(|query| &query.policy);
            self.lease.pin_tags(policies.chain(later_policy)).await;
            self.lease.seize(queries).await;
        }
    }

    /// After the write, with a draft for each query that has one. `queries` may have grown.
    async fn finish(mut self, queries: &[Query], mut drafts: Vec<Option<Draft>>) -> Lease {
        if self.add_keys(queries) && !self.guard.is_deferred() {
            self.lease.seize(queries).await;
        }
        self.lease
            .end_body(queries, |record| drafts[record.position].take());
        store_or_evict(&mut self.lease, queries, self.guard).await;
        self.lease
    }

    /// Returns whether any was new.
    fn add_keys(&mut self, queries: &[Query]) -> bool {
        let known = self.lease.records.len();
        for (position, query) in queries.iter().enumerate().skip(known) {
            self.lease.add_replacement(position, query);
        }
        self.guard.targets = self.lease.unreplaced(queries);
        known < queries.len()
    }
}

/// Commits the lease, and evicts each key whose entry it was to replace and has not.
pub(crate) async fn store_or_evict(lease: &mut Lease, queries: &[Query], mut guard: WriteGuard) {
    guard.targets = lease.unreplaced(queries);
    lease.commit(queries).await;
    guard.targets = lease.unreplaced(queries);
    if !guard.targets.is_empty() {
        guard.finish().await;
    }
}
