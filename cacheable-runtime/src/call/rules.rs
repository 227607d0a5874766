//! The options that depend on the caller's types, and the steps that need them.

use std::any::type_name;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::convert::IntoDuration;
use super::form::{Form, ResultOf};
use super::{Target, context, transaction};
use crate::engine::{Draft, Engine, Found, Problem, Query};
use crate::entry::{Absence, Content, Encoding, Serde};
use crate::error::Error;
use crate::key::Key;
use crate::local::AnyValue;
use crate::stats::Event;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached, because it does not implement `Serialize` and `Deserialize`",
    label = "a cached value is stored as bytes",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it, and let it own its data"
)]
pub trait Value: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Value for T {}

#[diagnostic::on_unimplemented(
    message = "`local` needs a value that is `Clone + Send + Sync + 'static`, and `{Self}` is not",
    label = "each hit clones the copy that this process keeps",
    note = "add `#[derive(Clone)]` to it, return it in an `Arc`, or remove `local`"
)]
pub trait LocalValue: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> LocalValue for T {}

/// A value, or `None` for an absence.
pub(super) type Answer<T> = Option<T>;

type OfValue<'a, T, O> = Option<Box<dyn Fn(&T) -> O + Send + 'a>>;
pub(super) type Fallback<'a, R> = Box<dyn FnOnce(Error) -> R + Send + 'a>;

/// For a function that returns `R` around values of type `T`. `W` says how; a batch has its own way.
#[must_use]
pub struct Rules<'a, R, T, W = Wrapping<'a, R, T>> {
    wrapping: W,
    serde: Serde<T>,
    absence: Absence,
    local: Option<Local<T>>,
    /// Boxed, because most calls have none, and every waiter holds its rules.
    hooks: Option<Box<Hooks<'a, R, T>>>,
}

struct Hooks<'a, R, T> {
    ttl: OfValue<'a, T, Duration>,
    unless: OfValue<'a, T, bool>,
    on_timeout: Option<Fallback<'a, R>>,
    on_unavailable: Option<Fallback<'a, R>>,
}

pub struct Wrapping<'a, R, T> {
    form: Form<R, T>,
    not_found: Option<Box<dyn NotFound<R> + Send + 'a>>,
}

trait NotFound<R> {
    fn is(&self, result: &R) -> bool;
    fn make(&self) -> R;
}

impl<R, Is: Fn(&R) -> bool, Make: Fn() -> R> NotFound<R> for (Is, Make) {
    fn is(&self, result: &R) -> bool {
        self.0(result)
    }

    fn make(&self) -> R {
        self.1()
    }
}

struct Local<T> {
    max_age: Duration,
    copy: fn(&Answer<T>) -> Box<AnyValue>,
    read: fn(&AnyValue) -> Option<Answer<T>>,
}

/// Why a successful result is not stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unstored {
    /// The row is gone, and absences are not cached.
    Absent,
    Other,
}

impl<'a, R, T> Rules<'a, R, T> {
    #[inline]
    pub fn new(form: Form<R, T>) -> Self
    where
        T: Value,
    {
        let absence = if form.absent.is_some() {
            Absence::Outside
        } else {
            Absence::Hidden
        };
        Self::with(
            Wrapping {
                form,
                not_found: None,
            },
            Serde::new(),
            absence,
        )
    }

    pub fn not_found<E>(
        mut self,
        is: impl Fn(&E) -> bool + Send + 'a,
        make: impl Fn() -> E + Send + 'a,
    ) -> Self
    where
        R: ResultOf<T, E>,
    {
        let is = move |result: &R| result.error().is_some_and(&is);
        self.wrapping.not_found = Some(Box::new((is, move || R::from_error(make()))));
        self.absence = Absence::Outside;
        self
    }

    #[inline]
    pub fn local(mut self, max_age: Duration) -> Self
    where
        T: LocalValue,
    {
        let copy = |answer: &Answer<T>| Box::new(answer.clone()) as Box<AnyValue>;
        self.local = Some(Local {
            max_age,
            copy,
            read: |copy| copy.downcast_ref().cloned(),
        })
        .filter(|_| !max_age.is_zero());
        self
    }

    /// The whole of a local hit.
    #[inline]
    pub fn local_hit(&self, target: Option<&Target>) -> Option<R> {
        let (local, Target { cache, query }) = (self.local.as_ref()?, target?);
        let engine = cache
            .0
            .as_ref()
            .filter(|_| !context::is_nested() && transaction::current().is_none())?;
        let read = |value: &AnyValue, is_absence| Some(((local.read)(value)?, is_absence));
        let (answer, is_absence) =
            engine
                .copies()
                .read(&query.key, &query.policy, local.max_age, read)?;
        if answer.is_none() && self.absence == Absence::Hidden {
            return None;
        }
        count_hit(engine, &query.key, Event::LocalHit, is_absence);
        Some(self.join(answer))
    }

    pub(super) fn split(&self, result: R) -> Result<Answer<T>, R> {
        match &self.wrapping.not_found {
            Some(not_found) if not_found.is(&result) => Ok(None),
            _ => (self.wrapping.form.split)(result),
        }
    }

    pub(super) fn join(&self, answer: Answer<T>) -> R {
        match (answer, &self.wrapping.not_found) {
            (None, Some(not_found)) => not_found.make(),
            (answer, _) => self.wrapping.form.join(answer),
        }
    }
}

impl<'a, R, T, W> Rules<'a, R, T, W> {
    #[inline]
    pub(super) fn with(wrapping: W, serde: Serde<T>, absence: Absence) -> Self {
        Self {
            wrapping,
            serde,
            absence,
            local: None,
            hooks: None,
        }
    }

