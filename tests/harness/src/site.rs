//! A store, a table, and the processes that share them.

use std::fmt::{self, Debug};
use std::iter;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cacheable_runtime::{Cache, CacheBuilder};
use futures_util::future::join_all;
use test_support::{PATIENCE, soon};
use uuid::Uuid;

use crate::backend::{Backend, Deployment};
use crate::caller::Caller;
use crate::network::Network;
use crate::settings::patient;
use crate::table::Table;

/// Two processes, `near` and `far`, and as many more as a test asks for. On the embedded store
/// `near` and `far` are one and the same. The settings are [`patient`] unless a test changes them.
pub struct Site {
    pub table: Arc<Table>,
    pub namespace: String,
    /// `None` if the test gave the URLs.
    backend: Option<Backend>,
    near_url: String,
    far_url: String,
    settings: CacheBuilder,
    near: OnceLock<Cache>,
    far: OnceLock<Cache>,
}

impl Site {
    /// A new namespace on the backend's shared servers.
    pub fn on(backend: Backend) -> Self {
        let Deployment { url, configure, .. } = backend.deployment();
        Self {
            backend: Some(backend),
            ..Self::new(url, url).configured(configure)
        }
    }

    pub fn memory() -> Self {
        Self::on(Backend::Memory)
    }

    pub fn redis() -> Self {
        Self::on(Backend::Redis)
    }

    #[cfg(feature = "cluster")]
    pub fn cluster() -> Self {
        Self::on(Backend::Cluster)
    }

    /// One site on each backend.
    pub fn all() -> Vec<Self> {
        Backend::ALL.iter().copied().map(Self::on).collect()
    }

    /// Runs `test` on every backend at once, so that a test which lets time pass spends it once.
    pub async fn all_at_once(test: impl AsyncFn(Self)) {
        let tests = Self::all().into_iter().map(|site| test(site));
        soon("the test ends", join_all(tests)).await;
    }

    /// A new namespace on a server of the test's own. Only `far` reaches it without the proxy.
    ///
    /// A command that the test holds is not given up after `timeout`.
    pub fn proxied() -> (Self, Network) {
        let net = Network::start();
        let site = Self::new(&net.proxy.url(), &net.server.url());
        (site.configured(|cache| cache.timeout(PATIENCE)), net)
    }

    /// A server of the test's own with no namespace, so that keys are stored as they are written.
    pub fn at(url: &str) -> Self {
        Self::new(url, url).in_namespace("")
    }

    /// A new namespace on one store, which `near` and `far` reach by these URLs.
    pub fn new(near_url: &str, far_url: &str) -> Self {
        // The user of `Backend::AclUser` reaches only keys with this prefix.
        let namespace = format!("test-{}", Uuid::new_v4().simple());
        Self {
            table: Arc::default(),
            backend: None,
            near_url: near_url.to_owned(),
            far_url: far_url.to_owned(),
            settings: patient(near_url).namespace(&namespace),
            namespace,
            near: OnceLock::new(),
            far: OnceLock::new(),
        }
    }

    /// The same table, URLs and namespace, for new processes with changed settings.
    pub fn configured(&self, configure: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Self {
        Self {
            table: self.table.clone(),
            namespace: self.namespace.clone(),
            backend: self.backend,
            near_url: self.near_url.clone(),
            far_url: self.far_url.clone(),
            settings: configure(self.settings.clone()),
            near: OnceLock::new(),
            far: OnceLock::new(),
        }
    }

    /// Like [`configured`](Self::configured), with the settings that users get.
    pub fn with_default_settings(&self) -> Self {
        self.configured(|_| Cache::builder().namespace(&self.namespace))
    }

    /// Like [`configured`](Self::configured), in another namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..self.configured(|cache| cache.namespace(namespace))
        }
    }

    pub fn near(&self) -> Caller {
        let cache = self.near.get_or_init(|| self.build(&self.near_url));
        Caller::new(cache.clone(), self.table.clone())
    }

    pub fn far(&self) -> Caller {
        if self.is_embedded() {
            return self.near();
        }
        let cache = self.far.get_or_init(|| self.build(&self.far_url));
        Caller::new(cache.clone(), self.table.clone())
    }

    /// A new process beside `near`. On the embedded store it has a store of its own.
    pub fn process(&self, configure: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Caller {
        let cache = configure(self.builder(&self.near_url)).build();
        Caller::new(cache.unwrap(), self.table.clone())
    }

    /// New processes beside `near`. On the embedded store they are all `near`, to share its store.
    pub fn processes(&self, count: usize) -> Vec<Caller> {
        if self.is_embedded() {
            return vec![self.near(); count];
        }
        let process = || self.process(|cache| cache);
        iter::repeat_with(process).take(count).collect()
    }

    /// The URL that `far` uses.
    pub fn url(&self) -> &str {
        &self.far_url
    }

    /// How many bodies have read the table.
    pub fn loads(&self) -> usize {
        self.table.selects().len()
    }

    /// The name that Redis knows a key by.
    pub fn stored(&self, key: &str) -> String {
        match self.namespace.as_str() {
            "" => key.to_owned(),
            namespace => format!("{namespace}:{key}"),
        }
    }

    /// Asserts that the namespace holds exactly these keys, besides marks. The embedded store cannot be listed,
    /// and so passes.
    #[track_caller]
    pub fn assert_holds_only(&self, expected: &[impl AsRef<str>]) {
        if self.is_embedded() {
            return;
        }
        let backend = self
            .backend
            .expect("on a server of the test's own, use `Server::keys`");
        let mut expected = Vec::from_iter(expected.iter().map(|key| self.stored(key.as_ref())));
        expected.sort();
        let keys = backend.deployment().keys(&self.stored("*"));
        assert_eq!(keys, expected, "on {self:?}");
    }

    #[track_caller]
    pub fn assert_is_empty(&self) {
        self.assert_holds_only(&[] as &[&str]);
    }

    /// Runs `steps` with ever longer windows, each on a new row, until they succeed within one.
    /// So a busy machine delays a test about a deadline, and does not fail it.
    pub async fn within_window<T>(
        &self,
        mut steps: impl AsyncFnMut(u64, Duration) -> Option<T>,
    ) -> T {
        for row in 1..8 {
            let (began, window) = (Instant::now(), Duration::from_millis(75 << row));
            if let Some(outcome) = steps(row, window).await
                && began.elapsed() < window
            {
                return outcome;
            }
        }
        panic!("the steps succeed in no window");
    }

    pub fn can_subscribe(&self) -> bool {
        self.backend != Some(Backend::Twemproxy)
    }

    /// Whether its user may ask `INFO`.
    pub fn shows_restarts(&self) -> bool {
        self.backend != Some(Backend::AclUser)
    }

    pub fn is_embedded(&self) -> bool {
        self.backend == Some(Backend::Memory)
    }

    fn builder(&self, url: &str) -> CacheBuilder {
        self.settings.clone().url(url)
    }

    fn build(&self, url: &str) -> Cache {
        self.builder(url).build().unwrap()
    }
}

/// Names the store, for the message of an assertion that runs on several.
impl Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Some(backend) => backend.fmt(f),
            None => f.write_str(&self.near_url),
        }
    }
}
