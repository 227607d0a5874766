//! What a case is made of.

use crate::measure::Measure;
use crate::trials::Trial;

pub const OURS: &str = "cacheable";
pub(super) const ROUNDS: u32 = 7;

pub struct Case {
    pub name: &'static str,
    pub title: &'static str,
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
    /// What the chart shows of this case, if anything.
    pub charted: Option<Measure>,
}

pub struct Contender {
    pub name: &'static str,
    pub rounds: u32,
    pub trial: Trial,
}

/// A bound on one contender's figure, or on its ratio to another's in the same round.
#[derive(Clone, Copy)]
pub struct Target {
    pub measure: Measure,
    pub of: &'static str,
    pub over: Option<&'static str>,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
    /// On the other's figure less this one's, in place of their ratio.
    BehindByAtMost(f64),
    /// Reported, but held to nothing.
    None,
}

impl Contender {
    pub(super) fn new(name: &'static str, rounds: u32, trial: Trial) -> Self {
        Self {
            name,
            rounds,
            trial,
        }
    }
}

pub(super) fn at_most(measure: Measure, limit: f64) -> Target {
    Target {
        measure,
        of: OURS,
        over: None,
        bound: Bound::AtMost(limit),
    }
}
