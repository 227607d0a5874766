//! The embedded store: what the Redis scripts do, in one process.
//!
//! It needs no handovers. Whoever loads after a voided load is in this process too, and its value
//! reaches the waiters through their flight.

mod state;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::RwLock;
use smol_str::SmolStr;

use self::state::State;
use super::{
    Acquired, Claim, Commit, Committed, ExpectedSize, Extension, IDENTITY_LEN, Life, Listener,
    Mode, Name, Notification, Owner, Pending, Record, Release, ScanStep, Store, Stored, Token,
    Writer,
};
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::entry_clock;

pub(crate) struct MemoryStore(RwLock<State>);

impl MemoryStore {
    pub(crate) fn new(limit: usize, lease: Duration) -> Self {
        Self(RwLock::new(State::new(limit, lease)))
    }

    fn write(&self) -> impl std::ops::DerefMut<Target = State> {
        let mut state = self.0.write();
        state.now = clock::now();
        state
    }

    fn each<I, T: Send + 'static>(
        &self,
        items: &[I],
        mut run: impl FnMut(&mut State, &I) -> T,
    ) -> Pending<'static, T> {
        let mut state = self.write();
        answer(items.iter().map(|item| run(&mut state, item)))
    }
}

fn answer<T: Send + 'static>(replies: impl Iterator<Item = T>) -> Pending<'static, T> {
    let replies = replies.map(Ok).collect();
    // A loop of hits has no other await that lets the caller's neighbours run.
    tokio::task::coop::consume_budget()
        .map(|()| replies)
        .boxed()
}

impl Store for MemoryStore {
    fn lookup<'a>(
        &'a self,
        names: &'a [Name],
        _: Life,
        _: ExpectedSize,
    ) -> Pending<'a, Option<Record>> {
        let (state, now) = (self.0.read(), entry_clock::now());
        answer(names.iter().map(|name| state.record(name, now)))
    }

    fn heads<'a>(&'a self, names: &'a [Name]) -> Pending<'a, Option<Record>> {
        let (state, now) = (self.0.read(), entry_clock::now());
        answer(names.iter().map(|name| {
            let mut record = state.record(name, now)?;
            if let Name::Entry(_) = name {
                record.bytes.truncate(IDENTITY_LEN);
            }
            Some(record)
        }))
    }

    fn acquire<'a>(
        &'a self,
        claims: &'a [Claim],
        by: Owner,
        mode: Mode,
        _: ExpectedSize,
    ) -> Pending<'a, Acquired> {
        answer(self.write().acquire(claims, by, mode))
    }

    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Token>> {
        self.each(keys, |state, key| Some(state.seize(key, by)))
    }

    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], _: Owner) -> Pending<'a, Option<Token>> {
        self.each(tags, |state, tag| Some(state.tag_version(tag)))
    }

    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, bool> {
        self.each(extensions, |state, extension| {
            state.extend(extension).is_some()
        })
    }

    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed> {
        self.each(commits, |state, commit| state.commit(commit, writer))
    }

    fn release<'a>(&'a self, releases: &'a [Release]) -> Pending<'a, ()> {
        self.each(releases, State::release)
    }

    fn evict<'a>(&'a self, names: &'a [Name]) -> Pending<'a, bool> {
        self.each(names, |state, name| {
            state.evict(name);
            true
        })
    }

    fn inspect<'a>(
        &'a self,
        key: &'a SmolStr,
    ) -> BoxFuture<'a, Result<(Stored, Option<LockInfo>), Error>> {
        let mut state = self.write();
        let record = state.record(&Name::Entry(key.clone()), entry_clock::now());
        let stored = record.map_or(Stored::Nothing, Stored::Ours);
        ready(Ok((stored, state.lock_info(key)))).boxed()
    }

    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<ScanStep, Error>> {
        stream::iter([Ok(ScanStep {
            keys: self.0.read().keys_that_start_with(prefix),
            progress: 1.0,
        })])
        .boxed()
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Error>> {
        ready(Ok(())).boxed()
    }

    fn try_script(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.ping()
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn is_down(&self) -> bool {
        false
    }

    /// There is no other process, and the engine knows what its own does.
    fn subscribe(&self, listener: Arc<dyn Listener>) {
        listener.on_notification(Notification::Subscribed(clock::now() + FOREVER));
    }
}
