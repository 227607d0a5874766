//! The argument of every cached function here: a process, a row, and how the query will go.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cacheable_runtime::{Cache, Key, key};
use test_support::{Gate, eventually, soon};
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A row's version. Every row starts at 1.
pub type Answer = Result<u64, Failed>;

#[derive(Debug, PartialEq)]
pub struct Failed;

#[derive(Default)]
pub struct Table {
    versions: Mutex<HashMap<u64, u64>>,
    selects: Mutex<Vec<Vec<u64>>>,
}

impl Table {
    pub fn select(&self, ids: &[u64]) -> Vec<u64> {
        self.selects.lock().unwrap().push(ids.to_vec());
        let mut versions = self.versions.lock().unwrap();
        ids.iter()
            .map(|id| *versions.entry(*id).or_insert(1))
            .collect()
    }

    pub fn update(&self, id: u64) -> u64 {
        let mut versions = self.versions.lock().unwrap();
        *versions
            .entry(id)
            .and_modify(|version| *version += 1)
            .or_insert(2)
    }

    /// The ids of each `select` so far.
    pub fn selects(&self) -> Vec<Vec<u64>> {
        self.selects.lock().unwrap().clone()
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Succeeds,
    Fails,
    Panics,
}

#[derive(Clone)]
pub struct Caller {
    pub cache: Cache,
    pub id: u64,
    pub table: Arc<Table>,
    gate: Gate,
    ending: Ending,
}

impl Caller {
    pub(super) fn new(cache: Cache, table: Arc<Table>) -> Self {
        Self {
            cache,
            id: 1,
            table,
            gate: Gate::opened(),
            ending: Ending::Succeeds,
        }
    }

    pub fn on_row(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// The query runs, and then gives `Err`.
    pub fn failing(self) -> Self {
        Self {
            ending: Ending::Fails,
            ..self
        }
    }

    /// The query runs, and then panics.
    pub fn panicking(self) -> Self {
        Self {
            ending: Ending::Panics,
            ..self
        }
    }

    /// The query passes `gate` before it runs, and again afterwards.
    pub fn behind(self, gate: &Gate) -> Self {
        Self {
            gate: gate.clone(),
            ..self
        }
    }

    pub fn key(&self) -> Key {
        let id = self.id;
        key!("row:<id>")
    }

    /// The row's fresh entry, if it has one.
    pub async fn cached(&self) -> Option<u64> {
        self.cache.get(self.key()).await.expect("the store answers")
    }

    pub async fn select(&self) -> Answer {
        self.query(|table| table.select(&[self.id])[0]).await
    }

    pub async fn update(&self) -> Answer {
        self.query(|table| table.update(self.id)).await
    }

    pub async fn query<T>(&self, statement: impl FnOnce(&Table) -> T) -> Result<T, Failed> {
        self.gate.pass().await;
        let answer = statement(&self.table);
        self.gate.pass().await;
        match self.ending {
            Ending::Succeeds => Ok(answer),
            Ending::Fails => Err(Failed),
            // Past the panic hook, whose backtrace would take longer than the test.
            Ending::Panics => std::panic::resume_unwind(Box::new("the query panics")),
        }
    }

    /// Starts `call`, and parks its body before its query.
    pub async fn park_early<F>(self, call: impl FnOnce(Self) -> F) -> Parked<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let gate = Gate::new();
        let task = tokio::spawn(call(self.behind(&gate)));
        gate.reached().await;
        Parked { gate, task }
    }

    /// Starts `call`, and parks its body after its query.
    pub async fn park<F>(self, call: impl FnOnce(Self) -> F) -> Parked<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let parked = self.park_early(call).await;
        parked.run_query().await;
        parked
    }

    /// Makes `call` on a new runtime, and so over a connection that nothing holds up.
    pub async fn on_another_runtime<F>(self, call: impl FnOnce(Self) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (call, (answer, answered)) = (call(self), oneshot::channel());
        std::thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            let _ = answer.send(runtime.unwrap().block_on(call));
        });
        soon("the call returns", answered)
            .await
            .expect("the call does not panic")
    }

    /// Starts `call`, and returns once it waits for another caller's load.
    pub async fn queue<F>(self, call: impl FnOnce(Self) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let cache = self.cache.clone();
        let waits = cache.stats().waits;
        let task = tokio::spawn(call(self));
        eventually("the caller waits", async || cache.stats().waits > waits).await;
        task
    }
}

/// A call that is stopped inside its body.
pub struct Parked<T> {
    gate: Gate,
    task: JoinHandle<T>,
}

impl<T> Parked<T> {
    /// Moves a body that is parked early to just after its query.
    pub async fn run_query(&self) {
        self.gate.admit_one();
        self.gate.reached_by(2).await;
    }

    pub fn resume(self) -> JoinHandle<T> {
        self.gate.open();
        self.task
    }

    pub async fn finish(self) -> T {
        soon("the call returns", self.resume())
            .await
            .expect("the call does not panic")
    }

    /// Drops the call. The gate is for a body that outlives it.
    pub async fn cancel(self) -> Gate {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()));
        self.gate
    }
}
