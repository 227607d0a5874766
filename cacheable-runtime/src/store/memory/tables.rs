//! The entries, tag versions and locks of the embedded store.
//!
//! Entries expire by tokio's clock. Locks go by the real one, as their renewals do. A tag's version
//! lasts until it is evicted or marked, or its memory is needed, so that neither clock can take it from an entry.

use std::time::{Duration, Instant};

use quick_cache::unsync::Cache;
use smol_str::{SmolStr, format_smolstr};

use super::held::{BySize, Item, Lock, LockOwner, is_rejected};
use super::marks::{Marker, Marks};
use super::traces::Traces;
use crate::inspection::LockInfo;
use crate::policy::Expiry;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::entry_clock;
use crate::store::owner::CLIENT_NAME;
use crate::store::witness::STAND_IN;
use crate::store::{
    Acquired, Attempt, Claim, Commit, Committed, Ending, Extension, Holder, IDENTITY_LEN, MAGIC,
    Mark, Mode, Name, Owner, Record, Release, Seized, Token, WantedWitness, Witness, Writer,
    life_under_mark,
};
use crate::table::HashMap;

pub(super) struct Tables {
    items: Cache<Name, Item, BySize>,
    /// Kept outside `items`, so that memory pressure never removes a lock.
    locks: HashMap<SmolStr, Lock>,
    pub(super) marks: Marks,
    traces: Traces,
    sweep_at: usize,
    lease: Duration,
    tokens: u64,
    /// The time of the operation that is under way.
    pub(super) now: Instant,
}

impl Tables {
    pub(super) fn new(limit: usize, lease: Duration) -> Self {
        Self {
            items: Cache::with_weighter(limit as u64, BySize),
            locks: HashMap::default(),
            marks: Marks::default(),
            traces: Traces::default(),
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
            None => Acquired::Held(self.inherit_or_take(&claim.key, by)),
        };
        claims.iter().zip(reasons).map(reply)
    }

    pub(super) fn seize(&mut self, key: &SmolStr, by: Owner) -> Seized {
        let token = self.take(key, by).fence.token;
        let name = Name::Entry(key.clone());
        let has_other_marks = self
            .marks
            .of(&name)
            .any(|(marker, _)| marker != Marker::Running(by));
        Seized {
            token,
            has_other_marks,
        }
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
        format_smolstr!("{:013x}", self.tokens)
    }

