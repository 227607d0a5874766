//! Loads, percentiles and a histogram for one round.

use std::time::Duration;

use crate::crowd::Outcome;
use crate::shop::Strategy;

/// Where each row of the histogram starts, in milliseconds. Every round uses the same rows.
const ROWS: [u128; 6] = [0, 75, 100, 150, 250, 400];
const BAR_WIDTH: usize = 40;

pub fn print(strategy: Strategy, mut outcome: Outcome) {
    outcome.latencies.sort();
    let percentile = |percent| percentile_ms(&outcome.latencies, percent);
    println!("\n{}", title(strategy));
    println!("  loads    {}", outcome.loads);
    println!(
        "  latency  median {:.1} ms, p90 {:.1} ms, p99 {:.1} ms, slowest {:.1} ms",
        percentile(50),
        percentile(90),
        percentile(99),
        percentile(100),
    );
    print_histogram(&outcome.latencies);
}

fn title(strategy: Strategy) -> &'static str {
    match strategy {
        Strategy::Uncached => "Without a cache",
        Strategy::Recipe => "With a hand-written lock (SETNX, sleep 100 ms, retry)",
        Strategy::Attribute => "With #[cacheable]",
    }
}

fn percentile_ms(sorted: &[Duration], percent: usize) -> f64 {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted[rank - 1].as_secs_f64() * 1000.0
}

fn print_histogram(sorted: &[Duration]) {
    let faster_than = |ms| sorted.partition_point(|latency| latency.as_millis() < ms);
    for (row, start) in ROWS.into_iter().enumerate() {
        let (label, end) = match ROWS.get(row + 1) {
            Some(&end) => (format!("{start}–{end}"), faster_than(end)),
            None => (format!("{start}+"), sorted.len()),
        };
        let callers = end - faster_than(start);
        let bar = "█".repeat((callers * BAR_WIDTH).div_ceil(sorted.len()));
        println!("  {label:>9} ms │{bar:<BAR_WIDTH$} {callers:>4}");
    }
}
