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
use crate::table::HashSet;

/// Of one value. Each hit reads them all.
const MOST_RESULT_TAGS: usize = 10_000;

/// Why a successful result is not stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unstored {
    /// The row is gone, and absences are not cached.
    Absent,
    /// It is to pass the cache by.
    ZeroTtl,
    Other(&'static str),
}

impl Unstored {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Absent => "it is an absence, and `null_ttl` is zero or the deadline has passed",
            Self::ZeroTtl => "its `ttl` is zero",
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
    /// With `is_lossy`, also those of the copy, which are the ones that a reader will look for.
    fn tags(&self, is_lossy: bool) -> Vec<Key>;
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

    fn tags(&self, is_lossy: bool) -> Vec<Key> {
        let Some(hooks) = self.hooks else {
            return Vec::new();
        };
        let mut tags = hooks.tags(self.value);
        if let Some(copy) = self.copy.as_ref().filter(|_| is_lossy) {
            tags.append(&mut hooks.tags(copy));
        }
        tags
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
    let draft = encode(engine, query, value).and_then(|draft| {
        let tags = result_tags(engine, query, value.tags(query.policy.is_lossy))?;
        Ok(Draft { tags, ..draft })
    });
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
        tags: Vec::new(),
        parts: None,
        lists_all_parts: false,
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
    if let Expiry::After(Duration::ZERO) = ttl {
        skip(key, Unstored::ZeroTtl.reason());
        return Err(Unstored::ZeroTtl);
    }
    if life.is_zero() {
        return Err(skip(key, "its deadline has passed"));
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
        tags: Vec::new(),
        parts: None,
        lists_all_parts: false,
    })
}

/// Each once, and none that the policy has.
fn result_tags(
    engine: &Engine,
    Query { key, policy }: &Query,
    mut tags: Vec<Key>,
) -> Result<Vec<Key>, Unstored> {
    if tags.is_empty() {
        return Ok(tags);
    }
    if let Some(tag) = tags.iter().find(|tag| !tag.is_rendered()) {
        let message =
            "a value is returned but not cached: a part of this tag failed to format or serialize";
        engine.report.problem(tag, Problem::Unrenderable, message);
        return Err(skip(key, "a part of a tag failed to format or serialize"));
    }
    let mut seen = HashSet::from_iter(policy.tags.iter().cloned());
    tags.retain(|tag| seen.insert(tag.clone()));
    if tags.len() > MOST_RESULT_TAGS {
        let message = format_args!(
            "a value is returned but not cached: it gives more than {MOST_RESULT_TAGS} tags; cache it in pages, or give it one tag for all its rows"
        );
        engine.report.problem(key, Problem::TooManyTags, message);
        return Err(skip(key, "it gives too many tags"));
    }
    Ok(tags)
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
