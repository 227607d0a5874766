//! The entries, tag versions and locks of the embedded store.
//!
//! Entries expire by tokio's clock. Locks go by the real one, as their renewals do. A tag's version
//! lasts until it is evicted or its memory is needed, so that neither clock can take it from an entry.

use std::time::{Duration, Instant};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smol_str::{SmolStr, ToSmolStr};

use crate::inspection::LockInfo;
use crate::policy::Expiry;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::entry_clock;
use crate::store::owner::CLIENT_NAME;
use crate::store::{
    Acquired, Attempt, Claim, Commit, Committed, Ending, Extension, Holder, MAGIC, Mode, Name,
    Owner, Record, Rejected, Release, Token, Writer,
};
use crate::table::HashMap;

/// What an item costs besides its text and bytes: table slots, their slack, and allocations.
const OVERHEAD: usize = 320;

pub(super) struct Tables {
    items: Cache<Name, Item, BySize>,
    /// Kept outside `items`, so that memory pressure never removes a lock.
    locks: HashMap<SmolStr, Lock>,
    sweep_at: usize,
    lease: Duration,
    tokens: u64,
    /// The time of the operation that is under way.
    pub(super) now: Instant,
}

struct Item {
    bytes: Bytes,
    expires: entry_clock::Instant,
}

struct Lock {
    attempt: Attempt,
    owner: LockOwner,
    taken: Instant,
    expires: Instant,
    watched: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum LockOwner {
    Owner(Owner),
    Vacant,
    CoolingUntil(entry_clock::Instant),
}

#[derive(Clone)]
struct BySize;

impl Weighter<Name, Item> for BySize {
    fn weight(&self, name: &Name, item: &Item) -> u64 {
        (OVERHEAD + name.text().len() + item.bytes.len()) as u64
    }
}

impl Tables {
    pub(super) fn new(limit: usize, lease: Duration) -> Self {
        Self {
            items: Cache::with_weighter(limit as u64, BySize),
            locks: HashMap::default(),
            sweep_at: 0,
            lease,
            tokens: 0,
            now: clock::now(),
        }
    }

    pub(super) fn acquire(
        &mut self,
        claims: &[Claim],
        by: Owner,
        mode: Mode,
    ) -> impl Iterator<Item = Acquired> {
        let reasons = Vec::from_iter(
            claims
                .iter()
                .map(|claim| self.reason_not_to_take(claim, by, mode)),
        );
        let is_busy = |reason: &Option<Acquired>| matches!(reason, Some(Acquired::Busy(_)));
        let skip = mode == Mode::Peek || mode == Mode::AllOrNone && reasons.iter().any(is_busy);
        let reply = move |(claim, reason): (&Claim, _)| match reason {
            Some(reply) => reply,
            None if skip => Acquired::Free,
            None => {
                let inherited = self.lock(&claim.key).map(|lock| lock.attempt.clone());
                Acquired::Held(self.take(&claim.key, by, inherited))
            }
        };
        claims.iter().zip(reasons).map(reply)
    }

    pub(super) fn seize(&mut self, key: &SmolStr, by: Owner) -> Token {
        self.take(key, by, None).fence.token
    }

    pub(super) fn lock_info(&mut self, key: &str) -> Option<LockInfo> {
        let now = self.now;
        let lock = self.lock(key)?;
        let owner = match lock.owner {
            LockOwner::Owner(owner) => Some(owner.start_of_tokens().into()),
            LockOwner::Vacant | LockOwner::CoolingUntil(_) => None,
        };
        Some(LockInfo {
            age: now - lock.taken,
            life: lock.expires - now,
            failures: lock.attempt.failures,
            has_waiters: lock.watched,
            holder: owner.as_ref().map(|_| CLIENT_NAME.clone()),
            owner,
        })
    }

