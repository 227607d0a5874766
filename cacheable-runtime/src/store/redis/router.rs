//! Finds the server for a key.

use std::sync::Arc;

use futures_util::future::join_all;

#[cfg(any(feature = "sentinel", feature = "cluster"))]
use super::directory::{Directory, Source};
use super::fault::Fault;
use super::node::{Node, Operation};
use super::socket::Dialer;
use crate::error::Error;
use crate::store::url::Topology;

pub(super) enum Router {
    Single(Arc<Node>),
    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    Discovered(Arc<Directory>),
}

impl Router {
    pub(super) fn new(topology: Topology, dialer: Dialer) -> Self {
        match topology {
            Topology::Single(address) => Self::Single(Node::new(address, Arc::new(dialer))),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel {
                sentinels,
                master,
                login,
            } => {
                let to_sentinels = super::sentinel::dialer(&dialer, login);
                Self::Discovered(Directory::new(
                    Source::Sentinel(master),
                    sentinels,
                    Some(to_sentinels),
                    dialer,
                ))
            }
            #[cfg(feature = "cluster")]
            Topology::Cluster(seeds) => {
                // The probe's key would belong to one node only, and a replica redirects anyway.
                let dialer = Dialer {
                    probe: redis::cmd("PING"),
                    loss: "a cluster node is unavailable; for its keys, calls run uncached and \
                           evictions are queued until it is back or replaced",
                    ..dialer
                };
                Self::Discovered(Directory::new(Source::Cluster, seeds, None, dialer))
            }
        }
    }

    #[cfg_attr(
        not(any(feature = "sentinel", feature = "cluster")),
        expect(unused_variables)
    )]
    pub(super) async fn run<O: Operation>(
        &self,
        slot: u16,
        operation: &O,
    ) -> Result<O::Output, Fault> {
        match self {
            Self::Single(node) => match node.run(operation, false).await {
                #[cfg(feature = "cluster")]
                Err(Fault::Cluster(_, answer)) => Err(Fault::misdirected(answer)),
                result => result,
            },
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(directory) => Box::pin(directory.run(slot, operation)).await,
        }
    }

    /// Every server that takes writes.
    pub(super) async fn masters(&self) -> Result<Vec<Arc<Node>>, Error> {
        match self {
            Self::Single(node) => Ok(vec![node.clone()]),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(directory) => Ok(directory.routes().await?.masters()),
        }
    }

    pub(super) async fn ping(&self) -> Result<(), Error> {
        #[cfg(any(feature = "sentinel", feature = "cluster"))]
        if let Self::Discovered(directory) = self {
            directory.catch_up().await;
        }
        let masters = self.masters().await?;
        join_all(masters.iter().map(Node::ping))
            .await
            .into_iter()
            .collect()
    }

    pub(super) fn is_down(&self) -> bool {
        match self {
            Self::Single(node) => node.status().is_err(),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(directory) => directory.is_down(),
        }
    }
}
