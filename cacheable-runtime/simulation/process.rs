//! Starts a simulation, and the processes in it.

use std::io;
use std::time::Duration;

use tracing_subscriber::fmt::format::Writer;

use super::executor::{self, Thread};
use super::host::Machine;
use super::redis::Redis;
use crate::{Cache, CacheBuilder};

/// With `SIMULATION_LOG` set, it prints the library's debug log, with the simulated time and thread.
pub(super) fn simulate<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> T {
    let _log = std::env::var_os("SIMULATION_LOG").map(|_| {
        let stamp: fn(&mut Writer<'_>) -> _ =
            |line| write!(line, "{:.6?} {:?}", executor::now(), Thread::current());
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        let log = log.with_timer(stamp).with_target(false).with_ansi(false);
        tracing::subscriber::set_default(log.with_writer(io::stderr).finish())
    });
    Machine::forget_all();
    executor::run(seed, main)
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) cache: Cache,
    pub(super) machine: Machine,
}

impl Process {
    pub(super) fn start(redis: &Redis, round_trip: Duration, settings: CacheBuilder) -> Self {
        Self {
            cache: settings.url("redis://simulated/").build().unwrap(),
            machine: Machine::start(redis.link(round_trip)),
        }
    }

    /// Runs `call` as a task of this process, with its cache as the default. Dropping the result cancels it.
    pub(super) fn call<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        call: F,
    ) -> impl Future<Output = T> + Unpin + use<T, F> {
        self.machine.callers.call(self.cache.scope(call))
    }

    pub(super) fn pause(&self, length: Duration) {
        self.machine.callers.freeze(length);
        self.machine.library.freeze(length);
    }

    /// Nothing of it runs again, so no lock is given up and no queued eviction is sent.
    pub(super) fn kill(&self) {
        self.machine.callers.kill();
        self.machine.library.kill();
    }
}
