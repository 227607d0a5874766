//! The adaptive limit beside fixed ones where there is a bottleneck, and beside none where there is not.

use std::path::PathBuf;
use std::time::Duration;

use super::case::{Bound, Case, Contender, OURS, Target};
use crate::measure::Measure::{AnsweredPercent, QueuedLoads};
use crate::trials::Trial;
use crate::trials::overload::{Body, GivesUp, Ids, Limit, Overload};

const NO_LIMIT: &str = "no-limit";
const AT_POOL: &str = "max_loads";
const ABOVE_POOL: &str = "max_loads-2x";

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const COLD: Overload = Overload {
    limit: Limit::Adaptive,
    caches: 1,
    has_four_functions: false,
    ids: Ids::Zipf,
    calls_per_second: 8_000,
    length: Duration::from_secs(8),
    connections: Some(20),
    body: Body::Constant(millis(20)),
    patience: millis(250),
    gives_up: GivesUp::Caller,
};

/// Without a trace, those that would use it have the ids of `avalanche-zipf`, and no target in percent.
pub(super) fn bottlenecks(trace: Option<PathBuf>) -> Vec<Case> {
    let has_trace = trace.is_some();
    let cold = || Overload {
        ids: trace.clone().map_or(Ids::Zipf, Ids::Trace),
        ..COLD
    };
    let at_least = |percent| {
        Vec::from_iter(has_trace.then_some(Target {
            measure: AnsweredPercent,
            of: OURS,
            over: None,
            bound: Bound::AtLeast(percent),
        }))
    };
    let within = |points| {
        [AT_POOL, ABOVE_POOL]
            .map(|other| behind(other, points))
            .into()
    };
    let case = |name, title, overload: Overload, targets| {
        // The best fixed limit is the pool's size, shared out, or a little more.
        let share = overload
            .connections
            .unwrap_or_default()
            .div_ceil(overload.caches);
        let others = [
            (AT_POOL, Limit::Fixed(share)),
            (ABOVE_POOL, Limit::Fixed(2 * share)),
            (NO_LIMIT, Limit::None),
        ];
        beside(name, title, &overload, &others, targets)
    };
    vec![
        case(
            "limit-1",
            "Empty cache, 20 connections of 20 ms",
            cold(),
            at_least(83.0),
        ),
        case(
            "limit-8",
            "The same over 8 caches",
            Overload {
                caches: 8,
                ..cold()
            },
            at_least(80.0),
        ),
        case(
            "limit-32",
            "The same over 32 caches",
            Overload {
                caches: 32,
                ..cold()
            },
            at_least(78.0),
        ),
        case(
            "limit-functions",
            "The same through four functions",
            Overload {
                has_four_functions: true,
                ..cold()
            },
            within(5.0),
        ),
        case(
            "limit-pool-timeout",
            "The same with a pool that times out",
            Overload {
                gives_up: GivesUp::Pool,
                ..cold()
            },
            within(5.0),
        ),
        case(
            "limit-zipf",
            "Empty cache, ids by Zipf's law",
            COLD,
            within(7.0),
        ),
        case(
            "limit-large-pool",
            "Empty cache, 100 connections of 100 ms",
            Overload {
                connections: Some(100),
                body: Body::Constant(millis(100)),
                ..cold()
            },
            within(7.0),
        ),
        case(
            "limit-long-deadline",
            "Empty cache, a deadline of 1 s",
            Overload {
                patience: millis(1000),
                ..cold()
            },
            within(7.0),
        ),
    ]
}

pub(super) fn no_bottlenecks() -> Vec<Case> {
    let open = Overload {
        ids: Ids::Distinct,
        calls_per_second: 2_000,
        length: Duration::from_secs(4),
        connections: None,
        body: Body::Constant(millis(100)),
        ..COLD
    };
    let case = |name, title, overload: Overload, target| {
        beside(
            name,
            title,
            &overload,
            &[(NO_LIMIT, Limit::None)],
            vec![target],
        )
    };
    let none_queued = Target {
        measure: QueuedLoads,
        of: OURS,
        over: None,
        bound: Bound::AtMost(0.0),
    };
    let as_good = behind(NO_LIMIT, 2.0);
    vec![
        case(
            "no-limit-burst",
            "No bottleneck, 2,000 cold keys at once",
            Overload {
                calls_per_second: 2_000_000,
                length: millis(1),
                ..open.clone()
            },
            none_queued,
        ),
        case(
            "no-limit-steady",
            "No bottleneck, 5,000 misses a second",
            Overload {
                calls_per_second: 5_000,
                ..open.clone()
            },
            none_queued,
        ),
        case(
            "no-limit-tail",
            "Heavy-tailed bodies",
            Overload {
                body: Body::HeavyTailed,
                ..open.clone()
            },
            as_good,
        ),
        case(
            "no-limit-slower",
            "A backend that becomes five times slower",
            Overload {
                body: Body::Slowing,
                ..open
            },
            as_good,
        ),
        case(
            "no-limit-no-deadline",
            "Empty cache, callers that wait as long as it takes",
            Overload {
                gives_up: GivesUp::Nobody,
                patience: Duration::from_secs(2),
                length: Duration::from_secs(1),
                ..COLD
            },
            as_good,
        ),
    ]
}

fn behind(other: &'static str, points: f64) -> Target {
    Target {
        measure: AnsweredPercent,
        of: OURS,
        over: Some(other),
        bound: Bound::BehindByAtMost(points),
    }
}

fn beside(
    name: &'static str,
    title: &'static str,
    overload: &Overload,
    others: &[(&'static str, Limit)],
    targets: Vec<Target>,
) -> Case {
    let contender = |&(name, limit): &(_, _)| {
        Contender::new(
            name,
            3,
            Trial::Overload(Overload {
                limit,
                ..overload.clone()
            }),
        )
    };
    let contenders = [(OURS, Limit::Adaptive)]
        .iter()
        .chain(others)
        .map(contender)
        .collect();
    Case {
        name,
        title,
        contenders,
        targets,
        charted: None,
    }
}
