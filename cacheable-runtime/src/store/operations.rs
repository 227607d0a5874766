//! What the engine asks of a store. Each operation is atomic for each of its items.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use smol_str::SmolStr;

use super::listener::Listener;
use super::mark::{Mark, Seized};
use super::name::Name;
use super::owner::{Owner, Writer};
use super::witness::{WantedWitness, Witness};
pub(crate) use crate::client::lineage::{Lineage, Restart};
pub(crate) use crate::client::lookup::{CHUNK, Life, Record};
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::list::PerKey;
use crate::runtime::entry_clock;

/// Starts everything that this library stores. 0xC1 starts no UTF-8 text and no MessagePack.
pub(crate) const MAGIC: &[u8; 4] = b"\xC1CBL";

/// How many leading bytes tell two entries apart: the magic, the format and the checksum.
pub(crate) const IDENTITY_LEN: usize = 13;

/// A command or reply of this many bytes could hold others up on a narrow link.
pub(crate) const LARGE: usize = 64 << 10;

/// The most locks and tags that a process renews within a third of a lease, for Redis to have time left.
const RENEWED_PER_PERIOD: usize = 10_000;

/// The longest life of a lock, however many there are.
pub(crate) const MOST_LEASES: u32 = 100;

/// How many leases each of so many locks must last, so that renewing them all can keep up.
pub(crate) fn leases_for(locks: usize) -> u32 {
    locks
        .div_ceil(RENEWED_PER_PERIOD)
        .clamp(1, MOST_LEASES as usize) as u32
}

/// One answer for each item, in order. On a cluster, some can fail while others do not.
pub(crate) type Replies<T> = PerKey<Result<T, Error>>;
pub(crate) type Pending<'a, T> = BoxFuture<'a, Replies<T>>;

