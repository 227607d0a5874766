//! Tries each thing that the protocol needs of a store, on keys of its own.

use std::time::Duration;

use bytes::Bytes;
use smol_str::{SmolStr, format_smolstr};
use uuid::Uuid;

use super::diagnosis::{Check, Diagnosis};
use crate::engine::Engine;
use crate::engine::Sighting;
use crate::engine::Subscription;
use crate::error::{Cause, Error};
use crate::policy::Policy;
use crate::runtime::clock::{self, sleep};
use crate::store::{
    Acquired, Awaited, Claim, Commit, Committed, Condition, Ending, ExpectedSize, Extension, Fence,
    Life, MAGIC, Mark, Mode, Name, Owner, Record, Rejected, Release, Replies, Writer,
};

/// Enough to have some on every shard.
const MANY: usize = 64;

/// The life of the test keys, which a failed check may leave behind.
const LIFE: Duration = Duration::from_secs(60);

const BRIEF: Duration = Duration::from_millis(50);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

const OTHER_SERVER: &str = "use Redis 6.2 or later, or a server that runs each script atomically";
const OWN_WRITES: &str = "connect to the master, not to an address that reads from replicas";
const ALL_SHARDS: &str =
    "have the proxy route a script by its first key, and hash only the part of a key in braces";
const NO_CHANNEL: &str = "without `PING`, `SUBSCRIBE` and `PUBLISH` in scripts, waiters poll and `local` keeps nothing; allow them \
                          and the cache's channel, or leave `local` off";

/// The error says what was wrong, and the fix.
type CheckResult<T = ()> = Result<T, Error>;

/// Its checks use the store directly, and so see what a cached call would hide.
pub(crate) struct Doctor<'a>(pub(crate) &'a Engine);

