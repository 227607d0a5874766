//! The steps of one read, in order. This is compiled for each type, so it only joins the two halves:
//! `slots` and `load` on one side, and the caller's `values` on the other.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::load::Load;
use super::slots::{Call, Slot, Slots};
use crate::call::codegen::error_holding::ErrorHolding;
use crate::call::span::{CallSpan, Operation, Outcome};
use crate::call::target::Target;
use crate::call::typed::layout::{Answer, Layout};
use crate::call::typed::rules::Rules;
use crate::call::typed::values::{Typed, Values};
use crate::engine::lookup;
use crate::engine::{Miss, Pause, Resolver, Verdict, Verdicts};
use crate::error::Error;
use crate::list::PerKey;
use crate::stats::Event;

pub(crate) struct Reader<'a, R, T, L, S> {
    /// `None` if the call passes the cache by.
    cached: Option<CachedRead>,
    values: Typed<'a, R, T, L, S>,
    span: CallSpan,
}

/// The half of a read that does not know its types.
struct CachedRead {
    call: Call,
    slots: Slots,
    load: Option<Box<Load>>,
    /// Whether the caller has gone on with the stale values, and left their refresh to a task.
    has_returned: bool,
}

/// What a call can return in place of its body's error.
enum AfterError {
    None,
    StaleValues,
    /// The body only ran to verify them.
    Hits,
}

impl<'a, R, T, L: Layout<R, T, AnswerList = S>, S: AsMut<[Answer<T>]>> Reader<'a, R, T, L, S> {
    #[inline]
    pub(crate) fn new(target: Option<Target>, rules: Rules<'a, R, T, L>) -> Self {
        let values = Typed {
            answers: rules.layout.empty_answers(),
            rules,
        };
        Self {
            span: CallSpan::open(Operation::Get, || target.as_ref()?.queries.template()),
            cached: CachedRead::open(target, &values),
            values,
        }
    }

    /// Gets all that it can without running the body. `None` if that must run.
    pub(crate) async fn find(&mut self) -> Option<R> {
        let Self {
            cached,
            values,
            span,
        } = self;
        let Some(CachedRead {
            call,
            slots,
            load: load @ None,
            ..
        }) = cached
        else {
            let has_no_keys = values.answers.as_mut().is_empty();
            return if has_no_keys {
                Some(self.result())
            } else {
                None
            };
        };
        call.read_copies(slots, values);
        // Not boxed: in this future the resolver reuses the lookup's bytes, which keeps each waiter small.
        let mut resolver = {
            let misses = call.take_verdicts(&Load::look_up(call, slots, load).await, slots, values);
            if slots.are_answered() {
                span.set_outcome(Outcome::Hit);
            }
            if slots.are_final() {
                return Some(self.result());
            }
            span.set_miss(slots.first_miss);
            if load.is_some() {
                return None;
            }
            span.begin_wait();
            call.resolver(misses)
        };
        while let Some(resolver) = &mut resolver {
            match resolver.resume().await {
                Pause::Answers => offer_answers(resolver, call, slots, values),
                Pause::Obstacle(error) => {
                    if let Some(hooks) = &mut values.rules.hooks
                        && let result @ Some(_) = hooks.fall_back(error)
                    {
                        span.set_outcome(Outcome::Fallback);
                        return result;
                    }
                }
                Pause::Done => break,
            }
        }
        span.end_wait();
        *load = Load::plan(call, resolver.and_then(Resolver::into_lease), slots, values);
        if load.is_some() {
            None
        } else {
            span.set_outcome(slots.first_miss.map_or(Outcome::Stale, |_| Outcome::Waited));
            Some(self.result())
        }
    }

    /// All that must come just before the body.
    pub(crate) fn begin(&mut self) -> impl Future<Output = ()> {
        CachedRead::begin(&mut self.cached)
    }

    pub(crate) fn argument(&mut self) -> L::Argument {
        let Typed { rules, answers } = &mut self.values;
        rules
            .layout
            .argument(&asked(&self.cached, answers.as_mut().len()))
    }

    pub(super) fn poll_body(
        &self,
        mut body: Pin<&mut dyn Future<Output = R>>,
        context: &mut Context<'_>,
    ) -> Poll<R> {
        let mut poll = Poll::Pending;
        poll_in_load(&self.cached, context, &mut |context| {
            poll = body.as_mut().poll(context)
        });
        poll
    }

    /// Goes on with what is left for [`Self::finish`]: the body's error, or nothing if there are values to store.
    pub(crate) fn end_body<H: ErrorHolding<R>>(
        &mut self,
        result: R,
    ) -> ControlFlow<R, Option<H::Held>> {
        let Typed {
            rules: Rules { layout, coder, .. },
            answers,
        } = &mut self.values;
        let are_same = |a: &T, b: &T| coder.are_same(a, b);
        let Some(CachedRead {
            call,
            slots,
            load: Some(load),
            ..
        }) = &mut self.cached
        else {
            self.span.set_outcome(Outcome::Bypassed);
            return Break(layout.uncached(result, answers, &are_same));
        };
        let Err(error) = layout.split_loaded(result, &load.asked, answers, &are_same) else {
            self.span.set_outcome(Outcome::Loaded);
            load.end_body(call, slots, &mut self.values);
            return Continue(None);
        };
        self.span.set_outcome(Outcome::Failed);
        load.end_failed_body(call);
        match self
            .cached
            .as_mut()
            .map_or(AfterError::None, CachedRead::fail)
        {
            AfterError::None => Break(error),
            AfterError::StaleValues => match H::hold(error) {
                Ok(held) => Continue(Some(held)),
                // The values may have been evicted since, but not before this call began.
                Err(_) => Break(self.result()),
            },
            AfterError::Hits => Break(self.result()),
        }
    }

