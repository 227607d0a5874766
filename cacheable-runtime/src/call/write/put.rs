//! `#[cache_put]` and `Cache::put`, and the ending that a `refresh` shares with them.

use std::pin::Pin;

use futures_util::future::{OptionFuture, join};

use crate::call::codegen::error_holding::ErrorHolding;
use crate::call::context::guard::WriteGuard;
use crate::call::context::written::Written;
use crate::call::context::{Active, Frame, Handle, boxed};
use crate::call::span::{CallSpan, Operation, Outcome};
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
use crate::runtime::entry_clock;

/// What an attribute knows before its body.
struct Plan {
    engine: Active,
    /// The keys that are known.
    queries: Queries,
    /// The template and the policy of the key that the result gives.
    later: Option<(&'static str, Policy)>,
    /// The `condition`. If it is false, the keys are only evicted.
    stores: bool,
    has_transaction: bool,
}

pub fn put<R, T, L: Layout<R, T>, H: ErrorHolding<R>, F: Future<Output = R>>(
    Target {
        cache,
        queries,
        has_transaction,
        ..
    }: Target,
    stores: bool,
    rules: Rules<'_, R, T, L>,
    holding: H,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let plan = cache.0.map(|engine| Plan {
        engine,
        queries,
        later: None,
        stores,
        has_transaction,
    });
    Box::pin(around_body(
        plan,
        None::<fn(&T) -> Key>,
        rules,
        holding,
        body,
    ))
}

/// The key is known only after the body, so only the tags can be fenced against it.
pub fn put_by_result<R, T, H: ErrorHolding<R>, F: Future<Output = R>>(
    (cache, policy, has_transaction): (Handle, Policy, bool),
    stores: bool,
    rules: Rules<'_, R, T>,
    (template, key): (&'static str, impl FnOnce(&T) -> Key),
    holding: H,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let plan = cache.0.map(|engine| Plan {
        engine,
        queries: Queries::Many(Vec::new()),
        later: Some((template, policy)),
        stores,
        has_transaction,
    });
    Box::pin(around_body(plan, Some(key), rules, holding, body))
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
    let mut put = Put::new(&engine, Lease::of_value(&engine), queries.template());
    let obstacle = match &draft {
        _ if put.guard.is_in_transaction() => "inside `in_transaction` a put evicts instead",
        _ if engine.tunings.of(key).is_off => "its template is switched off by `tune`",
        Err(unstored) => unstored.reason(),
        Ok(draft) if draft.reach != Reach::Store => "it is larger than `max_value_size`",
        Ok(_) => "a part of its key or of a tag failed to format or serialize",
    };
    let monitor = put.lease.monitor();
    let steps = async {
        put.add_keys(&queries);
        if !put.guard.is_in_transaction() {
            put.lease.fence(&queries, None).await;
        }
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

async fn around_body<R, T, L: Layout<R, T>, H: ErrorHolding<R>, F: Future<Output = R>>(
    plan: Option<Plan>,
    key_from_result: Option<impl FnOnce(&T) -> Key>,
    mut rules: Rules<'_, R, T, L>,
    _: H,
    body: impl FnOnce() -> F,
) -> R {
    let Some(Plan {
        engine,
        mut queries,
        later,
        stores,
        has_transaction,
    }) = plan
    else {
        return Written::around_uncached(boxed(body)).await;
    };
    let (later_template, later_policy) = later.unzip();
    let mut put = Put::new(
        &engine,
        Lease::of_put(&engine),
        queries.template().or(later_template),
    );
    put.guard.has_transaction = has_transaction;
    let mut stores = stores && !put.guard.is_in_transaction();
    let monitor = put.lease.monitor();
    let steps = async move {
        put.begin(&queries, later_policy.as_ref(), stores).await;
        let began = entry_clock::now();
        let keys = queries.iter().map(|query| query.key.clone()).collect();
        let written = Written::new(&put.guard, later_template);
        let (frame, tracker) = Frame::of_put(&engine, keys);
        let outcome = {
            let result = frame.run(written.around(boxed(body))).await;
            put.guard.declared = written.end();
            match rules.layout.split_written(result).map_err(H::hold) {
                Ok(answers) => Ok(answers),
                Err(Ok(held)) => Err(held),
                // The future must stay `Send`, so the evictions are queued.
                Err(Err(error)) => {
                    put.span.set_outcome(Outcome::Failed);
                    drop(put.guard.end());
                    return error;
                }
            }
        };
        // The row may have been written before the error.
        let mut answers = match outcome {
            Ok(answers) => answers,
            Err(held) => {
                put.span.set_outcome(Outcome::Failed);
                put.guard.finish().await;
                return H::release(held);
            }
        };
        let later = match (key_from_result, later_policy, &answers[..]) {
            (Some(key), Some(policy), [(_, Some(value))]) => Some(Query {
                key: key(value),
                policy,
            }),
            _ => None,
        };
        if let Some(query) = later {
            queries = Queries::One(query);
            // No token has fenced the body. Another writer that overlapped it still has its mark, unless that took a lease.
            let has_other_marks = put.begin_late(&queries, stores).await;
            stores &= !has_other_marks && entry_clock::now() - began < engine.limits.lease;
        }
        // The reader's value has parts, which this one may lack.
        stores &= !queries
            .first()
            .is_some_and(|query| engine.nesting.has(&query.key));
        let mut drafts = match stores {
            true => drafts(&engine, &rules, &queries, &mut answers),
            false => Vec::new(),
        };
        let parts = tracker.finish(drafts.len()).into_parts();
        for draft in drafts.iter_mut().flatten() {
            draft.parts.clone_from(&parts);
        }
        put.finish(&queries, drafts).await;
        rules.layout.join(answers.into_iter())
    };
    monitor.run(Box::pin(steps)).await
}

/// One for each query. A key for which the body returned no value, or several, has none. An update that
/// changes nothing often returns `None`, although the row exists.
fn drafts<R, T, L: Layout<R, T>>(
    engine: &Engine,
    rules: &Rules<'_, R, T, L>,
    queries: &[Query],
    answers: &mut Answers<T>,
) -> Vec<Option<Draft>> {
    let mut drafts = Vec::from_iter(queries.iter().map(|_| None));
    let mut is_repeated = vec![false; queries.len()];
    for (at, answer) in answers.iter_mut().filter(|(at, _)| *at < queries.len()) {
        let is_first = !std::mem::replace(&mut is_repeated[*at], true);
        drafts[*at] = (is_first && rules.layout.flaw(*at).is_none())
            .then(|| rules.draft(engine, &queries[*at], answer).ok())
            .flatten()
            .filter(|draft| !draft.content.is_absence());
    }
    drafts
}

/// A key whose lock it has not taken is only evicted.
struct Put {
    lease: Lease,
    /// Evicts the keys if the put is dropped, or panics.
    guard: WriteGuard,
    span: CallSpan,
}

impl Put {
    fn new(engine: &Active, lease: Lease, template: Option<&'static str>) -> Self {
        Self {
            span: CallSpan::open(Operation::Put, || template),
            guard: WriteGuard::named(engine, Vec::new(), lease.owner()),
            lease,
        }
    }

    /// Before the write: marks the keys that are known, and fences them and the tags.
    async fn begin(&mut self, queries: &[Query], later_policy: Option<&Policy>, stores: bool) {
        self.add_keys(queries);
        let fence = OptionFuture::from(stores.then(|| self.lease.fence(queries, later_policy)));
        join(self.guard.mark(), fence).await;
    }

    /// Fences a key that the result has given. Returns whether another writer has marked it.
    async fn begin_late(&mut self, queries: &[Query], stores: bool) -> bool {
        self.add_keys(queries);
        stores && self.lease.seize(queries).await
    }

    /// After the write, with a draft for each query that has one.
    async fn finish(mut self, queries: &[Query], mut drafts: Vec<Option<Draft>>) -> Lease {
        self.lease
            .end_body(queries, |record| drafts.get_mut(record.position)?.take());
        store_or_evict(&mut self.lease, queries, self.guard).await;
        let has_stored = self.lease.records.iter().any(|record| record.is_stored());
        self.span.set_outcome(if has_stored {
            Outcome::Stored
        } else {
            Outcome::Evicted
        });
        self.lease
    }

    fn add_keys(&mut self, queries: &[Query]) {
        for (position, query) in queries.iter().enumerate() {
            self.lease.add_replacement(position, query);
        }
        self.guard.targets = self.lease.unreplaced(queries);
    }
}

/// Commits the lease, and evicts each key whose entry it was to replace and has not.
pub(crate) async fn store_or_evict(lease: &mut Lease, queries: &[Query], mut guard: WriteGuard) {
    guard.targets = lease.unreplaced(queries);
    lease.commit(queries).await;
    guard.targets = lease.unreplaced(queries);
    if !guard.is_empty() {
        guard.finish().await;
    }
}
