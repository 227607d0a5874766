//! A task that makes random calls, and holds each to the promises.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::run::Run;
use super::scenario::{Reader, Shape, Storage, TAKEOVER_AFTER, Writer, chance, millis, up_to};
use super::service::{ROWS_PER_TAG, Read};
use crate::runtime::clock::timeout;
use crate::simulation::executor::{now, polls, sleep, sleep_until};
use crate::simulation::process::Process;

/// How long local copies may miss another process's write, if their link fails in silence.
const LOCAL_LAG: Duration = Duration::from_secs(2);

/// Within this time, the library passes over a future that is not polled.
const STALL: Duration = Duration::from_secs(1);

const TENANTS: u64 = 50;

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) run: Arc<Run>,
    /// Of its process. A process that replaces another has a new one.
    pub(super) number: usize,
    pub(super) process: Process,
}

/// What becomes of a call's future.
#[derive(Clone, Copy)]
enum Fate {
    Awaited,
    DroppedAfter(Duration),
    /// After the first time, it is not polled for the second.
    Neglected(Duration, Duration),
}

impl Caller {
    pub(super) async fn work(self) {
        let scenario = &self.run.scenario;
        while polls() < scenario.polls {
            sleep(up_to(scenario.pause)).await;
            // Low ids are the popular ones.
            let id = fastrand::usize(..=fastrand::usize(..scenario.rows));
            if chance(scenario.write_share) {
                self.write(id, self.draw_fate()).await;
            } else {
                let reader = *fastrand::choice(&scenario.readers).unwrap();
                self.read(reader, id, self.draw_fate()).await;
            }
        }
    }

    pub(super) async fn write_row(self, id: usize) {
        self.write(id, Fate::Awaited).await;
    }

    pub(super) async fn read_everything(self) {
        let reader = *fastrand::choice(&self.run.scenario.readers).unwrap();
        for id in 0..self.run.scenario.rows {
            self.read(reader, id, Fate::Awaited).await;
        }
    }

    pub(super) fn note_deliveries(&self) {
        if self
            .process
            .cache
            .engine
            .iter()
            .all(|engine| engine.evictions.is_empty())
        {
            self.run.freshness.lock().queue_is_empty(self.number);
        }
    }

    async fn read(&self, reader: Reader, id: usize, fate: Fate) {
        let Run {
            scenario,
            freshness,
            loads,
            summary,
            ..
        } = &*self.run;
        let ids = match reader.shape {
            Shape::Row | Shape::View | Shape::Tasks(_) => vec![id],
            Shape::Batch => self.several_ids(id),
            Shape::Page(_) => vec![id, (id + 1) % scenario.rows],
        };
        let read = Read {
            run: self.run.clone(),
            process: self.number,
            reader,
            tenant: fastrand::u64(..TENANTS),
            is_refresh: chance(reader.refresh_share),
            is_nested: false,
        };
        if read.is_refresh {
            loads.lock().note_failure(scenario, &ids);
        }
        self.note_deliveries();
        let began = now();
        let tenant = read.tenant;
        let lag = self.allowed_lag(reader);
        let floors = Vec::from_iter(
            ids.iter()
                .map(|&id| freshness.lock().floor(self.number, id, lag)),
        );

        let Some(Ok(answer)) = self.call(Some(reader), fate, read.call(ids.clone())).await else {
            // A value that was loaded may have been dropped on its way to Redis.
            return loads.lock().note_failure(scenario, &ids);
        };
        let rows = Vec::from_iter(answer.rows.iter().map(|row| (row.id, row.version)));
        summary.lock().note_end(&rows);
        assert!(
            rows.iter().map(|(id, _)| id).eq(&ids),
            "asked for {ids:?}, and got {rows:?}"
        );
        assert!(
            answer.tenant.is_none_or(|its| its == tenant),
            "a caller got another tenant's value"
        );
        for (row, floor) in rows.into_iter().zip(floors) {
            // Redis may have forgotten that write while the call ran.
            assert!(
                row.1 >= floor || row.1 >= freshness.lock().floor(self.number, row.0, lag),
                "from {began:?} to {:?} on {:?}, {reader:?} gave row and version {row:?}, after the write of version {floor}",
                now(),
                self.thread(),
            );
        }
    }

