//! What goes wrong between one process and Redis.

use std::time::Duration;

use fastrand::Rng;
use test_support::Proxy;
use tokio::time::{sleep, timeout};

/// For the caches. Some faults last longer than this, and some do not.
pub const TIMEOUT: Duration = Duration::from_millis(250);

const SCRIPTS: [&str; 7] = [
    "lookup", "acquire", "seize", "tags", "commit", "release", "evict",
];

/// Alternates quiet spells with faults. Never ends.
pub async fn disturb(proxy: &Proxy, mut rng: Rng) {
    loop {
        sleep(Duration::from_millis(rng.u64(20..400))).await;
        let spell = Duration::from_millis(rng.u64(20..400));
        let script = SCRIPTS[rng.usize(..SCRIPTS.len())];
        match rng.u8(..8) {
            0 => proxy.cut(),
            1 => proxy.cut_subscriptions(),
            2 => last(spell, || proxy.refuse()).await,
            3 => last(spell, || proxy.silence()).await,
            4 => last(spell, || proxy.silence_subscriptions()).await,
            5 => last(spell, || proxy.hold_command(script)).await,
            6 => last(spell, || proxy.hold_reply(script)).await,
            _ => drop(timeout(spell, proxy.lose_reply(script).reached()).await),
        }
        proxy.resume();
        // The proxy's record of commands would fill the memory in a long run.
        proxy.reset_counts();
    }
}

async fn last<T>(spell: Duration, fault: impl FnOnce() -> T) {
    let _hold = fault();
    sleep(spell).await;
}