    pub(crate) async fn finish<H: ErrorHolding<R>>(&mut self, error: Option<H::Held>) -> R {
        let Some(cached) = &mut self.cached else {
            return self.result();
        };
        let verdicts = cached.commit_or_look_again().await;
        match (cached.finish(verdicts, &mut self.values), error) {
            (false, Some(error)) => H::release(error),
            _ => self.result(),
        }
    }

    /// For `spawn`, whose caller need not wait for a refresh.
    pub(super) fn take_stale_result(&mut self) -> Option<R> {
        self.cached.as_mut()?.serve_stale().then(|| {
            std::mem::take(&mut self.span).set_outcome(Outcome::Stale);
            self.result()
        })
    }

    pub(super) fn is_cached(&self) -> bool {
        self.cached.is_some()
    }

    /// A fresh value, if there is one.
    pub(crate) async fn get(&mut self) -> Result<Option<R>, Error> {
        let Some(CachedRead { call, slots, .. }) = &mut self.cached else {
            self.span.set_outcome(Outcome::Bypassed);
            return Ok(None);
        };
        let miss = call
            .take_verdicts(&call.look_up(slots).await, slots, &mut self.values)
            .pop();
        self.span.set_miss(slots.first_miss);
        self.span
            .set_outcome(miss.as_ref().map_or(Outcome::Hit, |_| Outcome::Missed));
        match miss {
            None => Ok(Some(self.result())),
            Some((_, _, Miss::Outage(error) | Miss::Refused(error))) => Err(error),
            Some(_) => Ok(None),
        }
    }

    fn result(&mut self) -> R {
        self.values
            .rules
            .layout
            .join_answers(&mut self.values.answers)
    }
}

impl CachedRead {
    #[inline]
    fn open(target: Option<Target>, values: &dyn Values) -> Option<Self> {
        let (call, slots) = Call::open(target, values)?;
        Some(Self {
            call,
            slots,
            load: None,
            has_returned: false,
        })
    }

    async fn begin(cached: &mut Option<Self>) {
        let Some(cached) = cached else { return };
        cached.count_stale(Event::ExpiredMiss);
        if let Some(load) = &mut cached.load {
            Box::pin(load.begin(&cached.call)).await;
        }
    }

    /// Unlocks after the body's `Err`.
    fn fail(&mut self) -> AfterError {
        self.load = None;
        if self.has_returned || !self.slots.has_values() {
            AfterError::None
        } else if self.slots.states.contains(&Slot::Stale) {
            AfterError::StaleValues
        } else {
            AfterError::Hits
        }
    }

    /// Without a load, the refresh has failed, and the stale values may have been evicted meanwhile.
    async fn commit_or_look_again(&mut self) -> Verdicts {
        if let Some(load) = &mut self.load {
            Box::pin(load.commit(&self.call)).await;
            return Verdicts::new();
        }
        let stale = self
            .call
            .queries_at(&self.slots.positions(|slot| slot == Slot::Stale));
        Box::pin(lookup::find(&self.call.engine, &stale, false)).await
    }

    /// Returns whether every key has a value.
    fn finish(&mut self, verdicts: Verdicts, values: &mut dyn Values) -> bool {
        if let Some(load) = self.load.take() {
            load.finish(&self.call, &self.slots, values);
            return true;
        }
        let stale = self.slots.positions(|slot| slot == Slot::Stale);
        stale.into_iter().zip(verdicts).all(|(at, verdict)| {
            matches!(verdict, Verdict::Fresh(found) | Verdict::Stale(found) if self.call.take(at, &found, values))
        })
    }

    fn serve_stale(&mut self) -> bool {
        let is_served = self.slots.has_values() && self.slots.states.contains(&Slot::Stale);
        if is_served {
            self.count_stale(Event::StaleHit);
        }
        self.has_returned = is_served;
        is_served
    }

    fn count_stale(&self, event: Event) {
        for (query, slot) in self.call.queries.iter().zip(&self.slots.states) {
            if *slot == Slot::Stale && !self.has_returned {
                self.call.engine.report.count(&query.key, event);
            }
        }
    }
}

fn offer_answers(
    resolver: &mut Resolver<'_>,
    call: &Call,
    slots: &mut Slots,
    values: &mut dyn Values,
) {
    resolver.offer_answers(&mut |at, found| call.take_answer(at, found, slots, values));
}

fn load_of(cached: &Option<CachedRead>) -> Option<&Load> {
    cached.as_ref()?.load.as_deref()
}

/// The positions of the keys that the body is to load.
fn asked(cached: &Option<CachedRead>, keys: usize) -> PerKey<usize> {
    load_of(cached).map_or_else(|| (0..keys).collect(), |load| load.asked.clone())
}

fn poll_in_load(
    cached: &Option<CachedRead>,
    context: &mut Context<'_>,
    poll: &mut dyn FnMut(&mut Context<'_>),
) {
    match load_of(cached) {
        Some(load) => load.poll_body(context, poll),
        None => poll(context),
    }
}
