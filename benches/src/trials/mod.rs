//! The ways of measuring one contender once.

pub mod build;
pub mod growth;
pub mod stampede;
pub mod throughput;

use std::time::Duration;

use anyhow::Result;
use test_support::Server;
use tokio::runtime::Runtime;

use self::build::Attribute;
use self::growth::Growth;
use self::stampede::Stampede;
use self::throughput::{Callers, Hits, Lookups, Misses};
use crate::libraries::{self, Library};
use crate::measure::Sample;

pub enum Trial {
    Stampede(Stampede),
    Hits {
        library: Library,
        callers: Callers,
        keys: u64,
    },
    Misses(Library),
    Hundred(Lookups),
    Growth(Growth),
    Build(Attribute),
}

/// What the trials that run in this process share.
pub struct Bench {
    /// As `#[tokio::main]` makes it: one worker for each core.
    runtime: Runtime,
    redis: Server,
    round: Duration,
}

impl Bench {
    pub fn start(round: Duration) -> Result<Self> {
        let redis = Server::start();
        libraries::use_redis(&redis.url())?;
        let runtime = Runtime::new()?;
        Ok(Self {
            runtime,
            redis,
            round,
        })
    }

    pub fn run(&self, trial: &Trial) -> Result<Sample> {
        let bench = self;
        match *trial {
            Trial::Stampede(stampede) => stampede.measure(&Server::start().url()),
            Trial::Hits {
                library,
                callers,
                keys,
            } => library.run(Hits {
                bench,
                callers,
                keys,
            }),
            Trial::Misses(library) => library.run(Misses { bench }),
            Trial::Hundred(lookups) => lookups.measure(bench),
            Trial::Growth(growth) => growth.measure(&Server::start().url()),
            Trial::Build(attribute) => attribute.measure(),
        }
    }
}
