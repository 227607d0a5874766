//! Results, and the two ways of showing them.

mod chart;
mod markdown;

use std::collections::BTreeMap;

pub use self::chart::chart;
pub use self::markdown::markdown;
use crate::cases::{Case, Target};
use crate::measure::{Measure, Sample, Spread};

/// Everything that was measured in one case.
pub struct Outcome {
    pub case: Case,
    pub failures: usize,
    /// By contender, then by round.
    samples: BTreeMap<&'static str, BTreeMap<u32, Sample>>,
}

impl Outcome {
    pub fn new(case: Case, samples: Vec<(&'static str, u32, Sample)>, failures: usize) -> Self {
        let mut outcome = Self {
            case,
            failures,
            samples: BTreeMap::new(),
        };
        for (contender, round, sample) in samples {
            outcome
                .samples
                .entry(contender)
                .or_default()
                .insert(round, sample);
        }
        outcome
    }

    /// The contenders that have results, in the case's order.
    fn contenders(&self) -> impl Iterator<Item = &'static str> {
        let names = self.case.contenders.iter().map(|contender| contender.name);
        names.filter(|name| self.samples.contains_key(name))
    }

    fn spread(&self, contender: &str, measure: Measure) -> Option<Spread> {
        Spread::of(
            self.samples
                .get(contender)?
                .values()
                .map(|sample| sample[&measure]),
        )
    }

    /// A ratio is taken within each round, where both sides met the same machine.
    fn result(&self, target: &Target) -> Option<Spread> {
        let Some(other) = target.over else {
            return self.spread(target.of, target.measure);
        };
        let (ours, theirs) = (self.samples.get(target.of)?, self.samples.get(other)?);
        Spread::of(ours.iter().filter_map(|(round, sample)| {
            Some(sample[&target.measure] / theirs.get(round)?[&target.measure])
        }))
    }
}

/// A figure to the precision that a benchmark can vouch for.
fn figure(value: f64) -> String {
    match value.abs() {
        1e6.. => format!("{:.2} M", value / 1e6),
        1e4.. => format!("{:.1} k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        _ if value.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
