//! The options that depend on the caller's types, and the steps that need them.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::draft::{self, TypedCandidate, Unstored};
use super::hooks::{Closures, Hooks};
use super::layout::{Answer, Layout, Single};
use super::returns::ResultOf;
use crate::call::codegen::convert::IntoExpiry;
use crate::call::context;
use crate::call::context::transaction::is_in_transaction;
use crate::call::context::written::Written;
use crate::call::span::CallSpan;
use crate::call::target::Target;
use crate::engine::CopyValue;
use crate::engine::lookup;
use crate::engine::{Draft, Engine, Query, Terms};
use crate::entry::{Absence, AnyValue, Coder, Entry, Traits, footprint};
use crate::error::Error;
use crate::key::Key;
use crate::probe::Probe;
use crate::stats::Event;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached, because it does not implement `Serialize` and `Deserialize`",
    label = "a cached value is stored as bytes",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it, and let it own its data",
    note = "or keep it in this process with `#[cacheable(local = \"only\")]`, which needs only `Clone`"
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

/// For a function that returns `R` around values of type `T`. `L` is its layout.
#[must_use]
pub struct Rules<'a, R, T, L = Single<'a, R, T>> {
    pub(crate) layout: L,
    pub(crate) coder: Coder<T>,
    /// Without it, a local copy is the encoded entry.
    cloner: Option<fn() -> Cloner<T>>,
    pub(crate) hooks: Option<Box<dyn Hooks<'a, R, T> + 'a>>,
}

/// How to clone a value into a local copy and out of it.
struct Cloner<T> {
    /// With its footprint.
    copy: fn(&Answer<T>) -> (Arc<AnyValue>, usize),
    read: fn(&AnyValue, Absence, &mut Answer<T>) -> bool,
}

impl<T: Value + LocalValue> Cloner<T> {
    #[inline]
    fn new() -> Self {
        Self {
            copy: |answer| {
                let footprint = answer.as_ref().map_or(size_of::<T>(), footprint);
                (Arc::new(answer.clone()), footprint)
            },
            read: |copy, absence, answer| match copy.downcast_ref::<Answer<T>>() {
                // Another function of the same key and type may have an absence that this one cannot return.
                Some(kept) if kept.is_some() || absence == Absence::Outside => {
                    *answer = kept.clone();
                    true
                }
                _ => false,
            },
        }
    }
}

impl<R, T, L: Layout<R, T>> Rules<'_, R, T, L> {
    #[inline]
    pub fn new(layout: L) -> Self
    where
        T: Value,
    {
        Self::with(Coder::serde(layout.absence()), layout)
    }

    /// For `local = true`, whose copies are clones.
    #[inline]
    pub fn local(layout: L) -> Self
    where
        T: Value + LocalValue,
    {
        Self {
            cloner: Some(Cloner::new),
            ..Self::new(layout)
        }
    }

    #[inline]
    pub fn local_only(layout: L) -> Self
    where
        T: LocalValue,
    {
        Self::with(Coder::cloning(layout.absence()), layout)
    }

    #[inline]
    fn with(coder: Coder<T>, layout: L) -> Self {
        Self {
            layout,
            coder,
            cloner: None,
            hooks: None,
        }
    }
}

impl<'a, R, T> Rules<'a, R, T> {
    pub fn not_found<E>(
        mut self,
        is: impl Fn(&E) -> bool + Send + 'a,
        make: impl Fn() -> E + Send + 'a,
    ) -> Self
    where
        R: ResultOf<T, E>,
    {
        let is = move |result: &R| result.error().is_some_and(&is);
        self.layout.not_found = Some(Box::new((is, move || R::from_error(make()))));
        self.coder.absence = Absence::Outside;
        self
    }

    /// The whole of a local hit, before any future is made.
    #[inline]
    pub fn local_hit(&self, target: &mut Option<Target>) -> Option<R> {
        let target = target
            .as_mut()
            .filter(|target| !target.has_transaction && !is_in_transaction())?;
        let engine = target.cache.0.as_ref()?;
        let query = target.queries.first()?;
        let tuning = engine.tunings.of(&query.key);
        if tuning.is_off
            || query.policy.is_refresh
            || context::is_nested()
            || Written::current().is_some()
            || *target.is_sampled.insert(engine.tunings.samples(tuning))
        {
            return None;
        }
        let copy = lookup::copy(engine, query, false)?;
        let mut answer = None;
        self.read_copy(&copy, &mut answer).then_some(())?;
        engine
            .report
            .count_hit(&query.key, Event::LocalHit, copy.is_absence);
        CallSpan::of_hit(query.key.template());
        Some(self.layout.result(answer))
    }
}

