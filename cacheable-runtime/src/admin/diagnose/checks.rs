//! Each thing that the protocol needs of a store, tried on new keys.

use std::slice;
use std::time::Duration;

use super::steps::{LIFE, OTHER_SERVER, all, commit_of, entries, expect, marks, new_keys};
use super::{CheckResult, Doctor};
use crate::engine::{Sighting, Subscription};
use crate::error::Error;
use crate::policy::Policy;
use crate::runtime::clock::{self, sleep};
use crate::store::{
    Acquired, Commit, Committed, Condition, Ending, ExpectedSize, Extension, Life, Name, Owner,
    Release, Stored, WantedWitness, Writer,
};

/// Enough to have some on every shard.
pub(super) const MANY: usize = 64;

const BRIEF: Duration = Duration::from_millis(50);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) const OWN_WRITES: &str =
    "connect to the master, not to an address that reads from replicas";
pub(super) const ALL_SHARDS: &str =
    "have the proxy route a script by its first key, and hash only the part of a key in braces";
const NO_CHANNEL: &str = "without `PING`, `SUBSCRIBE` and `PUBLISH` in scripts, waiters poll and `local` keeps nothing; allow them \
                          and the cache's channel, or leave `local` off";

impl Doctor<'_> {
    pub(super) async fn check_scripts(&self) -> CheckResult {
        let advice = "the library needs Lua scripts, through `EVAL` and `EVALSHA`";
        let outcome = self.store().try_script().await;
        outcome.map_err(|error| error.with_advice(advice))
    }

    pub(super) async fn check_lock(&self) -> CheckResult {
        let keys = new_keys(1);
        let owner = Owner::new(Writer::Load);
        let fence = self.lock(&keys, owner).await?.remove(0);
        let second = all(self.try_locks(&keys, Owner::new(Writer::Load)).await)?;
        let renewal = Extension {
            name: Name::Entry(keys[0].clone()),
            token: fence.token.clone(),
            life: self.engine.limits.lease,
            condition: Condition::Always,
        };
        let renewed = all(self.store().extend(&[renewal]).await)?;
        let release = Release {
            key: keys[0].clone(),
            owner,
            fence: Some(fence),
            ending: Ending::Withdrawn,
        };
        all(self.store().release(&[release]).await)?;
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

    pub(super) async fn check_fence(&self) -> CheckResult {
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

    pub(super) async fn check_round_trip(&self, count: usize, fix: &str) -> CheckResult {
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

    pub(super) async fn check_tag_versions(&self) -> CheckResult {
        let tags = new_keys(2);
        let names = Vec::from_iter(tags.iter().cloned().map(Name::Tag));
        all(self
            .store()
            .tag_versions(&tags, Owner::new(Writer::Load))
            .await)?;
        let found = all(self
            .store()
            .lookup(&names, Life::Exact, ExpectedSize::SMALL)
            .await)?;
        all(self.store().mark(&marks(&names, BRIEF)).await)?;
        all(self.store().evict(&marks(&names, BRIEF)).await)?;
        expect(
            found.iter().all(Option::is_some),
            "a tag's new version was not found",
            ALL_SHARDS,
        )
    }

    pub(super) async fn check_put(&self) -> CheckResult {
        let store = self.store();
        let keys = new_keys(1);
        let seized = all(store.seize(&keys, Owner::new(Writer::Put)).await)?;
        let commits = seized
            .into_iter()
            .flatten()
            .map(|seized| commit_of(&keys[0], seized.token.into(), LIFE));
        all(store.commit(&Vec::from_iter(commits), Writer::Put).await)?;
        let (stored, _) = store.inspect(&keys[0]).await?;
        self.evict(&keys).await?;
        expect(
            matches!(stored, Stored::Ours(_)),
            "a put stored nothing",
            OTHER_SERVER,
        )
    }

    /// As for a nested value, and for a tag that comes from a result.
    pub(super) async fn check_parts(&self) -> CheckResult {
        let store = self.store();
        let key = new_keys(1).remove(0);
        let names = [Name::Entry(key.clone()), Name::Tag(key)];
        let wanted = names.clone().map(|name| WantedWitness { name, life: LIFE });
        all(store.witnesses(&wanted, Owner::new(Writer::Load)).await)?;
        let heads = all(store.heads(&names, Life::Exact).await)?;
        all(store.evict(&marks(&names, Duration::ZERO)).await)?;
        expect(
            heads.iter().all(Option::is_some),
            "a value's parts were not found",
            ALL_SHARDS,
        )
    }

    pub(super) async fn check_expiry(&self) -> CheckResult {
        let keys = new_keys(1);
        let fence = self.lock(&keys, Owner::new(Writer::Load)).await?.remove(0);
        let commit = Commit {
            ends_by: Some(clock::wall() + LIFE),
            ..commit_of(&keys[0], fence, BRIEF)
        };
        all(self
            .store()
            .commit(slice::from_ref(&commit), Writer::Load)
            .await)?;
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

    pub(super) async fn check_marks(&self) -> CheckResult {
        let lease = self.engine.limits.lease;
        let keys = self.store_new(1, lease + LIFE).await?;
        let names = entries(&keys);
        all(self.store().mark(&marks(&names, BRIEF)).await)?;
        all(self.store().marked_for(&names).await)?;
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

    pub(super) async fn check_clear(&self) -> CheckResult {
        expect(
            self.store().last_clear().await?.is_some(),
            "a clear of the namespace would not reach this user's processes",
            "let it use the namespace's keys that end in `}:tag`",
        )?;
        // No number is lower, so this clears nothing.
        self.store().clear(0).await
    }

    pub(super) fn check_restarts(&self) -> CheckResult {
        expect(
            self.engine.limits.keep_across_restarts || self.store().lineage().shows_restarts(),
            "`INFO` does not say when the server started, so a restart from a snapshot would bring evicted entries back",
            "allow `+info`, or run Redis with `save \"\"` and `appendonly no`, or run `cacheable evict --all` after each restart",
        )
    }

    /// The eviction goes straight to the store, so only its message can tell this process of it.
    pub(super) async fn check_channel(&self) -> CheckResult {
        if !self.store().is_shared() {
            return Ok(());
        }
        let _interest = self.engine.notifications.add_interest();
        self.engine.listen();
        self.engine.notifications.first_attempt().await;
        if self.engine.notifications.subscription() == Subscription::Down {
            let failure = self.engine.notifications.failure.lock().clone();
            let broken = || Error::unavailable("the subscription has just broken");
            return Err(failure.unwrap_or_else(broken).with_advice(NO_CHANNEL));
        }
        let keys = new_keys(1);
        let waiter =
            self.engine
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
}
