//! Maps each operation of a store to its script.

use std::slice;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use smol_str::SmolStr;

use super::client_list::client_of;
use super::dispatch::{Dispatcher, Eval, holding_the_clock};
use super::protocol::names::Names;
use super::protocol::replies;
use super::protocol::script;
use super::scan::{Pass, Scanner};
#[cfg(any(feature = "sentinel", feature = "cluster"))]
use super::shards::Grouping;
use super::shards::Shards;
use super::subscription::Subscription;
use crate::client::dialer::{Dialer, Logins, OnRecovery};
use crate::client::fault::Fault;
use crate::client::liveness::Timeouts;
use crate::client::moves::Moves;
use crate::client::provider::{CredentialsFn, Provider};
use crate::client::refusals::Refusals;
use crate::client::request::Class;
use crate::client::router::Router;
use crate::client::script::{Invocation, Script};
use crate::client::url::RedisUrl;
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::runtime::tasks::Task;
use crate::store::Holder;
use crate::store::Notification;
use crate::store::owner::CLIENT_NAME;
use crate::store::{
    Acquired, Claim, Commit, Committed, Condition, Ending, ExpectedSize, Extension, IDENTITY_LEN,
    Life, Listener, Mode, Name, Owner, Pending, Record, Release, Replies, ScanStep, Store, Stored,
    Token, Writer, leases_for,
};

const LONGEST_VERSION: usize = 99;

pub(crate) struct RedisStore {
    pub(super) dispatcher: Dispatcher,
    pub(super) names: Arc<Names>,
    lease: Duration,
    on_recovery: OnRecovery,
    moves: Moves,
    subscription: OnceLock<Task>,
}

impl RedisStore {
    pub(crate) fn new(
        url: RedisUrl,
        credentials: Option<CredentialsFn>,
        namespace: &str,
        timeouts: Timeouts,
        lease: Duration,
    ) -> Result<Self, Error> {
        let names = Arc::new(Names::new(namespace, url.database));
        let dialer = Dialer {
            logins: credentials.map_or(Logins::Fixed(url.login), |ask| {
                Logins::Provided(Provider::new(ask))
            }),
            login_is_a_guess: false,
            name: &CLIENT_NAME,
            naming: Arc::default(),
            database: url.database,
            timeouts,
            moves: Moves::default(),
            runtimes: Arc::default(),
            // A write that changes nothing, and that a replica refuses.
            probe: redis::cmd("DEL").arg(names.probe().as_str()).take(),
            loss: "Redis is unavailable; calls run uncached and evictions are queued until it is back",
            on_recovery: Arc::default(),
            #[cfg(feature = "tls")]
            tls: url.tls.map(crate::client::tls::Tls::new).transpose()?,
        };
        #[cfg(feature = "cluster")]
        let is_cluster = matches!(url.servers, crate::client::url::Servers::Cluster(_));
        let on_recovery = dialer.on_recovery.clone();
        let moves = dialer.moves.clone();
        let router = Router::new(url.servers, dialer);
        let shards = match &router {
            Router::Single(node) => Shards::behind(node.clone(), names.clone()),
            #[cfg(feature = "cluster")]
            Router::Discovered(_) if is_cluster => Shards::Known(Grouping::BySlot),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Router::Discovered(_) => Shards::Known(Grouping::Any),
        };
        Ok(Self {
            on_recovery,
            moves,
            dispatcher: Dispatcher {
                shards,
                router: Arc::new(router),
                names: names.clone(),
                refusals: Refusals::default(),
            },
            names,
            lease,
            subscription: OnceLock::new(),
        })
    }

    pub(super) fn call(&self, script: &'static Script) -> Invocation {
        let mut call = Invocation::new(script);
        call.arg(self.names.channel());
        call
    }

    fn call_as(&self, script: &'static Script, owner: Owner, locks: usize) -> Invocation {
        let mut call = self.call(script);
        call.owner(owner).millis(self.lease * leases_for(locks));
        call
    }

