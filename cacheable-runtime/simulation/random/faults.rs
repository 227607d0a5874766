//! All that happens to a run from outside: the faults, and the writes of the hot row.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::caller::Caller;
use super::run::Fleet;
use super::scenario::{Fault, TAKEOVER_AFTER, Writer, millis, up_to};
use crate::runtime::clock::FOREVER;
use crate::simulation::executor::{now, polls, sleep, sleep_until};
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
                caller.thread().spawn(caller.write_row(0));
            }
            write_due = next_write();
        } else {
            let fault = *fastrand::choice(&scenario.faults).unwrap();
            let victim = fastrand::usize(..fleet.members.len());
            if fault == Fault::KilledProcess {
                start_writers(&fleet.members[victim]).await;
                write_due = write_due.max(now());
            }
            strike(fleet, fault, victim, &replicated);
            replicated = (now(), fleet.redis.snapshot());
            fault_due = next_fault();
        }
    }
}

/// Few kills would meet a writer by chance.
async fn start_writers(victim: &Caller) {
    let scenario = &victim.run.scenario;
    for _ in 0..3 {
        victim
            .thread()
            .spawn(victim.clone().write_row(fastrand::usize(..scenario.rows)));
    }
    sleep(up_to(scenario.query + 2 * scenario.round_trip)).await;
}

fn strike(
    fleet: &mut Fleet,
    fault: Fault,
    victim: usize,
    (replicated_at, replicated): &(Duration, Snapshot),
) {
    let run = fleet.run.clone();
    let redis = fleet.redis.clone();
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
            let victim = fleet.members.swap_remove(victim);
            run.freshness.lock().note_death(victim.number);
            process.kill();
        }
        Fault::FrozenRedis => redis.freeze(length),
        Fault::Restart => redis.restart(Snapshot::default(), length),
        Fault::RestartFromDisk => {
            redis.restart(replicated.clone(), length);
            fleet.restored.get_or_insert(*replicated_at);
        }
        Fault::Failover => redis.fail_over(redis.snapshot(), length),
        Fault::LossyFailover => redis.fail_over(replicated.clone(), length),
    }
    run.summary.lock().faults += 1;
    let delay = length + run.scenario.lease + TIMEOUTS;
    let trouble = delay + RECOVERY + run.scenario.query;
    run.patience.lock().note_trouble(trouble, delay);
    let rows = Vec::from_iter(0..run.scenario.rows);
    run.loads
        .lock()
        .note_mark(&run.scenario, &rows, TAKEOVER_AFTER + trouble);

    let mut freshness = run.freshness.lock();
    if fault != Fault::KilledProcess {
        freshness.note_disturbance(trouble);
    }
    let is_failover = matches!(fault, Fault::Failover | Fault::LossyFailover);
    // A promoted replica does not show that its master had restarted.
    if let Some(restored) = fleet.restored.filter(|_| is_failover) {
        freshness.note_loss(restored, Duration::ZERO, false);
    }
    match fault {
        // No entry is served, but the marks are gone that a commit may still need.
        Fault::Restart | Fault::RestartFromDisk => freshness.note_loss(Duration::ZERO, now(), true),
        Fault::LossyFailover => {
            let has_clears = run.scenario.writers.contains(&Writer::Clear);
            freshness.note_loss(*replicated_at, Duration::ZERO, !has_clears);
        }
        _ => {}
    }
}