impl Doctor<'_> {
    pub(crate) async fn diagnose(&self) -> Diagnosis {
        let mut checks = Vec::new();
        let mut forbidden = Vec::new();
        let mut note = |name, is_required, outcome: CheckResult| {
            let check = Check {
                name,
                is_required,
                problem: outcome.as_ref().err().map(explain),
            };
            if matches!(&outcome, Err(error) if error.cause() == Cause::Forbidden) {
                forbidden.push(check.clone());
            }
            checks.push(check);
            outcome.is_ok()
        };
        if note("connection", true, self.0.store.ping().await)
            && note("scripts", true, self.check_scripts().await)
            && note("lock", true, self.check_lock().await)
        {
            note("fence", true, self.check_fence().await);
            note(
                "reading its own write",
                true,
                self.check_round_trip(1, OWN_WRITES).await,
            );
            note(
                "keys in different slots",
                true,
                self.check_round_trip(MANY, ALL_SHARDS).await,
            );
            note("tags", true, self.check_tag_versions().await);
            note("expiry", true, self.check_expiry().await);
            note("marks", true, self.check_marks().await);
            note("clear", false, self.check_clear().await);
            note("restarts", false, self.check_restarts());
            note("publish and subscribe", false, self.check_channel().await);
        }
        if checks.len() > 1 || !forbidden.is_empty() {
            checks.push(permissions(&forbidden));
        }
        Diagnosis { checks }
    }

    async fn check_scripts(&self) -> CheckResult {
        let advice = "the library needs Lua scripts, through `EVAL` and `EVALSHA`";
        let outcome = self.0.store.try_script().await;
        outcome.map_err(|error| error.with_advice(advice))
    }

    async fn check_lock(&self) -> CheckResult {
        let keys = new_keys(1);
        let owner = Owner::new(Writer::Load);
        let fence = self.lock(&keys, owner).await?.remove(0);
        let second = all(self.try_locks(&keys, Owner::new(Writer::Load)).await)?;
        let renewal = Extension {
            name: Name::Entry(keys[0].clone()),
            token: fence.token.clone(),
            life: self.0.limits.lease,
            condition: Condition::Always,
        };
        let renewed = all(self.0.store.extend(&[renewal]).await)?;
        let release = Release {
            key: keys[0].clone(),
            owner,
            fence: Some(fence),
            ending: Ending::Withdrawn,
        };
        all(self.0.store.release(&[release]).await)?;
        self.evict(&keys).await?;
        expect(
            matches!(second[..], [Acquired::Busy(_)]),
            "a lock was given to two callers",
            OTHER_SERVER,
        )?;
        expect(
            matches!(renewed[..], [Some(_)]),
            "a lock was not found by its own name",
            ALL_SHARDS,
        )
    }

    async fn check_fence(&self) -> CheckResult {
        let keys = new_keys(1);
        let fences = self.lock(&keys, Owner::new(Writer::Load)).await?;
        self.evict(&keys).await?;
        let outcomes = self.commit(&keys, fences, LIFE).await?;
        expect(
            matches!(outcomes[..], [Committed::TokenLost]),
            "a value was stored after its eviction",
            OTHER_SERVER,
        )
    }

    async fn check_round_trip(&self, count: usize, fix: &str) -> CheckResult {
        let keys = self.store_new(count, LIFE).await?;
        let found = [
            self.look_up(&keys, Life::Unread).await?,
            self.look_up(&keys, Life::Exact).await?,
        ]
        .concat();
        self.evict(&keys).await?;
        let left = self.look_up(&keys, Life::Unread).await?;
        expect(
            found.iter().all(Option::is_some),
            "a value that was just stored was not found",
            fix,
        )?;
        expect(
            left.iter().all(Option::is_none),
            "a value that was just evicted was still read",
            fix,
        )
    }

    async fn check_tag_versions(&self) -> CheckResult {
        let tags = new_keys(2);
        let names = Vec::from_iter(tags.iter().cloned().map(Name::Tag));
        all(self
            .0
            .store
            .tag_versions(&tags, Owner::new(Writer::Load))
            .await)?;
        let found = all(self
            .0
            .store
            .lookup(&names, Life::Exact, ExpectedSize::SMALL)
            .await)?;
        all(self.0.store.evict(&marks(&names, Duration::ZERO)).await)?;
        expect(
            found.iter().all(Option::is_some),
            "a tag's new version was not found",
            ALL_SHARDS,
        )
    }

    async fn check_expiry(&self) -> CheckResult {
        let keys = self.store_new(1, BRIEF).await?;
        for _ in 0..CHECK_TIMEOUT.div_duration_f32(BRIEF) as u32 {
            sleep(BRIEF).await;
            if self.look_up(&keys, Life::Exact).await?[0].is_none() {
                return Ok(());
            }
        }
        self.evict(&keys).await?;
        expect(
            false,
            "a value outlasted its expiry by 2 s",
            "check that the server's clock runs, and is not being set back",
        )
    }

    async fn check_marks(&self) -> CheckResult {
        let lease = self.0.limits.lease;
        let keys = self.store_new(1, lease + LIFE).await?;
        all(self.0.store.mark(&marks(&entries(&keys), BRIEF)).await)?;
        let found = self.look_up(&keys, Life::Exact).await?;
        self.evict(&keys).await?;
        sleep(2 * BRIEF).await;
        expect(
            found
                .iter()
                .flatten()
                .all(|entry| entry.life <= Some(lease)),
            "a writer's mark did not cut an entry short",
            OTHER_SERVER,
        )
    }

    async fn check_clear(&self) -> CheckResult {
        expect(
            self.0.store.last_clear().await?.is_some(),
            "a clear of the namespace would not reach this user's processes",
            "let it use the namespace's keys that end in `}:tag`",
        )
    }

    fn check_restarts(&self) -> CheckResult {
        expect(
            self.0.limits.keep_across_restarts || self.0.store.lineage().shows_restarts(),
            "`INFO` does not say when the server started, so a restart from a snapshot would bring evicted entries back",
            "allow `+info`, or run Redis with `save \"\"` and `appendonly no`, or run `cacheable evict --all` after each restart",
        )
    }

    /// The eviction goes straight to the store, so only its message can tell this process of it.
    async fn check_channel(&self) -> CheckResult {
        if !self.0.store.is_shared() {
            return Ok(());
        }
        let _interest = self.0.notifications.add_interest();
        self.0.listen();
        self.0.notifications.first_attempt().await;
        if self.0.notifications.subscription() == Subscription::Down {
            let failure = self.0.notifications.failure.lock().clone();
            let broken = || Error::unavailable("the subscription has just broken");
            return Err(failure.unwrap_or_else(broken).with_advice(NO_CHANNEL));
        }
        let keys = new_keys(1);
        let waiter =
            self.0
                .notifications
                .flights
                .join(&keys[0], &Policy::ttl(LIFE), Sighting::Unknown);
        let message = waiter.changed_since(Some(waiter.look()));
        self.evict(&keys).await?;
        expect(
            clock::timeout(CHECK_TIMEOUT, message).await.is_some(),
            "the message of an eviction did not arrive",
            "leave `local` off here: its copies would not follow other processes' writes",
        )
    }

    async fn try_locks(&self, keys: &[SmolStr], owner: Owner) -> Replies<Acquired> {
        let claim = |key: &SmolStr| Claim {
            key: key.clone(),
            rejected: Rejected::Everything,
            awaited: Awaited::default(),
        };
        self.0
            .store
            .acquire(
                &Vec::from_iter(keys.iter().map(claim)),
                owner,
                Mode::Each,
                ExpectedSize::SMALL,
            )
            .await
    }

    async fn lock(&self, keys: &[SmolStr], owner: Owner) -> CheckResult<Vec<Fence>> {
        let fence = |reply| match reply {
            Acquired::Held(attempt) => Ok(attempt.fence),
            _ => Err(Error::refused("the lock of a new key was refused").with_advice(OTHER_SERVER)),
        };
        all(self.try_locks(keys, owner).await)?
            .into_iter()
            .map(fence)
            .collect()
    }

    async fn commit(
        &self,
        keys: &[SmolStr],
        fences: Vec<Fence>,
        life: Duration,
    ) -> CheckResult<Vec<Committed>> {
        let commit = |(key, fence): (&SmolStr, _)| Commit {
            key: key.clone(),
            fence,
            bytes: Bytes::from_static(MAGIC),
            life,
            ends_by: None,
        };
        all(self
            .0
            .store
            .commit(
                &Vec::from_iter(keys.iter().zip(fences).map(commit)),
                Writer::Load,
            )
            .await)
    }

    async fn store_new(&self, count: usize, life: Duration) -> CheckResult<Vec<SmolStr>> {
        let keys = new_keys(count);
        let fences = self.lock(&keys, Owner::new(Writer::Load)).await?;
        self.commit(&keys, fences, life).await?;
        Ok(keys)
    }

    async fn look_up(&self, keys: &[SmolStr], life: Life) -> CheckResult<Vec<Option<Record>>> {
        all(self
            .0
            .store
            .lookup(&entries(keys), life, ExpectedSize::SMALL)
            .await)
    }

    async fn evict(&self, keys: &[SmolStr]) -> CheckResult {
        all(self
            .0
            .store
            .evict(&marks(&entries(keys), Duration::ZERO))
            .await)
        .map(drop)
    }
}

