//! The samples of one case, and what follows from them.

use std::collections::BTreeMap;

use crate::cases::{Bound, Case, Target};
use crate::measure::{Measure, Sample, Spread};

/// Everything that was measured in one case.
pub struct Outcome {
    pub case: Case,
    pub failures: usize,
    /// By contender, then by round.
    pub(super) samples: BTreeMap<&'static str, BTreeMap<u32, Sample>>,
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
    pub(super) fn contenders(&self) -> impl Iterator<Item = &'static str> {
        let names = self.case.contenders.iter().map(|contender| contender.name);
        names.filter(|name| self.samples.contains_key(name))
    }

    pub(super) fn spread(&self, contender: &str, measure: Measure) -> Option<Spread> {
        Spread::of(
            self.samples
                .get(contender)?
                .values()
                .map(|sample| sample[&measure]),
        )
    }

    /// A ratio is taken within each round, where both sides met the same machine.
    pub(super) fn result(&self, target: &Target) -> Option<Spread> {
        let Some(other) = target.over else {
            return self.spread(target.of, target.measure);
        };
        let (ours, theirs) = (self.samples.get(target.of)?, self.samples.get(other)?);
        Spread::of(ours.iter().filter_map(|(round, sample)| {
            let [ours, theirs] = [sample, theirs.get(round)?].map(|sample| sample[&target.measure]);
            Some(match target.bound {
                Bound::BehindByAtMost(_) => theirs - ours,
                _ => ours / theirs,
            })
        }))
    }
}
