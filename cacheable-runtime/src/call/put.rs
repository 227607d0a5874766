//! `#[cache_put]` and `Cache::put`.
//!
//! A put takes its key's lock under a new token *before* its body. If that token is gone afterwards,
//! another write has overlapped it and nobody knows whose row is newer, so it evicts instead.

use std::pin::Pin;
use std::sync::Arc;

use foldhash::HashSet;

use super::context::{self, Handle};
use super::form::Form;
use super::rules::{Answer, Rules, Value};
use super::transaction::{self, Write};
use super::{Target, boxed};
use crate::engine::{Draft, Engine, Lease, Query, Victim};
use crate::key::Key;
use crate::policy::Policy;
use crate::store::Writer;

pub fn put<R, T, F: Future<Output = R>>(
    target: Option<Target>,
    rules: Rules<'_, R, T>,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    Box::pin(async move {
        let Some(Target {
            cache: Handle(Some(engine)),
            query,
        }) = target
        else {
            return boxed(body).await;
        };
        let mut put = Put::new(&engine);
        put.pin_tags(&query.policy).await;
        put.seize(&query).await;
        let write = put.write(&query);
        let mut answer = {
            let result = context::loading(
                &engine,
                HashSet::from_iter([query.key.clone()]),
                boxed(body),
            )
            .await;
            match rules.split(result) {
                Ok(answer) => answer,
                Err(error) => {
                    write.dismiss();
                    return error;
                }
            }
        };
        let draft = put.draft(&rules, &query, &mut answer);
        put.store(&query, draft, write).await;
        rules.join(answer)
    })
}

/// The key is known only after the body, so only the tags can be fenced against it.
pub fn put_by_result<R, T, F: Future<Output = R>>(
    target: Option<(Handle, Policy)>,
    rules: Rules<'_, R, T>,
    key: impl FnOnce(&T) -> Key,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    Box::pin(async move {
        let Some((Handle(Some(engine)), policy)) = target else {
            return boxed(body).await;
        };
        let mut put = Put::new(&engine);
        put.pin_tags(&policy).await;
        // With no key of its own yet, it still must not build on a local copy or a stale value.
        let mut answer = {
            let result = context::loading(&engine, HashSet::default(), boxed(body)).await;
            match rules.split(result) {
                Ok(answer) => answer,
                Err(error) => return error,
            }
        };
        if let Some(key) = answer.as_ref().map(key) {
            let query = Query { key, policy };
            let (write, draft) = (put.write(&query), put.draft(&rules, &query, &mut answer));
            put.seize(&query).await;
            put.store(&query, draft, write).await;
        }
        rules.join(answer)
    })
}

pub(crate) fn put_value<T: Value>(
    target: Target,
    value: &T,
) -> impl Future<Output = ()> + Send + use<T> {
    let Target { cache, query } = target;
    let draft = cache.0.as_ref().and_then(|engine| {
        Rules::new(Form::<T, T>::plain())
            .encode(engine, &query, value)
            .ok()
    });
    let draft = draft.map(|(draft, _)| draft);
    async move {
        if let Some(engine) = cache.0 {
            let mut put = Put::new(&engine);
            let write = put.write(&query);
            put.pin_tags(&query.policy).await;
            put.seize(&query).await;
            put.store(&query, draft, write).await;
        }
    }
}

struct Put<'e> {
    engine: &'e Arc<Engine>,
    /// `None` inside a transaction, where a put only evicts.
    lease: Option<Lease>,
}

impl<'e> Put<'e> {
    fn new(engine: &'e Arc<Engine>) -> Self {
        Self {
            engine,
            lease: transaction::current().is_none().then(|| Lease::new(engine)),
        }
    }

    async fn pin_tags(&mut self, policy: &Policy) {
        if let Some(lease) = &mut self.lease {
            lease
                .pin_tags(Vec::from_iter(
                    policy.tags.iter().filter(|tag| tag.is_rendered()),
                ))
                .await;
        }
    }

    async fn seize(&mut self, query: &Query) {
        if let Some(lease) = &mut self.lease
            && self.engine.accepts(query)
        {
            lease.seize(query).await;
        }
    }

    fn write(&self, query: &Query) -> Write {
        Write::begin(self.engine, vec![Victim::Entry(query.key.clone())], None)
    }

    fn draft<R, T>(
        &self,
        rules: &Rules<'_, R, T>,
        query: &Query,
        answer: &mut Answer<T>,
    ) -> Option<Draft> {
        self.lease
            .as_ref()
            .and_then(|_| rules.draft(self.engine, query, answer).ok())
    }

    async fn store(self, query: &Query, draft: Option<Draft>, write: Write) {
        let is_stored = match self.lease.zip(draft) {
            Some((lease, draft)) => !lease
                .commit(vec![(query, draft)], Writer::Put)
                .await
                .is_empty(),
            None => false,
        };
        if is_stored {
            write.dismiss()
        } else {
            write.finish().await
        }
    }
}