    fn reason_not_to_take(&mut self, claim: &Claim, by: Owner, mode: Mode) -> Option<Acquired> {
        let Self { now, lease, .. } = *self;
        let record = self.record(&Name::Entry(claim.key.clone()), entry_clock::now());
        if let Some(record) = record.filter(|record| !is_rejected(record, &claim.rejected)) {
            return Some(Acquired::Entry(record));
        }
        let lock = self.lock(&claim.key).filter(|lock| match lock.owner {
            LockOwner::Owner(owner) => owner != by && !lock.is_of_slow_put(lease),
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

    /// A vacant lock's token is inherited, so that a fast failure does not void a slower success.
    fn inherit_or_take(&mut self, key: &SmolStr, by: Owner) -> Attempt {
        let Self { now, lease, .. } = *self;
        let Some(lock) = self.lock(key) else {
            return self.take(key, by);
        };
        lock.attempt.hands_over = by.hands_over();
        lock.owner = LockOwner::Owner(by);
        lock.taken = now;
        lock.expires = now + lease;
        lock.attempt.clone()
    }

    fn take(&mut self, key: &SmolStr, by: Owner) -> Attempt {
        self.sweep();
        let attempt = Attempt {
            fence: self.new_token().into(),
            failures: 0,
            hands_over: by.hands_over(),
        };
        let name = Name::Entry(key.clone());
        let is_other = |(marker, _)| marker != Marker::Running(by) && marker != Marker::Stored;
        let lock = Lock {
            attempt: attempt.clone(),
            owner: LockOwner::Owner(by),
            taken: self.now,
            expires: self.now + self.lease,
            watched: self.lock(key).is_some_and(|lock| lock.watched),
            first_owner: by,
            made: entry_clock::now(),
            marked_until: self.marks.until(&name),
            has_met_other_writer: self.marks.of(&name).any(is_other),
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
        let version = self.read_or_create(&Name::Tag(tag.clone()));
        String::from_utf8_lossy(&version.bytes[MAGIC.len()..]).into()
    }

    pub(super) fn witness(&mut self, WantedWitness { name, .. }: &WantedWitness) -> Witness {
        let Item {
            mut bytes,
            expires,
            made,
        } = self.read_or_create(name);
        if let Name::Entry(_) = name {
            bytes.truncate(IDENTITY_LEN);
        }
        let life = expires.min(self.latest_end(name)) - entry_clock::now();
        let [unevicted_for, unmarked_for] = self
            .traces
            .history(name.text())
            .map(|since| since.max(self.now - made));
        Witness {
            head: Record {
                bytes,
                life: Some(life),
            },
            unevicted_for,
            unmarked_for,
        }
    }

    /// What is created is a tag's version, or a stand-in for an entry.
    fn read_or_create(&mut self, name: &Name) -> Item {
        if let Some(item) = self
            .items
            .get(name)
            .filter(|item| item.expires > entry_clock::now())
        {
            return item.clone();
        }
        let token = self.new_token();
        let bytes = match name {
            Name::Tag(_) => [MAGIC, token.as_bytes()].concat(),
            Name::Entry(_) => [&MAGIC[..], &[STAND_IN], &self.tokens.to_be_bytes()].concat(),
        };
        let item = Item {
            bytes: bytes.into(),
            expires: self.latest_end(name),
            made: self.now,
        };
        self.items.insert(name.clone(), item.clone());
        item
    }

    /// Of what is created under this name now.
    fn latest_end(&self, name: &Name) -> entry_clock::Instant {
        let now = entry_clock::now();
        self.marks
            .until(name)
            .map_or(now + FOREVER, |ends| ends.min(now + self.lease))
    }

    pub(super) fn extend(
        &mut self,
        Extension {
            name, token, life, ..
        }: &Extension,
    ) -> Option<Duration> {
        let until = self.now + *life;
        let Name::Entry(key) = name else {
            let version = self.record(name, entry_clock::now())?;
            return version.life.filter(|_| version.is_version(token));
        };
        let lock = self
            .lock(key)
            .filter(|lock| lock.attempt.fence.token == *token)?;
        lock.expires = lock.expires.max(until);
        Some(*life)
    }

    pub(super) fn commit(&mut self, commit: &Commit, writer: Writer) -> Committed {
        let name = Name::Entry(commit.key.clone());
        let is_fenced = |lock: &mut Lock| lock.attempt.fence.token == commit.fence.token;
        if writer == Writer::Load && !self.lock(&commit.key).is_some_and(is_fenced) {
            return Committed::TokenLost;
        }
        self.items.remove(&name);
        let lock = self
            .locks
            .remove(&commit.key)
            .take_if(|lock| lock.expires > self.now && is_fenced(lock));
        let Some(lock) = lock else {
            return Committed::TokenLost;
        };
        let now = entry_clock::now();
        let life = commit
            .ends_by
            .map_or(commit.life, |end| commit.life.min(Expiry::At(end).life()));
        let mut item = Item {
            bytes: commit.bytes.clone(),
            expires: now + life,
            made: self.now,
        };
        let marked_until = lock
            .marked_until
            .filter(|_| writer != Writer::Put || lock.has_met_other_writer);
        let cut_to = marked_until
            .and_then(|ends| item.cut_short(life_under_mark(ends - now, self.lease), now));
        if writer == Writer::Put {
            self.marks.end(
                &Mark::new(name.clone(), lock.first_owner, self.lease),
                Marker::Stored,
            );
        }
        self.items.insert(name, item);
        Committed::Stored { cut_to }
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

    pub(super) fn mark(&mut self, mark: &Mark) {
        self.marks.set(mark);
        if let Some(mut item) = self.items.get_mut(&mark.name) {
            item.cut_short(self.lease, entry_clock::now());
        }
        if let Name::Entry(key) = &mark.name
            && let Some(lock) = self.lock(key)
        {
            lock.marked_until = lock.marked_until.max(Some(entry_clock::now() + mark.life));
            lock.has_met_other_writer |= lock.first_owner != mark.writer;
        }
    }

    pub(super) fn evict(&mut self, mark: &Mark) {
        self.marks.end(mark, Marker::Ended);
        self.items.remove(&mark.name);
        match &mark.name {
            Name::Entry(key) => _ = self.locks.remove(key),
            Name::Tag(tag) => self.traces.note_eviction(tag, mark.life),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_commit_that_comes_late_does_not_outlast_its_deadline() {
        let key = SmolStr::from("row");
        let hour = Duration::from_secs(3600);
        let mut state = Tables::new(1 << 20, hour);
        let commit = Commit {
            fence: state.seize(&key, Owner::new(Writer::Put)).token.into(),
            key: key.clone(),
            bytes: Bytes::from_static(MAGIC),
            life: hour,
            ends_by: Some(clock::wall()),
        };
        assert!(state.commit(&commit, Writer::Put) == Committed::Stored { cut_to: None });
        assert!(
            state
                .record(&Name::Entry(key), entry_clock::now())
                .is_none()
        );
    }
}
