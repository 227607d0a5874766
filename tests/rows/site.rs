//! Where the two processes keep their entries.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cacheable_runtime::{Cache, CacheBuilder};
use test_support::{PATIENCE, Proxy, Server};
use uuid::Uuid;

use super::caller::{Caller, Table};

/// Two processes, `near` and `far`. On the embedded store they are one and the same.
pub struct Site {
    pub table: Arc<Table>,
    pub namespace: String,
    near_url: String,
    near: Cache,
    far: Cache,
}

/// A server of the test's own. Only `near` reaches it through the proxy.
pub struct Network {
    pub proxy: Proxy,
    pub server: Server,
}

impl Site {
    pub fn memory() -> Self {
        let mut site = Self::new("memory://", "memory://");
        site.far = site.near.clone();
        site
    }

    pub fn redis() -> Self {
        static SERVER: LazyLock<Server> = LazyLock::new(Server::start);
        Self::new(&SERVER.url(), &SERVER.url())
    }

    #[cfg(feature = "cluster")]
    pub fn cluster() -> Self {
        static CLUSTER: LazyLock<test_support::Cluster> =
            LazyLock::new(test_support::Cluster::start);
        Self::new(&CLUSTER.url(), &CLUSTER.url())
    }

    pub fn proxied() -> (Self, Network) {
        let server = Server::start();
        let proxy = Proxy::start(&server);
        (
            Self::new(&proxy.url(), &server.url()),
            Network { proxy, server },
        )
    }

    pub fn new(near_url: &str, far_url: &str) -> Self {
        let namespace = Uuid::new_v4().simple().to_string();
        Self {
            table: Arc::default(),
            near: patient(near_url, &namespace).build().unwrap(),
            far: patient(far_url, &namespace).build().unwrap(),
            near_url: near_url.to_owned(),
            namespace,
        }
    }

    pub fn near(&self) -> Caller {
        Caller::new(self.near.clone(), self.table.clone())
    }

    pub fn far(&self) -> Caller {
        Caller::new(self.far.clone(), self.table.clone())
    }

    /// A new process beside `near`. On the embedded store it has a store of its own.
    pub fn process(&self, configure: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Caller {
        let cache = configure(patient(&self.near_url, &self.namespace)).build();
        Caller::new(cache.unwrap(), self.table.clone())
    }

    /// How many bodies have read the table.
    pub fn loads(&self) -> usize {
        self.table.selects().len()
    }

    /// The name that Redis knows a key by.
    pub fn stored(&self, key: &str) -> String {
        format!("{}:{key}", self.namespace)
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
}

/// No deadline passes within a test, so one that a call relies on shows as a hang.
fn patient(url: &str, namespace: &str) -> CacheBuilder {
    Cache::builder()
        .url(url)
        .namespace(namespace)
        .timeout(PATIENCE)
        .lease(4 * PATIENCE)
        .takeover_after(4 * PATIENCE)
}
