//! Judges everything about an entry that does not depend on the caller's type.

use std::time::Duration;

use super::open::open;
use crate::engine::Engine;
use crate::engine::copies::{CopyPermit, Stamp};
use crate::engine::flight::moment::Sighting;
use crate::engine::query::{Query, Unsuitable};
use crate::entry::Entry;
use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::list::PerKey;
use crate::runtime::clock::FOREVER;
use crate::runtime::entry_clock;
use crate::runtime::entry_clock::Instant;
use crate::stats::Event;
use crate::store::{Identity, Record, Rejected};

pub(crate) enum Verdict {
    Fresh(Found),
    /// Past its `ttl`, and within the reader's `stale`.
    Stale(Found),
    /// The store is down, and this process has kept a value for `outage_ttl`.
    KeptInOutage(Found, Error),
    Missed(Miss),
}

/// One for each query, in order.
pub(crate) type Verdicts = PerKey<Verdict>;

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) entry: Entry,
    /// No later than when it stops being fresh. `None` if that was not asked, or nothing may be built to last on it.
    pub(crate) fresh_until: Option<Instant>,
    /// `None` if no local copy may be made of it.
    pub(crate) copy: Option<CopyPermit>,
    /// Whether it may lack another process's write, so that no other entry may be built from it.
    pub(crate) may_lag: bool,
    /// Whether it was loaded while the store was down, so that what is built from it stays in this process.
    pub(crate) is_in_outage: bool,
}

impl Found {
    pub(crate) fn unstored(entry: Entry) -> Self {
        Self {
            entry,
            fresh_until: None,
            copy: None,
            may_lag: false,
            is_in_outage: false,
        }
    }

    /// One that this process has kept, and that the store has not vouched for.
    pub(crate) fn kept_here(entry: Entry, fresh_until: Option<Instant>) -> Self {
        Self {
            fresh_until,
            may_lag: true,
            ..Self::unstored(entry)
        }
    }
}

/// The moment before a command that reads remaining lives was sent.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) at: Instant,
    /// If a reader wants a local copy.
    pub(crate) stamp: Option<Stamp>,
}

impl Sent {
    pub(crate) fn now<'q>(engine: &Engine, mut queries: impl Iterator<Item = &'q Query>) -> Self {
        let keeps_copies = queries.any(|query| query.policy.keeps_copies());
        Self {
            at: entry_clock::now(),
            stamp: keeps_copies
                .then(|| engine.copies().stamp())
                .filter(|_| engine.notifications.last_clear.allows_copies()),
        }
    }

    /// For an entry that had this much life left in the reply.
    #[inline]
    pub(crate) fn fresh_until(self, entry: &Entry, life: Duration) -> Option<Instant> {
        (self.at + life.min(2 * FOREVER)).checked_sub(entry.stale())
    }
}

/// Why a caller has no value for a key.
#[derive(Clone)]
pub(crate) enum Miss {
    /// The store answered, and had nothing that the caller can use.
    Seen(Rejected),
    /// The same, because this entry was stored for callers that differ from this one.
    OtherOrigin(Identity),
    /// The same, because one of its tags was evicted, or it is from before a clear or a restart.
    Evicted(Identity),
    /// The same, because one of its parts has changed.
    PartChanged(Identity),
    Outage(Error),
    /// The store is up, but refuses this key or this command.
    Refused(Error),
    /// This process has an eviction of the key, its tag or its part that the store has not had yet.
    EvictionQueued,
    /// A value of `local = "only"` is not among this process's copies.
    NoCopy,
    /// A put or a `refresh` has no use for the entry.
    NotLookedUp,
}

