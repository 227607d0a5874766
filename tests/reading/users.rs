//! The cached functions under test. Each runs the query that it is handed, so a test chooses what
//! the body does.

use std::sync::{Arc, Mutex};

use cacheable_runtime::{Cache, ErrorKind, cacheable};
use futures_util::future::join_all;
use test_support::{Gate, eventually, soon};
use tokio::task::JoinHandle;

pub type Row = Result<Option<String>, Failure>;

#[derive(Debug, PartialEq)]
pub enum Failure {
    Database,
    Cache(ErrorKind),
}

pub fn row(name: &str) -> Row {
    Ok(Some(name.to_owned()))
}

#[cacheable(key = "user:<id>", ttl = 300, lock = true, cache = cache)]
pub async fn find(cache: &Cache, id: u64, query: impl Future<Output = Row>) -> Row {
    query.await
}

#[cacheable(key = "user:<id>", ttl = 300, lock = false, cache = cache)]
pub async fn find_without_lock(cache: &Cache, id: u64, query: impl Future<Output = Row>) -> Row {
    query.await
}

/// The query of a call that must not load.
pub async fn no_query() -> Row {
    panic!("the body ran")
}

/// Calls [`find`] for user 1 in a task of its own.
pub fn call(cache: &Cache, query: impl Future<Output = Row> + Send + 'static) -> JoinHandle<Row> {
    let cache = cache.clone();
    tokio::spawn(async move { find(&cache, 1, query).await })
}

/// One row. A query reads it and then waits at the gate, like a reply on its way back.
#[derive(Clone)]
pub struct Database {
    pub gate: Gate,
    name: Arc<Mutex<String>>,
}

impl Database {
    pub fn slow(name: &str) -> Self {
        Self {
            gate: Gate::new(),
            name: Arc::new(Mutex::new(name.to_owned())),
        }
    }

    pub fn fast(name: &str) -> Self {
        Self {
            gate: Gate::opened(),
            ..Self::slow(name)
        }
    }

    pub fn query(&self) -> impl Future<Output = Row> + Send + use<> {
        let database = self.clone();
        async move {
            let row = row(&database.name.lock().unwrap());
            database.gate.pass().await;
            row
        }
    }

    pub fn update(&self, name: &str) {
        name.clone_into(&mut self.name.lock().unwrap());
    }

    pub fn queries(&self) -> usize {
        self.gate.arrivals()
    }
}

/// Concurrent calls for user 1.
pub struct Crowd(Vec<JoinHandle<Row>>);

impl Crowd {
    pub fn of<Q>(size: usize, cache: &Cache, query: impl Fn() -> Q) -> Self
    where
        Q: Future<Output = Row> + Send + 'static,
    {
        Self((0..size).map(|_| call(cache, query())).collect())
    }

    /// Returns once all of them wait for a load that is already under way.
    pub async fn waiting<Q>(size: usize, cache: &Cache, query: impl Fn() -> Q) -> Self
    where
        Q: Future<Output = Row> + Send + 'static,
    {
        let before = cache.stats().waits;
        let crowd = Self::of(size, cache, query);
        until_waits(cache, before + size as u64).await;
        crowd
    }

    pub async fn all_get(self, expected: Row) {
        for answer in soon("the crowd is answered", join_all(self.0)).await {
            assert_eq!(answer.unwrap(), expected);
        }
    }
}

pub async fn until_waits(cache: &Cache, waits: u64) {
    eventually("the callers wait", async || cache.stats().waits >= waits).await;
}
