//! Reads a cluster's slot map.

use std::sync::Arc;

use redis::{Value, cmd, from_redis_value, from_redis_value_ref};

use super::address::Address;
use super::fault::Fault;
use super::node::Node;
use crate::error::Error;
use crate::table::HashSet;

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

/// Each master's own epoch and slots. It fails while a slot is moving, which only the two nodes concerned know.
pub(super) async fn settled_slots(masters: &[Arc<Node>]) -> Result<Vec<String>, Error> {
    let mut own_slots = Vec::new();
    let mut asked = HashSet::default();
    let mut owners = HashSet::default();
    for master in masters {
        let reply = master.run(cmd("CLUSTER").arg("NODES"), false).await?;
        let nodes: String = from_redis_value(reply).map_err(|_| Fault::garbled())?;
        for line in nodes.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            let [id, _, flags, _, _, _, epoch, _, slots @ ..] = &words[..] else {
                return Err(Fault::garbled().into());
            };
            if !slots.is_empty() {
                owners.insert(id.to_string());
            }
            if flags.contains("myself") {
                asked.insert(id.to_string());
                own_slots.push(format!("{epoch} {}", slots.join(" ")));
            }
        }
    }
    // One that is being imported or migrated is in brackets.
    if own_slots.iter().any(|slots| slots.contains('[')) || !owners.is_subset(&asked) {
        return Err(Error::unavailable(
            "a slot of the cluster is moving, so a scan would miss keys; try again when the resharding has ended",
        ));
    }
    Ok(own_slots)
}