pub(crate) trait Store: Send + Sync {
    /// Reads entries and tag versions.
    fn lookup<'a>(
        &'a self,
        names: &'a [Name],
        life: Life,
        size: ExpectedSize,
    ) -> Pending<'a, Option<Record>>;

    /// Reads tag versions, and of each entry only its [`Identity`].
    fn heads<'a>(&'a self, names: &'a [Name], life: Life) -> Pending<'a, Option<Record>>;

    /// For each key, the first of these that applies: returns an awaited load's handover, returns the
    /// entry unless it is the rejected one, takes the lock, or marks the lock as watched.
    fn acquire<'a>(
        &'a self,
        claims: &'a [Claim],
        by: Owner,
        mode: Mode,
        size: ExpectedSize,
    ) -> Pending<'a, Acquired>;

    /// Takes each lock under a new token, whoever holds it. `None` is a foreign key.
    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Seized>>;

    /// Reads or creates tag versions, which then live at least a lease unless they are marked. `None` is a foreign key.
    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>>;

    /// Reads or creates a witness for each name. `None` is a foreign key.
    fn witnesses<'a>(
        &'a self,
        wanted: &'a [WantedWitness],
        by: Owner,
    ) -> Pending<'a, Option<Witness>>;

    /// Lengthens the life of locks and tag versions. Returns that life, or less for a version that is marked.
    /// `None` means that the token is gone.
    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, Option<Duration>>;

    /// Stores each entry and deletes its lock, if the lock still holds the token. Stored or not, a
    /// load's entry is also handed over, if waiters have asked for that. A lock that has met a mark cuts its entry short.
    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed>;

    /// Gives up locks without a value, if their owner still has them.
    fn release<'a>(&'a self, releases: &'a [Release]) -> Pending<'a, ()>;

    /// Sets each writer's mark, and cuts the entry or the tag's version to one lease.
    fn mark<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, ()>;

    /// How long each name stays marked, if it is.
    fn marked_for<'a>(&'a self, names: &'a [Name]) -> Pending<'a, Option<Duration>>;

    /// Deletes entries with their locks, and tag versions, which leave a trace. Each writer's mark then lasts as long as is given
    /// here, which may be no time. `false` is a foreign key.
    fn evict<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, bool>;

    /// The number of the last clear, or 0. `None` if this user may not read it.
    fn last_clear(&self) -> BoxFuture<'_, Result<Option<u64>, Error>>;

    /// The highest number that any process may have read, also of a clear that has failed halfway.
    fn highest_clear(&self) -> BoxFuture<'_, Result<u64, Error>>;

    /// Raises the number of the last clear to this one, and tells every process.
    fn clear(&self, number: u64) -> BoxFuture<'_, Result<(), Error>>;

    /// Reads an entry and its lock, and changes nothing.
    fn inspect<'a>(
        &'a self,
        key: &'a SmolStr,
    ) -> BoxFuture<'a, Result<(Stored, Option<LockInfo>), Error>>;

    /// Finds the keys with this prefix that have a lock or an entry of ours. One that has either
    /// throughout is found, also if its load ends meanwhile.
    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<ScanStep, Error>>;

    /// Asks the store itself, even while it is thought to be down.
    fn ping(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Runs an operation that changes nothing, and fails where none ever could succeed.
    fn try_script(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Whether other processes use it too, and so need to be told of changes. If not, an operation cannot
    /// fail, and is done when it is called.
    fn is_shared(&self) -> bool;

    /// Whether every operation would fail without being sent.
    fn is_down(&self) -> bool;

    /// What is known of the servers' restarts and replacements.
    fn lineage(&self) -> &Lineage;

    /// Connects again where a connection was lost, so that [`Self::lineage`] is up to date. Returns whether all are up.
    fn follow_servers(&self) -> BoxFuture<'_, bool>;

    /// Reports what all processes do, whenever the listener is interested. Called at most once.
    fn subscribe(&self, listener: Arc<dyn Listener>);
}

/// What is known of an entry's size before it is read.
#[derive(Clone, Copy)]
pub(crate) struct ExpectedSize {
    pub(crate) bytes: usize,
    /// Whether it may be [`LARGE`], even if most of its kind are not.
    pub(crate) may_be_large: bool,
}

impl ExpectedSize {
    /// For a command that returns no entry.
    pub(crate) const NONE: Self = Self {
        bytes: 0,
        may_be_large: false,
    };
    pub(crate) const SMALL: Self = Self {
        bytes: 256,
        may_be_large: false,
    };
}

impl Record {
    pub(crate) fn is_version(&self, version: &str) -> bool {
        self.bytes.strip_prefix(MAGIC) == Some(version.as_bytes())
    }

    /// If it is a tag's.
    pub(crate) fn version(&self) -> Option<&str> {
        str::from_utf8(self.bytes.strip_prefix(MAGIC)?).ok()
    }
}

pub(crate) enum Stored {
    Nothing,
    Foreign,
    Ours(Record),
}

pub(crate) struct ScanStep {
    pub(crate) keys: Vec<SmolStr>,
    /// From 0 to 1.
    pub(crate) progress: f64,
}

/// Names a lock's holder or a tag's version. The store makes it, and never makes the same one twice.
pub(crate) type Token = SmolStr;

pub(crate) struct Claim {
    pub(crate) key: SmolStr,
    pub(crate) rejected: Rejected,
    pub(crate) awaited: Awaited,
}

/// The loads whose handovers this process can use.
#[derive(Default)]
pub(crate) struct Awaited {
    /// Those under these tokens.
    pub(crate) tokens: Vec<Token>,
    /// And those that began in a later generation than this.
    pub(crate) after: Option<Generation>,
    /// The first token that it waited for. If the lock now holds another, a load has ended without
    /// answering it, so the store makes a handover key for the next ones.
    pub(crate) first: Option<Token>,
}

/// How many handovers a key has had. It puts loads and looks in order without a clock.
#[derive(Clone)]
pub(crate) struct Generation {
    /// Names the handover key, whose count starts anew once it has expired.
    pub(crate) series: SmolStr,
    pub(crate) count: u64,
}

impl Generation {
    pub(crate) fn is_before(&self, other: &Self) -> bool {
        self.series == other.series && self.count < other.count
    }
}

/// What a load left for its waiters.
pub(crate) struct Handover {
    pub(crate) token: Token,
    pub(crate) began: Generation,
    /// `None` if it failed.
    pub(crate) entry: Option<Bytes>,
    /// The remaining life of that entry, if it was stored too.
    pub(crate) life: Option<Duration>,
}

/// The entry that a caller has seen and cannot use.
#[derive(Clone, Copy)]
pub(crate) enum Rejected {
    Nothing,
    /// With `life_at_most`, the same bytes with a longer life are a refresh, and so a new entry.
    Entry {
        identity: Identity,
        life_at_most: Option<Duration>,
    },
    Everything,
}

/// The first bytes of an entry, which tell it from any other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    bytes: [u8; IDENTITY_LEN],
    /// Less than all of them only for a damaged entry.
    len: u8,
}