    pub(super) fn entry_and_lock<'c>(
        &self,
        call: &'c mut Invocation,
        key: &SmolStr,
    ) -> &'c mut Invocation {
        call.key(&self.names.entry(key)).key(&self.names.lock(key))
    }

    fn keys_of_a_load<'c>(&self, call: &'c mut Invocation, key: &SmolStr) -> &'c mut Invocation {
        self.entry_and_lock(call, key)
            .key(&self.names.handover(key))
    }

    /// Leaves out the keys that a scan has found and this library did not write.
    async fn only_ours(&self, pass: Pass, keys: Vec<SmolStr>) -> Result<Vec<SmolStr>, Error> {
        let names = Vec::from_iter(keys.iter().cloned().map(Name::Entry));
        let are_ours: Replies<bool> = match pass {
            Pass::Locks => {
                self.extend(&Vec::from_iter(names.into_iter().map(any_lock)))
                    .await
            }
            Pass::Entries => self
                .heads(&names)
                .await
                .into_iter()
                .map(|head| Ok(head?.is_some()))
                .collect(),
        };
        keys.into_iter()
            .zip(are_ours)
            .filter_map(|(key, is_ours)| is_ours.map(|is_ours| is_ours.then_some(key)).transpose())
            .collect()
    }
}

/// Changes nothing, and is answered with whether there is a lock of ours.
fn any_lock(name: Name) -> Extension {
    Extension {
        name,
        token: Token::default(),
        life: Duration::ZERO,
        condition: Condition::Always,
    }
}

