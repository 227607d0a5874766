//! Every case: who competes in it, and what the targets are.

mod case;
mod growth;
mod limits;
mod links;
mod loads;
mod speed;

use std::path::PathBuf;

pub use self::case::{Bound, Case, OURS, Target};

pub fn all(trace: Option<PathBuf>) -> Vec<Case> {
    let groups = [
        loads::stampedes(),
        loads::written_keys(),
        loads::avalanches(trace.clone()),
        limits::bottlenecks(trace),
        limits::no_bottlenecks(),
        speed::redis_hits(),
        speed::local_hits(),
        speed::miss_and_batch(),
        speed::services(),
        links::links(),
        growth::growth(),
        speed::build(),
    ];
    groups.into_iter().flatten().collect()
}
