//! Every way to reach a store.

use std::sync::OnceLock;

use cacheable_runtime::CacheBuilder;
use test_support::{Lua54, PATIENCE, Proxy, Server, Twemproxy, rules};

/// The tests of a backend share its servers, each in a namespace of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Memory,
    Redis,
    UnixSocket,
    AclUser,
    DatabaseNumber,
    Twemproxy,
    /// A proxy that refuses a script across slots.
    Enterprise,
    #[cfg(feature = "sentinel")]
    Sentinel,
    #[cfg(feature = "cluster")]
    Cluster,
    #[cfg(feature = "tls")]
    Tls,
}

impl Backend {
    pub const ALL: &[Self] = &[
        Self::Memory,
        Self::Redis,
        Self::UnixSocket,
        Self::AclUser,
        Self::DatabaseNumber,
        Self::Twemproxy,
        Self::Enterprise,
        #[cfg(feature = "sentinel")]
        Self::Sentinel,
        #[cfg(feature = "cluster")]
        Self::Cluster,
        #[cfg(feature = "tls")]
        Self::Tls,
    ];

    /// Starts the servers on first use.
    pub(crate) fn deployment(self) -> &'static Deployment {
        static STARTED: [OnceLock<Deployment>; Backend::ALL.len()] =
            [const { OnceLock::new() }; Backend::ALL.len()];
        STARTED[self as usize].get_or_init(|| match self {
            Self::Memory => Deployment::new("memory://".to_owned(), []),
            Self::Redis => Deployment::redis(),
            Self::UnixSocket => Deployment::unix_socket(),
            Self::AclUser => Deployment::acl_user(),
            Self::DatabaseNumber => Deployment::database_number(),
            Self::Twemproxy => Deployment::twemproxy(),
            Self::Enterprise => Deployment::enterprise(),
            #[cfg(feature = "sentinel")]
            Self::Sentinel => Deployment::sentinel(),
            #[cfg(feature = "cluster")]
            Self::Cluster => Deployment::cluster(),
            #[cfg(feature = "tls")]
            Self::Tls => Deployment::tls(),
        })
    }
}

pub(crate) struct Deployment {
    pub url: String,
    /// Changes the settings that this kind of server needs.
    pub configure: fn(CacheBuilder) -> CacheBuilder,
    masters: Vec<&'static Server>,
    database: u8,
}

impl Deployment {
    fn new(url: String, masters: impl IntoIterator<Item = &'static Server>) -> Self {
        Self {
            url,
            configure: |cache| cache,
            masters: masters.into_iter().collect(),
            database: 0,
        }
    }

    fn redis() -> Self {
        let server = keep(Server::start());
        match std::env::var_os("LUA_54") {
            // Each command of a script is a round trip there, so a large one outlasts the default `timeout`.
            Some(_) => Self {
                configure: |cache| cache.timeout(PATIENCE),
                ..Self::new(keep(Lua54::before(server)).url(), [server])
            },
            None => Self::new(server.url(), [server]),
        }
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

    fn twemproxy() -> Self {
        let proxy = keep(Twemproxy::start());
        Self::new(proxy.url(), proxy.backends())
    }

    fn enterprise() -> Self {
        let server = keep(Server::start());
        let proxy = keep(Proxy::start(server));
        proxy.enforce(rules::scripts_in_one_slot);
        Self::new(proxy.url(), [server])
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

    /// The keys that match `pattern` on all masters, sorted, but for the marks and traces that every write leaves for a while.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let keys_of = |master: &&Server| -> Vec<String> {
            let mut connection = master.connect().unwrap();
            redis::cmd("SELECT")
                .arg(self.database)
                .exec(&mut connection)
                .unwrap();
            redis::cmd("KEYS")
                .arg(pattern)
                .query(&mut connection)
                .unwrap()
        };
        let mut keys: Vec<_> = self.masters.iter().flat_map(keys_of).collect();
        keys.retain(|key| {
            !["}:marks:{", "}:trace:{", "%unsent:"]
                .iter()
                .any(|part| key.contains(part))
        });
        keys.sort();
        keys
    }
}

/// Servers still end with the test binary: see `test_support::Process`.
fn keep<T>(servers: T) -> &'static T {
    Box::leak(Box::new(servers))
}
