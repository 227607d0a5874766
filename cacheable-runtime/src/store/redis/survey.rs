//! Finds out whether one address leads to one server, or to shards.
//!
//! A proxy such as twemproxy sends a script to the shard of its first key, and says nothing of the
//! others. So a script writes many keys, and a plain `DEL`, which is routed key by key, counts how many
//! are where they belong.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, Value, cmd};
use smol_str::SmolStr;

use super::protocol::names::Names;
use super::protocol::script::SURVEY;
use super::shards::KEYS_FOR_EVERY_SHARD;
use crate::client::fault::Fault;
use crate::client::node::Node;
use crate::error::{Cause, Error};
use crate::store::{MAGIC, Name};

const FAMILIES: usize = 32;

/// For keys that cannot be deleted.
const LIFE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) enum Finding {
    OneServer,
    Shards,
    /// Shards that do not keep an entry and its lock together.
    LocksApart(Error),
    /// The server has no room for the keys.
    Full,
    /// It refuses them for another reason.
    Unknown,
}

/// `Err` is an outage.
pub(super) async fn survey(node: &Arc<Node>, names: &Names) -> Result<Finding, Error> {
    // With and without braces, since a proxy may hash any part of a key.
    let keys = Vec::from_iter((0..KEYS_FOR_EVERY_SHARD / 2).flat_map(|_| {
        [
            names.probe(),
            SmolStr::from_iter(names.entry(&Names::unused())),
        ]
    }));
    let is_scattered = match are_together(node, &keys).await {
        // twemproxy and its like have no users. A proxy that has them refuses what it cannot route.
        Ok(true) | Err(Fault::ForbiddenKey(_)) => return Ok(Finding::OneServer),
        Ok(false) | Err(Fault::CrossSlot(_)) => true,
        Err(Fault::Outage(error)) => return Err(error),
        Err(Fault::Failed(error)) if error.cause() == Cause::OutOfMemory => {
            return Ok(Finding::Full);
        }
        Err(_) => false,
    };
    let families = Vec::from_iter((0..FAMILIES).map(|_| family(names)));
    // The first goes alone, so that a server which refuses them all is not sent the rest.
    let first = are_together(node, &families[0]).await;
    if !is_scattered && first.is_err() {
        return Ok(Finding::Unknown);
    }
    let mut outcomes = join_all(families[1..].iter().map(|keys| are_together(node, keys))).await;
    outcomes.push(first);
    if outcomes
        .iter()
        .any(|outcome| matches!(outcome, Ok(false) | Err(Fault::CrossSlot(_))))
    {
        return Ok(Finding::LocksApart(Error::refused(format_args!(
            "the proxy at {} puts an entry and its lock on different shards, so nothing can be cached safely; have it \
             hash only the part of a key in braces, as twemproxy does with `hash_tag: \"{{}}\"`, and Envoy with \
             `enable_hashtagging`",
            node.address
        ))));
    }
    Ok(if outcomes.iter().any(Result::is_ok) {
        Finding::Shards
    } else {
        Finding::Unknown
    })
}

/// Every kind of key for one new name. They must all be on one shard.
fn family(names: &Names) -> [SmolStr; 7] {
    let key = Names::unused();
    [
        SmolStr::from_iter(names.entry(&key)),
        SmolStr::from_iter(names.lock(&key)),
        SmolStr::from_iter(names.handover(&key)),
        SmolStr::from_iter(names.marks(&Name::Entry(key.clone()))),
        SmolStr::from_iter(names.tag(&key)),
        SmolStr::from_iter(names.marks(&Name::Tag(key.clone()))),
        SmolStr::from_iter(names.trace(&key)),
    ]
}

/// Whether a script that is given these keys reaches all of them.
async fn are_together(node: &Arc<Node>, keys: &[SmolStr]) -> Result<bool, Fault> {
    node.run(
        script(keys)
            .arg(MAGIC.as_slice())
            .arg(LIFE.as_millis() as u64),
        false,
    )
    .await?;
    let delete = cmd("DEL").arg(texts(keys)).take();
    match node.run(&delete, false).await {
        Ok(Value::Int(deleted)) if deleted == keys.len() as i64 => Ok(true),
        // Keys may also have been evicted. Only those that the script still finds were misplaced.
        deleted => match node.run(&script(keys), false).await? {
            Value::Int(0) => deleted.map(|_| true),
            _ => deleted.map(|_| false),
        },
    }
}

fn script(keys: &[SmolStr]) -> Cmd {
    cmd("EVAL")
        .arg(SURVEY)
        .arg(keys.len())
        .arg(texts(keys))
        .arg("survey")
        .take()
}

fn texts(keys: &[SmolStr]) -> Vec<&str> {
    keys.iter().map(SmolStr::as_str).collect()
}
