//! Ends a lease by storing its values, and gives them to the waiters in this process.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join;
use smallvec::SmallVec;

use super::lease::Lease;
use super::query::Query;
use super::ticket::Ticket;
use super::verdict::Found;
use crate::entry::{Content, Entry, Header, Parts};
use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::list::PerKey;
use crate::policy::Expiry;
use crate::report::Problem;
use crate::runtime::clock;
use crate::runtime::entry_clock::{self, Instant};
use crate::stats::Event;
use crate::store::{Commit, Committed, Condition, Extension, Fence, Name, Replies, Token, Writer};
use crate::table::HashMap;

/// A tag is extended while its entry is committed, and may get there this much sooner.
const COMMIT_LAG: Duration = Duration::from_millis(250);

/// A value that is encoded, and lacks only its header.
pub(crate) struct Draft {
    pub(crate) content: Content,
    pub(crate) fresh: Duration,
    pub(crate) deadline: Option<SystemTime>,
    pub(crate) stale: Duration,
    pub(crate) parts: Option<Arc<Parts>>,
    pub(crate) reach: Reach,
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

/// What has become of a draft.
pub(crate) struct Outcome {
    pub(crate) entry: Entry,
    pub(crate) fresh_until: Instant,
    pub(crate) status: CommitStatus,
    /// Whether the store was down when it was needed for this key.
    pub(crate) is_in_outage: bool,
}

pub(crate) enum CommitStatus {
    Stored,
    /// It is a copy of `local = "only"`.
    KeptHere,
    /// A write or another load came first.
    Voided,
    Failed(Error),
    /// It was not to be stored, or had no lock to be stored under.
    Unsent,
}

/// A draft with its header, on its way to the store.
struct Outgoing<'q> {
    query: &'q Query,
    outcome: Outcome,
    life: Duration,
    deadline: Option<SystemTime>,
    reach: Reach,
    /// `None` unless the token and every tag's version were seen before the body.
    fence: Option<Fence>,
}

impl Outcome {
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.status, CommitStatus::Stored | CommitStatus::KeptHere)
    }

    /// The value as another caller would find it, for a draft that could go this far.
    pub(crate) fn found(&self, reach: Reach) -> Found {
        let is_current = self.is_stored() || self.is_in_outage && reach >= Reach::Process;
        Found {
            fresh_until: is_current.then_some(self.fresh_until),
            is_in_outage: self.is_in_outage,
            ..Found::unstored(self.entry.clone())
        }
    }
}

impl Lease {
    /// Stores each draft whose token is still in its lock. Returns their outcomes in order.
    pub(crate) async fn commit(&mut self, drafts: PerKey<(&Query, Draft)>) -> PerKey<Outcome> {
        self.end_body();
        let mut entries = PerKey::from_iter(
            drafts
                .into_iter()
                .map(|(query, draft)| self.add_header(query, &draft)),
        );
        let extensions = self.extensions_of_tags(&entries);
        if extensions.is_empty() {
            self.store(&mut entries).await;
        } else {
            Box::pin(self.store_and_extend(&mut entries, &extensions)).await;
        }
        let has_tag_outage = self
            .failure
            .as_ref()
            .is_some_and(|error| error.kind() == ErrorKind::Unavailable);
        for Outgoing {
            query,
            outcome,
            fence,
            ..
        } in &mut entries
        {
            outcome.is_in_outage = self.holdings.key(query.key.text()).is_in_outage
                || has_tag_outage && fence.is_none();
        }
        self.share(&mut entries).await;
        entries
            .into_iter()
            .map(|outgoing| outgoing.outcome)
            .collect()
    }

