//! Measures the library beside its peers, and holds the results against its targets.
//!
//! ```text
//! cargo run --release --manifest-path benches/Cargo.toml               everything, and the chart
//! cargo run --release --manifest-path benches/Cargo.toml -- local      the cases that start with `local`
//! perf record -g benches/target/release/cacheable-benches hits-256 --only cacheable --rounds 1 --millis 10000
//! ```

mod cases;
mod database;
mod libraries;
mod measure;
mod origin;
mod report;
mod server;
mod trials;
mod worker;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::cases::Case;
use crate::report::Outcome;
use crate::trials::Bench;

/// Measures cacheable-runtime beside its peers. Progress goes to stderr, Markdown to stdout.
#[derive(Parser)]
struct Arguments {
    /// Cases to run, by name or by the start of one. Without any: all of them
    cases: Vec<String>,
    /// List the cases and their contenders
    #[arg(long)]
    list: bool,
    /// Run only these contenders, as for a profiler
    #[arg(long, value_name = "CONTENDER", value_delimiter = ',')]
    only: Vec<String>,
    /// Rounds for every contender, in place of each case's own number
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Length of one round of a throughput case
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    millis: u64,
    /// Draw the charts in docs/ from the cases that ran. A full run always does
    #[arg(long)]
    chart: bool,
    /// A file of big-endian 32-bit ids, for the case `avalanche-trace` and those that start with `limit`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Act as a child process of the benchmark
    #[arg(long, hide = true)]
    worker: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(job) = &arguments.worker {
        return trials::serve(job);
    }
    let cases = select(&arguments)?;
    if arguments.list {
        cases.iter().for_each(describe);
        return Ok(());
    }

    let bench = Bench::start(Duration::from_millis(arguments.millis))?;
    let started = Instant::now();
    let total = cases.len();
    let mut outcomes = Vec::new();
    for (number, case) in (1..).zip(cases) {
        let elapsed = started.elapsed().as_secs();
        eprint!("[{number:>2}/{total}] {elapsed:>3} s  {} ", case.name);
        outcomes.push(run(case, &bench));
        eprintln!();
    }
    eprintln!("Done in {} s\n", started.elapsed().as_secs());

    print!("{}", report::markdown(&outcomes));
    if arguments.chart || (arguments.cases.is_empty() && arguments.only.is_empty()) {
        draw(&outcomes)?;
    }
    let failures: usize = outcomes.iter().map(|outcome| outcome.failures).sum();
    ensure!(failures == 0, "{failures} trials failed");
    Ok(())
}

fn select(arguments: &Arguments) -> Result<Vec<Case>> {
    let all = || cases::all(arguments.trace.clone());
    let mut cases = all();
    let chooses = |word: &str, case: &Case| {
        // `hits-1` is a whole name, and so does not stand for `hits-16` too.
        let is_whole = all().iter().any(|case| case.name == word);
        case.name == word || (!is_whole && case.name.starts_with(word))
    };
    for word in &arguments.cases {
        let known = cases.iter().any(|case| chooses(word, case));
        ensure!(known, "no case starts with `{word}`: see --list");
    }
    if !arguments.cases.is_empty() {
        cases.retain(|case| arguments.cases.iter().any(|word| chooses(word, case)));
    }
    for name in &arguments.only {
        let mut contenders = cases.iter().flat_map(|case| &case.contenders);
        let known = contenders.any(|contender| contender.name == name);
        ensure!(
            known,
            "no chosen case has the contender `{name}`: see --list"
        );
    }
    for case in &mut cases {
        case.contenders.retain(|contender| {
            arguments.only.is_empty() || arguments.only.iter().any(|name| name == contender.name)
        });
        for contender in &mut case.contenders {
            contender.rounds = arguments.rounds.unwrap_or(contender.rounds);
        }
    }
    cases.retain(|case| !case.contenders.is_empty());
    Ok(cases)
}

fn describe(case: &Case) {
    let names: Vec<_> = case.contenders.iter().map(|each| each.name).collect();
    println!("{:<22}{} ({})", case.name, case.title, names.join(", "));
}

/// Interleaves the contenders, and starts each round with the next one, so that neither a drift
/// in the machine's speed nor the place in a round favours any of them.
fn run(case: Case, bench: &Bench) -> Outcome {
    let mut contenders: Vec<_> = case.contenders.iter().collect();
    let rounds = contenders.iter().map(|each| each.rounds).max().unwrap_or(0);
    let (mut samples, mut failures) = (Vec::new(), 0);
    for round in 0..rounds {
        for contender in contenders.iter().filter(|each| round < each.rounds) {
            match contender.trial.run(bench) {
                Ok(sample) => samples.push((contender.name, round, sample)),
                Err(error) => {
                    eprintln!("\n{} failed: {error:#}", contender.name);
                    failures += 1;
                }
            }
            eprint!(".");
        }
        contenders.rotate_left(1);
    }
    Outcome::new(case, samples, failures)
}

fn draw(outcomes: &[Outcome]) -> Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
    let cold = outcomes.iter().filter(|outcome| {
        outcome.case.name == "cold" || outcome.case.name.starts_with("avalanche")
    });
    for (name, chart) in [
        ("performance.svg", report::chart(outcomes.iter())),
        ("cold-cache.svg", report::chart(cold)),
    ] {
        let path = docs.join(name);
        std::fs::write(&path, chart).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Drew {}", path.display());
    }
    Ok(())
}
