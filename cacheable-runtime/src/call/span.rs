//! The `tracing` span of one call. Its names are those by which Sentry and OpenTelemetry know a cache operation.
//!
//! It is never entered. So a body stays in its caller's span, and no event that names a key is attached to this one.

use std::time::{Duration, Instant};

use tracing::field::Empty;
use tracing::{Level, Span};

use crate::runtime::clock;
use crate::stats::Event;

const TARGET: &str = "cacheable_runtime::span";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Get,
    Put,
    Remove,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Hit,
    Stale,
    /// It has another caller's value.
    Waited,
    Loaded,
    /// `Cache::get` has found nothing.
    Missed,
    Bypassed,
    /// `on_timeout` or `on_unavailable` has answered.
    Fallback,
    Stored,
    Evicted,
    Failed,
    Cancelled,
}

/// It ends when it is dropped. Unless a subscriber wants it, it is empty, and no method does anything.
#[derive(Default)]
pub(crate) struct CallSpan(Option<Box<OpenSpan>>);

/// The fields are recorded once, at the end.
struct OpenSpan {
    span: Span,
    operation: Operation,
    outcome: Option<Outcome>,
    miss: Option<Event>,
    waiting_since: Option<Instant>,
    waited: Duration,
}

impl CallSpan {
    /// There is none for a call that has no `template`.
    #[inline]
    pub(crate) fn open(
        operation: Operation,
        template: impl FnOnce() -> Option<&'static str>,
    ) -> Self {
        Self(
            is_wanted()
                .then(|| OpenSpan::new(operation, template()?))
                .flatten(),
        )
    }

    /// The whole span of a local hit.
    #[inline]
    pub(crate) fn of_hit(template: &'static str) {
        #[cold]
        fn open_and_end(template: &'static str) {
            CallSpan(OpenSpan::new(Operation::Get, template)).set_outcome(Outcome::Hit);
        }
        if is_wanted() {
            open_and_end(template);
        }
    }

    /// The first one counts.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        if let Some(open) = &mut self.0 {
            open.outcome.get_or_insert(outcome);
        }
    }

    pub(crate) fn set_miss(&mut self, miss: Option<Event>) {
        if let Some(open) = &mut self.0 {
            open.miss = miss;
        }
    }

    pub(crate) fn begin_wait(&mut self) {
        if let Some(open) = &mut self.0 {
            open.waiting_since = Some(clock::now());
        }
    }

    pub(crate) fn end_wait(&mut self) {
        if let Some(open) = &mut self.0 {
            open.end_wait();
        }
    }
}

/// Asked apart, since with the feature `log` a span that no subscriber wants would become a line for each call.
#[inline(always)]
fn is_wanted() -> bool {
    tracing::span_enabled!(target: TARGET, Level::INFO)
}

impl OpenSpan {
    /// A call outside any span is in no trace, and a subscriber that only prints events would spend far longer on it than a hit takes.
    #[cold]
    fn new(operation: Operation, template: &'static str) -> Option<Box<Self>> {
        if Span::current().is_none() && !tracing::span_enabled!(target: TARGET, Level::DEBUG) {
            return None;
        }
        macro_rules! span {
            ($name:literal) => {
                tracing::info_span!(
                    target: TARGET,
                    $name,
                    otel.name = format_args!("{} {template}", $name),
                    sentry.op = $name,
                    sentry.name = template,
                    cache.key = template,
                    cache.outcome = Empty,
                    cache.hit = Empty,
                    cache.miss_reason = Empty,
                    cache.wait_ms = Empty,
                )
            };
        }
        Some(Box::new(Self {
            span: match operation {
                Operation::Get => span!("cache.get"),
                Operation::Put => span!("cache.put"),
                Operation::Remove => span!("cache.remove"),
            },
            operation,
            outcome: None,
            miss: None,
            waiting_since: None,
            waited: Duration::ZERO,
        }))
    }

    fn end_wait(&mut self) {
        self.waited += self
            .waiting_since
            .take()
            .map_or(Duration::ZERO, clock::since);
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        self.end_wait();
        let outcome = self.outcome.unwrap_or(Outcome::Cancelled);
        self.span.record("cache.outcome", outcome.name());
        if self.operation == Operation::Get {
            self.span
                .record(
                    "cache.hit",
                    matches!(outcome, Outcome::Hit | Outcome::Stale),
                )
                .record("cache.miss_reason", self.miss.and_then(Event::reason))
                .record("cache.wait_ms", self.waited.as_secs_f64() * 1e3);
        }
    }
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Waited => "waited",
            Self::Loaded => "loaded",
            Self::Missed => "missed",
            Self::Bypassed => "bypassed",
            Self::Fallback => "fallback",
            Self::Stored => "stored",
            Self::Evicted => "evicted",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}
