//! Reads a cluster's slot map.

use std::sync::Arc;

use redis::{Value, cmd, from_redis_value_ref};

use super::address::Address;
use super::node::Node;
use crate::error::Error;

/// The last slot of each range, with its master. One whose address is unknown is left out.
pub(crate) async fn ranges(seed: &Arc<Node>) -> Result<Vec<(u16, Address)>, Error> {
    let reply = seed.run(cmd("CLUSTER").arg("SLOTS"), false).await?;
    let range = |range: &Value| {
        let [_, last_slot, master, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, port, ..] = master.as_sequence()? else {
            return None;
        };
        let host: String = from_redis_value_ref(host).unwrap_or_default();
        let master = seed.address.peer(&host, from_redis_value_ref(port).ok()?);
        Some(Some(from_redis_value_ref(last_slot).ok()?).zip(master))
    };
    let ranges = reply
        .as_sequence()
        .and_then(|ranges| ranges.iter().map(range).collect::<Option<Vec<_>>>());
    let no_slots = || {
        Error::unavailable(format_args!(
            "the cluster node at {} knows of no slots",
            seed.address
        ))
    };
    ranges
        .map(|ranges| Vec::from_iter(ranges.into_iter().flatten()))
        .filter(|ranges| !ranges.is_empty())
        .ok_or_else(no_slots)
}