fn explain(error: &Error) -> String {
    match error.cause() {
        Cause::Forbidden => format!("{error}; give the user the rights that the manual lists"),
        Cause::OutOfMemory => {
            format!("{error}; raise `maxmemory`, or set a `maxmemory-policy` that evicts")
        }
        Cause::TooManyClients | Cause::Other => error.to_string(),
    }
}

/// The other checks have used every command between them.
fn permissions(forbidden: &[Check]) -> Check {
    let names = Vec::from_iter(forbidden.iter().map(|check| check.name)).join(", ");
    Check {
        name: "ACL",
        is_required: forbidden.is_empty() || forbidden.iter().any(|check| check.is_required),
        problem: (!forbidden.is_empty()).then(|| {
            format!("the user lacks a right for: {names}; grant `~* &* +@all -@dangerous +info`, or the narrower rules in the manual")
        }),
    }
}

fn new_keys(count: usize) -> Vec<SmolStr> {
    (0..count)
        .map(|_| format_smolstr!("diagnose:{}", Uuid::new_v4().simple()))
        .collect()
}

fn entries(keys: &[SmolStr]) -> Vec<Name> {
    keys.iter().cloned().map(Name::Entry).collect()
}

fn marks(names: &[Name], life: Duration) -> Vec<Mark> {
    let mark = |name: &Name| Mark::new(name.clone(), Owner::new(Writer::Put), life);
    names.iter().map(mark).collect()
}

fn all<T>(replies: Replies<T>) -> CheckResult<Vec<T>> {
    replies.into_iter().collect()
}

fn expect(holds: bool, trouble: &str, fix: &str) -> CheckResult {
    holds
        .then_some(())
        .ok_or_else(|| Error::refused(trouble).with_advice(fix))
}
