//! Finds the server for a key.

use std::sync::Arc;

use futures_util::future::join_all;

use super::dialer::Dialer;
use super::fault::Fault;
use super::node::Node;
use super::request::Operation;
#[cfg(any(feature = "sentinel", feature = "cluster"))]
use super::topology::{Source, Topology};
use super::url::Servers;
use crate::error::Error;

pub(crate) enum Router {
    Single(Arc<Node>),
    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    Discovered(Arc<Topology>),
}

/// While it stays the same, no key moves to another server.
pub(crate) struct Layout {
    pub(crate) masters: Vec<Arc<Node>>,
    /// What each says of its own, in a cluster.
    pub(super) slots: Vec<String>,
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|layout| layout.masters.iter().map(|node| &node.address));
        own.eq(others) && self.slots == other.slots
    }
}

impl Router {
    pub(crate) fn new(servers: Servers, dialer: Dialer) -> Self {
        match servers {
            Servers::Single(address) => Self::Single(Node::new(address, Arc::new(dialer))),
            #[cfg(feature = "sentinel")]
            Servers::Sentinel {
                sentinels,
                master,
                login,
            } => {
                let to_sentinels = super::sentinel::dialer(&dialer, login);
                Self::Discovered(Topology::new(
                    Source::Sentinel(master),
                    sentinels,
                    Some(to_sentinels),
                    dialer,
                ))
            }
            #[cfg(feature = "cluster")]
            Servers::Cluster(seeds) => {
                // A key would belong to one node only. Unlike `PING`, a script waits while writes are paused, as in a failover.
                let dialer = Dialer {
                    probe: redis::cmd("EVAL").arg(&["return 1", "0", "probe"]).take(),
                    keys_of_backends: Vec::new(),
                    loss: "a cluster node is unavailable; for its keys, calls run uncached and \
                           evictions are queued until it is back or replaced",
                    ..dialer
                };
                Self::Discovered(Topology::new(Source::Cluster, seeds, None, dialer))
            }
        }
    }

    #[cfg_attr(
        not(any(feature = "sentinel", feature = "cluster")),
        expect(unused_variables)
    )]
    pub(crate) async fn run<O: Operation>(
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
            Self::Discovered(topology) => Box::pin(topology.run(slot, operation)).await,
        }
    }

    /// Every server that takes writes.
    pub(crate) async fn masters(&self) -> Result<Vec<Arc<Node>>, Error> {
        match self {
            Self::Single(node) => Ok(vec![node.clone()]),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(topology) => Ok(topology.routes().await?.masters()),
        }
    }

    /// Asks anew which server has which keys.
    pub(crate) async fn layout(&self) -> Result<Layout, Error> {
        match self {
            Self::Single(node) => Ok(Layout {
                masters: vec![node.clone()],
                slots: Vec::new(),
            }),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(topology) => topology.layout().await,
        }
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        #[cfg(any(feature = "sentinel", feature = "cluster"))]
        if let Self::Discovered(topology) = self {
            topology.refresh_if_broken().await;
        }
        let masters = self.masters().await?;
        join_all(masters.iter().map(Node::ping))
            .await
            .into_iter()
            .collect()
    }

    pub(crate) fn is_down(&self) -> bool {
        match self {
            Self::Single(node) => node.status().is_err(),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Self::Discovered(topology) => topology.is_down(),
        }
    }
}
