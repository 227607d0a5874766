//! Keeps track of which server is the master of which slots, for Sentinel and Cluster.
//!
//! To a Sentinel set-up every key is in slot 0.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::fault::Fault;
use super::node::{Node, Operation};
use super::socket::Dialer;
use crate::background::{self, Task};
use crate::error::Error;
use crate::store::url::Address;

/// How long one informer has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(50);

/// The least time between two surveys.
const REST: Duration = Duration::from_millis(100);

pub(super) enum Source {
    /// With the master's name.
    #[cfg(feature = "sentinel")]
    Sentinel(String),
    #[cfg(feature = "cluster")]
    Cluster,
}

/// The last slot of each range with its master, in order.
#[derive(Clone)]
pub(super) struct Routes(Arc<[(u16, Arc<Node>)]>);

pub(super) struct Directory {
    source: Source,
    dialer: Arc<Dialer>,
    /// Whom to ask, the one that answered last first.
    informers: Mutex<Vec<Arc<Node>>>,
    seeds: Vec<Arc<Node>>,
    nodes: Mutex<HashMap<Address, Weak<Node>>>,
    /// `None` until the first survey ends.
    routes: watch::Sender<Option<Result<Routes, Error>>>,
    doubt: Arc<Notify>,
    surveyor: OnceLock<Task>,
}

impl Directory {
    /// With `to_seeds`, the seeds are not data servers and are reached in their own way.
    pub(super) fn new(
        source: Source,
        seeds: Vec<Address>,
        to_seeds: Option<Dialer>,
        dialer: Dialer,
    ) -> Arc<Self> {
        let mut directory = Self {
            source,
            dialer: Arc::new(dialer),
            informers: Mutex::default(),
            seeds: Vec::new(),
            nodes: Mutex::default(),
            routes: watch::Sender::new(None),
            doubt: Arc::default(),
            surveyor: OnceLock::new(),
        };
        let to_seeds = to_seeds.map(Arc::new);
        let seed = |address| match &to_seeds {
            Some(dialer) => Node::new(address, dialer.clone()),
            None => directory.node(address),
        };
        directory.seeds = seeds.into_iter().map(seed).collect();
        *directory.informers.get_mut() = directory.seeds.clone();
        Arc::new(directory)
    }

    pub(super) async fn run<O: Operation>(
        self: &Arc<Self>,
        slot: u16,
        operation: &O,
    ) -> Result<O::Output, Fault> {
        let node = self
            .routes()
            .await
            .map_err(Fault::Outage)?
            .master_of(slot)?;
        let result = node.run(operation, false).await;
        #[cfg(feature = "cluster")]
        let result = super::cluster::follow_detours(self, node, operation, result).await;
        if let Err(Fault::Outage(_)) = result {
            self.doubt();
        }
        result
    }

    pub(super) async fn routes(self: &Arc<Self>) -> Result<Routes, Error> {
        if let Some(routes) = &*self.routes.borrow() {
            return routes.clone();
        }
        self.surveyor
            .get_or_init(|| Task::spawn(keep_surveying(Arc::downgrade(self), self.doubt.clone())));
        _ = self
            .routes
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .map(drop);
        let routes = self.routes.borrow().clone();
        routes.unwrap_or_else(|| Err(Error::unavailable("no master is known yet")))
    }

    /// Surveys now if what is known does not work, asking even informers that seemed to be down.
    pub(super) async fn catch_up(&self) {
        if self.routes.borrow().is_some() && self.is_troubled() {
            let informers = self.informers.lock().clone();
            _ = select_ok(informers.iter().map(|informer| informer.ping().boxed())).await;
            self.survey().await;
        }
    }

    /// Asks for a survey soon.
    pub(super) fn doubt(&self) {
        self.doubt.notify_one();
    }

    pub(super) fn is_down(&self) -> bool {
        match &*self.routes.borrow() {
            Some(Ok(routes)) => routes.0.iter().all(|(_, node)| node.status().is_err()),
            known => known.is_some(),
        }
    }

    fn is_troubled(&self) -> bool {
        !matches!(&*self.routes.borrow(), Some(Ok(routes)) if routes.0.iter().all(|(_, node)| node.status().is_ok()))
    }

