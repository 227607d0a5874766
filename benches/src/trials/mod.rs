//! The ways of measuring one contender once.

pub mod avalanche;
mod bench;
pub mod build;
pub mod growth;
pub mod link;
pub mod overload;
pub mod service;
pub mod stampede;
pub mod throughput;
mod traffic;
pub mod written;

use anyhow::Result;
use serde_json::from_value;
use test_support::Server;

use self::avalanche::Avalanche;
pub use self::bench::Bench;
use self::build::Attribute;
use self::growth::Growth;
use self::link::Link;
use self::overload::Overload;
use self::service::Service;
use self::stampede::Stampede;
use self::throughput::{Callers, Hits, Lookups, Misses};
use self::written::Written;
use crate::libraries::Library;
use crate::measure::Sample;
use crate::worker::{Job, Parent};

pub enum Trial {
    Stampede(Stampede),
    Written(Written),
    Avalanche(Avalanche),
    Overload(Overload),
    Hits {
        library: Library,
        callers: Callers,
        keys: u64,
    },
    Misses {
        library: Library,
        callers: u64,
    },
    Service(Service),
    Hundred(Lookups),
    Growth(Growth),
    Link(Link),
    Build(Attribute),
}

impl Trial {
    pub fn run(&self, bench: &Bench) -> Result<Sample> {
        match *self {
            Trial::Stampede(stampede) => stampede.measure(&Server::start().url()),
            Trial::Written(written) => bench
                .runtime
                .block_on(written.measure(&Server::start().url())),
            Trial::Avalanche(ref avalanche) => avalanche.measure(),
            Trial::Overload(ref overload) => bench
                .runtime
                .block_on(overload.measure(&Server::start().url())),
            Trial::Hits {
                library,
                callers,
                keys,
            } => library.run(Hits {
                bench,
                callers,
                keys,
            }),
            Trial::Misses { library, callers } => library.run(Misses { bench, callers }),
            Trial::Service(service) => service.measure(),
            Trial::Hundred(lookups) => lookups.measure(bench),
            Trial::Growth(growth) => growth.measure(&Server::start().url()),
            Trial::Link(link) => link.measure(),
            Trial::Build(attribute) => attribute.measure(),
        }
    }
}

/// The `main` of a worker, given the argument that `Worker::spawn` wrote.
pub fn serve(argument: &str) -> Result<()> {
    let (job, trial, redis_url): (Job, _, String) = serde_json::from_str(argument)?;
    match job {
        Job::Stampede => from_value::<Stampede>(trial)?.take_part(&redis_url),
        Job::Avalanche => from_value::<Avalanche>(trial)?.take_part(&redis_url),
        Job::Service => from_value::<Service>(trial)?.take_part(&redis_url),
        Job::Link => from_value::<Link>(trial)?.take_part(&redis_url),
        Job::Growth => Parent.send(from_value::<Growth>(trial)?.measure_here(&redis_url)?),
    }
}