    /// Those that have a lock or an entry.
    pub(super) fn keys_that_start_with(&self, prefix: &str) -> Vec<SmolStr> {
        let now = entry_clock::now();
        let entries = self
            .items
            .iter()
            .filter(|(name, item)| matches!(name, Name::Entry(_)) && item.expires > now);
        let locks = self
            .locks
            .iter()
            .filter(|(_, lock)| lock.expires > clock::now());
        let all = locks
            .map(|(key, _)| key)
            .chain(entries.map(|(name, _)| name.text()));
        all.filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    pub(super) fn record(&self, name: &Name, now: entry_clock::Instant) -> Option<Record> {
        let item = self.items.get(name).filter(|item| item.expires > now)?;
        Some(Record {
            bytes: item.bytes.clone(),
            life: Some(item.expires - now),
        })
    }

    fn lock(&mut self, key: &str) -> Option<&mut Lock> {
        self.locks
            .get_mut(key)
            .filter(|lock| lock.expires > self.now)
    }

    fn new_token(&mut self) -> Token {
        self.tokens += 1;
        self.tokens.to_smolstr()
    }

    fn reason_not_to_take(&mut self, claim: &Claim, by: Owner, mode: Mode) -> Option<Acquired> {
        let now = self.now;
        let record = self.record(&Name::Entry(claim.key.clone()), entry_clock::now());
        if let Some(record) = record.filter(|record| !is_rejected(record, &claim.rejected)) {
            return Some(Acquired::Entry(record));
        }
        let lock = self.lock(&claim.key).filter(|lock| match lock.owner {
            LockOwner::Owner(owner) => owner != by,
            LockOwner::CoolingUntil(end) => mode == Mode::StaleReload && entry_clock::now() < end,
            LockOwner::Vacant => false,
        })?;
        lock.watched = true;
        Some(Acquired::Busy(Holder {
            attempt: lock.attempt.clone(),
            age: now - lock.taken,
            lease_left: lock.expires - now,
            entry: None,
        }))
    }

    fn take(&mut self, key: &SmolStr, by: Owner, inherited: Option<Attempt>) -> Attempt {
        self.sweep();
        let (fence, failures) = inherited.map_or_else(
            || (self.new_token().into(), 0),
            |before| (before.fence, before.failures),
        );
        let attempt = Attempt {
            fence,
            failures,
            hands_over: by.hands_over(),
        };
        let lock = Lock {
            attempt: attempt.clone(),
            owner: LockOwner::Owner(by),
            taken: self.now,
            expires: self.now + self.lease,
            watched: self.lock(key).is_some_and(|lock| lock.watched),
        };
        self.locks.insert(key.clone(), lock);
        attempt
    }

    /// Forgets expired locks each time that their number has doubled.
    fn sweep(&mut self) {
        if self.locks.len() >= self.sweep_at {
            self.locks.retain(|_, lock| lock.expires > self.now);
            self.sweep_at = (2 * self.locks.len()).max(64);
        }
    }

    pub(super) fn tag_version(&mut self, tag: &SmolStr) -> Token {
        let name = Name::Tag(tag.clone());
        if let Some(item) = self.items.get(&name) {
            return String::from_utf8_lossy(&item.bytes[MAGIC.len()..]).into();
        }
        let token = self.new_token();
        let bytes = [MAGIC, token.as_bytes()].concat().into();
        let expires = entry_clock::now() + FOREVER;
        self.items.insert(name, Item { bytes, expires });
        token
    }

    pub(super) fn extend(
        &mut self,
        Extension {
            name, token, life, ..
        }: &Extension,
    ) -> Option<()> {
        let until = self.now + *life;
        if let Name::Entry(key) = name {
            let lock = self
                .lock(key)
                .filter(|lock| lock.attempt.fence.token == *token)?;
            lock.expires = lock.expires.max(until);
        } else {
            self.record(name, entry_clock::now())
                .filter(|record| record.is_version(token))?;
        }
        Some(())
    }

    pub(super) fn commit(&mut self, commit: &Commit, writer: Writer) -> Committed {
        let name = Name::Entry(commit.key.clone());
        let fenced = self
            .lock(&commit.key)
            .is_some_and(|lock| lock.attempt.fence.token == commit.fence.token);
        if fenced || writer == Writer::Put {
            self.evict(&name);
        }
        if !fenced {
            return Committed::TokenLost;
        }
        let now = entry_clock::now();
        let life = commit
            .ends_by
            .map_or(commit.life, |end| commit.life.min(Expiry::At(end).life()));
        let item = Item {
            bytes: commit.bytes.clone(),
            expires: now + life,
        };
        self.items.insert(name, item);
        Committed::Stored
    }

    pub(super) fn release(&mut self, release: &Release) {
        let now = self.now;
        let owner = LockOwner::Owner(release.owner);
        let Some(lock) = self.lock(&release.key).filter(|lock| lock.owner == owner) else {
            return;
        };
        lock.attempt.failures += u64::from(release.ending.is_failure());
        match release.ending {
            Ending::CoolDown(since, pause) => {
                (lock.owner, lock.expires) = (LockOwner::CoolingUntil(since + pause), now + pause)
            }
            ending if lock.watched || ending == Ending::Stalled => lock.owner = LockOwner::Vacant,
            _ => _ = self.locks.remove(&release.key),
        }
    }

    pub(super) fn evict(&mut self, name: &Name) {
        self.items.remove(name);
        if let Name::Entry(key) = name {
            self.locks.remove(key);
        }
    }
}

fn is_rejected(record: &Record, rejected: &Rejected) -> bool {
    match rejected {
        Rejected::Nothing => false,
        Rejected::Entry {
            identity,
            life_at_most,
        } => {
            record.bytes.starts_with(identity.as_bytes())
                && life_at_most.is_none_or(|most| record.life <= Some(most))
        }
        Rejected::Everything => true,
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_commit_that_comes_late_does_not_outlast_its_deadline() {
        let key = SmolStr::from("row");
        let hour = Duration::from_secs(3600);
        let mut state = Tables::new(1 << 20, hour);
        let commit = Commit {
            fence: state.seize(&key, Owner::new(Writer::Put)).into(),
            key: key.clone(),
            bytes: Bytes::from_static(MAGIC),
            life: hour,
            ends_by: Some(clock::wall()),
        };
        assert!(state.commit(&commit, Writer::Put) == Committed::Stored);
        assert!(
            state
                .record(&Name::Entry(key), entry_clock::now())
                .is_none()
        );
    }
}
