//! Counts what happens, and logs once what needs a person.

use std::fmt;

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use crate::error::Error;
use crate::key::Key;
use crate::origin::Subject;
use crate::stats::{Counters, Event};
use crate::table::HashSet;

/// A deploy that changes a type replaces each entry once. This many times is no such thing.
const REPLACEMENTS: u8 = 3;
const MOST_REPLACED_KEYS: usize = 1024;

#[derive(Default)]
pub(crate) struct Reporter {
    pub(crate) counters: Counters,
    logged: Mutex<HashSet<(&'static str, Problem)>>,
    /// How often each of these keys had another type's entry replaced.
    replaced: Mutex<Option<Cache<Key, u8>>>,
}

/// Something that will happen again and again until a person changes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    Clash,
    LongWait,
    Deadlock,
    Unrenderable,
    TooLarge,
    /// A value of the type of this name cannot be stored.
    Unfit(&'static str),
    UnixTime,
    SeveralRows,
    UnaskedRow,
    NoCollection,
    TwoTypes,
    /// Callers that differ in this meet under one key.
    OtherOrigin(Subject),
    OtherNamespace,
    /// An entry cannot be read, for this cause.
    Unreadable(&'static str),
    Unencryptable,
    Untrackable,
    TooManyParts,
    CostlyParts,
    TooManyTags,
    DroppedBeforeResult,
    ReaderInTransaction,
    WriterInTransaction,
}

impl Reporter {
    #[inline]
    pub(crate) fn count(&self, key: &Key, event: Event) {
        self.counters.add(key.template(), event, 1);
    }

    #[inline]
    pub(crate) fn count_hit(&self, key: &Key, source: Event, is_absence: bool) {
        self.count(key, source);
        if is_absence {
            self.count(key, Event::AbsentHit);
        }
        tracing::trace!(%key, "hit");
    }

    /// Counts a problem as an error each time, and logs it once for each template.
    pub(crate) fn problem(&self, key: &Key, problem: Problem, message: impl fmt::Display) {
        self.count(key, Event::Error);
        self.log_once(key, problem, message);
    }

    pub(crate) fn log_once(&self, key: &Key, problem: Problem, message: impl fmt::Display) {
        let template = key.template();
        let is_first = self.logged.lock().insert((template, problem));
        match problem {
            _ if !is_first => tracing::debug!(%key, template, "{message}"),
            Problem::Unfit(_)
            | Problem::OtherOrigin(_)
            | Problem::OtherNamespace
            | Problem::UnixTime
            | Problem::Unencryptable
            | Problem::Unrenderable
            | Problem::NoCollection
            | Problem::SeveralRows => {
                tracing::error!(%key, template, "{message}");
            }
            Problem::ReaderInTransaction => tracing::info!(%key, template, "{message}"),
            Problem::Clash
            | Problem::WriterInTransaction
            | Problem::LongWait
            | Problem::TooLarge
            | Problem::UnaskedRow
            | Problem::TwoTypes
            | Problem::Unreadable(_)
            | Problem::Untrackable
            | Problem::TooManyTags
            | Problem::CostlyParts
            | Problem::Deadlock
            | Problem::DroppedBeforeResult
            | Problem::TooManyParts => {
                tracing::warn!(%key, template, "{message}");
            }
        }
    }

    pub(crate) fn has_logged(&self, key: &Key, problem: Problem) -> bool {
        self.logged.lock().contains(&(key.template(), problem))
    }

    /// A value of the type of this name was stored in place of one that it could not read.
    pub(crate) fn replaced_other_type(&self, key: &Key, name: &str) {
        let mut table = self.replaced.lock();
        let replaced = table.get_or_insert_with(|| Cache::new(MOST_REPLACED_KEYS));
        let times = replaced.get(key).map_or(1, |times| times.saturating_add(1));
        replaced.insert(key.clone(), times);
        drop(table);
        if times >= REPLACEMENTS {
            let message = format_args!(
                "a `{name}` and another type keep replacing each other under one key, so neither hits; unless a deploy \
                 is changing the type, give each function a key of its own"
            );
            self.problem(key, Problem::TwoTypes, message);
        }
    }

    #[cold]
    pub(crate) fn other_origin(&self, key: &Key, subject: Subject) {
        let message = format_args!(
            "miss: the entry was stored {subject}; no change is needed if a deploy has just changed that"
        );
        self.problem(key, Problem::OtherOrigin(subject), message);
    }

    pub(crate) fn clash(&self, key: &Key) -> Error {
        let message = "the key, its lock or its tag holds data that this library did not write; it is left \
                       alone and the call runs uncached; change the template or set a namespace";
        self.problem(key, Problem::Clash, message);
        Error::refused(message)
    }

    /// The store logs a fault when it starts and ends; this says which call it touched.
    pub(crate) fn store_failure(&self, key: &Key, error: &Error) {
        self.count(key, Event::Error);
        tracing::debug!(%key, %error, "the store failed");
    }
}
