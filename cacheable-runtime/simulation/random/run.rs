//! One run of a scenario, from its first process to its last check.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::caller::Caller;
use super::database::{Database, LATE_COMMIT};
use super::faults;
use super::promises::{Freshness, Loads, Patience, check_nothing_is_left};
use super::scenario::Scenario;
use crate::simulation::executor::{Thread, Time, now, sleep};
use crate::simulation::process::Process;
use crate::simulation::redis::Redis;

/// What the callers of all processes share.
pub(super) struct Run {
    pub(super) scenario: Scenario,
    pub(super) database: Database,
    pub(super) freshness: Mutex<Freshness>,
    pub(super) patience: Mutex<Patience>,
    pub(super) loads: Mutex<Loads>,
    pub(super) summary: Mutex<Summary>,
    /// Each read that is being awaited has a clone.
    pub(super) reading: Arc<()>,
}

/// The processes of a run that are alive.
pub(super) struct Fleet {
    pub(super) run: Arc<Run>,
    pub(super) redis: Redis,
    /// A caller of each, for whoever needs one.
    pub(super) members: Vec<Caller>,
    started: usize,
    /// The time of the oldest snapshot that Redis has restarted from.
    pub(super) restored: Option<Time>,
    /// Each caller that is at work has a strong one.
    at_work: mpsc::WeakSender<()>,
}

#[derive(Clone, Default)]
pub struct Summary {
    pub(super) operations: u64,
    pub(super) writes: u64,
    pub(super) hits: u64,
    pub(super) loads: u64,
    pub(super) faults: u64,
    /// The largest share of its bound that a read has taken.
    pub(super) slowest: f64,
    /// A hash of how each operation ended, and when.
    pub(super) history: u64,
}

pub async fn run(redis: &Redis, scenario: Scenario) -> Summary {
    tracing::info!("{scenario:#?}");
    let run = Arc::new(Run {
        database: Database::new(&scenario),
        freshness: Mutex::new(Freshness::new(
            scenario.lease + scenario.load(),
            scenario.is_exact(),
        )),
        scenario,
        patience: Mutex::default(),
        loads: Mutex::default(),
        summary: Mutex::default(),
        reading: Arc::default(),
    });
    let (at_work, mut all_done) = mpsc::channel(1);
    let mut fleet = Fleet {
        run: run.clone(),
        redis: redis.clone(),
        members: Vec::new(),
        started: 0,
        restored: None,
        at_work: at_work.downgrade(),
    };
    (0..run.scenario.processes).for_each(|_| fleet.start_process());
    drop(at_work);
    tokio::select! {
        biased;
        _ = all_done.recv() => {}
        never = faults::disturb(&mut fleet) => match never {},
    }
    fleet.wind_down().await;
    run.summary.lock().clone()
}

impl Fleet {
    pub(super) fn start_process(&mut self) {
        let scenario = &self.run.scenario;
        let caller = Caller {
            run: self.run.clone(),
            number: self.started,
            process: Process::start(&self.redis, scenario.round_trip, scenario.settings()),
        };
        self.started += 1;
        for _ in 0..scenario.callers_per_process {
            let at_work = self.at_work.upgrade();
            let caller = caller.clone();
            caller.thread().spawn(async move {
                caller.work().await;
                drop(at_work);
            });
        }
        self.members.push(caller);
    }

    /// Once all is quiet, every process is bound by every write, and no later write can hide an old value.
    async fn wind_down(self) {
        self.until_quiet().await;
        let scenario = &self.run.scenario;
        sleep(LATE_COMMIT + 2 * scenario.lease + scenario.load()).await;
        let last_reads = self
            .members
            .iter()
            .cloned()
            .map(|caller| caller.thread().call(caller.read_everything()));
        join_all(last_reads).await;
        self.until_quiet().await;
        let was_calm = self.run.patience.lock().troubles() == 0;
        let processes = Vec::from_iter(self.members.into_iter().map(|caller| caller.process));
        self.run.summary.lock().hits = processes
            .iter()
            .map(|process| process.cache.stats().hits)
            .sum();
        // `verify` gives a writer one lease to evict in.
        let is_prompt = scenario.query < scenario.lease && scenario.is_exact();
        if was_calm && is_prompt && scenario.writers.iter().all(|writer| writer.marks()) {
            let is_blamed = |process: &Process| process.cache.stats().mismatches > 0;
            assert!(
                !processes.iter().any(is_blamed),
                "`verify` has blamed a sound program"
            );
        }
        check_nothing_is_left(&self.redis, processes, was_calm).await;
    }

    async fn until_quiet(&self) {
        let scenario = &self.run.scenario;
        // Time for a spawned load, or a write that is under way, to reach its body or to end.
        let settle = Duration::from_secs(3) + scenario.lease + 2 * scenario.query;
        let is_busy = |caller: &Caller| {
            let stats = caller.process.cache.stats();
            stats.loads_in_flight + stats.queued_callers > 0
        };
        let deadline = now() + 200 * settle;
        let mut loads = None;
        while !self.run.patience.lock().is_calm_since(now())
            || self.members.iter().any(is_busy)
            || loads != Some(self.run.summary.lock().loads)
        {
            assert!(
                now() < deadline,
                "loads go on although every call has ended"
            );
            loads = Some(self.run.summary.lock().loads);
            sleep(settle).await;
        }
        for caller in &self.members {
            let cache = caller.process.cache.clone();
            let flush = caller.process.call(async move { cache.flush().await });
            flush
                .await
                .expect("Redis is back, so the queue is delivered");
            caller.note_deliveries();
        }
    }
}

impl Caller {
    pub(super) fn thread(&self) -> Thread {
        self.process.machine.callers
    }
}

impl Summary {
    pub(super) fn note_end(&mut self, outcome: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.history, now(), outcome).hash(&mut hasher);
        self.history = hasher.finish();
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.writes += other.writes;
        self.hits += other.hits;
        self.loads += other.loads;
        self.faults += other.faults;
        self.slowest = self.slowest.max(other.slowest);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            operations,
            writes,
            hits,
            loads,
            faults,
            ..
        } = self;
        let slowest = 100.0 * self.slowest;
        write!(
            f,
            "{operations} operations, {writes} of them writes; {hits} hits, {loads} loads, {faults} faults; \
             the slowest read took {slowest:.0}% of its bound"
        )
    }
}
