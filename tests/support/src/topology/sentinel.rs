//! A master, its replica, and a sentinel that watches them.

use std::slice;

use super::{Node, REPLICATE_AT_ONCE, Security};
use crate::eventually_blocking;

/// The sentinel is its own quorum. It fails over only on request, so a busy machine cannot make it.
#[derive(Debug)]
pub struct Sentinel {
    nodes: [Node; 2],
    sentinel: Node,
    security: Security,
}

impl Sentinel {
    pub const MASTER_NAME: &str = "main";

    pub fn start() -> Self {
        Self::secured(Security::default())
    }

    pub fn secured(security: Security) -> Self {
        let master = security.start(REPLICATE_AT_ONCE, &[]);
        let (name, port) = (Self::MASTER_NAME, master.public_port());
        let replica = security.start(
            &format!("{REPLICATE_AT_ONCE}replicaof 127.0.0.1 {port}\n"),
            &[],
        );
        replica.wait_for_replication();

        let mut config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 1
             sentinel down-after-milliseconds {name} 600000\n"
        );
        if let Some(password) = security.password {
            config += &format!("sentinel auth-pass {name} {password}\n");
        }
        let sentinel = security.start(&config, &["--sentinel"]);
        let group = Self {
            nodes: [master, replica],
            sentinel,
            security,
        };
        eventually_blocking("the sentinel has heard from the replica", || {
            group.knows_its_replica()
        });
        group
    }

    /// `redis+sentinel://127.0.0.1:port/main`, with whatever its [`Security`] needs.
    pub fn url(&self) -> String {
        self.security.url(
            "+sentinel",
            slice::from_ref(&self.sentinel),
            Self::MASTER_NAME,
        )
    }

    pub fn sentinel(&self) -> &Node {
        &self.sentinel
    }

    /// The server that the sentinel now names as the master.
    pub fn master(&self) -> &Node {
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::MASTER_NAME];
        let (_, port): (String, u16) = self.sentinel.query(&question);
        let master = self.nodes.iter().find(|node| node.public_port() == port);
        master.expect("the master is one of ours")
    }

    /// Promotes the replica while the old master lives on, and waits until the sentinel names it.
    pub fn fail_over(&self) {
        self.begin_failover();
        self.wait_for_failover();
    }

    /// Returns once the replica is a master. The sentinel goes on naming the old one for about a second.
    pub fn begin_failover(&self) {
        eventually_blocking("the sentinel agrees to fail over", || {
            let request = ["SENTINEL", "FAILOVER", Self::MASTER_NAME];
            self.sentinel.try_query::<()>(&request).is_ok()
        });
        self.nodes[1].wait_for_report(&["INFO", "replication"], "role:master");
    }

    /// Makes the replica lag from now on.
    pub fn cut_replica_off(&self) {
        let [master, replica] = &self.nodes;
        replica.stop_following(master);
    }

    /// Lets `fault` end the master once the replica is up to date. The sentinel notices soon after.
    pub fn lose_master(&self, fault: impl FnOnce(&Node)) {
        let [master, replica] = &self.nodes;
        replica.catch_up_with(master);
        fault(master);
        self.sentinel.run(&[
            "SENTINEL",
            "SET",
            Self::MASTER_NAME,
            "down-after-milliseconds",
            "500",
        ]);
    }

    pub fn wait_for_failover(&self) {
        let [_, replica] = &self.nodes;
        eventually_blocking("the sentinel names the replica", || {
            self.master().port() == replica.port()
        });
    }

    fn knows_its_replica(&self) -> bool {
        let replicas: Vec<Vec<String>> =
            self.sentinel
                .query(&["SENTINEL", "REPLICAS", Self::MASTER_NAME]);
        replicas
            .concat()
            .windows(2)
            .any(|pair| pair == ["master-link-status", "ok"])
    }
}
