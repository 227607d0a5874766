//! What a trial measures, and what is made of several rounds of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The figures of one contender in one round.
pub type Sample = BTreeMap<Measure, f64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    Rate,
    RoundTrips,
    Loads,
    SlowestMillis,
    SlowestOverBody,
    AnsweredPercent,
    AnsweredAtEndPercent,
    MedianMillis,
    P99Millis,
    ExpiredAnsweredPercent,
    ExpiredP99Millis,
    LoadsOverEvictions,
    P99OverBody,
    RecoverySeconds,
    MostBodies,
    QueuedLoads,
    Commands,
    LostLeases,
    NotStored,
    Errors,
    BytesEach,
    LeftBehind,
    MemoryOverLimit,
    MemoryOverValue,
    MicrosEach,
    CommandsEach,
    MissNanosPerByte,
    HitNanosPerByte,
    BuildSeconds,
    BinaryMegabytes,
    KilobytesEachFunction,
    KilobytesEachType,
    LoadsPerThousand,
    RedisMicrosEach,
}

impl Measure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "calls per second",
            Self::RoundTrips => "round trips",
            Self::Loads => "loads",
            Self::SlowestMillis => "slowest caller, ms",
            Self::SlowestOverBody => "slowest caller ÷ body",
            Self::AnsweredPercent => "calls answered, %",
            Self::AnsweredAtEndPercent => "answered in the last second, %",
            Self::MedianMillis => "median, ms",
            Self::NotStored => "keys not stored",
            Self::P99Millis => "99th percentile, ms",
            Self::ExpiredAnsweredPercent => "expired key: answered, %",
            Self::ExpiredP99Millis => "expired key: 99th percentile, ms",
            Self::LeftBehind => "callers left in the queue",
            Self::LoadsOverEvictions => "loads ÷ evictions",
            Self::P99OverBody => "99th percentile ÷ body",
            Self::RecoverySeconds => "recovery, s",
            Self::MostBodies => "most bodies at once",
            Self::QueuedLoads => "loads held back",
            Self::Commands => "Redis commands",
            Self::LostLeases => "lost leases",
            Self::Errors => "failed Redis operations",
            Self::BytesEach => "bytes each",
            Self::MemoryOverLimit => "memory ÷ limit",
            Self::MemoryOverValue => "memory ÷ value",
            Self::MicrosEach => "µs each",
            Self::CommandsEach => "Redis commands each",
            Self::MissNanosPerByte => "miss, ns per byte",
            Self::HitNanosPerByte => "hit, ns per byte",
            Self::BuildSeconds => "build, s",
            Self::BinaryMegabytes => "binary, MB",
            Self::KilobytesEachFunction => "kB of code for each function",
            Self::KilobytesEachType => "kB of code for each type",
            Self::LoadsPerThousand => "loads per 1,000 calls",
            Self::RedisMicrosEach => "Redis CPU, µs per call",
        }
    }
}

/// The median of some rounds, with the least and the greatest.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub greatest: f64,
}

impl Spread {
    pub fn of(figures: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = figures.collect();
        sorted.sort_by(f64::total_cmp);
        let (&least, &greatest) = (sorted.first()?, sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self {
            median,
            least,
            greatest,
        })
    }
}