impl<'a, R, T, L> Rules<'a, R, T, L> {
    /// Only generated code, which knows the type, can ask what `T` implements.
    #[inline]
    pub fn traits(mut self, ask: fn(Probe<T>) -> Traits<T>) -> Self {
        self.coder.traits = ask;
        self
    }
}

impl<'a, R: 'a, T: 'a, L> Rules<'a, R, T, L> {
    fn closures(&mut self) -> &mut Closures<'a, R, T> {
        self.hooks
            .get_or_insert_with(|| Box::new(Closures::NONE))
            .closures()
    }

    pub fn ttl<D: IntoExpiry>(mut self, ttl: impl Fn(&T) -> D + Send + 'a) -> Self {
        self.closures().ttl = Some(Box::new(move |value| ttl(value).into_expiry()));
        self
    }

    pub fn unless(mut self, unless: impl Fn(&T) -> bool + Send + 'a) -> Self {
        self.closures().unless = Some(Box::new(unless));
        self
    }

    pub fn tags(mut self, tags: impl Fn(&T) -> Vec<Key> + Send + 'a) -> Self {
        self.closures().tags.push(Box::new(tags));
        self
    }

    pub fn on_timeout(mut self, fallback: impl FnOnce(Error) -> R + Send + 'a) -> Self {
        self.closures().on_timeout = Some(Box::new(fallback));
        self
    }

    pub fn on_unavailable(mut self, fallback: impl FnOnce(Error) -> R + Send + 'a) -> Self {
        self.closures().on_unavailable = Some(Box::new(fallback));
        self
    }
}

impl<'a, R: 'a, Row: 'a, L> Rules<'a, R, Vec<Row>, L> {
    /// For `group_by`.
    pub fn tags_of_each(self, tags: impl Fn(&Row) -> Vec<Key> + Send + 'a) -> Self {
        self.tags(move |rows| rows.iter().flat_map(&tags).collect())
    }
}

impl<R, T, L> Rules<'_, R, T, L> {
    #[inline]
    pub(crate) fn has_result_tags(&self) -> bool {
        self.hooks.as_ref().is_some_and(|hooks| hooks.has_tags())
    }

    /// Returns whether `entry` is of this type and has each tag that its value gives, and only then sets `answer`.
    #[inline]
    pub(crate) fn decode(&self, entry: &Entry, answer: &mut Answer<T>) -> bool {
        let Some(hooks) = self.hooks.as_ref().filter(|hooks| hooks.has_tags()) else {
            return self.coder.decode(entry, answer);
        };
        let mut decoded = None;
        let suits = self.coder.decode(entry, &mut decoded)
            && decoded
                .as_ref()
                .is_none_or(|value| entry.has_tags(&hooks.tags(value)));
        if suits {
            *answer = decoded;
        }
        suits
    }

    pub(crate) fn candidate<'v>(&'v self, value: &'v T) -> TypedCandidate<'v, T> {
        TypedCandidate {
            coder: &self.coder,
            value,
            copy: None,
            hooks: match &self.hooks {
                Some(hooks) => Some(&**hooks),
                None => None,
            },
        }
    }

    /// Prepares `answer` for storing, and replaces it with what a reader will get.
    pub(crate) fn draft(
        &self,
        engine: &Engine,
        query: &Query,
        answer: &mut Answer<T>,
    ) -> Result<Draft, Unstored> {
        let Some(value) = answer else {
            return draft::of_absence(engine, query);
        };
        let mut candidate = self.candidate(value);
        let draft = draft::of_value(engine, query, &mut candidate);
        if let Some(copy) = candidate.copy {
            *value = copy;
        }
        draft
    }

    /// Returns whether `copy` is of this type, and only then sets `answer`.
    #[inline]
    pub(crate) fn read_copy(&self, copy: &CopyValue, answer: &mut Answer<T>) -> bool {
        match self.cloner() {
            Some(cloner) => (cloner.read)(copy.get(), self.coder.absence, answer),
            None => {
                matches!(copy.get().downcast_ref(), Some(entry) if self.decode(entry, answer))
            }
        }
    }

    /// A clone to keep as a local copy, with its footprint. `None` if the entry itself is to be kept.
    pub(crate) fn to_copy(&self, answer: &Answer<T>) -> Option<(Arc<AnyValue>, usize)> {
        Some((self.cloner()?.copy)(answer))
    }

    /// A reader with tags from its result keeps the entry, since a clone does not show which tags it was stored under.
    #[inline]
    fn cloner(&self) -> Option<Cloner<T>> {
        Some(self.cloner.filter(|_| !self.has_result_tags())?())
    }
}
