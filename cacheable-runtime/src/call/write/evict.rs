//! `#[cache_evict]`.

use std::pin::Pin;
use std::time::Duration;

use crate::call::codegen::error_holding::ErrorHolding;
use crate::call::context::guard::WriteGuard;
use crate::call::context::written::Written;
use crate::call::context::{Handle, boxed};
use crate::call::span::{CallSpan, Operation, Outcome};
use crate::call::typed::returns::ReturnKind;
use crate::engine::EvictionTarget;
use crate::key::Key;

/// What to evict around a function whose value is a `T`, in the order written.
#[must_use]
pub struct Eviction<'a, T> {
    cache: Handle,
    known: Vec<EvictionTarget>,
    /// Each with the number of known targets that come before it.
    from_result: Vec<(usize, FromResult<'a, T>)>,
    /// That of the first of those.
    template_from_result: Option<&'static str>,
    always: bool,
    again_after: Duration,
    has_transaction: bool,
}

type FromResult<'a, T> = Box<dyn FnOnce(&T) -> Vec<EvictionTarget> + Send + 'a>;

impl<'a, T> Eviction<'a, T> {
    pub fn new<R>(cache: Handle, _: ReturnKind<R, T>) -> Self {
        Self {
            cache,
            known: Vec::new(),
            from_result: Vec::new(),
            template_from_result: None,
            always: true,
            again_after: Duration::ZERO,
            has_transaction: false,
        }
    }

    pub fn keys(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.known
            .extend(keys.into_iter().map(EvictionTarget::Entry));
        self
    }

    pub fn tags(mut self, tags: impl IntoIterator<Item = Key>) -> Self {
        self.known.extend(tags.into_iter().map(EvictionTarget::Tag));
        self
    }

    pub fn keys_from(
        self,
        template: &'static str,
        keys: impl FnOnce(&T) -> Vec<Key> + Send + 'a,
    ) -> Self {
        self.later(template, keys, EvictionTarget::Entry)
    }

    pub fn tags_from(
        self,
        template: &'static str,
        tags: impl FnOnce(&T) -> Vec<Key> + Send + 'a,
    ) -> Self {
        self.later(template, tags, EvictionTarget::Tag)
    }

    fn later(
        mut self,
        template: &'static str,
        names: impl FnOnce(&T) -> Vec<Key> + Send + 'a,
        target: fn(Key) -> EvictionTarget,
    ) -> Self {
        let targets = move |value: &T| names(value).into_iter().map(target).collect();
        self.template_from_result.get_or_insert(template);
        self.from_result.push((self.known.len(), Box::new(targets)));
        self
    }

    pub fn always(mut self, always: bool) -> Self {
        self.always = always;
        self
    }

    pub fn again_after(mut self, delay: Duration) -> Self {
        self.again_after = delay;
        self
    }

    pub fn with_transaction(mut self, has_transaction: bool) -> Self {
        self.has_transaction = has_transaction;
        self
    }
}

pub fn evict<R, T, H: ErrorHolding<R>, F: Future<Output = R>>(
    eviction: Option<Eviction<'_, T>>,
    kind: ReturnKind<R, T>,
    _: H,
    body: impl FnOnce() -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    Box::pin(async move {
        let Some(eviction) = eviction else {
            return boxed(body).await;
        };
        let Eviction {
            cache: Handle(Some(engine)),
            known,
            from_result,
            template_from_result,
            always,
            again_after,
            has_transaction,
        } = eviction
        else {
            return Written::around_uncached(boxed(body)).await;
        };
        let first_template = || known.first().map(|target| target.key().template());
        let mut span = CallSpan::open(Operation::Remove, || {
            first_template().or(template_from_result).or(Some(""))
        });
        let mut write = WriteGuard::new(&engine, known);
        write.again_after = again_after;
        write.has_transaction = has_transaction;
        write.mark().await;
        let written = Written::new(&write, template_from_result);
        let outcome = {
            let result = written.around(boxed(body)).await;
            write.declared = written.end();
            let outcome = (kind.split)(result);
            span.set_outcome(
                outcome
                    .as_ref()
                    .map_or(Outcome::Failed, |_| Outcome::Evicted),
            );
            if outcome.is_err() && !always {
                write.dismiss();
            }
            match outcome.map_err(H::hold) {
                Ok(answer) => Ok(answer),
                Err(Ok(held)) => Err(held),
                // The future must stay `Send`, so the evictions are queued.
                Err(Err(error)) => {
                    drop(write.end());
                    return error;
                }
            }
        };
        if let Ok(Some(value)) = &outcome {
            for (at, targets) in from_result.into_iter().rev() {
                write.targets.splice(at..at, targets(value));
            }
        }
        write.finish().await;
        outcome.map_or_else(H::release, |answer| kind.join(answer))
    })
}