    async fn write(&self, id: usize, fate: Fate) {
        let Run {
            scenario,
            freshness,
            loads,
            summary,
            ..
        } = &*self.run;
        let writer = *fastrand::choice(&scenario.writers).unwrap();
        let ids = match writer {
            Writer::EvictBatch | Writer::PutBatch => self.several_ids(id),
            _ => vec![id],
        };
        let first_of_tag = id - id % ROWS_PER_TAG;
        let reached = match writer {
            Writer::EvictTag | Writer::WillEvictTag | Writer::EvictAllOfRow => {
                Vec::from_iter(first_of_tag..first_of_tag + ROWS_PER_TAG)
            }
            Writer::Clear => Vec::from_iter(0..scenario.rows),
            _ => ids.clone(),
        };
        summary.lock().writes += 1;
        let allow_loads = || match writer.is_put() || writer == Writer::Clear {
            true => loads.lock().note_failure(scenario, &reached),
            false => loads.lock().note_eviction(scenario, &reached),
        };
        allow_loads();
        let allow_for_mark = |length| loads.lock().note_mark(scenario, &reached, length);
        allow_for_mark(scenario.load());
        allow_for_mark(scenario.lease);
        if writer == Writer::GivenTransaction {
            allow_for_mark(TAKEOVER_AFTER);
        }
        let id = freshness.lock().writer_began(self.number);
        let outcome = self
            .call(None, fate, self.run.write(writer, &ids, id))
            .await;
        if outcome.is_none() {
            allow_for_mark(TAKEOVER_AFTER);
        }
        tracing::info!(writer = id, "{writer:?} has ended");
        summary.lock().note_end(&ids);
        // One that is given a transaction has told of its end itself, and one that is dropped sooner has written nothing.
        if writer != Writer::GivenTransaction && (writer.marks() || matches!(outcome, Some(Ok(()))))
        {
            freshness.lock().writer_ended(id);
        }
        self.note_deliveries();
    }

    /// `None` if it was dropped.
    async fn call<T>(
        &self,
        reader: Option<Reader>,
        fate: Fate,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let Run {
            scenario,
            patience,
            summary,
            ..
        } = &*self.run;
        summary.lock().operations += 1;
        let mut call = pin!(self.process.cache.scope(call));
        match fate {
            Fate::Awaited => {}
            Fate::DroppedAfter(limit) => return timeout(limit, call).await,
            Fate::Neglected(after, length) => {
                if let output @ Some(_) = timeout(after, &mut call).await {
                    return output;
                }
                tracing::info!(?length, "a call is no longer polled");
                patience.lock().note_trouble(length + scenario.lease, STALL);
                self.run
                    .freshness
                    .lock()
                    .note_disturbance(length + scenario.lease);
                let rows = Vec::from_iter(0..scenario.rows);
                self.run.loads.lock().note_mark(scenario, &rows, length);
                sleep(length).await;
            }
        }
        let _reading = reader.map(|_| self.run.reading.clone());
        let began = now();
        let bound = || patience.lock().bound(scenario, reader, began);
        let overdue = async {
            while now() < began + bound() {
                sleep_until(began + bound()).await;
            }
        };
        tokio::select! {
            biased;
            output = call => {
                let slowest = &mut summary.lock().slowest;
                let share = reader.map_or(0.0, |_| (now() - began).div_duration_f64(bound()));
                *slowest = slowest.max(share);
                Some(output)
            }
            () = overdue => panic!("a call of {reader:?} from {began:?} on {:?} has not ended within {:?}", self.thread(), bound()),
        }
    }

    fn allowed_lag(&self, reader: Reader) -> Duration {
        let scenario = &self.run.scenario;
        let is_calm = scenario.faults.is_empty();
        let of_copies = match reader.storage {
            Storage::Redis => Duration::ZERO,
            _ if is_calm => scenario.round_trip,
            _ => LOCAL_LAG,
        };
        if is_calm {
            of_copies
        } else {
            of_copies.max(scenario.outage_ttl)
        }
    }

    fn draw_fate(&self) -> Fate {
        let scenario = &self.run.scenario;
        let midway = up_to(scenario.query + 4 * scenario.round_trip);
        if chance(scenario.dropped_share) {
            Fate::DroppedAfter(midway)
        } else if chance(scenario.neglected_share) {
            Fate::Neglected(midway, millis(200.0, 20_000.0))
        } else {
            Fate::Awaited
        }
    }

    /// Up to three, in any order.
    fn several_ids(&self, id: usize) -> Vec<usize> {
        let mut ids = fastrand::Rng::new()
            .choose_multiple((0..self.run.scenario.rows).filter(|&other| other != id), 2);
        ids.push(id);
        fastrand::shuffle(&mut ids);
        ids
    }
}
