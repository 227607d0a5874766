//! The read path: `#[cacheable]`, `Cache::get_or_load` and `Cache::get`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::BoxFuture;

use super::context::{self, Active};
use super::patience::{Patience, block_on};
use super::rules::{Answer, Fallback, Rules, Unstored, Value, count_hit};
use super::{Target, boxed};

use crate::engine::{Contest, Engine, Found, Harvest, Lease, Lookup, Miss, Query, Step, Victim};
use crate::error::Error;
use crate::stats::Event;
use crate::store::Writer;

/// Runs `body` in the caller's task, unless the cache has its answer.
pub fn read<R, T, P: Patience<R>, F: Future<Output = R>>(
    target: Option<Target>,
    rules: Rules<'_, R, T>,
    _: P,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    let mut call = Call::open(target, rules);
    Box::pin(async move {
        let Some(call) = &mut call else {
            return boxed(body).await;
        };
        let (lease, is_refresh) = match call.decide().await {
            Break(result) => return result,
            Continue(Go { lease, old }) => (lease, old.is_some()),
        };
        if is_refresh {
            call.count(Event::Miss);
        }
        let parked = match Box::pin(call.load(lease, is_refresh, body)).await {
            Ok(result) => return result,
            Err(error) if !is_refresh => return error,
            Err(error) => match P::park(error) {
                Ok(parked) => parked,
                Err(error) => return call.old_or(block_on(call.look_again()).flatten(), error),
            },
        };
        let old = call.look_again().await;
        call.old_or(old, P::resume(parked))
    })
}

/// Runs `body` as a task of its own, unless the cache has its answer.
pub fn spawn<R, T, F>(
    target: Option<Target>,
    rules: Rules<'static, R, T>,
    body: impl FnOnce() -> F + Send + 'static,
) -> Pin<Box<impl Future<Output = R>>>
where
    R: Send + 'static,
    T: Send + 'static,
    F: Future<Output = R> + Send + 'static,
{
    let call = Call::open(target, rules);
    Box::pin(async move {
        let Some(mut call) = call else {
            return boxed(body).await;
        };
        let (lease, old) = match call.decide().await {
            Break(result) => return result,
            Continue(Go { lease, old }) => (lease, old.map(|old| call.rules.join(old))),
        };
        let is_refresh = old.is_some();
        if is_refresh {
            call.count(Event::StaleHit);
        }
        let load = context::carry(async move {
            call.load(lease, is_refresh, body)
                .await
                .unwrap_or_else(|error| error)
        });
        // The library's own thread runs no user code, which could block its renewals.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return Box::pin(load).await;
        };
        let task = runtime.spawn(load);
        if let Some(old) = old {
            return old;
        }
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and this task with it.
            Err(Err(_cancelled)) => std::future::pending().await,
        }
    })
}

/// A fresh value, if there is one.
pub(crate) async fn get<T: Value>(target: Target) -> Result<Option<T>, Error> {
    let Some(mut call) = Call::open(Some(target), Rules::new(super::form::Form::<T, T>::plain()))
    else {
        return Ok(None);
    };
    let seen = call.look().await;
    if !matches!(seen, Seen::Fresh(_)) {
        call.count(Event::Miss);
    }
    match seen {
        Seen::Fresh(answer) => Ok(answer),
        Seen::Missed(Miss::Blind(Some(error))) => Err(error),
        Seen::Stale(..) | Seen::Missed(_) => Ok(None),
    }
}

struct Call<'a, R, T> {
    engine: Active,
    query: Query,
    rules: Rules<'a, R, T>,
}

enum Seen<T> {
    Fresh(Answer<T>),
    Stale(Answer<T>, Miss),
    Missed(Miss),
}

/// The body must run.
struct Go<T> {
    lease: Box<Lease>,
    /// The stale value that it replaces.
    old: Option<Answer<T>>,
}

/// How a contest ends for a caller.
pub(super) enum Outcome<'a, R, T> {
    Answer(Answer<T>, Option<Harvest>),
    Load(Box<Lease>),
    GiveUp(Fallback<'a, R>, Error),
}

impl<'a, R, T> Call<'a, R, T> {
    fn open(target: Option<Target>, rules: Rules<'a, R, T>) -> Option<Self> {
        if target.is_none() {
            tracing::debug!("not cached: `condition` is false");
        }
        let (engine, mut query) = target?.open()?;
        query.policy.local = rules.keeps_copies();
        Some(Self {
            engine,
            query,
            rules,
        })
    }

