//! Keeps track of which server is the master of which slots, for Sentinel and Cluster.
//!
//! To a Sentinel set-up every key is in slot 0.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::coop::unconstrained;

use super::address::Address;
use super::dialer::Dialer;
use super::fault::Fault;
#[cfg(feature = "cluster")]
use super::fault::Redirect;
use super::node::Node;
use super::request::Operation;
use super::router::Layout;
use crate::error::Error;
use crate::runtime::clock;
use crate::runtime::tasks::Task;
use crate::table::HashMap;

/// How long one seed has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(50);

/// The least time between two refreshes.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(100);

pub(crate) enum Source {
    /// With the master's name.
    #[cfg(feature = "sentinel")]
    Sentinel(String),
    #[cfg(feature = "cluster")]
    Cluster,
}

/// The last slot of each range with its master, in order.
#[derive(Clone)]
pub(crate) struct Routes(Arc<[(u16, Arc<Node>)]>);

pub(crate) struct Topology {
    source: Source,
    dialer: Arc<Dialer>,
    /// The seeds, and a cluster's masters, in the order in which to ask them. The one that answered
    /// last comes first.
    candidates: Mutex<Vec<Arc<Node>>>,
    seeds: Vec<Arc<Node>>,
    nodes: Mutex<HashMap<Address, Weak<Node>>>,
    /// `None` until the first refresh ends.
    routes: watch::Sender<Option<Result<Routes, Error>>>,
    refresh_requested: Arc<Notify>,
    refresh_task: OnceLock<Task>,
}

impl Topology {
    /// With `to_seeds`, the seeds are not data servers and are reached in their own way.
    pub(crate) fn new(
        source: Source,
        seeds: Vec<Address>,
        to_seeds: Option<Dialer>,
        dialer: Dialer,
    ) -> Arc<Self> {
        let mut topology = Self {
            source,
            dialer: Arc::new(dialer),
            candidates: Mutex::default(),
            seeds: Vec::new(),
            nodes: Mutex::default(),
            routes: watch::Sender::new(None),
            refresh_requested: Arc::default(),
            refresh_task: OnceLock::new(),
        };
        let to_seeds = to_seeds.map(Arc::new);
        let seed = |address| match &to_seeds {
            Some(dialer) => Node::new(address, dialer.clone()),
            None => topology.node(address),
        };
        topology.seeds = seeds.into_iter().map(seed).collect();
        *topology.candidates.get_mut() = topology.seeds.clone();
        Arc::new(topology)
    }

    pub(crate) async fn run<O: Operation>(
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
        let result = self.follow_redirects(node, operation, result).await;
        if let Err(Fault::Outage(_)) = result {
            self.request_refresh();
        }
        result
    }

    pub(crate) async fn routes(self: &Arc<Self>) -> Result<Routes, Error> {
        if let Some(routes) = &*self.routes.borrow() {
            return routes.clone();
        }
        self.refresh_task.get_or_init(|| {
            Task::spawn(keep_refreshing(
                Arc::downgrade(self),
                self.refresh_requested.clone(),
            ))
        });
        _ = unconstrained(self.routes.subscribe().wait_for(Option::is_some))
            .await
            .map(drop);
        let routes = self.routes.borrow().clone();
        routes.unwrap_or_else(|| Err(Error::unavailable("no master is known yet")))
    }

    pub(super) async fn layout(self: &Arc<Self>) -> Result<Layout, Error> {
        self.routes().await?;
        self.refresh().await;
        let masters = self.routes().await?.masters();
        let slots = match self.source {
            #[cfg(feature = "sentinel")]
            Source::Sentinel(_) => Vec::new(),
            #[cfg(feature = "cluster")]
            Source::Cluster => super::cluster::settled_slots(&masters).await?,
        };
        Ok(Layout { masters, slots })
    }

    /// Refreshes now if what is known does not work, asking even seeds that seemed to be down.
    pub(crate) async fn refresh_if_broken(&self) {
        if self.routes.borrow().is_some() && self.is_broken() {
            let candidates = self.candidates.lock().clone();
            _ = select_ok(candidates.iter().map(|seed| seed.ping().boxed())).await;
            self.refresh().await;
        }
    }

    /// Asks for a refresh soon.
    pub(crate) fn request_refresh(&self) {
        self.refresh_requested.notify_one();
    }

    pub(crate) fn is_down(&self) -> bool {
        match &*self.routes.borrow() {
            Some(Ok(routes)) => routes.0.iter().all(|(_, node)| node.status().is_err()),
            known => known.is_some(),
        }
    }

    /// Whether a master is down, or none is known.
    fn is_broken(&self) -> bool {
        !matches!(&*self.routes.borrow(), Some(Ok(routes)) if routes.0.iter().all(|(_, node)| node.status().is_ok()))
    }

