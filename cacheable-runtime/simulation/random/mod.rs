//! A service with random options runs under random faults, and must keep the library's promises.
//!
//! `SIMULATION_SEEDS` chooses other seeds than the fixed ones, as in `7` or `0..25000`.

mod body;
mod caller;
mod database;
mod faults;
mod promises;
mod run;
mod scenario;
mod service;
mod writers;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use parking_lot::Mutex;

use self::run::Summary;
pub(super) use self::run::run;
pub(super) use self::scenario::Scenario;
use super::process::simulate;
use super::redis::Redis;

const FIXED_SEEDS: Range<u64> = 0..90;

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let total = Mutex::new(Summary::default());
    let failed = Mutex::new(Vec::new());
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            match catch_unwind(|| of_seed(seed)) {
                Ok(summary) => total.lock().add(&summary),
                Err(_) => {
                    eprintln!("seed {seed} has failed\n");
                    failed.lock().push(seed);
                }
            }
        }
    };
    thread::scope(|threads| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(work);
        }
    });
    let total = total.into_inner();
    let failed = failed.into_inner();
    println!("seeds {seeds:?}: {total}");
    assert!(
        failed.is_empty(),
        "seeds {failed:?} have failed; replay one with\n\
         SIMULATION_SEEDS={} SIMULATION_LOG=1 cargo test -p cacheable-runtime --all-features --lib every_seed",
        failed[0]
    );
    // A cache that never hit would keep the promises too.
    assert!(seeds != FIXED_SEEDS || total.hits > total.loads, "{total}");
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..8 {
        let elsewhere = thread::spawn(move || of_seed(seed).history);
        assert_eq!(
            of_seed(seed).history,
            elsewhere.join().unwrap(),
            "seed {seed}"
        );
    }
    assert_ne!(of_seed(0).history, of_seed(1).history);
}

fn of_seed(seed: u64) -> Summary {
    simulate(seed, async { run(&Redis::start(), Scenario::draw()).await })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else {
        return FIXED_SEEDS;
    };
    let number = |text: &str| {
        text.trim()
            .parse()
            .expect("SIMULATION_SEEDS is a number, or a range such as 0..100")
    };
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