    pub(super) fn node(&self, address: Address) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        nodes
            .get(&address)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let node = Node::new(address.clone(), self.dialer.clone());
                nodes.retain(|_, node| node.strong_count() > 0);
                nodes.insert(address, Arc::downgrade(&node));
                node
            })
    }

    async fn survey(&self) {
        let mut informers = self.informers.lock().clone();
        if self.routes.borrow().is_some() && self.is_troubled() {
            // The last informer may be cut off along with the master that it names.
            informers.rotate_left(1);
        }
        let asks = informers.iter().zip(0..).map(|(informer, turn)| {
            async move {
                if turn > 0 {
                    background::sleep(HEAD_START * turn).await;
                }
                Ok((turn as usize, self.source.ask(informer).await?))
            }
            .boxed()
        });
        let answer: Result<_, Error> = select_ok(Vec::from_iter(asks))
            .await
            .map(|(answer, _)| answer);
        match answer {
            Ok((turn, ranges)) => {
                informers.rotate_left(turn);
                self.adopt(ranges, informers);
            }
            Err(error) => self.fail(error),
        }
    }

    fn adopt(&self, mut ranges: Vec<(u16, Address)>, mut informers: Vec<Arc<Node>>) {
        ranges.sort_by_key(|(last_slot, _)| *last_slot);
        let routes = Routes(
            ranges
                .into_iter()
                .map(|(last_slot, address)| (last_slot, self.node(address)))
                .collect(),
        );
        let masters = routes.masters();
        if self.source.masters_inform() {
            informers.retain(|node| contains(&self.seeds, node) || contains(&masters, node));
            let newcomers = Vec::from_iter(
                masters
                    .iter()
                    .filter(|node| !contains(&informers, node))
                    .cloned(),
            );
            informers.extend(newcomers);
        }
        *self.informers.lock() = informers;
        let before = self.routes.send_replace(Some(Ok(routes)));
        let were_known =
            |before: Routes| masters.iter().all(|node| contains(&before.masters(), node));
        if before.is_some_and(|before| !before.is_ok_and(were_known)) {
            let masters = Vec::from_iter(masters.iter().map(|node| node.address.to_string()));
            tracing::info!(?masters, "following Redis to its new master");
        }
    }

    /// Routes that were once known are kept: the masters may be fine while the informers are not.
    fn fail(&self, error: Error) {
        let error = Error::unavailable(error);
        self.routes.send_modify(|routes| {
            if routes.is_none() {
                tracing::warn!(%error, "cannot find Redis's master; calls run uncached until it is found");
            }
            if !matches!(routes, Some(Ok(_))) {
                *routes = Some(Err(error));
            }
        });
    }
}

async fn keep_surveying(directory: Weak<Directory>, doubt: Arc<Notify>) {
    while let Some(directory) = directory.upgrade() {
        directory.survey().await;
        let pause = if directory.is_troubled() {
            2 * REST
        } else {
            directory.source.period()
        };
        drop(directory);
        tokio::time::sleep(REST).await;
        _ = tokio::time::timeout(pause, doubt.notified()).await;
    }
}

impl Source {
    async fn ask(&self, informer: &Arc<Node>) -> Result<Vec<(u16, Address)>, Error> {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(name) => Ok(vec![(
                u16::MAX,
                super::sentinel::master(informer, name).await?,
            )]),
            #[cfg(feature = "cluster")]
            Self::Cluster => super::cluster::ranges(informer).await,
        }
    }

    /// The time between surveys while all is well.
    fn period(&self) -> Duration {
        match self {
            // A deposed master goes on answering, so only asking tells of a failover.
            #[cfg(feature = "sentinel")]
            Self::Sentinel(_) => Duration::from_millis(400),
            #[cfg(feature = "cluster")]
            Self::Cluster => Duration::from_secs(10),
        }
    }

    fn masters_inform(&self) -> bool {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(_) => false,
            #[cfg(feature = "cluster")]
            Self::Cluster => true,
        }
    }
}

impl Routes {
    pub(super) fn masters(&self) -> Vec<Arc<Node>> {
        let mut masters = Vec::new();
        for (_, node) in &*self.0 {
            if !contains(&masters, node) {
                masters.push(node.clone());
            }
        }
        masters
    }

    fn master_of(&self, slot: u16) -> Result<Arc<Node>, Fault> {
        let range = self
            .0
            .get(self.0.partition_point(|(last_slot, _)| *last_slot < slot));
        let unserved = || {
            Fault::Outage(Error::unavailable(format_args!(
                "no cluster node serves slot {slot}"
            )))
        };
        range.map(|(_, node)| node.clone()).ok_or_else(unserved)
    }
}

fn contains(nodes: &[Arc<Node>], node: &Arc<Node>) -> bool {
    nodes.iter().any(|other| Arc::ptr_eq(other, node))
}
