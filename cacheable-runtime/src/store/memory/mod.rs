//! The embedded store: what the Redis scripts do, in one process.
//!
//! It needs no handovers. Whoever loads after a voided load is in this process too, and its value
//! reaches the waiters through their flight.

mod held;
mod marks;
mod tables;
mod traces;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::RwLock;
use smol_str::SmolStr;

use self::tables::Tables;
use super::{
    Acquired, Claim, Commit, Committed, ExpectedSize, Extension, IDENTITY_LEN, Life, Lineage,
    Listener, Mark, Mode, Name, Notification, Owner, Pending, Record, Release, ScanStep, Seized,
    Store, Stored, Token, WantedWitness, Witness, Writer,
};
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::entry_clock;

pub(crate) struct MemoryStore {
    tables: RwLock<Tables>,
    /// It stays empty, as there is no server.
    lineage: Lineage,
}

impl MemoryStore {
    pub(crate) fn new(limit: usize, lease: Duration) -> Self {
        Self {
            tables: RwLock::new(Tables::new(limit, lease)),
            lineage: Lineage::default(),
        }
    }

    fn write(&self) -> impl std::ops::DerefMut<Target = Tables> {
        let mut tables = self.tables.write();
        tables.now = clock::now();
        tables
    }

    fn each<I, T: Send + 'static>(
        &self,
        items: &[I],
        mut run: impl FnMut(&mut Tables, &I) -> T,
    ) -> Pending<'static, T> {
        let mut tables = self.write();
        answer(items.iter().map(|item| run(&mut tables, item)))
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
        let tables = self.tables.read();
        let now = entry_clock::now();
        answer(names.iter().map(|name| tables.record(name, now)))
    }

    fn heads<'a>(&'a self, names: &'a [Name], _: Life) -> Pending<'a, Option<Record>> {
        let tables = self.tables.read();
        let now = entry_clock::now();
        answer(names.iter().map(|name| {
            let mut record = tables.record(name, now)?;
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

    fn seize<'a>(&'a self, keys: &'a [SmolStr], by: Owner) -> Pending<'a, Option<Seized>> {
        self.each(keys, |tables, key| Some(tables.seize(key, by)))
    }

    fn tag_versions<'a>(&'a self, tags: &'a [SmolStr], _: Owner) -> Pending<'a, Option<Token>> {
        self.each(tags, |tables, tag| Some(tables.tag_version(tag)))
    }

    fn witnesses<'a>(
        &'a self,
        wanted: &'a [WantedWitness],
        _: Owner,
    ) -> Pending<'a, Option<Witness>> {
        self.each(wanted, |tables, wanted| Some(tables.witness(wanted)))
    }

    fn extend<'a>(&'a self, extensions: &'a [Extension]) -> Pending<'a, Option<Duration>> {
        self.each(extensions, Tables::extend)
    }

    fn commit<'a>(&'a self, commits: &'a [Commit], writer: Writer) -> Pending<'a, Committed> {
        self.each(commits, |tables, commit| tables.commit(commit, writer))
    }

    fn release<'a>(&'a self, releases: &'a [Release]) -> Pending<'a, ()> {
        self.each(releases, Tables::release)
    }

    fn mark<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, ()> {
        self.each(marks, Tables::mark)
    }

    fn marked_for<'a>(&'a self, names: &'a [Name]) -> Pending<'a, Option<Duration>> {
        let tables = self.tables.read();
        answer(
            names
                .iter()
                .map(|name| Some(tables.marks.until(name)? - entry_clock::now())),
        )
    }

    fn evict<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, bool> {
        self.each(marks, |tables, mark| {
            tables.evict(mark);
            true
        })
    }

    /// The engine knows the number itself, and there is no other process to tell.
    fn last_clear(&self) -> BoxFuture<'_, Result<Option<u64>, Error>> {
        ready(Ok(Some(0))).boxed()
    }

    fn highest_clear(&self) -> BoxFuture<'_, Result<u64, Error>> {
        ready(Ok(0)).boxed()
    }

    fn clear(&self, _: u64) -> BoxFuture<'_, Result<(), Error>> {
        ready(Ok(())).boxed()
    }

    fn inspect<'a>(
        &'a self,
        key: &'a SmolStr,
    ) -> BoxFuture<'a, Result<(Stored, Option<LockInfo>), Error>> {
        let mut tables = self.write();
        let record = tables.record(&Name::Entry(key.clone()), entry_clock::now());
        let stored = record.map_or(Stored::Nothing, Stored::Ours);
        ready(Ok((stored, tables.lock_info(key)))).boxed()
    }

    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<ScanStep, Error>> {
        stream::iter([Ok(ScanStep {
            keys: self.tables.read().keys_that_start_with(prefix),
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

    fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    fn follow_servers(&self) -> BoxFuture<'_, bool> {
        ready(true).boxed()
    }

    /// There is no other process, and the engine knows what its own does.
    fn subscribe(&self, listener: Arc<dyn Listener>) {
        listener.on_notification(Notification::Subscribed(clock::now() + FOREVER));
    }
}
