//! The Redis store. This file maps each operation to its script.
//!
//! Below it, `dispatch` cuts lists into commands, `router` picks a server, `node` guards it with a
//! breaker, and `connection` writes to its socket.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
#[cfg(any(feature = "sentinel", feature = "cluster"))]
mod directory;
mod dispatch;
mod fault;
mod fold;
mod frames;
mod names;
mod node;
mod refusals;
mod router;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod socket;
mod subscription;
#[cfg(feature = "tls")]
mod tls;

use std::slice;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smol_str::SmolStr;

use super::url::RedisUrl;
use super::{
    Acquired, Claim, Commit, Committed, Ending, Extension, Listener, Mode, Name, Owner, Pending,
    Record, Rejected, Release, Replies, Store, Token, Writer,
};
use crate::background::Task;
use crate::error::Error;
use names::Names;
use refusals::Refusals;
use router::Router;
use script::{Invocation, Script};
use socket::Dialer;
use subscription::Subscription;

/// The longest list of evictions that a cluster is sent one by one.
const ORDERED_EVICTIONS: usize = 64;

pub(crate) struct RedisStore {
    router: Arc<Router>,
    names: Arc<Names>,
    sharded: bool,
    lease: Duration,
    refusals: Refusals,
    subscription: OnceLock<Task>,
}

impl RedisStore {
    pub(crate) fn new(
        url: RedisUrl,
        namespace: &str,
        timeout: Duration,
        lease: Duration,
    ) -> Result<Self, Error> {
        let names = Names::new(namespace, url.database);
        let dialer = Dialer {
            login: url.login,
            login_is_a_guess: false,
            database: url.database,
            timeout,
            // A write that changes nothing, and that a replica refuses.
            probe: redis::cmd("DEL").arg(names.probe().as_str()).take(),
            loss: "Redis is unavailable; calls run uncached and evictions are queued until it is back",
            #[cfg(feature = "tls")]
            tls: url.tls.as_ref().map(tls::connector).transpose()?,
        };
        Ok(Self {
            sharded: url.topology.is_sharded(),
            router: Arc::new(Router::new(url.topology, dialer)),
            names: Arc::new(names),
            lease,
            refusals: Refusals::default(),
            subscription: OnceLock::new(),
        })
    }

    fn call(&self, script: &'static Script) -> Invocation {
        Invocation::new(script, self.names.channel())
    }

    fn call_as(&self, script: &'static Script, owner: Owner) -> Invocation {
        let mut call = self.call(script);
        call.arg(owner.simple().to_string()).millis(self.lease);
        call
    }

    fn entry_and_lock<'c>(&self, call: &'c mut Invocation, key: &SmolStr) -> &'c mut Invocation {
        call.key(self.names.entry(key)).key(self.names.lock(key))
    }

    fn evict_once<'a>(&'a self, names: &'a [Name]) -> Pending<'a, bool> {
        let add = |call: &mut Invocation, name: &Name| match name {
            Name::Entry(key) => _ = self.entry_and_lock(call, key).arg(2),
            Name::Tag(tag) => _ = call.key(self.names.tag(tag)).arg(1),
        };
        self.eval(names, || self.call(&script::EVICT), add, script::flag)
    }

    async fn evict_in_turn(&self, names: &[Name]) -> Replies<bool> {
        let mut replies = Replies::new();
        for name in names {
            let reply = self.evict_once(slice::from_ref(name)).await;
            match (&reply[..], name) {
                ([Err(_)], Name::Entry(key)) => replies.extend(self.evict_apart(key).await),
                _ => replies.extend(reply),
            }
        }
        replies
    }

    /// A migrating slot refuses a command for two keys unless both are on one node. The lock goes
    /// first, or its holder could store an old value once the entry is gone.
    async fn evict_apart(&self, key: &SmolStr) -> Replies<bool> {
        let delete = |stored: SmolStr| {
            let add = move |call: &mut Invocation, _: &SmolStr| _ = call.key(stored.clone()).arg(1);
            let start = || self.call(&script::EVICT);
            self.eval(slice::from_ref(key), start, add, script::flag)
        };
        match delete(self.names.lock(key)).await {
            failed if failed.iter().any(Result::is_err) => failed,
            _ => delete(self.names.entry(key)).await,
        }
    }
}

