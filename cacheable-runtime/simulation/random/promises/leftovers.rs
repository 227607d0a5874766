//! Nothing is left behind: no lock, no key, no work, no task and no memory.

use std::sync::Arc;
use std::time::Duration;

use crate::simulation::executor::sleep;
use crate::simulation::process::Process;
use crate::simulation::random::writers::KEY_FROM_RESULT;
use crate::simulation::redis::Redis;

/// Longer than any entry lives, and than any unlock or connection is tried again.
const LONG_AFTER: Duration = Duration::from_secs(150);

/// For processes whose calls have ended and whose queues are flushed. After faults, a lock may be left to expire.
pub async fn check_nothing_is_left(redis: &Redis, processes: Vec<Process>, was_calm: bool) {
    for (key, value) in redis.snapshot().entries() {
        let is_lock = key.ends_with("}:lock") && key.matches('{').count() == 1;
        let has_owner = || !matches!(value.split(|&byte| byte == b' ').nth(1), Some(b"-" | b"~"));
        assert!(
            !(was_calm && is_lock && has_owner()),
            "{key} is still held: {value:?}"
        );
    }
    let mut ends = Vec::new();
    for Process { cache, machine } in processes {
        let stats = cache.stats();
        // A put that is keyed by its result is counted if it is dropped.
        let of_late_puts = stats
            .template(KEY_FROM_RESULT)
            .map_or(0, |stats| stats.lost_evictions);
        let lost = stats.lost_evictions - of_late_puts;
        assert_eq!(
            [stats.loads_in_flight, stats.queued_callers, lost],
            [0; 3],
            "{stats:?}"
        );
        ends.push((cache.engine.as_ref().map(Arc::downgrade).unwrap(), machine));
    }
    sleep(LONG_AFTER).await;
    let mut left = redis.snapshot().entries();
    left.retain(|(key, _)| !key.starts_with("{%clear:"));
    assert_eq!(left, [], "these keys have not expired");
    for (engine, machine) in ends {
        assert_eq!(
            engine.strong_count(),
            0,
            "a cache that was dropped is still in memory"
        );
        let tasks = [machine.callers.tasks(), machine.library.tasks()];
        assert_eq!(tasks, [0, 0], "a cache that was dropped still has tasks");
    }
}
