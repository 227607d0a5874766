//! What one seed runs. Each choice is drawn by itself, so that over many seeds all combinations meet.

use std::time::Duration;

use crate::{Cache, CacheBuilder};

#[derive(Debug)]
pub struct Scenario {
    /// Callers stop after so many polls of any task, so that every seed takes about as long to run.
    pub(super) polls: u64,
    pub(super) processes: usize,
    pub(super) callers_per_process: usize,
    pub(super) rows: usize,
    pub(super) round_trip: Duration,
    /// The longest time of a query.
    pub(super) query: Duration,
    /// How far the replica that readers use is behind.
    pub(super) replica_lag: Duration,
    /// The longest pause between two calls of one caller.
    pub(super) pause: Duration,

    pub(super) readers: Vec<Reader>,
    pub(super) writers: Vec<Writer>,
    /// Of all calls.
    pub(super) write_share: f64,
    /// Row 0 is also written this often, however long the writes take.
    pub(super) hot_writes: Option<Duration>,
    pub(super) ttl: Duration,
    pub(super) tags: Tags,
    /// Whether row 1 is larger than `max_value_size`.
    pub(super) has_large_row: bool,

    pub(super) lease: Duration,
    pub(super) max_loads: Option<usize>,
    pub(super) has_adaptive_limit: bool,
    pub(super) outage_ttl: Duration,
    pub(super) verify: f64,

    /// The shares of queries that fail, of calls that are dropped, and of calls that are not polled for a while.
    pub(super) failing_share: f64,
    pub(super) dropped_share: f64,
    pub(super) neglected_share: f64,
    pub(super) faults: Vec<Fault>,
}

/// One cached function.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reader {
    pub(super) shape: Shape,
    pub(super) storage: Storage,
    /// Of the rows in a page or a view.
    pub(super) storage_of_parts: Storage,
    pub(super) lock: bool,
    pub(super) wait: Option<Duration>,
    pub(super) stale: Duration,
    pub(super) spawn: bool,
    /// Whether a page or a view has `track = true`, and not only the default.
    pub(super) insists_on_parts: bool,
    pub(super) max_loads: Option<usize>,
    /// Of its calls.
    pub(super) refresh_share: f64,
}

