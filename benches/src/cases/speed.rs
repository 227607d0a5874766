//! What a call costs, and a build.

use super::case::{Bound, Case, Contender, OURS, ROUNDS, Target, at_most};
use crate::libraries::Library::{self, *};
use crate::measure::Measure::*;
use crate::trials::Trial;
use crate::trials::build::Attribute;
use crate::trials::service::{Mix, Service};
use crate::trials::throughput::{Callers, KEYS, Lookups};

pub(super) fn redis_hits() -> Vec<Case> {
    let case = |name, title, callers, keys, ratio| Case {
        name,
        title,
        contenders: hits(
            &[Ours, CachedRedis, CachekitMinimal, HandWritten],
            Callers::Tasks(callers),
            keys,
        ),
        targets: vec![faster_than(CachedRedis, Bound::AtLeast(ratio))],
        charted: Some(Rate),
    };
    vec![
        case("hits-1", "Redis hits, 1 caller", 1, KEYS, 1.0),
        case("hits-16", "Redis hits, 16 callers", 16, KEYS, 1.2),
        case("hits-256", "Redis hits, 256 callers", 256, KEYS, 2.0),
        Case {
            contenders: hits(&[OursStale, CachedRedis], Callers::Tasks(256), KEYS),
            ..case(
                "hits-stale",
                "Redis hits with stale, 256 callers",
                256,
                KEYS,
                1.6,
            )
        },
        case(
            "hits-one-key",
            "Redis hits, 256 callers, one key",
            256,
            1,
            3.0,
        ),
    ]
}

pub(super) fn local_hits() -> Vec<Case> {
    let libraries = [OursLocal, Moka, CachedMemory, CachedSharded];
    let case = |name, title, threads, over_moka, over_cached, over_sharded| Case {
        name,
        title,
        contenders: hits(&libraries, Callers::Threads(threads), KEYS),
        targets: vec![
            faster_than(Moka, over_moka),
            faster_than(CachedMemory, over_cached),
            faster_than(CachedSharded, over_sharded),
        ],
        charted: Some(Rate),
    };
    vec![
        case(
            "local-1",
            "Local hits, 1 thread",
            1,
            Bound::AtLeast(1.8),
            Bound::AtLeast(1.0),
            Bound::None,
        ),
        case(
            "local-2",
            "Local hits, 2 threads",
            2,
            Bound::None,
            Bound::AtLeast(1.3),
            Bound::AtLeast(0.9),
        ),
    ]
}

pub(super) fn miss_and_batch() -> Vec<Case> {
    let misses = |callers| {
        [
            Ours,
            OursTagged,
            CachedRedis,
            CachekitProduction,
            SetnxRecipe,
        ]
        .map(|library| Contender::new(library.name(), ROUNDS, Trial::Misses { library, callers }))
        .into()
    };
    let in_turn = "in-turn";
    vec![
        Case {
            name: "miss",
            title: "Uncontended miss",
            contenders: misses(1),
            targets: vec![at_most(RoundTrips, 2.0)],
            charted: None,
        },
        Case {
            name: "miss-256",
            title: "Misses of distinct keys, 256 callers",
            contenders: misses(256),
            targets: vec![faster_than(CachedRedis, Bound::AtLeast(0.5))],
            charted: Some(Rate),
        },
        Case {
            name: "batch",
            title: "Batch of 100 cached ids",
            contenders: vec![
                Contender::new(OURS, ROUNDS, Trial::Hundred(Lookups::Batched)),
                Contender::new(in_turn, ROUNDS, Trial::Hundred(Lookups::InTurn)),
            ],
            targets: vec![Target {
                measure: Rate,
                of: OURS,
                over: Some(in_turn),
                bound: Bound::AtLeast(10.0),
            }],
            charted: None,
        },
    ]
}

pub(super) fn services() -> Vec<Case> {
    let case = |(name, title, round_trip_millis, mix, targets)| Case {
        name,
        title,
        contenders: [Ours, CachedRedis, HandWritten]
            .map(|library| {
                Contender::new(
                    library.name(),
                    3,
                    Trial::Service(Service {
                        library,
                        round_trip_millis,
                        mix,
                    }),
                )
            })
            .into(),
        targets,
        charted: None,
    };
    let rate = |bound| faster_than(CachedRedis, bound);
    let redis_cpu = Target {
        measure: RedisMicrosEach,
        ..rate(Bound::AtMost(2.5))
    };
    let cases = [
        (
            "service-hits",
            "1 ms round trip, 64 callers: hits",
            1,
            Mix::Hits,
            vec![rate(Bound::None)],
        ),
        (
            "service-misses",
            "1 ms round trip, 64 callers: misses",
            1,
            Mix::Misses,
            vec![rate(Bound::AtLeast(1.2))],
        ),
        (
            "service-mixed",
            "1 ms round trip, 64 callers: Zipf 1.2, 14% writes",
            1,
            Mix::Mixed,
            vec![rate(Bound::AtLeast(1.1)), redis_cpu],
        ),
        (
            "service-loopback",
            "Loopback, 64 callers: Zipf 1.2, 14% writes",
            0,
            Mix::Mixed,
            vec![rate(Bound::None)],
        ),
    ];
    cases.map(case).into()
}

pub(super) fn build() -> Vec<Case> {
    let attributes = [
        (OURS, Attribute::Ours),
        ("cached", Attribute::Cached),
        ("uncached", Attribute::None),
    ];
    vec![Case {
        name: "build",
        title: "Debug build of 100 annotated functions, each with a type of its own",
        contenders: attributes
            .map(|(name, attribute)| Contender::new(name, 1, Trial::Build(attribute)))
            .into(),
        targets: vec![
            Target {
                measure: BuildSeconds,
                of: OURS,
                over: Some("cached"),
                bound: Bound::None,
            },
            at_most(KilobytesEachFunction, 10.0),
            at_most(KilobytesEachType, 75.0),
        ],
        charted: None,
    }]
}

fn hits(libraries: &[Library], callers: Callers, keys: u64) -> Vec<Contender> {
    let contender = |&library: &Library| {
        Contender::new(
            library.name(),
            ROUNDS,
            Trial::Hits {
                library,
                callers,
                keys,
            },
        )
    };
    libraries.iter().map(contender).collect()
}

fn faster_than(peer: Library, bound: Bound) -> Target {
    Target {
        measure: Rate,
        of: OURS,
        over: Some(peer.name()),
        bound,
    }
}