    fn add_header<'q>(&self, query: &'q Query, draft: &Draft) -> Outgoing<'q> {
        let version = |tag: &Key| self.tag_versions.get(tag.text());
        let tags = query
            .policy
            .tags
            .iter()
            .map(|tag| (tag.text().as_str(), version(tag).map_or("", Token::as_str)));
        let has_all_versions = query.policy.tags.iter().all(|tag| version(tag).is_some());
        let header = Header {
            version: query.policy.version,
            stale: draft.stale,
            tags: &Vec::from_iter(tags),
            parts: draft.parts.as_deref(),
            namespace: self.holdings.engine().namespace,
            facts: &SmallVec::<[_; 4]>::from_iter(query.policy.origin.facts()),
        };
        // Read first, so that no time spent below carries a local copy past its deadline.
        let now = entry_clock::now();
        let fresh = draft.deadline.map_or(draft.fresh, |deadline| {
            draft.fresh.min(Expiry::At(deadline).life())
        });
        let (entry, reach) = self.pack(query, draft, &header);
        Outgoing {
            query,
            outcome: Outcome {
                entry,
                fresh_until: now + fresh,
                status: CommitStatus::Unsent,
                is_in_outage: false,
            },
            life: fresh + draft.stale,
            deadline: draft.deadline,
            reach,
            fence: self
                .holdings
                .key(query.key.text())
                .fence
                .clone()
                .filter(|_| has_all_versions),
        }
    }

    fn pack(
        &self,
        Query { key, policy }: &Query,
        draft: &Draft,
        header: &Header<'_>,
    ) -> (Entry, Reach) {
        let (engine, mut reach) = (self.holdings.engine(), draft.reach);
        if reach == Reach::Store && !policy.is_local_only {
            if let Some(entry) = engine.packing.pack(key.text(), &draft.content, header) {
                return (entry, reach);
            }
            let message = "a value is returned but not cached: the system gives no random numbers to encrypt it with; allow `getrandom`";
            engine.report.problem(key, Problem::Unencryptable, message);
            reach = Reach::Process;
        }
        (Entry::plain(&draft.content, header), reach)
    }

    async fn store(&self, entries: &mut [Outgoing<'_>]) {
        let storable = entries
            .iter_mut()
            .filter(|outgoing| outgoing.reach == Reach::Store);
        let with_commit = storable.filter_map(|outgoing| {
            let commit = Commit {
                key: outgoing.query.key.text().clone(),
                fence: outgoing.fence.clone()?,
                bytes: outgoing.outcome.entry.bytes().clone(),
                life: outgoing.life,
                ends_by: outgoing
                    .deadline
                    .and_then(|deadline| deadline.checked_add(outgoing.outcome.entry.stale())),
            };
            self.holdings
                .engine()
                .sizes
                .note(&outgoing.query.key, commit.bytes.len());
            Some((outgoing, commit))
        });
        let (sent, commits): (PerKey<_>, PerKey<_>) = with_commit.unzip();
        for (outgoing, reply) in sent.into_iter().zip(
            self.holdings
                .engine()
                .store
                .commit(&commits, self.holdings.writer())
                .await,
        ) {
            outgoing.outcome.status = self.note_commit(outgoing.query, reply);
        }
    }

    fn note_commit(&self, query: &Query, reply: Result<Committed, Error>) -> CommitStatus {
        let (key, report) = (&query.key, &self.holdings.engine().report);
        match &reply {
            Ok(_) => {
                let mut held = self.holdings.key(key.text());
                (held.needs_unlock, held.is_in_outage) = (false, false);
            }
            Err(error) => {
                self.holdings.key(key.text()).is_in_outage = error.kind() == ErrorKind::Unavailable
            }
        }
        if self.holdings.writer() == Writer::Put {
            self.holdings
                .engine()
                .notifications
                .changed(&query.entry_name());
        }
        match reply {
            Ok(Committed::Stored) => {
                tracing::debug!(%key, "stored");
                CommitStatus::Stored
            }
            Ok(Committed::TokenLost) => {
                report.count(key, Event::RefusedCommit);
                tracing::debug!(%key, "not stored: a write or another load came first, or the lease ran out");
                CommitStatus::Voided
            }
            Ok(Committed::Foreign) => CommitStatus::Failed(report.clash(key)),
            Err(error) => {
                report.store_failure(key, &error);
                CommitStatus::Failed(error)
            }
        }
    }

    /// Gives each value, stored or not, to the waiters for whom it is recent enough. The later ones
    /// get a stored entry from the store.
    async fn share(&self, entries: &mut [Outgoing<'_>]) {
        let mut confirmed = self.confirm_unstored(entries).await;
        for (at, outgoing) in entries.iter_mut().enumerate() {
            let Some(load) = self.holdings.key(outgoing.query.key.text()).load.take() else {
                continue;
            };
            let arrived = load.ticket();
            let is_kept = outgoing.reach >= Reach::Process
                && (self.keep_local_only(outgoing) || self.keep_in_outage(outgoing));
            let found = Found {
                may_lag: is_kept,
                ..outgoing.outcome.found(outgoing.reach)
            };
            // Whoever has arrived by now could as well have read a value that is kept.
            load.finish(found, is_kept.then_some(arrived).or(confirmed.remove(&at)));
        }
    }

    fn keep_local_only(&self, Outgoing { query, outcome, .. }: &mut Outgoing<'_>) -> bool {
        let Some(stamp) = self.stamp.filter(|_| query.policy.is_local_only) else {
            return false;
        };
        let is_kept = self.holdings.engine().copies().keep_entry(
            &query.key,
            &outcome.entry,
            stamp.permit(outcome.fresh_until),
        );
        if !is_kept {
            tracing::debug!(key = %query.key, "not stored: a write came first, or this process cannot hear of evictions");
        }
        outcome.status = if is_kept {
            CommitStatus::KeptHere
        } else {
            CommitStatus::Voided
        };
        is_kept
    }

    /// Keeps a value in this process, if the cache has an `outage_ttl` and its store is down.
    fn keep_in_outage(
        &self,
        Outgoing {
            query,
            outcome,
            life,
            ..
        }: &Outgoing<'_>,
    ) -> bool {
        let kept = self.holdings.engine().notifications.outage_copies.as_ref();
        let Some((kept, began)) = kept.zip(self.outage_stamp) else {
            return false;
        };
        outcome.is_in_outage
            && kept.keep(query, &outcome.entry, *life - outcome.entry.stale(), began)
    }

    /// Asks whether the values that are too large to store still have their tokens and tag versions.
    /// One that has is recent enough for every caller that has arrived by now, unless it has parts.
    async fn confirm_unstored(&self, entries: &[Outgoing<'_>]) -> HashMap<usize, Ticket> {
        let (mut tickets, mut positions, mut checks) = (HashMap::default(), Vec::new(), Vec::new());
        for (at, outgoing) in entries.iter().enumerate().filter(|(_, outgoing)| {
            outgoing.reach == Reach::Waiters && !outgoing.outcome.entry.is_tracked()
        }) {
            let query = outgoing.query;
            let ticket = self
                .holdings
                .key(query.key.text())
                .load
                .as_ref()
                .map(|load| load.ticket());
            if let Some((ticket, Fence { token, .. })) = ticket.zip(outgoing.fence.clone())
                && !self.holdings.engine().has_queued_eviction(query)
            {
                // An extension that adds no life only tells whether the token is there.
                let lock = Extension {
                    name: query.entry_name(),
                    token,
                    life: Duration::ZERO,
                    condition: Condition::Always,
                };
                checks.extend(self.tag_extensions(query, Duration::ZERO).chain([lock]));
                positions.resize(checks.len(), at);
                tickets.insert(at, ticket);
            }
        }
        for (at, reply) in positions.into_iter().zip(self.extend(&checks).await) {
            if !matches!(reply, Ok(true)) {
                tickets.remove(&at);
            }
        }
        tickets
    }

    /// In one round trip, unless the commit is so slow that the tags would end before their entries.
    async fn store_and_extend(&self, entries: &mut [Outgoing<'_>], extensions: &[Extension]) {
        let began = clock::now();
        join(self.store(entries), self.extend(extensions)).await;
        if clock::since(began) > COMMIT_LAG {
            self.extend(extensions).await;
        }
    }

    /// What makes the tags outlast their entries. If that fails, those are misses once a tag expires.
    fn extensions_of_tags(&self, entries: &[Outgoing<'_>]) -> Vec<Extension> {
        let stored = entries
            .iter()
            .filter(|outgoing| outgoing.reach == Reach::Store && outgoing.fence.is_some());
        let mut extensions = Vec::from_iter(
            stored.flat_map(|stored| self.tag_extensions(stored.query, stored.life + COMMIT_LAG)),
        );
        // Each tag once, with the longest life that it needs.
        extensions
            .sort_unstable_by(|a, b| a.name.text().cmp(b.name.text()).then(b.life.cmp(&a.life)));
        extensions.dedup_by(|a, b| a.name == b.name);
        extensions
    }

    fn tag_extensions(&self, query: &Query, life: Duration) -> impl Iterator<Item = Extension> {
        query.tag_names().filter_map(move |name: Name| {
            let token = self.tag_versions.get(name.text())?.clone();
            Some(Extension {
                name,
                token,
                life,
                condition: Condition::Always,
            })
        })
    }

    async fn extend(&self, extensions: &[Extension]) -> Replies<bool> {
        if extensions.is_empty() {
            return Replies::new();
        }
        self.holdings.engine().store.extend(extensions).await
    }
}
