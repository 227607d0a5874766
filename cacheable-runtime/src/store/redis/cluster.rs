//! What only Redis Cluster says: its slot map and its redirections.

use std::sync::Arc;
use std::time::Duration;

use redis::{Value, cmd, from_redis_value_ref};

use super::directory::Directory;
use super::fault::Fault;
use super::node::{Node, Operation};
use crate::background;
use crate::error::Error;
use crate::store::url::Address;

const MOST_DETOURS: usize = 8;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) enum Detour {
    Moved(Address),
    Ask(Address),
    /// The slot is migrating, and only some of the command's keys have arrived.
    TryAgain,
    ClusterDown,
}

impl Detour {
    pub(super) fn parse(code: &str, details: &str, from: &Address) -> Option<Self> {
        let target = || {
            let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
            Some(address(host, port.parse().ok()?, from))
        };
        match code {
            "MOVED" => target().map(Self::Moved),
            "ASK" => target().map(Self::Ask),
            "TRYAGAIN" => Some(Self::TryAgain),
            "CLUSTERDOWN" => Some(Self::ClusterDown),
            _ => None,
        }
    }
}

pub(super) async fn follow_detours<O: Operation>(
    directory: &Directory,
    mut owner: Arc<Node>,
    operation: &O,
    mut result: Result<O::Output, Fault>,
) -> Result<O::Output, Fault> {
    for _ in 0..MOST_DETOURS {
        let Err(Fault::Cluster(detour, _)) = &result else {
            break;
        };
        let asked = match detour.clone() {
            Detour::Moved(address) => {
                directory.doubt();
                owner = directory.node(address);
                None
            }
            Detour::Ask(address) => Some(directory.node(address)),
            Detour::TryAgain => {
                background::sleep(MIGRATION_PAUSE).await;
                None
            }
            Detour::ClusterDown => {
                directory.doubt();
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

/// The last slot of each range, with its master.
pub(super) async fn ranges(informer: &Arc<Node>) -> Result<Vec<(u16, Address)>, Error> {
    let reply = informer.run(cmd("CLUSTER").arg("SLOTS"), false).await?;
    let range = |range: &Value| {
        let [_, last_slot, master, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, port, ..] = master.as_sequence()? else {
            return None;
        };
        let host: String = from_redis_value_ref(host).unwrap_or_default();
        let master = address(&host, from_redis_value_ref(port).ok()?, &informer.address);
        Some((from_redis_value_ref(last_slot).ok()?, master))
    };
    let ranges = reply
        .as_sequence()
        .and_then(|ranges| ranges.iter().map(range).collect::<Option<Vec<_>>>());
    let no_slots = || {
        Error::unavailable(format_args!(
            "the cluster node at {} knows of no slots",
            informer.address
        ))
    };
    ranges
        .filter(|ranges| !ranges.is_empty())
        .ok_or_else(no_slots)
}

/// A node that gives no host means the one that it was reached at.
fn address(host: &str, port: u16, from: &Address) -> Address {
    match from {
        Address::Tcp(own, _) if host.is_empty() => Address::Tcp(own.clone(), port),
        _ => Address::Tcp(host.to_owned(), port),
    }
}
