//! Runs one test on every kind of store.
//!
//! The tests of a backend share its servers, each in a namespace of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cacheable_runtime::{Cache, CacheBuilder};
use futures_util::future::join_all;
use redis::FromRedisValue;
use test_support::{PATIENCE, Server, soon};

/// Longer than any test, so a lock that is left behind fails the test instead of expiring.
pub const FOREVER: Duration = Duration::from_secs(3600);

/// Declares `async fn name(store: Store)` as the tests `name::memory`, `name::redis` and so on.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            on_every_backend!(@ $test memory Memory);
            on_every_backend!(@ $test redis Redis);
            on_every_backend!(@ $test unix_socket UnixSocket);
            on_every_backend!(@ $test acl_user AclUser);
            on_every_backend!(@ $test database_number DatabaseNumber);
            #[cfg(feature = "sentinel")]
            on_every_backend!(@ $test sentinel Sentinel);
            #[cfg(feature = "cluster")]
            on_every_backend!(@ $test cluster Cluster);
            #[cfg(feature = "tls")]
            on_every_backend!(@ $test tls Tls);
        }
    )+};
    (@ $test:ident $name:ident $backend:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            let store = crate::backend::Store::on(crate::backend::Backend::$backend);
            test_support::soon("the test ends", super::$test(store)).await;
        }
    };
}

/// For a test that must let time pass: the backends spend it together.
pub async fn on_all_backends_at_once(test: impl AsyncFn(Store)) {
    let tests = Store::all().into_iter().map(|store| test(store));
    soon("the test ends", join_all(tests)).await;
}

/// A cache on `url` in which nothing happens by the clock unless the test asks for it.
pub fn patient(url: &str) -> CacheBuilder {
    Cache::builder()
        .url(url)
        .timeout(PATIENCE)
        .lease(FOREVER)
        .takeover_after(FOREVER)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Memory,
    Redis,
    UnixSocket,
    AclUser,
    DatabaseNumber,
    #[cfg(feature = "sentinel")]
    Sentinel,
    #[cfg(feature = "cluster")]
    Cluster,
    #[cfg(feature = "tls")]
    Tls,
}

impl Backend {
    const ALL: &[Self] = &[
        Self::Memory,
        Self::Redis,
        Self::UnixSocket,
        Self::AclUser,
        Self::DatabaseNumber,
        #[cfg(feature = "sentinel")]
        Self::Sentinel,
        #[cfg(feature = "cluster")]
        Self::Cluster,
        #[cfg(feature = "tls")]
        Self::Tls,
    ];

    fn deployment(self) -> &'static Deployment {
        static STARTED: [OnceLock<Deployment>; Backend::ALL.len()] =
            [const { OnceLock::new() }; Backend::ALL.len()];
        STARTED[self as usize].get_or_init(|| match self {
            Self::Memory => Deployment::new("memory://".to_owned(), []),
            Self::Redis => Deployment::redis(),
            Self::UnixSocket => Deployment::unix_socket(),
            Self::AclUser => Deployment::acl_user(),
            Self::DatabaseNumber => Deployment::database_number(),
            #[cfg(feature = "sentinel")]
            Self::Sentinel => Deployment::sentinel(),
            #[cfg(feature = "cluster")]
            Self::Cluster => Deployment::cluster(),
            #[cfg(feature = "tls")]
            Self::Tls => Deployment::tls(),
        })
    }
}

struct Deployment {
    url: String,
    masters: Vec<&'static Server>,
    database: u8,
}

impl Deployment {
    fn new(url: String, masters: impl IntoIterator<Item = &'static Server>) -> Self {
        Self {
            url,
            masters: masters.into_iter().collect(),
            database: 0,
        }
    }

    fn redis() -> Self {
        let server = keep(Server::start());
        Self::new(server.url(), [server])
    }

    fn unix_socket() -> Self {
        let server = keep(Server::with_args(["--unixsocket", "redis.sock"]));
        let url = format!("redis+unix://{}/redis.sock", server.dir().display());
        Self::new(url, [server])
    }

