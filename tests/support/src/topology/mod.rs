//! Real Sentinel, Cluster, twemproxy and TLS set-ups.

mod cluster;
mod sentinel;
mod tls;
mod twemproxy;

use std::ops::Deref;

pub use self::cluster::Cluster;
pub use self::sentinel::Sentinel;
pub use self::tls::{Authority, TlsServer};
pub use self::twemproxy::Twemproxy;
use crate::{Server, eventually_blocking, free_port};

/// What every server of a set-up demands of its clients. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub password: Option<&'static str>,
    pub tls: Option<Authority>,
}

/// One server of a set-up. With TLS it keeps a plain port too, for the helpers of [`Server`].
#[derive(Debug)]
pub struct Node {
    server: Server,
    public_port: u16,
}

impl Security {
    /// TLS from a new authority, and a password.
    pub fn strict() -> Self {
        Self {
            password: Some("open-sesame"),
            tls: Some(Authority::new()),
        }
    }

    fn start(&self, config: &str, args: &[&str]) -> Node {
        let mut args: Vec<String> = args.iter().map(ToString::to_string).collect();
        let mut config = config.to_owned();
        if let Some(password) = self.password {
            args.extend(["--requirepass".into(), password.into()]);
            config += &format!("masterauth {password}\n");
        }
        let tls_port = self.tls.as_ref().map(|authority| {
            let port = free_port();
            config += &authority.server_config(port);
            port
        });
        let server = Server::with_config(&config, args);
        Node {
            public_port: tls_port.unwrap_or(server.port()),
            server,
        }
    }

    /// `topology` is what follows `redis` or `rediss` in the scheme.
    fn url(&self, topology: &str, nodes: &[Node], path: &str) -> String {
        let hosts: Vec<_> = nodes.iter().map(Node::public_address).collect();
        let login = self.password.map(|password| format!(":{password}@"));
        let rest = format!(
            "{topology}://{}{}/{path}",
            login.unwrap_or_default(),
            hosts.join(",")
        );
        match &self.tls {
            Some(authority) => format!("rediss{rest}?ca={}", authority.path().display()),
            None => format!("redis{rest}"),
        }
    }
}

impl Node {
    /// The port for caches and for the other servers: the TLS one, if there is one.
    pub fn public_port(&self) -> u16 {
        self.public_port
    }

    pub fn public_address(&self) -> String {
        format!("127.0.0.1:{}", self.public_port)
    }

    /// Whether it runs and calls itself a master.
    pub fn is_master(&self) -> bool {
        self.reports(&["INFO", "replication"], "role:master")
    }

    pub fn has_subscribers(&self) -> bool {
        !self
            .query::<Vec<String>>(&["PUBSUB", "CHANNELS"])
            .is_empty()
    }

    /// Leaves this replica with what `master` has now, and lets it hear of nothing more.
    pub fn stop_following(&self, master: &Self) {
        self.catch_up_with(master);
        self.run(&["CONFIG", "SET", "masteruser", "nobody"]);
        self.run(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.run(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    fn catch_up_with(&self, master: &Self) {
        let written = master.replication_offset();
        eventually_blocking("the replica has every write", || {
            self.replication_offset() >= written
        });
    }

    fn replication_offset(&self) -> u64 {
        let info: redis::InfoDict = self.query(&["INFO", "replication"]);
        info.get("master_repl_offset")
            .expect("every server reports one")
    }

    fn reports(&self, command: &[&str], text: &str) -> bool {
        self.try_query::<String>(command)
            .is_ok_and(|reply| reply.contains(text))
    }

    #[track_caller]
    fn wait_for_report(&self, command: &[&str], text: &str) {
        let what = format!("{command:?} on port {} reports {text}", self.port());
        eventually_blocking(&what, || self.reports(command, text));
    }

    fn wait_for_replication(&self) {
        self.wait_for_report(&["INFO", "replication"], "master_link_status:up");
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// By default a master waits five seconds for more replicas before it feeds the first.
const REPLICATE_AT_ONCE: &str = "repl-diskless-sync no\n";