impl Miss {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self::of_bytes(entry.bytes(), None)
    }

    pub(crate) fn of_nothing(key: &Key) -> Self {
        tracing::debug!(%key, "miss: there is no entry");
        Self::Seen(Rejected::Nothing)
    }

    pub(crate) fn of_stale(entry: &Entry) -> Self {
        Self::of_bytes(entry.bytes(), Some(entry.stale()))
    }

    pub(crate) fn of_error(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unavailable => Self::Outage(error),
            _ => Self::Refused(error),
        }
    }

    /// The same, for a failure that is yet to be counted.
    pub(crate) fn of_failure(engine: &Engine, query: &Query, error: Error) -> Self {
        engine.report.store_failure(&query.key, &error);
        Self::of_error(error)
    }

    /// What it is counted as.
    pub(crate) fn event(&self, engine: &Engine, query: &Query) -> Event {
        match self {
            Self::Seen(Rejected::Nothing) | Self::NoCopy | Self::NotLookedUp => {
                engine.expiries.explain(&query.key)
            }
            Self::Seen(Rejected::Entry {
                life_at_most: Some(_),
                ..
            }) => Event::ExpiredMiss,
            Self::Seen(_) | Self::OtherOrigin(_) => Event::IncompatibleMiss,
            Self::Evicted(_) | Self::EvictionQueued => Event::EvictedMiss,
            Self::PartChanged(_) => Event::PartMiss,
            Self::Outage(_) | Self::Refused(_) => Event::OutageMiss,
        }
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        match self {
            Self::Outage(error) | Self::Refused(error) => Some(error),
            _ => None,
        }
    }

    /// What the store need not send again. `None` unless it has answered.
    pub(crate) fn rejected(&self) -> Option<Rejected> {
        match *self {
            Self::Seen(rejected) => Some(rejected),
            Self::OtherOrigin(identity) | Self::Evicted(identity) | Self::PartChanged(identity) => {
                Some(Rejected::Entry {
                    identity,
                    life_at_most: None,
                })
            }
            Self::Outage(_)
            | Self::Refused(_)
            | Self::EvictionQueued
            | Self::NoCopy
            | Self::NotLookedUp => None,
        }
    }

    pub(crate) fn sighting(&self) -> Sighting {
        match self.rejected() {
            Some(Rejected::Nothing) => Sighting::Nothing,
            Some(Rejected::Entry { identity, .. }) => Sighting::Entry(identity),
            Some(Rejected::Everything) | None => Sighting::Unknown,
        }
    }

    fn of_bytes(bytes: &[u8], life_at_most: Option<Duration>) -> Self {
        Self::Seen(Rejected::Entry {
            identity: Identity::of(bytes),
            life_at_most,
        })
    }
}

/// An entry that suits its reader, with its remaining life if that was asked for.
pub(crate) type Parsed = Result<(Entry, Option<Duration>), Miss>;

#[inline]
pub(crate) fn parse(engine: &Engine, query: &Query, record: Option<Record>) -> Parsed {
    let key = &query.key;
    let Some(Record { bytes, life }) = record else {
        return Err(Miss::of_nothing(key));
    };
    engine.coldness.note_entry(key);
    let identity = Identity::of(&bytes);
    let entry = open(engine, key, bytes).ok_or(Miss::Seen(Rejected::Entry {
        identity,
        life_at_most: None,
    }))?;
    if let Err(unsuitable) = query.check(&entry) {
        unsuitable.report(&engine.report, key);
        return Err(match unsuitable {
            Unsuitable::Origin(_) => Miss::OtherOrigin(identity),
            Unsuitable::Other(_) => Miss::of(&entry),
        });
    }
    Ok((entry, life))
}

#[inline]
pub(super) fn check_birth(engine: &Engine, query: &Query, entry: &Entry) -> Result<(), Miss> {
    engine.end_of(entry).map_or(Ok(()), |reason| {
        tracing::debug!(key = %query.key, "miss: {reason}");
        Err(Miss::Evicted(Identity::of(entry.bytes())))
    })
}

/// An entry is fresh until only its stale window is left of its life. If the lookup was timed, `timing`
/// also has the least life of the entry's tags and parts, which nothing that is kept may outlast.
#[inline]
pub(crate) fn by_age(
    query: &Query,
    entry: Entry,
    life: Option<Duration>,
    timing: Option<(Sent, Duration)>,
) -> Verdict {
    let overdue = life
        .and_then(|life| entry.stale().checked_sub(life))
        .filter(|_| !entry.stale().is_zero());
    let fresh_until = timing.zip(life).and_then(|((sent, of_parts), life)| {
        sent.fresh_until(&entry, life.min(of_parts.saturating_add(entry.stale())))
    });
    let mut found = Found {
        fresh_until,
        ..Found::unstored(entry)
    };
    match overdue {
        None => {
            let stamp = timing
                .and_then(|(sent, _)| sent.stamp)
                .filter(|_| query.policy.keeps_copies());
            found.copy = stamp
                .zip(fresh_until)
                .map(|(stamp, until)| stamp.permit(until));
            Verdict::Fresh(found)
        }
        Some(overdue) if overdue < query.policy.stale && !found.entry.is_absence() => {
            Verdict::Stale(found)
        }
        Some(_) => {
            tracing::debug!(key = %query.key, "miss: the entry is past its `ttl`");
            Verdict::Missed(Miss::of_stale(&found.entry))
        }
    }
}
