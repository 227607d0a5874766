//! All that happens to a run from outside: the faults, and the writes of the hot row.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::run::Fleet;
use super::scenario::{Fault, millis, up_to};
use crate::runtime::clock::FOREVER;
use crate::simulation::executor::{now, polls, sleep_until};
use crate::simulation::redis::Snapshot;

/// After a fault has ended: for the breaker to close, the queue to be replayed and the subscription to be renewed.
const RECOVERY: Duration = Duration::from_secs(4);

/// A fault can cost a call two of the default `timeout`s, and a wait for the lock of a caller that it has cut off.
const TIMEOUTS: Duration = Duration::from_secs(1);

pub(super) async fn disturb(fleet: &mut Fleet) -> Infallible {
    let run = fleet.run.clone();
    let scenario = &run.scenario;
    // About eight in a run, however fast that goes.
    let next_fault = || {
        let share_done = polls() as f64 / scenario.polls as f64;
        let length_of_run = (now() + scenario.pause / 100).div_f64(share_done.max(0.01));
        match scenario.faults.is_empty() {
            true => FOREVER,
            false => now() + up_to(length_of_run / 4),
        }
    };
    let next_write = || now() + scenario.hot_writes.unwrap_or(FOREVER);
    let mut fault_due = next_fault();
    let mut write_due = next_write();
    // What a replica that lags has, and since when.
    let mut replicated = (now(), Snapshot::default());
    loop {
        sleep_until(fault_due.min(write_due)).await;
        if now() == write_due {
            // At the end they go on for as long as any read does, so that none ends only because they have.
            if polls() < scenario.polls || Arc::strong_count(&run.reading) > 1 {
                let caller = fastrand::choice(&fleet.members).unwrap().clone();
                caller.thread().spawn(caller.write_hot_row());
            }
            write_due = next_write();
        } else {
            strike(
                fleet,
                *fastrand::choice(&scenario.faults).unwrap(),
                &replicated,
            );
            replicated = (now(), fleet.redis.snapshot());
            fault_due = next_fault();
        }
    }
}

fn strike(fleet: &mut Fleet, fault: Fault, (replicated_at, replicated): &(Duration, Snapshot)) {
    let run = fleet.run.clone();
    let redis = fleet.redis.clone();
    let victim = fastrand::usize(..fleet.members.len());
    let process = fleet.members[victim].process.clone();
    let length = millis(20.0, 5000.0);
    tracing::info!(thread = ?process.machine.callers, ?length, "{fault:?}");
    match fault {
        Fault::LostReplies => process.machine.link.reset(),
        Fault::SilentConnection => process.machine.link.silence_one_connection(length),
        Fault::Partition => process.machine.link.partition(length),
        Fault::PausedProcess => process.pause(length),
        Fault::BlockedRuntime => process.machine.callers.freeze(length),
        Fault::KilledProcess => {
            fleet.start_process();
            fleet.members.swap_remove(victim);
            process.kill();
        }
        Fault::FrozenRedis => redis.freeze(length),
        Fault::Restart => redis.restart(length),
        Fault::Failover => redis.fail_over(redis.snapshot(), length),
        Fault::LossyFailover => {
            redis.fail_over(replicated.clone(), length);
            run.freshness
                .lock()
                .forgive_since(*replicated_at, &run.database.versions());
        }
    }
    run.summary.lock().faults += 1;
    let delay = length + run.scenario.lease + TIMEOUTS;
    run.patience
        .lock()
        .note_trouble(delay + RECOVERY + run.scenario.query, delay);
}