impl Store for RedisStore {
    fn lookup<'a>(&'a self, names: &'a [Name], timed: bool) -> Pending<'a, Option<Record>> {
        self.read(names, timed)
    }

    fn acquire<'a>(&'a self, claims: &'a [Claim], by: Owner, mode: Mode) -> Pending<'a, Acquired> {
        let start = || {
            let mut call = self.call_as(&script::ACQUIRE, by);
            call.arg(match mode {
                Mode::Each => "each",
                Mode::AllOrNone => "all",
                Mode::Refresh => "refresh",
            });
            call
        };
        let add = |call: &mut Invocation, claim: &Claim| {
            let (identity, life): (&[u8], _) = match &claim.rejected {
                Rejected::Nothing => (b"", None),
                Rejected::Entry {
                    identity,
                    life_at_most,
                } => (identity, *life_at_most),
                Rejected::Everything => (b"*", None),
            };
            self.entry_and_lock(call, &claim.key)
                .arg(identity)
                .millis(life);
        };
        self.eval(claims, start, add, script::acquired)
    }

    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        let add = |call: &mut Invocation, key: &SmolStr| _ = call.key(self.names.lock(key));
        self.eval(
            keys,
            || self.call_as(&script::SEIZE, by),
            add,
            script::token,
        )
    }

    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        let add = |call: &mut Invocation, tag: &SmolStr| _ = call.key(self.names.tag(tag));
        self.eval(tags, || self.call_as(&script::TAGS, by), add, script::token)
    }

    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, bool> {
        let add = |call: &mut Invocation, extension: &Extension| {
            let key = match &extension.name {
                Name::Entry(key) => self.names.lock(key),
                Name::Tag(tag) => self.names.tag(tag),
            };
            call.key(key)
                .arg(extension.token.as_str())
                .millis(extension.life);
        };
        self.eval(extensions, || self.call(&script::EXTEND), add, script::flag)
    }

    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed> {
        let start = || {
            let mut call = self.call(&script::COMMIT);
            call.arg(if writer == Writer::Put { "put" } else { "load" });
            call
        };
        let add = |call: &mut Invocation, commit: &Commit| {
            self.entry_and_lock(call, &commit.key)
                .arg(commit.token.as_str())
                .arg(&*commit.bytes)
                .millis(commit.life);
        };
        let note_success = |replies: &Replies<Committed>| {
            if replies
                .iter()
                .any(|reply| matches!(reply, Ok(Committed::Stored)))
            {
                self.refusals.stored();
            }
        };
        self.eval(commits, start, add, script::committed)
            .inspect(note_success)
            .boxed()
    }

    fn release<'a>(&'a self, releases: &'a [Release]) -> Pending<'a, ()> {
        let add = |call: &mut Invocation, release: &Release| {
            let (failures, cool_down) = match release.ending {
                Ending::Withdrawn => (0, None),
                Ending::Failed => (1, None),
                Ending::CoolDown(rest) => (1, Some(rest)),
            };
            self.entry_and_lock(call, &release.key)
                .arg(release.owner.simple().to_string())
                .arg(failures)
                .millis(cool_down);
        };
        self.eval(releases, || self.call(&script::RELEASE), add, script::done)
    }

    /// An entry that is built from another must go last, or it can be rebuilt from the old one.
    /// A list too long to send in turn is sent twice instead, which covers one level of that.
    fn evict<'a>(&'a self, names: &'a [Name]) -> Pending<'a, bool> {
        if !self.sharded {
            return self.evict_once(names);
        }
        if names.len() <= ORDERED_EVICTIONS {
            return self.evict_in_turn(names).boxed();
        }
        self.evict_once(names)
            .then(|_| self.evict_once(names))
            .boxed()
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.router.ping().boxed()
    }

    fn is_down(&self) -> bool {
        self.router.is_down()
    }

    fn subscribe(&self, listener: Arc<dyn Listener>) {
        let subscription = Subscription {
            router: self.router.clone(),
            names: self.names.clone(),
            listener,
        };
        self.subscription
            .get_or_init(|| Task::spawn(subscription.run()));
    }
}