    pub(crate) fn node(&self, address: Address) -> Arc<Node> {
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

    async fn refresh(&self) {
        let mut candidates = self.candidates.lock().clone();
        if self.routes.borrow().is_some() && self.is_broken() {
            // The last seed may be cut off along with the master that it names.
            candidates.rotate_left(1);
        }
        let asks = candidates.iter().zip(0..).map(|(seed, turn)| {
            async move {
                if turn > 0 {
                    clock::sleep(HEAD_START * turn).await;
                }
                Ok((turn as usize, self.ask(seed).await?))
            }
            .boxed()
        });
        let answer: Result<_, Error> = select_ok(Vec::from_iter(asks))
            .await
            .map(|(answer, _)| answer);
        match answer {
            Ok((turn, ranges)) => {
                candidates.rotate_left(turn);
                self.adopt(ranges, candidates);
            }
            Err(error) => self.fail(error),
        }
    }

    /// The last slot of each range, with its master.
    async fn ask(&self, seed: &Arc<Node>) -> Result<Vec<(u16, Arc<Node>)>, Error> {
        match &self.source {
            #[cfg(feature = "sentinel")]
            Source::Sentinel(name) => {
                let master = self.node(super::sentinel::master(seed, name).await?);
                if !matches!(&*self.routes.borrow(), Some(Ok(routes)) if contains(&routes.masters(), &master))
                {
                    super::sentinel::confirm(&master).await?;
                }
                Ok(vec![(u16::MAX, master)])
            }
            #[cfg(feature = "cluster")]
            Source::Cluster => {
                let ranges = super::cluster::ranges(seed).await?.into_iter();
                Ok(ranges
                    .map(|(last_slot, address)| (last_slot, self.node(address)))
                    .collect())
            }
        }
    }

    fn adopt(&self, mut ranges: Vec<(u16, Arc<Node>)>, mut candidates: Vec<Arc<Node>>) {
        ranges.sort_by_key(|(last_slot, _)| *last_slot);
        let routes = Routes(ranges.into());
        let masters = routes.masters();
        if self.source.masters_know_the_slots() {
            candidates.retain(|node| contains(&self.seeds, node) || contains(&masters, node));
            let newcomers = Vec::from_iter(
                masters
                    .iter()
                    .filter(|node| !contains(&candidates, node))
                    .cloned(),
            );
            candidates.extend(newcomers);
        }
        *self.candidates.lock() = candidates;
        let were_known =
            |before: &Routes| masters.iter().all(|node| contains(&before.masters(), node));
        let has_moved = matches!(&*self.routes.borrow(), Some(before) if !before.as_ref().is_ok_and(were_known));
        // Counted on both sides, so that no command goes to one master under the count of the other.
        if has_moved {
            self.dialer.moves.add();
        }
        self.routes.send_replace(Some(Ok(routes)));
        if has_moved {
            let masters = Vec::from_iter(masters.iter().map(|node| node.address.to_string()));
            self.dialer.moves.add();
            self.dialer
                .lineage
                .iter()
                .for_each(|lineage| lineage.note_change());
            self.dialer.recovered();
            tracing::info!(?masters, "following Redis to its new master");
        }
    }

    /// Routes that were once known are kept: the masters may be fine while the seeds are not.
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

#[cfg(feature = "cluster")]
impl Topology {
    const MOST_REDIRECTS: usize = 8;
    const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

    async fn follow_redirects<O: Operation>(
        &self,
        mut owner: Arc<Node>,
        operation: &O,
        mut result: Result<O::Output, Fault>,
    ) -> Result<O::Output, Fault> {
        for _ in 0..Self::MOST_REDIRECTS {
            let Err(Fault::Cluster(redirect, _)) = &result else {
                break;
            };
            let asked = match redirect.clone() {
                Redirect::Moved(address) => {
                    self.dialer.moves.add();
                    self.request_refresh();
                    owner = self.node(address);
                    None
                }
                Redirect::Ask(address) => Some(self.node(address)),
                Redirect::TryAgain => {
                    clock::sleep(Self::MIGRATION_PAUSE).await;
                    None
                }
                Redirect::ClusterDown => {
                    self.request_refresh();
                    break;
                }
            };
            result = asked
                .as_ref()
                .unwrap_or(&owner)
                .run(operation, asked.is_some())
                .await;
        }
        result
    }
}

async fn keep_refreshing(topology: Weak<Topology>, refresh_requested: Arc<Notify>) {
    while let Some(topology) = topology.upgrade() {
        topology.refresh().await;
        let pause = if topology.is_broken() {
            2 * MIN_REFRESH_GAP
        } else {
            topology.source.period()
        };
        drop(topology);
        clock::sleep(MIN_REFRESH_GAP).await;
        _ = clock::timeout(pause, refresh_requested.notified()).await;
    }
}

impl Source {
    /// The time between refreshes while all is well.
    fn period(&self) -> Duration {
        match self {
            // A deposed master goes on answering, so only asking tells of a failover.
            #[cfg(feature = "sentinel")]
            Self::Sentinel(_) => Duration::from_millis(400),
            #[cfg(feature = "cluster")]
            Self::Cluster => Duration::from_secs(10),
        }
    }

    fn masters_know_the_slots(&self) -> bool {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(_) => false,
            #[cfg(feature = "cluster")]
            Self::Cluster => true,
        }
    }
}

impl Routes {
    pub(crate) fn masters(&self) -> Vec<Arc<Node>> {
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
