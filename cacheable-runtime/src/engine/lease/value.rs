//! What a body has given for one key: first a draft, then an entry and what has become of that.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use crate::engine::{Engine, Found, Query};
use crate::entry::{Birth, Content, Entry, Header, Parts};
use crate::error::Error;
use crate::key::Key;
use crate::policy::{Expiry, Home};
use crate::report::Problem;
use crate::runtime::entry_clock::{self, Instant};
use crate::store::Token;

/// A value that is encoded, and lacks only its header.
pub(crate) struct Draft {
    pub(crate) content: Content,
    pub(crate) fresh: Duration,
    pub(crate) deadline: Option<SystemTime>,
    pub(crate) stale: Duration,
    /// Those that come from the value. Its policy has the others.
    pub(crate) tags: Vec<Key>,
    pub(crate) parts: Option<Arc<Parts>>,
    /// Not so for a put, whose body need not read all that the reader's does.
    pub(crate) lists_all_parts: bool,
    pub(crate) reach: Reach,
}

impl Draft {
    pub(super) fn life(&self) -> Duration {
        self.fresh + self.stale
    }

    /// As a store does to an entry under a mark.
    pub(crate) fn cut_short(&mut self, most: Duration) {
        if self.life() > most {
            self.fresh = self.fresh.min(most);
            self.stale = Duration::ZERO;
        }
    }
}

/// How far a value may go. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// To the callers that wait for it in this process.
    Waiters,
    /// Into a copy of `local = "only"` or `outage_ttl`.
    Process,
    Store,
}

/// A draft with its header.
pub(crate) struct Loaded {
    pub(crate) entry: Entry,
    pub(crate) fresh_until: Instant,
    /// In the store: its freshness, and then its stale window.
    pub(super) life: Duration,
    pub(super) deadline: Option<SystemTime>,
    pub(crate) reach: Reach,
    /// Whether the version of each of its tags is known. If not, it cannot be stored.
    pub(super) has_tag_versions: bool,
    pub(crate) status: CommitStatus,
}

pub(crate) enum CommitStatus {
    Stored,
    /// It is a copy of `local = "only"`.
    KeptHere,
    /// A write or another load came first.
    Voided,
    Failed(Error),
    /// It is yet to be committed, is not to be stored, or has no token to be stored under.
    Unsent,
}

impl Loaded {
    pub(super) fn new<'v>(
        engine: &Engine,
        query: &Query,
        draft: &Draft,
        version_of: impl Fn(&Key) -> Option<&'v Token>,
        birth: Birth,
    ) -> Self {
        let policy = &query.policy;
        let tags = || policy.tags.iter().chain(&draft.tags);
        let versions = tags().map(|tag| {
            (
                tag.text().as_str(),
                version_of(tag).map_or("", Token::as_str),
            )
        });
        let header = Header {
            version: policy.version,
            stale: draft.stale,
            tags: &Vec::from_iter(versions),
            parts: draft.parts.as_deref(),
            lists_all_parts: draft.lists_all_parts,
            namespace: engine.namespace,
            birth,
            facts: &SmallVec::<[_; 4]>::from_iter(policy.origin.facts()),
        };
        // Read first, so that no time spent below carries a local copy past its deadline.
        let now = entry_clock::now();
        let fresh = draft.deadline.map_or(draft.fresh, |deadline| {
            draft.fresh.min(Expiry::At(deadline).life())
        });
        let (entry, reach) = pack(engine, query, draft, &header);
        Self {
            entry,
            fresh_until: now + fresh,
            life: fresh + draft.stale,
            deadline: draft.deadline,
            reach,
            has_tag_versions: tags().all(|tag| version_of(tag).is_some()),
            status: CommitStatus::Unsent,
        }
    }

    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.status, CommitStatus::Stored | CommitStatus::KeptHere)
    }

    /// The store keeps its entry, or one of its tags, for less than was asked.
    pub(super) fn ends_by(&mut self, end: Instant) {
        self.fresh_until = self.fresh_until.min(end);
    }

    /// The value as another caller would find it.
    pub(crate) fn found(&self, is_in_outage: bool) -> Found {
        let is_current = self.is_stored() || is_in_outage && self.reach >= Reach::Process;
        Found {
            fresh_until: is_current.then_some(self.fresh_until),
            is_in_outage,
            ..Found::unstored(self.entry.clone())
        }
    }
}

/// Only what goes to the store is compressed and encrypted.
fn pack(
    engine: &Engine,
    Query { key, policy }: &Query,
    draft: &Draft,
    header: &Header<'_>,
) -> (Entry, Reach) {
    let mut reach = draft.reach;
    if reach == Reach::Store && policy.home == Home::Store {
        if let Some(entry) = engine.packing.pack(key.text(), &draft.content, header) {
            return (entry, reach);
        }
        let message = "a value is returned but not cached: the system gives no random numbers to encrypt it with; allow `getrandom`";
        engine.report.problem(key, Problem::Unencryptable, message);
        reach = Reach::Process;
    }
    (Entry::plain(&draft.content, header), reach)
}