impl Store for RedisStore {
    fn lookup<'a>(
        &'a self,
        names: &'a [Name],
        life: Life,
        size: ExpectedSize,
    ) -> Pending<'a, Option<Record>> {
        holding_the_clock(self.dispatcher.read(names, life, size))
    }

    fn heads<'a>(&'a self, names: &'a [Name]) -> Pending<'a, Option<Record>> {
        let add = |call: &mut Invocation, name: &Name| {
            let len = if let Name::Entry(_) = name {
                IDENTITY_LEN
            } else {
                LONGEST_VERSION
            };
            call.key(&[&self.names.of(name)]).number(len - 1);
        };
        let eval = Eval::new(|| self.call(&script::HEADS), add, replies::head);
        self.dispatcher.eval(
            names,
            Eval {
                class: Class::Parts,
                ..eval
            },
        )
    }

    fn acquire<'a>(
        &'a self,
        claims: &'a [Claim],
        by: Owner,
        mode: Mode,
        size: ExpectedSize,
    ) -> Pending<'a, Acquired> {
        let start = move || {
            let mut call = self.call(&script::ACQUIRE);
            call.millis(self.lease * leases_for(claims.len()))
                .arg(match mode {
                    Mode::AllOrNone if claims.len() > 1 => "all",
                    Mode::Each | Mode::AllOrNone => "each",
                    Mode::Peek => "look",
                    Mode::StaleReload => "refresh",
                });
            call
        };
        let add = move |call: &mut Invocation, claim: &Claim| {
            self.keys_of_a_load(call, &claim.key).owner(by).claim(claim);
        };
        let eval = Eval {
            size,
            class: Class::Acquire,
            ..Eval::new(start, add, replies::acquired)
        };
        let moves = self.moves.count();
        let date = move |mut replies: Replies<Acquired>| {
            for reply in replies.iter_mut().flatten() {
                if let Acquired::Held(attempt) | Acquired::Busy(Holder { attempt, .. }) = reply {
                    attempt.fence.moves = moves;
                }
            }
            replies
        };
        self.dispatcher.eval(claims, eval).map(date).boxed()
    }

    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        let add = |call: &mut Invocation, key: &SmolStr| _ = call.key(&self.names.lock(key));
        let start = move || self.call_as(&script::SEIZE, by, keys.len());
        self.dispatcher
            .eval(keys, Eval::new(start, add, replies::token))
    }

    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        let add = |call: &mut Invocation, tag: &SmolStr| _ = call.key(&self.names.tag(tag));
        let start = move || self.call_as(&script::TAGS, by, tags.len());
        self.dispatcher
            .eval(tags, Eval::new(start, add, replies::token))
    }

    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, bool> {
        let add = |call: &mut Invocation, extension: &Extension| {
            let key = match &extension.name {
                Name::Entry(key) => self.names.lock(key),
                Name::Tag(tag) => self.names.tag(tag),
            };
            call.key(&key)
                .arg(extension.token.as_str())
                .millis(extension.life)
                .arg(match extension.condition {
                    Condition::Always => "",
                    Condition::UnlessCooling => "not cooling",
                    Condition::IfVacant => "vacant",
                });
        };
        let eval = Eval::new(|| self.call(&script::EXTEND), add, replies::flag);
        self.dispatcher.eval(
            extensions,
            Eval {
                class: Class::Renewal,
                ..eval
            },
        )
    }

    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed> {
        let start = move || {
            let mut call = self.call(&script::COMMIT);
            call.arg(if writer == Writer::Put { "put" } else { "load" });
            call
        };
        let add = |call: &mut Invocation, commit: &Commit| {
            // A replica that has been promoted may have counted fewer handovers, so that this load would pass for a later one.
            let fence = &commit.fence;
            let generation = fence
                .generation
                .as_ref()
                .filter(|_| fence.moves == self.moves.count());
            self.keys_of_a_load(call, &commit.key)
                .fence(&fence.token, generation)
                .arg(&*commit.bytes)
                .millis(commit.life)
                .millis(
                    commit
                        .ends_by
                        .and_then(|end| end.duration_since(UNIX_EPOCH).ok()),
                );
        };
        let note_success = |replies: &Replies<Committed>| {
            if replies
                .iter()
                .any(|reply| matches!(reply, Ok(Committed::Stored)))
            {
                self.dispatcher.refusals.stored();
            }
        };
        self.dispatcher
            .eval(
                commits,
                Eval {
                    class: Class::Commit,
                    ..Eval::new(start, add, replies::committed)
                },
            )
            .inspect(note_success)
            .boxed()
    }

    fn release<'a>(&'a self, releases: &'a [Release]) -> Pending<'a, ()> {
        let add = |call: &mut Invocation, release: &Release| {
            let (ending, cool_down) = match release.ending {
                Ending::Withdrawn => ("withdrawn", None),
                Ending::Stalled => ("stalled", None),
                Ending::Failed => ("failed", None),
                Ending::CoolDown(_, pause) => ("failed", Some(pause)),
            };
            let fence = release.fence.as_ref();
            self.keys_of_a_load(call, &release.key)
                .owner(release.owner)
                .fence(
                    fence.map_or("", |fence| &fence.token),
                    fence.and_then(|fence| fence.generation.as_ref()),
                )
                .arg(ending)
                .millis(cool_down);
        };
        self.dispatcher.eval(
            releases,
            Eval::new(|| self.call(&script::RELEASE), add, replies::done),
        )
    }

    fn evict<'a>(&'a self, names: &'a [Name]) -> Pending<'a, bool> {
        holding_the_clock(self.evict_in_order(names).boxed())
    }

    fn inspect<'a>(
        &'a self,
        key: &'a SmolStr,
    ) -> BoxFuture<'a, Result<(Stored, Option<LockInfo>), Error>> {
        holding_the_clock(Box::pin(async move {
            let add = |call: &mut Invocation, key: &SmolStr| _ = self.entry_and_lock(call, key);
            let eval = Eval::new(|| self.call(&script::INSPECT), add, replies::inspected);
            let reply = self.dispatcher.eval(slice::from_ref(key), eval).await.pop();
            let (stored, mut lock) = reply.ok_or_else(Fault::garbled)??;
            if let Some(LockInfo {
                owner: Some(owner),
                holder,
                ..
            }) = &mut lock
            {
                *holder = client_of(&self.dispatcher.router, owner).await;
            }
            Ok((stored, lock))
        }))
    }

    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<ScanStep, Error>> {
        let step = move |scanner: Option<Scanner>| async move {
            let mut scanner = match scanner {
                Some(scanner) => scanner,
                None => Scanner::start(&self.dispatcher.router, &self.names, prefix).await?,
            };
            let Some((pass, keys)) = scanner.step(&self.names).await? else {
                return Ok(None);
            };
            let step = ScanStep {
                keys: self.only_ours(pass, keys).await?,
                progress: scanner.progress(),
            };
            Ok(Some((step, Some(scanner))))
        };
        stream::try_unfold(None, step).boxed()
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Error>> {
        holding_the_clock(self.dispatcher.router.ping().boxed())
    }

    fn try_script(&self) -> BoxFuture<'_, Result<(), Error>> {
        let nobodys = [any_lock(Name::Entry(Names::unused()))];
        async move {
            self.extend(&nobodys)
                .await
                .into_iter()
                .try_for_each(|reply| reply.map(drop))
        }
        .boxed()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn is_down(&self) -> bool {
        self.dispatcher.router.is_down()
    }

    fn subscribe(&self, listener: Arc<dyn Listener>) {
        let told = listener.clone();
        self.on_recovery
            .get_or_init(|| Box::new(move || told.on_notification(Notification::Recovered)));
        let subscription = Subscription {
            router: self.dispatcher.router.clone(),
            names: self.names.clone(),
            shards: self.dispatcher.shards.clone(),
            listener,
        };
        self.subscription
            .get_or_init(|| Task::spawn(subscription.run()));
    }
}
