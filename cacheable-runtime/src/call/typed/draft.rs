//! Decides whether a result is stored and for how long, and encodes it.

use std::any::type_name;
use std::time::Duration;

use super::hooks::ValueHooks;
use crate::engine::{Draft, Engine, Query, Reach};
use crate::entry::{Coder, Content, Encoding, Unfit};
use crate::key::Key;
use crate::policy::{Codec, Expiry};
use crate::report::Problem;
use crate::stats::Event;

/// Why a successful result is not stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unstored {
    /// The row is gone, and absences are not cached.
    Absent,
    Other(&'static str),
}

impl Unstored {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Absent => "it is an absence, and `null_ttl` is zero or the deadline has passed",
            Self::Other(reason) => reason,
        }
    }
}

/// A value that is to be stored, without its type, so that the code below is compiled once.
pub(crate) trait Candidate {
    fn type_name(&self) -> &'static str;
    fn encode(&mut self, codec: Codec, is_lossy: bool) -> Result<Encoding, Unfit>;
    /// The caller keeps the body's own value.
    fn drop_copy(&mut self);
    fn is_refused(&self) -> bool;
    fn ttl(&self) -> Option<Expiry>;
    fn explain(&self, unfit: &Unfit, codec: Codec) -> String;
}

pub(crate) struct TypedCandidate<'a, T> {
    pub(crate) coder: &'a Coder<T>,
    pub(crate) value: &'a T,
    /// What a reader will get, once it is encoded.
    pub(crate) copy: Option<T>,
    pub(crate) hooks: Option<&'a dyn ValueHooks<T>>,
}

impl<T> Candidate for TypedCandidate<'_, T> {
    fn type_name(&self) -> &'static str {
        type_name::<T>()
    }

    fn encode(&mut self, codec: Codec, is_lossy: bool) -> Result<Encoding, Unfit> {
        self.coder
            .encode(self.value, codec, is_lossy, &mut self.copy)
    }

    fn drop_copy(&mut self) {
        self.copy = None;
    }

    fn is_refused(&self) -> bool {
        matches!(self.hooks, Some(hooks) if hooks.refuses(self.value))
    }

    fn ttl(&self) -> Option<Expiry> {
        self.hooks?.ttl(self.value)
    }

    fn explain(&self, unfit: &Unfit, codec: Codec) -> String {
        self.coder.explain(unfit, self.value, codec)
    }
}

pub(crate) fn of_value(
    engine: &Engine,
    query: &Query,
    value: &mut dyn Candidate,
) -> Result<Draft, Unstored> {
    let draft = encode(engine, query, value);
    if !matches!(
        draft,
        Ok(Draft {
            reach: Reach::Store,
            ..
        })
    ) {
        value.drop_copy();
    }
    draft
}

pub(super) fn of_absence(
    engine: &Engine,
    Query { key, policy }: &Query,
) -> Result<Draft, Unstored> {
    check_ttl(engine, key, policy.ttl)?;
    let life = policy
        .absence_ttl()
        .min(engine.tunings.of(key).ttl.unwrap_or(Duration::MAX));
    if life.is_zero() {
        skip(key, Unstored::Absent.reason());
        return Err(Unstored::Absent);
    }
    Ok(Draft {
        content: Content::default(),
        fresh: policy.jitter.shorten(life),
        deadline: policy.ttl.deadline(),
        stale: Duration::ZERO,
        parts: None,
        reach: Reach::Store,
    })
}

fn encode(engine: &Engine, query: &Query, value: &mut dyn Candidate) -> Result<Draft, Unstored> {
    let Query { key, policy } = query;
    let encoded = match value.encode(policy.codec, policy.is_lossy) {
        Ok(Encoding::Absence) => return of_absence(engine, query),
        Ok(Encoding::Failure) => return Err(skip(key, "it is an `Err`")),
        Ok(Encoding::Value(content)) => Ok(content),
        Err(unfit) => Err(unfit),
    };
    if value.is_refused() {
        return Err(skip(key, "`unless` is true"));
    }
    let ttl = value.ttl().unwrap_or(policy.ttl);
    check_ttl(engine, key, ttl)?;
    let life = match (ttl.life(), engine.tunings.of(key).ttl) {
        (life, Some(tuned)) if !life.is_zero() => tuned,
        (life, _) => life,
    };
    if life.is_zero() {
        return Err(skip(key, "its `ttl` is zero, or its deadline has passed"));
    }
    let content = encoded.map_err(|unfit| {
        let problem = Problem::Unfit(value.type_name());
        engine.report.count(key, Event::Error);
        if !engine.report.has_logged(key, problem) {
            let advice = value.explain(&unfit, policy.codec);
            engine.report.log_once(key, problem, advice);
        }
        skip(key, "it would not come back as it went in")
    })?;
    Ok(Draft {
        reach: reach(engine, key, &content),
        content,
        fresh: policy.jitter.shorten(life),
        deadline: ttl.deadline(),
        stale: policy.stale,
        parts: None,
    })
}

fn check_ttl(engine: &Engine, key: &Key, ttl: Expiry) -> Result<(), Unstored> {
    let Expiry::UnixTime = ttl else {
        return Ok(());
    };
    let message = "a value is returned but not cached: its `ttl` is a Unix time, which as a duration would be decades; \
                   give a deadline as a `SystemTime`, such as `UNIX_EPOCH + Duration::from_secs(exp)`";
    engine.report.problem(key, Problem::UnixTime, message);
    Err(skip(key, "its `ttl` is a Unix time, and no `SystemTime`"))
}

fn reach(engine: &Engine, key: &Key, content: &Content) -> Reach {
    let limit = engine.limits.max_value_size;
    if content.len() <= limit || content.is_held() {
        return Reach::Store;
    }
    let message = format_args!(
        "a value is returned but not cached: it is larger than `max_value_size`, {limit} bytes; raise that on the \
         builder, or cache less of it"
    );
    engine.report.problem(key, Problem::TooLarge, message);
    Reach::Waiters
}

fn skip(key: &Key, reason: &'static str) -> Unstored {
    tracing::debug!(%key, "not stored: {reason}");
    Unstored::Other(reason)
}
