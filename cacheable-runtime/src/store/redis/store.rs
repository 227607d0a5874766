//! Maps each operation of a store to its script.

use std::slice;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use futures_util::stream::{self, BoxStream, StreamExt};
use smol_str::SmolStr;

use super::client_list::client_of;
use super::dispatch::{Dispatcher, Eval, holding_the_clock};
use super::hidden_servers::HiddenServers;
use super::protocol::names::Names;
use super::protocol::{replies, script};
use super::scan::{Scanner, any_lock};
use super::subscription::Subscription;
use crate::client::dialer::OnRecovery;
use crate::client::fault::Fault;
use crate::client::moves::Moves;
use crate::client::request::Class;
use crate::client::script::{Invocation, Script};
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::runtime::tasks::Task;
use crate::store::{
    Acquired, Claim, Commit, Committed, Condition, Ending, ExpectedSize, Extension, Holder,
    IDENTITY_LEN, Life, Lineage, Listener, Mark, Mode, Name, Notification, Owner, Pending, Record,
    Release, Replies, ScanStep, Seized, Store, Stored, Token, WantedWitness, Witness, Writer,
    leases_for,
};

const LONGEST_VERSION: usize = 99;

pub(crate) struct RedisStore {
    pub(super) dispatcher: Dispatcher,
    pub(super) names: Arc<Names>,
    pub(super) lease: Duration,
    pub(super) on_recovery: OnRecovery,
    pub(super) moves: Moves,
    pub(super) lineage: Arc<Lineage>,
    /// How many connections the masters had lost when each was last seen to answer.
    pub(super) followed_losses: AtomicU32,
    /// For one address, once that has shown that it may be a proxy's.
    pub(super) hidden_servers: OnceLock<Arc<HiddenServers>>,
    pub(super) copy_of_last_clear: AtomicUsize,
    pub(super) subscription: OnceLock<Task>,
}

impl RedisStore {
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