    /// The user reaches only the tests' namespaces, and no dangerous command such as `KEYS`.
    fn acl_user() -> Self {
        let user = "user app on >secret ~test-* resetchannels &test-* +@all -@dangerous";
        let server = keep(Server::with_config(user, ["--requirepass", "other"]));
        Self::new(
            format!("redis://app:secret@{}/", server.address()),
            [server],
        )
    }

    fn database_number() -> Self {
        let server = keep(Server::start());
        Self {
            database: 5,
            ..Self::new(format!("{}5", server.url()), [server])
        }
    }

    #[cfg(feature = "sentinel")]
    fn sentinel() -> Self {
        let sentinel = keep(test_support::Sentinel::start());
        Self::new(sentinel.url(), [&**sentinel.master()])
    }

    #[cfg(feature = "cluster")]
    fn cluster() -> Self {
        let cluster = keep(test_support::Cluster::start());
        Self::new(cluster.url(), cluster.masters().map(|node| &**node))
    }

    #[cfg(feature = "tls")]
    fn tls() -> Self {
        let tls = keep(test_support::TlsServer::start());
        Self::new(tls.url(), [&**tls.node()])
    }

    fn ask<T: FromRedisValue>(&self, master: &Server, words: &[&str]) -> T {
        let mut connection = master.connect().unwrap();
        redis::cmd("SELECT")
            .arg(self.database)
            .exec(&mut connection)
            .unwrap();
        redis::Cmd::new().arg(words).query(&mut connection).unwrap()
    }
}

/// Servers still end with the test binary: see `test_support::Process`.
fn keep<T>(servers: T) -> &'static T {
    Box::leak(Box::new(servers))
}

/// One test's part of a backend.
pub struct Store {
    pub backend: Backend,
    namespace: String,
}

impl Store {
    pub fn on(backend: Backend) -> Self {
        static TESTS: AtomicUsize = AtomicUsize::new(0);
        backend.deployment();
        Self {
            backend,
            namespace: format!("test-{}", TESTS.fetch_add(1, Relaxed)),
        }
    }

    pub fn all() -> Vec<Self> {
        Backend::ALL.iter().copied().map(Self::on).collect()
    }

    pub fn cache(&self) -> Cache {
        self.builder().build().unwrap()
    }

    /// Two caches that share only the store, as two processes do.
    pub fn two_caches(&self) -> [Cache; 2] {
        self.two_caches_with(|builder| builder)
    }

    /// The embedded store belongs to its cache, so there they are two handles to one.
    pub fn two_caches_with(&self, configure: impl Fn(CacheBuilder) -> CacheBuilder) -> [Cache; 2] {
        let build = || configure(self.builder()).build().unwrap();
        let first = build();
        match self.backend {
            Backend::Memory => [first.clone(), first],
            _ => [first, build()],
        }
    }

    /// Asserts that the servers hold exactly these keys. The embedded store cannot be listed.
    #[track_caller]
    pub fn assert_holds_only(&self, expected: &[impl AsRef<str>]) {
        if self.backend != Backend::Memory {
            let full_name = |key: &_| format!("{}:{}", self.namespace, AsRef::as_ref(key));
            let mut expected: Vec<_> = expected.iter().map(full_name).collect();
            expected.sort();
            assert_eq!(self.keys(), expected, "on {:?}", self.backend);
        }
    }

    #[track_caller]
    pub fn assert_is_empty(&self) {
        self.assert_holds_only(&[] as &[&str]);
    }

    fn builder(&self) -> CacheBuilder {
        patient(&self.backend.deployment().url).namespace(&self.namespace)
    }

    fn keys(&self) -> Vec<String> {
        let deployment = self.backend.deployment();
        let pattern = format!("{}:*", self.namespace);
        let keys_of = |master: &&Server| deployment.ask::<Vec<String>>(master, &["KEYS", &pattern]);
        let mut keys: Vec<_> = deployment.masters.iter().flat_map(keys_of).collect();
        keys.sort();
        keys
    }
}
