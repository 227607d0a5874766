//! What [`Cache::inspect`](crate::Cache::inspect) reports.

use std::fmt;
use std::time::Duration;

use crate::key::Key;
use crate::policy::Codec;

/// What the store has under one key, from [`Cache::inspect`](crate::Cache::inspect).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether there is an entry that a call could use.
    pub state: EntryState,
    /// The stored bytes, if they are this library's.
    pub size: Option<usize>,
    /// The time until they expire. `None` also if somebody has removed their expiry.
    pub life: Option<Duration>,
    /// The entry, if its header can be read.
    pub entry: Option<EntryInfo>,
    /// The lock, if there is one.
    pub lock: Option<LockInfo>,
}

/// How an entry stands. It prints as a sentence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EntryState {
    /// There is nothing under the key.
    #[default]
    Absent,
    /// A reader of its type and `version` hits.
    Fresh,
    /// It is past its `ttl`, and within its `stale`.
    Stale,
    /// One of its tags or parts is no longer valid, or it is from before a clear or a restart of Redis.
    Outdated,
    /// This library did not write the key.
    Foreign,
    /// Its bytes are not those that were written for this key.
    Damaged,
    /// This build lacks its format, codec or compression.
    UnknownFormat,
    /// This cache lacks its encryption key.
    OtherKey,
    /// It is in plaintext, and this cache encrypts.
    NotEncrypted,
    /// It would unpack to more than `max_value_size`.
    TooLarge,
}

/// What an entry holds. Its `Debug` text leaves the value out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryInfo {
    /// `None` for a cached absence.
    pub codec: Option<Codec>,
    /// Its writer's `version`.
    pub version: u32,
    /// The last part of its life, in which it is not fresh.
    pub stale: Duration,
    /// Whether its value is stored compressed.
    pub is_compressed: bool,
    /// Whether its value is stored encrypted.
    pub is_encrypted: bool,
    /// Its own tags.
    pub tags: Vec<Dependency>,
    /// The entries that it was built from, and their tags, if there are any.
    pub parts: Option<Vec<Dependency>>,
    pub(crate) payload: Payload,
}

#[derive(Clone)]
pub(crate) struct Payload(pub(crate) Option<Vec<u8>>);

/// A tag or another entry, without which an entry is a miss.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dependency {
    /// Its name.
    pub key: Key,
    /// Whether it is a tag.
    pub is_tag: bool,
    /// Whether it is still as the entry records it.
    pub is_valid: bool,
}

/// The lock of a key that is being loaded or put, or whose load has just failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockInfo {
    /// The time since it was last taken.
    pub age: Duration,
    /// The time until it expires, unless it is renewed.
    pub life: Duration,
    /// How many holders in a row have given no value.
    pub failures: u64,
    /// Whether a caller has had to wait for it.
    pub has_waiters: bool,
    /// The holder's 32 hex digits, or `None` if the lock is vacant. The first 8 end its process's client name.
    pub owner: Option<String>,
    /// That name, `cacheable:<host>:<process id>:<8 digits>`, if the process is connected and this user may run `CLIENT LIST`.
    pub holder: Option<String>,
}

impl EntryInfo {
    /// The value as its codec wrote it, unless it cannot be unpacked.
    #[must_use]
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.0.as_deref()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl fmt::Display for EntryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Absent => "absent: there is no entry, so the next call loads",
            Self::Fresh => "fresh",
            Self::Stale => "stale: past its ttl, and served only while it is refreshed",
            Self::Outdated => "outdated: a tag or a part is no longer valid, or a clear or a restart has ended it, so the next call loads",
            Self::Foreign => "foreign: this library did not write the key and leaves it alone, so calls run uncached",
            Self::Damaged => "damaged: altered or copied from another key, so the next call replaces it",
            Self::UnknownFormat => "of a format, codec or compression that this build lacks",
            Self::OtherKey => "encrypted with another key than any that was given",
            Self::NotEncrypted => "not encrypted, so it is a miss for a cache that has encryption keys",
            Self::TooLarge => "too large: it would unpack to more than max_value_size",
        })
    }
}