    fn entry_and_lock<'c>(&self, call: &'c mut Invocation, key: &SmolStr) -> &'c mut Invocation {
        call.key(&self.names.entry(key)).key(&self.names.lock(key))
    }

    fn keys_of_a_load<'c>(&self, call: &'c mut Invocation, key: &SmolStr) -> &'c mut Invocation {
        self.entry_and_lock(call, key)
            .key(&self.names.handover(key))
    }

    fn marks_of<'c>(&self, call: &'c mut Invocation, key: &SmolStr) -> &'c mut Invocation {
        call.key(&self.names.marks(&Name::Entry(key.clone())))
    }

    fn tag_and_marks<'c>(&self, call: &'c mut Invocation, tag: &SmolStr) -> &'c mut Invocation {
        call.key(&self.names.tag(tag))
            .key(&self.names.marks(&Name::Tag(tag.clone())))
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

    fn heads<'a>(&'a self, names: &'a [Name], life: Life) -> Pending<'a, Option<Record>> {
        let add = |call: &mut Invocation, name: &Name| {
            let len = if let Name::Entry(_) = name {
                IDENTITY_LEN
            } else {
                LONGEST_VERSION
            };
            call.key(&[&self.names.of(name)]).number(len - 1);
        };
        let start = move || {
            let mut call = self.call(&script::HEADS);
            call.arg(if life == Life::Unread { "" } else { "timed" });
            call
        };
        let eval = Eval::new(start, add, replies::head);
        self.dispatcher.eval(names, eval.of_class(Class::Parts))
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
            self.keys_of_a_load(call, &claim.key);
            self.marks_of(call, &claim.key).owner(by).claim(claim);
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

    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Seized>> {
        let add = |call: &mut Invocation, key: &SmolStr| {
            self.marks_of(call.key(&self.names.lock(key)), key);
        };
        let start = move || self.call_as(&script::SEIZE, by, keys.len());
        self.dispatcher
            .eval(keys, Eval::new(start, add, replies::seized))
    }

    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        let add = |call: &mut Invocation, tag: &SmolStr| _ = self.tag_and_marks(call, tag);
        let start = move || {
            let mut call = self.call_as(&script::TAGS, by, tags.len());
            call.millis(self.lease);
            call
        };
        self.dispatcher
            .eval(tags, Eval::new(start, add, replies::token))
    }

    fn witnesses<'a>(
        &'a self,
        wanted: &'a [WantedWitness],
        by: Owner,
    ) -> Pending<'a, Option<Witness>> {
        let add = |call: &mut Invocation, WantedWitness { name, life }: &WantedWitness| {
            match name {
                Name::Entry(key) => self
                    .marks_of(call.key(&self.names.entry(key)), key)
                    .arg("2"),
                Name::Tag(tag) => self
                    .tag_and_marks(call, tag)
                    .key(&self.names.trace(tag))
                    .arg("3"),
            };
            call.millis(*life);
        };
        let start = move || self.call_as(&script::WITNESS, by, 1);
        self.dispatcher
            .eval(wanted, Eval::new(start, add, replies::witness))
    }

    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, Option<Duration>> {
        let add = |call: &mut Invocation, extension: &Extension| {
            match &extension.name {
                Name::Entry(key) => call.key(&self.names.lock(key)),
                Name::Tag(tag) => self.tag_and_marks(call, tag),
            };
            call.arg(extension.token.as_str())
                .millis(extension.life)
                .arg(match (&extension.name, extension.condition) {
                    (Name::Tag(_), _) => "tag",
                    (_, Condition::Always) => "",
                    (_, Condition::UnlessCooling) => "not cooling",
                    (_, Condition::IfVacant) => "vacant",
                });
        };
        let eval = Eval::new(|| self.call(&script::EXTEND), add, replies::life_if_any);
        self.dispatcher
            .eval(extensions, eval.of_class(Class::Renewal))
    }

    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed> {
        let start = move || {
            let mut call = self.call(&script::COMMIT);
            call.arg(match writer {
                Writer::Load => "load",
                Writer::Refresh => "refresh",
                Writer::Put => "put",
            });
            call.millis(self.lease);
            call
        };
        let add = move |call: &mut Invocation, commit: &Commit| {
            match writer {
                Writer::Put => self.marks_of(self.entry_and_lock(call, &commit.key), &commit.key),
                Writer::Load | Writer::Refresh => self.keys_of_a_load(call, &commit.key),
            };
            // A replica that has been promoted may have counted fewer handovers, so that this load would pass for a later one.
            let fence = &commit.fence;
            let generation = fence
                .generation
                .as_ref()
                .filter(|_| fence.moves == self.moves.count());
            call.fence(&fence.token, generation)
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
                .any(|reply| matches!(reply, Ok(Committed::Stored { .. })))
            {
                self.dispatcher.refusals.stored();
            }
        };
        let eval = Eval::new(start, add, replies::committed);
        self.dispatcher
            .eval(commits, eval.of_class(Class::Commit))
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

    fn mark<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, ()> {
        let start = || {
            let mut call = self.call(&script::MARK);
            call.millis(self.lease);
            call
        };
        let add = |call: &mut Invocation, mark: &Mark| {
            match &mark.name {
                Name::Entry(key) => {
                    self.marks_of(call.key(&self.names.entry(key)), key);
                    call.key(&self.names.lock(key)).arg("entry")
                }
                Name::Tag(tag) => self
                    .tag_and_marks(call, tag)
                    .key(&self.names.trace(tag))
                    .arg("tag"),
            };
            call.owner(mark.writer).millis(mark.life);
        };
        let eval = Eval::new(start, add, replies::done);
        self.dispatcher.eval(marks, eval.of_class(Class::Mark))
    }

    fn marked_for<'a>(&'a self, names: &'a [Name]) -> Pending<'a, Option<Duration>> {
        let add = |call: &mut Invocation, name: &Name| _ = call.key(&self.names.marks(name));
        let eval = Eval::new(|| self.call(&script::MARKED), add, replies::life_if_any);
        self.dispatcher.eval(names, eval.of_class(Class::Acquire))
    }

    fn evict<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, bool> {
        holding_the_clock(self.evict_in_order(marks).boxed())
    }

    fn last_clear(&self) -> BoxFuture<'_, Result<Option<u64>, Error>> {
        let both = async {
            // Only a connection's first reply can show a proxy.
            let (last_clear, ()) =
                join(self.read_last_clear(), self.identify_hidden_servers()).await;
            self.identify_hidden_servers().await;
            last_clear
        };
        holding_the_clock(both.boxed())
    }

    fn highest_clear(&self) -> BoxFuture<'_, Result<u64, Error>> {
        holding_the_clock(self.read_highest_clear().boxed())
    }

    fn clear(&self, number: u64) -> BoxFuture<'_, Result<(), Error>> {
        self.write_last_clear(number).boxed()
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
                None => Scanner::start(self, prefix).await?,
            };
            let Some((pass, keys)) = scanner.step(self).await? else {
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

    fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    fn follow_servers(&self) -> BoxFuture<'_, bool> {
        self.reconnect_where_lost().boxed()
    }

    fn subscribe(&self, listener: Arc<dyn Listener>) {
        let told = listener.clone();
        self.on_recovery
            .get_or_init(|| Box::new(move || told.on_notification(Notification::Recovered)));
        let subscription = Subscription {
            router: self.dispatcher.router.clone(),
            names: self.names.clone(),
            shards: self.dispatcher.shards.clone(),
            unsent: self.dispatcher.unsent.clone(),
            listener,
        };
        self.subscription
            .get_or_init(|| Task::spawn(subscription.run()));
    }
}