impl Identity {
    #[inline]
    pub(crate) fn of(entry: &[u8]) -> Self {
        if let Some(&bytes) = entry.first_chunk() {
            return Self {
                bytes,
                len: IDENTITY_LEN as u8,
            };
        }
        let mut bytes = [0; IDENTITY_LEN];
        bytes[..entry.len()].copy_from_slice(entry);
        Self {
            bytes,
            len: entry.len() as u8,
        }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Takes every lock that is free.
    Each,
    /// Takes no lock if another of the same command is busy, and answers [`Acquired::Free`] instead.
    AllOrNone,
    /// Takes no lock at all, and answers [`Acquired::Free`] instead.
    Peek,
    /// Respects the cool-down after a failed refresh.
    StaleReload,
}

pub(crate) enum Acquired {
    Entry(Record),
    Handover(Handover),
    Held(Attempt),
    Busy(Holder),
    /// Nobody holds the lock, but the [`Mode`] did not allow taking it.
    Free,
    Foreign,
}

/// One round at a lock. A failed holder's successor inherits the token, with one more failure.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub(crate) fence: Fence,
    pub(crate) failures: u64,
    /// Whether its holder hands its value over if it is voided.
    pub(crate) hands_over: bool,
}

/// What a load must have seen before its body, to store or hand over its value afterwards.
#[derive(Clone)]
pub(crate) struct Fence {
    pub(crate) token: Token,
    /// `None` while nobody has asked for handovers.
    pub(crate) generation: Option<Generation>,
    /// How often the store might have moved to another server, when this was asked for.
    pub(crate) moves: u32,
}

impl From<Token> for Fence {
    fn from(token: Token) -> Self {
        Self {
            token,
            generation: None,
            moves: 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) attempt: Attempt,
    /// By the store's clock, which can jump.
    pub(crate) age: Duration,
    pub(crate) lease_left: Duration,
    /// The rejected entry, if that is still there and the store has handovers.
    pub(crate) entry: Option<Identity>,
}

pub(crate) struct Extension {
    /// An entry stands for its lock.
    pub(crate) name: Name,
    /// The token that the key must hold, or how it starts.
    pub(crate) token: Token,
    pub(crate) life: Duration,
    pub(crate) condition: Condition,
}

/// When a lock that holds the token gets its new life. The reply tells only whether it holds the token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Condition {
    Always,
    /// For the holder, whose renewal may arrive after its refresh has failed.
    UnlessCooling,
    /// For a holder that has stalled. Its successor may die, and must not be kept alive.
    IfVacant,
}

pub(crate) struct Commit {
    pub(crate) key: SmolStr,
    pub(crate) fence: Fence,
    pub(crate) bytes: Bytes,
    pub(crate) life: Duration,
    /// The latest end of that life. It makes up for a commit's time on its way.
    pub(crate) ends_by: Option<SystemTime>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Committed {
    Stored {
        /// The life that a mark has left it, all of which is fresh.
        cut_to: Option<Duration>,
    },
    TokenLost,
    Foreign,
}

#[derive(Clone)]
pub(crate) struct Release {
    pub(crate) key: SmolStr,
    pub(crate) owner: Owner,
    /// `None` if the reply to the try at the lock never came.
    pub(crate) fence: Option<Fence>,
    pub(crate) ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The body never ran.
    Withdrawn,
    /// The holder is not being polled. The token stays, so that it can still commit if it resumes.
    Stalled,
    Failed,
    /// A refresh failed at this time, and the next must wait this long.
    CoolDown(entry_clock::Instant, Duration),
}

impl Ending {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::CoolDown(..))
    }
}
