//! What several checks do.

use std::time::Duration;

use bytes::Bytes;
use smol_str::{SmolStr, format_smolstr};
use uuid::Uuid;

use super::{CheckResult, Doctor};
use crate::error::Error;
use crate::store::{
    Acquired, Awaited, Claim, Commit, Committed, ExpectedSize, Fence, Life, MAGIC, Mark, Mode,
    Name, Owner, Record, Rejected, Replies, Store, Writer,
};

/// The life of the test keys, which a failed check may leave behind.
pub(super) const LIFE: Duration = Duration::from_secs(60);

pub(super) const OTHER_SERVER: &str =
    "use Redis 6.2 or later, or a server that runs each script atomically";

impl Doctor<'_> {
    pub(super) fn store(&self) -> &dyn Store {
        &*self.engine.store
    }

    pub(super) async fn try_locks(&self, keys: &[SmolStr], owner: Owner) -> Replies<Acquired> {
        let claim = |key: &SmolStr| Claim {
            key: key.clone(),
            rejected: Rejected::Everything,
            awaited: Awaited::default(),
        };
        self.store()
            .acquire(
                &Vec::from_iter(keys.iter().map(claim)),
                owner,
                Mode::Each,
                ExpectedSize::SMALL,
            )
            .await
    }

    pub(super) async fn lock(&self, keys: &[SmolStr], owner: Owner) -> CheckResult<Vec<Fence>> {
        let fence = |reply| match reply {
            Acquired::Held(attempt) => Ok(attempt.fence),
            _ => Err(Error::refused("the lock of a new key was refused").with_advice(OTHER_SERVER)),
        };
        all(self.try_locks(keys, owner).await)?
            .into_iter()
            .map(fence)
            .collect()
    }

    pub(super) async fn commit(
        &self,
        keys: &[SmolStr],
        fences: Vec<Fence>,
        life: Duration,
    ) -> CheckResult<Vec<Committed>> {
        let commit = |(key, fence)| commit_of(key, fence, life);
        all(self
            .store()
            .commit(
                &Vec::from_iter(keys.iter().zip(fences).map(commit)),
                Writer::Load,
            )
            .await)
    }

    pub(super) async fn store_new(
        &self,
        count: usize,
        life: Duration,
    ) -> CheckResult<Vec<SmolStr>> {
        let keys = new_keys(count);
        let fences = self.lock(&keys, Owner::new(Writer::Load)).await?;
        self.commit(&keys, fences, life).await?;
        Ok(keys)
    }

    pub(super) async fn look_up(
        &self,
        keys: &[SmolStr],
        life: Life,
    ) -> CheckResult<Vec<Option<Record>>> {
        all(self
            .store()
            .lookup(&entries(keys), life, ExpectedSize::SMALL)
            .await)
    }

    pub(super) async fn evict(&self, keys: &[SmolStr]) -> CheckResult {
        all(self
            .store()
            .evict(&marks(&entries(keys), Duration::ZERO))
            .await)
        .map(drop)
    }
}

pub(super) fn commit_of(key: &SmolStr, fence: Fence, life: Duration) -> Commit {
    Commit {
        key: key.clone(),
        fence,
        bytes: Bytes::from_static(MAGIC),
        life,
        ends_by: None,
    }
}

pub(super) fn new_keys(count: usize) -> Vec<SmolStr> {
    (0..count)
        .map(|_| format_smolstr!("diagnose:{}", Uuid::new_v4().simple()))
        .collect()
}

pub(super) fn entries(keys: &[SmolStr]) -> Vec<Name> {
    keys.iter().cloned().map(Name::Entry).collect()
}

pub(super) fn marks(names: &[Name], life: Duration) -> Vec<Mark> {
    let mark = |name: &Name| Mark::new(name.clone(), Owner::new(Writer::Put), life);
    names.iter().map(mark).collect()
}

pub(super) fn all<T>(replies: Replies<T>) -> CheckResult<Vec<T>> {
    replies.into_iter().collect()
}

pub(super) fn expect(holds: bool, trouble: &str, fix: &str) -> CheckResult {
    holds
        .then_some(())
        .ok_or_else(|| Error::refused(trouble).with_advice(fix))
}