    async fn decide(&mut self) -> ControlFlow<R, Go<T>> {
        // Each await stands apart from the last one's result, or the future would hold both.
        let refresh = 'stale: {
            let mut contest = match self.look().await {
                Seen::Fresh(answer) => return Break(self.rules.join(answer)),
                Seen::Stale(old, miss) => break 'stale Box::pin(self.refresh(old, miss)),
                Seen::Missed(miss) => {
                    Contest::join(&self.engine, &self.query, miss, self.query.deadline())
                }
            };
            self.count(Event::Miss);
            return match contend(&mut contest, &mut self.rules).await {
                Outcome::Load(lease) => Continue(Go { lease, old: None }),
                Outcome::Answer(answer, _) => Break(self.rules.join(answer)),
                Outcome::GiveUp(fallback, error) => Break(fallback(error)),
            };
        };
        refresh.await
    }

    async fn look(&mut self) -> Seen<T> {
        if self.query.policy.local {
            Box::pin(self.engine.prepare_copies()).await;
        }
        let (engine, key) = (&**self.engine, &self.query.key);
        let lookup = engine.lookup(&[&self.query]).await.pop();
        match lookup.unwrap_or(Lookup::Missed(Miss::Blind(None))) {
            Lookup::Fresh(found) => {
                hit(engine, key, &self.rules, &found).map_or_else(Seen::Missed, Seen::Fresh)
            }
            Lookup::Stale(found) => match self
                .rules
                .accept(engine, key, &found)
                .filter(|_| !context::is_nested())
            {
                Some(old) => Seen::Stale(old, Miss::of_stale(&found.entry)),
                None => Seen::Missed(Miss::of_stale(&found.entry)),
            },
            Lookup::Missed(miss) => Seen::Missed(miss),
        }
    }

    async fn refresh(&mut self, old: Answer<T>, miss: Miss) -> ControlFlow<R, Go<T>> {
        let (engine, key) = (&*self.engine, &self.query.key);
        let step = Contest::join(engine, &self.query, miss, None)
            .refresh()
            .await;
        match step {
            Some(Step::Load(lease)) => {
                return Continue(Go {
                    lease,
                    old: Some(old),
                });
            }
            Some(Step::Found(found, _)) => {
                if let Ok(answer) = hit(engine, key, &self.rules, &found) {
                    return Break(self.rules.join(answer));
                }
            }
            _ => {}
        }
        tracing::debug!(%key, "serving the stale value: it is being refreshed, or a refresh has just failed");
        self.count(Event::StaleHit);
        Break(self.rules.join(old))
    }

    /// `Err` is the body's failure.
    async fn load<F: Future<Output = R>>(
        &mut self,
        mut lease: Box<Lease>,
        is_refresh: bool,
        body: impl FnOnce() -> F,
    ) -> Result<R, R> {
        let (engine, query) = (&*self.engine, &self.query);
        lease.begin(&[query]).await;
        let mut answer = {
            let result =
                context::loading(engine, HashSet::from_iter([query.key.clone()]), boxed(body))
                    .await;
            self.rules.split(result).inspect_err(
                |_| tracing::debug!(key = %query.key, "not stored: the body returned an `Err`"),
            )?
        };
        match self.rules.draft(engine, query, &mut answer) {
            Ok(draft) => {
                for stored in lease.commit(vec![(query, draft)], Writer::Load).await {
                    self.rules.keep(engine, &query.key, &stored, &answer);
                }
            }
            // Or the row that is gone would be served to the end of its stale window.
            Err(Unstored::Absent) if is_refresh => {
                engine
                    .owe(vec![Victim::Entry(query.key.clone())])
                    .deliver()
                    .await
            }
            Err(_) => {}
        }
        Ok(self.rules.join(answer))
    }

    /// The value seen before a failed refresh may have been evicted during it.
    fn look_again(&self) -> BoxFuture<'static, Option<Found>> {
        Box::pin(look_again(Arc::clone(&self.engine), self.query.clone()))
    }

    fn old_or(&self, old: Option<Found>, error: R) -> R {
        let old = old.and_then(|found| self.rules.accept(&self.engine, &self.query.key, &found));
        old.map_or(error, |old| self.rules.join(old))
    }

    fn count(&self, event: Event) {
        self.engine.counters.count(&self.query.key, event);
    }
}

async fn look_again(engine: Arc<Engine>, query: Query) -> Option<Found> {
    match engine.lookup(&[&query]).await.pop()? {
        Lookup::Fresh(found) | Lookup::Stale(found) => Some(found),
        Lookup::Missed(_) => None,
    }
}

/// Decodes a fresh entry, and counts the hit.
pub(super) fn hit<R, T, W>(
    engine: &Engine,
    key: &crate::Key,
    rules: &Rules<'_, R, T, W>,
    found: &Found,
) -> Result<Answer<T>, Miss> {
    let answer = rules
        .accept(engine, key, found)
        .ok_or_else(|| Miss::of(&found.entry))?;
    count_hit(engine, key, Event::SharedHit, found.entry.is_absence());
    Ok(answer)
}

/// Takes the steps of a contest until one of them settles the call.
pub(super) async fn contend<'a, R, T, W>(
    contest: &mut Contest<'_>,
    rules: &mut Rules<'a, R, T, W>,
) -> Outcome<'a, R, T> {
    loop {
        let outcome = match contest.next().await {
            Step::Found(found, harvest) => rules
                .accept(contest.engine, &contest.query.key, &found)
                .map(|answer| Outcome::Answer(answer, harvest)),
            Step::Load(lease) => Some(Outcome::Load(lease)),
            Step::TimedOut(error) => rules
                .take_on_timeout()
                .map(|fallback| Outcome::GiveUp(fallback, error)),
            Step::Unavailable(error) => rules
                .take_on_unavailable()
                .map(|fallback| Outcome::GiveUp(fallback, error)),
        };
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}