    fn hooks(&mut self) -> &mut Hooks<'a, R, T> {
        self.hooks.get_or_insert_with(|| {
            Box::new(Hooks {
                ttl: None,
                unless: None,
                on_timeout: None,
                on_unavailable: None,
            })
        })
    }

    pub fn ttl<D: IntoDuration>(mut self, ttl: impl Fn(&T) -> D + Send + 'a) -> Self {
        self.hooks().ttl = Some(Box::new(move |value| ttl(value).into_duration()));
        self
    }

    pub fn unless(mut self, unless: impl Fn(&T) -> bool + Send + 'a) -> Self {
        self.hooks().unless = Some(Box::new(unless));
        self
    }

    pub fn on_timeout(mut self, fallback: impl FnOnce(Error) -> R + Send + 'a) -> Self {
        self.hooks().on_timeout = Some(Box::new(fallback));
        self
    }

    pub fn on_unavailable(mut self, fallback: impl FnOnce(Error) -> R + Send + 'a) -> Self {
        self.hooks().on_unavailable = Some(Box::new(fallback));
        self
    }

    pub(super) fn take_on_timeout(&mut self) -> Option<Fallback<'a, R>> {
        self.hooks.as_mut()?.on_timeout.take()
    }

    pub(super) fn take_on_unavailable(&mut self) -> Option<Fallback<'a, R>> {
        self.hooks.as_mut()?.on_unavailable.take()
    }

    pub(super) fn keeps_copies(&self) -> bool {
        self.local.is_some()
    }

    /// Decodes an entry, and keeps a copy if it may.
    pub(super) fn accept(&self, engine: &Engine, key: &Key, found: &Found) -> Option<Answer<T>> {
        let Some(answer) = (self.serde.decode)(&found.entry, self.absence) else {
            let reason = if found.entry.is_absence() {
                "is an absence, which this function cannot return"
            } else {
                "was written for another type, or an older shape of this one"
            };
            tracing::debug!(%key, r#type = type_name::<T>(), "miss: the entry {reason}");
            return None;
        };
        self.keep(engine, key, found, &answer);
        Some(answer)
    }

    pub(super) fn keep(&self, engine: &Engine, key: &Key, found: &Found, answer: &Answer<T>) {
        if let (Some(local), Some(keep)) = (&self.local, found.keep) {
            let footprint = answer.as_ref().map_or(size_of::<T>(), self.serde.footprint);
            engine
                .copies()
                .keep(key, &found.entry, keep, (local.copy)(answer), footprint);
        }
    }

    /// Prepares `answer` for storing, and replaces it with what a reader will get.
    pub(super) fn draft(
        &self,
        engine: &Engine,
        query: &Query,
        answer: &mut Answer<T>,
    ) -> Result<Draft, Unstored> {
        let Some(value) = answer else {
            return draft_absence(query);
        };
        let (draft, copy) = self.encode(engine, query, value)?;
        if copy.is_some() {
            *answer = copy;
        }
        Ok(draft)
    }

    /// Gives the decoded copy too, unless `value` turns out to be an absence.
    pub(super) fn encode(
        &self,
        engine: &Engine,
        query: &Query,
        value: &T,
    ) -> Result<(Draft, Option<T>), Unstored> {
        let Query { key, policy } = query;
        let encoded = match (self.serde.encode)(value, policy.codec, self.absence) {
            Ok(Encoding::Absence) => return Ok((draft_absence(query)?, None)),
            Ok(Encoding::Failure) => return Err(skip(key, "it is an `Err`")),
            Ok(Encoding::Value(content, copy)) => Ok((content, copy)),
            Err(unfit) => Err(unfit),
        };
        let hooks = self.hooks.as_deref();
        if hooks
            .and_then(|hooks| hooks.unless.as_ref())
            .is_some_and(|unless| unless(value))
        {
            return Err(skip(key, "`unless` is true"));
        }
        let ttl = hooks
            .and_then(|hooks| hooks.ttl.as_ref())
            .map_or(policy.ttl, |ttl| ttl(value));
        let limit = engine.limits.max_value_size;
        match encoded {
            _ if ttl.is_zero() => return Err(skip(key, "its `ttl` is zero")),
            Ok((content, copy)) if content.len() <= limit => {
                let draft = Draft { content, fresh: policy.jitter.shorten(ttl), stale: policy.stale };
                return Ok((draft, Some(copy)));
            }
            Ok(_) => engine.report(key, Problem::TooLarge, format_args!("a value is returned but not cached: it is larger than `max_value_size`, {limit} bytes")),
            Err(unfit) => engine.report(key, Problem::Unfit(type_name::<T>()), unfit.explain::<T>()),
        }
        Err(Unstored::Other)
    }
}

fn draft_absence(Query { key, policy }: &Query) -> Result<Draft, Unstored> {
    let ttl = policy.absence_ttl();
    if ttl.is_zero() {
        skip(key, "it is an absence, and `null_ttl` is zero");
        return Err(Unstored::Absent);
    }
    Ok(Draft {
        content: Content::default(),
        fresh: policy.jitter.shorten(ttl),
        stale: Duration::ZERO,
    })
}

fn skip(key: &Key, reason: &str) -> Unstored {
    tracing::debug!(%key, "not stored: {reason}");
    Unstored::Other
}

#[inline]
pub(super) fn count_hit(engine: &Engine, key: &Key, source: Event, is_absence: bool) {
    engine.counters.count(key, source);
    if is_absence {
        engine.counters.count(key, Event::AbsentHit);
    }
    tracing::trace!(%key, "hit");
}
