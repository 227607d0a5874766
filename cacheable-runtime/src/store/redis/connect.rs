//! Sets a store up for its URL, and follows its servers after a lost connection.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::dispatch::Dispatcher;
use super::hidden_servers::HiddenServers;
use super::protocol::names::Names;
#[cfg(any(feature = "sentinel", feature = "cluster"))]
use super::shards::Grouping;
use super::shards::{KEYS_FOR_EVERY_SHARD, Shards};
use super::store::RedisStore;
use super::unsent::Unsent;
use crate::client::dialer::{Dialer, Logins};
use crate::client::lineage::Lineage;
use crate::client::liveness::Timeouts;
use crate::client::moves::Moves;
use crate::client::provider::{CredentialsFn, Provider};
use crate::client::refusals::Refusals;
use crate::client::router::Router;
use crate::client::url::RedisUrl;
use crate::error::Error;
use crate::store::owner::CLIENT_NAME;

impl RedisStore {
    pub(crate) fn new(
        url: RedisUrl,
        credentials: Option<CredentialsFn>,
        namespace: &str,
        timeouts: Timeouts,
        lease: Duration,
    ) -> Result<Self, Error> {
        let names = Arc::new(Names::new(namespace, url.database));
        let lineage = Arc::<Lineage>::default();
        let dialer = Dialer {
            logins: credentials.map_or(Logins::Fixed(url.login), |ask| {
                Logins::Provided(Provider::new(ask))
            }),
            login_is_a_guess: false,
            name: &CLIENT_NAME,
            naming: Arc::default(),
            database: url.database,
            timeouts,
            moves: Moves::default(),
            lineage: Some(lineage.clone()),
            runtimes: Arc::default(),
            // A write that changes nothing, and that a replica refuses.
            probe: redis::cmd("DEL").arg(names.probe().as_str()).take(),
            keys_of_backends: (0..KEYS_FOR_EVERY_SHARD)
                .map(|_| names.probe().into())
                .collect(),
            loss: "Redis is unavailable; calls run uncached and evictions are queued until it is back",
            on_recovery: Arc::default(),
            #[cfg(feature = "tls")]
            tls: url.tls.map(crate::client::tls::Tls::new).transpose()?,
        };
        #[cfg(feature = "cluster")]
        let is_cluster = matches!(url.servers, crate::client::url::Servers::Cluster(_));
        let on_recovery = dialer.on_recovery.clone();
        let moves = dialer.moves.clone();
        let router = Arc::new(Router::new(url.servers, dialer));
        let unsent = Unsent::new(router.clone(), names.clone(), moves.clone());
        let shards = match &*router {
            Router::Single(node) => Shards::behind(node.clone(), names.clone()),
            #[cfg(feature = "cluster")]
            Router::Discovered(_) if is_cluster => Shards::Known(Grouping::BySlot),
            #[cfg(any(feature = "sentinel", feature = "cluster"))]
            Router::Discovered(_) => Shards::Known(Grouping::Any),
        };
        Ok(Self {
            on_recovery,
            moves,
            lineage,
            hidden_servers: OnceLock::new(),
            followed_losses: AtomicU32::new(0),
            copy_of_last_clear: AtomicUsize::new(0),
            dispatcher: Dispatcher {
                shards,
                router,
                unsent,
                names: names.clone(),
                refusals: Refusals::default(),
            },
            names,
            lease,
            subscription: OnceLock::new(),
        })
    }

    pub(super) async fn identify_hidden_servers(&self) {
        if let Router::Single(proxy) = &*self.dispatcher.router
            && self.lineage.may_hide_servers()
        {
            let behind = || HiddenServers::behind(proxy.clone(), self.lineage.clone(), &self.names);
            self.hidden_servers.get_or_init(behind).identify().await;
        }
    }

    /// A new connection asks its server who it is, so a ping will do.
    pub(super) async fn reconnect_where_lost(&self) -> bool {
        let router = &self.dispatcher.router;
        let Ok(masters) = router.masters().await else {
            return false;
        };
        let losses = masters
            .iter()
            .map(|node| node.lost.load(Relaxed))
            .fold(0, u32::wrapping_add);
        let are_up = masters.iter().all(|node| node.status().is_ok())
            && (losses == self.followed_losses.load(Relaxed) || router.ping().await.is_ok());
        if are_up {
            self.followed_losses.store(losses, Relaxed);
        }
        are_up
    }
}