/// Where the entry of a row has its tag from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tags {
    None,
    FromId,
    FromResult,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Row,
    Batch,
    /// So many levels of tracked values around two rows.
    Page(u32),
    /// A tracked value around a row, under a key that leaves the caller's tenant out.
    View,
    /// So many levels of one function that stores nothing, each of which calls the next, and the last a row, in a task.
    Tasks(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Storage {
    Redis,
    RedisAndLocal,
    LocalOnly,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Writer {
    Evict,
    EvictTag,
    EvictBatch,
    /// Also the keys of what is built from the row, and its tag.
    EvictAllOfRow,
    Put,
    PutBatch,
    PutByResult,
    Transaction,
    /// Outside `in_transaction`.
    GivenTransaction,
    /// Its body names the key.
    WillEvict,
    WillEvictTag,
    /// It writes nothing, and puts by hand what it has read.
    WarmUp,
    /// It writes as a migration does.
    Clear,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    LostReplies,
    SilentConnection,
    Partition,
    KilledProcess,
    PausedProcess,
    BlockedRuntime,
    FrozenRedis,
    Failover,
    /// To a replica that lacks the last writes.
    LossyFailover,
    Restart,
    /// From a snapshot that lacks the last writes.
    RestartFromDisk,
}

/// The default.
pub(super) const TAKEOVER_AFTER: Duration = Duration::from_secs(30);

pub(super) const MAX_VALUE_SIZE: usize = 400;

impl Scenario {
    pub fn draw() -> Self {
        use {Fault::*, Writer::*};
        // A bound is the tighter the fewer options it must allow for, so many seeds have few.
        let odds = Odds(one_of([0.05, 0.15, 0.4]));
        let query = match chance(0.04) {
            true => Duration::from_secs(5),
            false => millis(1.0, 60.0),
        };
        let tags = one_of([Tags::None, Tags::None, Tags::FromId, Tags::FromResult]);
        let mut writers = odds.some_of([
            Evict,
            EvictBatch,
            EvictAllOfRow,
            Put,
            PutBatch,
            PutByResult,
            Transaction,
            GivenTransaction,
            WillEvict,
        ]);
        if tags != Tags::None {
            writers.extend(Odds(0.5).some_of([EvictTag, WillEvictTag]));
        }
        writers.extend(writers.is_empty().then_some(Evict));
        writers.extend(chance(0.05).then_some(Clear));
        let faults = Odds(0.4).some_of([
            LostReplies,
            SilentConnection,
            Partition,
            KilledProcess,
            PausedProcess,
            BlockedRuntime,
            FrozenRedis,
            Failover,
            LossyFailover,
            Restart,
            RestartFromDisk,
        ]);
        // Kills alone leave the bound on old values at its tightest.
        let faults = one_of([
            faults.clone(),
            faults,
            vec![KilledProcess],
            Vec::new(),
            Vec::new(),
        ]);
        let lease = odds
            .one_of([Some(Duration::from_millis(600))])
            .unwrap_or(Duration::from_secs(3));
        let neglected_share = odds.one_of([0.005]);
        // No library can know of a value that was read longer ago than a mark lasts.
        let is_prompt = query < lease / 4
            && neglected_share == 0.0
            && faults.iter().all(|fault| *fault == KilledProcess);
        let can_put_by_hand = is_prompt && !writers.contains(&Clear);
        writers.extend((can_put_by_hand && chance(0.1)).then_some(WarmUp));
        let may_lag = !writers.contains(&Clear) && chance(0.15);
        Self {
            polls: 120_000,
            processes: one_of([1, 2, 3, 6, 24]),
            callers_per_process: one_of([1, 2, 4, 12]),
            rows: one_of([2, 2, 6, 30]),
            round_trip: millis(0.1, 10.0).min(query),
            query,
            replica_lag: if may_lag {
                up_to(lease / 2)
            } else {
                Duration::ZERO
            },
            pause: millis(1.0, 100.0).clamp(query / 10, query * 10),
            readers: (0..one_of([1, 1, 2, 4]))
                .map(|_| Reader::draw(odds, query))
                .collect(),
            writers,
            write_share: one_of([0.0, 0.002, 0.002, 0.02, 0.1]),
            hot_writes: chance(0.3).then(|| query.mul_f64(0.2 + 0.8 * fastrand::f64())),
            ttl: millis(300.0, 60_000.0).max(4 * query),
            tags,
            has_large_row: odds.one_of([true]),
            lease,
            max_loads: odds.one_of([1, 2, 8].map(Some)),
            has_adaptive_limit: chance(0.7),
            outage_ttl: odds.one_of([Duration::from_secs(1)]),
            verify: odds.one_of([0.05]),
            failing_share: odds.one_of([0.02, 0.3, 1.0]),
            dropped_share: odds.one_of([0.02, 0.2]),
            neglected_share,
            faults,
        }
    }

    pub(super) fn has_puts(&self) -> bool {
        self.writers.iter().any(Writer::is_put)
            || self.has_reader(|reader| reader.refresh_share > 0.0)
    }

    /// Whether every writer that returns has left no older value to be read.
    pub(super) fn is_exact(&self) -> bool {
        self.replica_lag.is_zero() && !self.writers.contains(&Writer::WarmUp)
    }

    /// The time of one load, with the round trips of a first miss, which also connects and subscribes.
    pub(super) fn load(&self) -> Duration {
        self.query + 16 * self.round_trip + Duration::from_millis(2)
    }

    pub(super) fn has_reader(&self, is_such: impl Fn(&Reader) -> bool) -> bool {
        self.readers.iter().any(is_such)
    }

    pub(super) fn has_storage(&self, storage: Storage) -> bool {
        self.has_reader(|reader| {
            reader.storage == storage || reader.is_nesting() && reader.storage_of_parts == storage
        })
    }

    pub(super) fn has_nesting(&self) -> bool {
        self.has_reader(Reader::is_nesting)
    }

    pub(super) fn has_limits(&self) -> bool {
        self.max_loads.is_some() || self.has_reader(|reader| reader.max_loads.is_some())
    }

    /// Whether nothing may finish under a limit for so long that it lets more through.
    pub(super) fn may_stall(&self) -> bool {
        let has_tasks = self.has_reader(|reader| matches!(reader.shape, Shape::Tasks(_)));
        let loads_in_a_row = match self.has_nesting() || self.dropped_share > 0.0 {
            true => 12,
            false => 1,
        };
        has_tasks || self.load() * loads_in_a_row > Duration::from_millis(200)
    }

    pub(super) fn settings(&self) -> CacheBuilder {
        let settings = Cache::builder()
            .lease(self.lease)
            .adaptive_limit(self.has_adaptive_limit)
            .outage_ttl(self.outage_ttl)
            .verify(self.verify)
            .max_value_size(MAX_VALUE_SIZE);
        self.max_loads
            .into_iter()
            .fold(settings, CacheBuilder::max_loads)
    }
}

impl Writer {
    pub(super) fn is_put(&self) -> bool {
        matches!(
            self,
            Self::Put | Self::PutBatch | Self::PutByResult | Self::WarmUp
        )
    }

    /// Whether it knows its keys before its body. If not, it evicts only if it succeeds.
    pub(super) fn marks(self) -> bool {
        !matches!(self, Self::PutByResult | Self::WarmUp | Self::Clear)
    }
}

impl Reader {
    fn is_nesting(&self) -> bool {
        matches!(self.shape, Shape::Page(_) | Shape::View | Shape::Tasks(_))
    }

    fn draw(odds: Odds, query: Duration) -> Self {
        use Shape::*;
        let shape = one_of([
            Row,
            Row,
            Row,
            Batch,
            Batch,
            Page(1),
            Page(1),
            Page(3),
            View,
            Tasks(fastrand::u32(1..=2)),
        ]);
        Self {
            shape,
            storage: one_of([
                Storage::Redis,
                Storage::Redis,
                Storage::RedisAndLocal,
                Storage::LocalOnly,
            ]),
            storage_of_parts: match chance(0.2) {
                true => Storage::LocalOnly,
                false => one_of([Storage::Redis, Storage::RedisAndLocal]),
            },
            lock: !odds.one_of([true]),
            wait: odds.one_of([Some(up_to(2 * query))]),
            stale: odds.one_of([Duration::from_secs(20)]),
            spawn: shape != Batch && odds.one_of([true]),
            insists_on_parts: odds.one_of([true]),
            max_loads: odds.one_of([1, 3].map(Some)),
            refresh_share: odds.one_of([0.01]),
        }
    }
}

/// How likely each option is to be set.
#[derive(Clone, Copy)]
struct Odds(f64);

impl Odds {
    /// Or else the default.
    fn one_of<T: Default, const N: usize>(self, choices: [T; N]) -> T {
        if chance(self.0) {
            one_of(choices)
        } else {
            T::default()
        }
    }

    fn some_of<T, const N: usize>(self, choices: [T; N]) -> Vec<T> {
        choices.into_iter().filter(|_| chance(self.0)).collect()
    }
}

pub(super) fn chance(share: f64) -> bool {
    fastrand::f64() < share
}

pub(super) fn up_to(most: Duration) -> Duration {
    most.mul_f64(fastrand::f64())
}

/// Each order of magnitude in this range is as likely as the others.
pub(super) fn millis(least: f64, most: f64) -> Duration {
    Duration::from_micros((1000.0 * least * (most / least).powf(fastrand::f64())) as u64)
}

fn one_of<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).unwrap()
}
