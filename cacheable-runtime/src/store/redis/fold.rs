//! Folds lookups that are waiting to be sent into one command, and deals its reply out again.
//!
//! Only unsent lookups are folded. A reply that is already on its way may predate an eviction
//! that a newer caller has seen return.

use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use redis::{Value, cmd};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::connection::Reply;
use super::fault::Fault;
use crate::store::{CHUNK, Record};

/// Reads the remaining life atomically with the bytes. It is short enough to send whole.
const TIMED_LOOKUP: &str = include_str!("scripts/lookup.lua");

pub(super) type Keys = SmallVec<[SmolStr; 1]>;
pub(super) type Records = SmallVec<[Option<Record>; 1]>;

pub(super) struct Lookup {
    pub(super) keys: Keys,
    pub(super) timed: bool,
    pub(super) lane: Lane,
    pub(super) reply: Reply<Records>,
}

/// Lookups can share a command only if they agree in this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub(super) slot: u16,
    pub(super) asking: bool,
}

pub(super) struct Fold {
    pub(super) lane: Lane,
    timed: bool,
    /// For each caller, where its keys stand in the command.
    callers: Vec<(SmallVec<[usize; 2]>, Reply<Records>)>,
    distinct: usize,
}

impl Fold {
    /// Takes lookups of one lane from the end of `waiting`, and packs their command.
    pub(super) fn take(waiting: &mut Vec<Lookup>) -> Option<(Self, Vec<u8>)> {
        let lane = waiting.last()?.lane;
        let mut keys = 0;
        let fits = |lookup: &&Lookup| {
            let first = keys == 0;
            keys += lookup.keys.len();
            first || (lookup.lane == lane && keys <= CHUNK)
        };
        let count = waiting.iter().rev().take_while(fits).count();
        let lookups = waiting.split_off(waiting.len() - count);
        let timed = lookups.iter().any(|lookup| lookup.timed);

        let mut places = HashMap::with_capacity(count);
        let mut keys = Vec::with_capacity(count);
        let mut place = |key: SmolStr| {
            *places.entry(key).or_insert_with_key(|key| {
                keys.push(key.clone());
                keys.len() - 1
            })
        };
        let callers = lookups
            .into_iter()
            .map(|lookup| {
                (
                    lookup.keys.into_iter().map(&mut place).collect(),
                    lookup.reply,
                )
            })
            .collect();
        let fold = Self {
            lane,
            timed,
            callers,
            distinct: keys.len(),
        };
        Some((fold, pack(&keys, timed)))
    }

    pub(super) fn deal(self, reply: Result<Value, Fault>) {
        let mut records = match self.records(reply) {
            Ok(records) => records,
            Err(fault) => {
                return self
                    .callers
                    .into_iter()
                    .for_each(|(_, reply)| _ = reply.send(Err(fault.clone())));
            }
        };
        // The first clone of a record allocates, so records that nobody shares are moved.
        let is_shared = self
            .callers
            .iter()
            .map(|(places, _)| places.len())
            .sum::<usize>()
            > records.len();
        for (places, reply) in self.callers {
            let mut own = Records::with_capacity(places.len());
            for at in places {
                own.push(if is_shared {
                    records[at].clone()
                } else {
                    records[at].take()
                });
            }
            _ = reply.send(Ok(own));
        }
    }

    fn records(&self, reply: Result<Value, Fault>) -> Result<Vec<Option<Record>>, Fault> {
        let records = match reply {
            Ok(Value::Array(values)) if self.timed => {
                values.into_iter().map(timed_record).collect()
            }
            Ok(Value::Array(values)) => values
                .into_iter()
                .map(|value| record(value, None))
                .collect(),
            Ok(value) => vec![record(value, None)],
            // As `MGET` has it. Taking the lock will tell the clash.
            Err(Fault::WrongType(_)) => vec![None],
            Err(fault) => return Err(fault),
        };
        if records.len() == self.distinct {
            Ok(records)
        } else {
            Err(Fault::garbled())
        }
    }
}

fn pack(keys: &[SmolStr], timed: bool) -> Vec<u8> {
    let mut command = match keys {
        _ if timed => cmd("EVAL").arg(TIMED_LOOKUP).arg(keys.len()).take(),
        [_] => cmd("GET"),
        _ => cmd("MGET"),
    };
    for key in keys {
        command.arg(key.as_str());
    }
    if timed {
        command.arg("lookup");
    }
    command.get_packed_command()
}

fn timed_record(pair: Value) -> Option<Record> {
    match <[Value; 2]>::try_from(pair.into_sequence().ok()?).ok()? {
        [value, Value::Int(pttl)] => record(value, Some(pttl)),
        _ => None,
    }
}

pub(super) fn record(value: Value, pttl: Option<i64>) -> Option<Record> {
    let Value::BulkString(bytes) = value else {
        return None;
    };
    // -1 is a key that somebody has stripped of its expiry.
    let life = pttl.map(|ms| u64::try_from(ms).map_or(Duration::MAX, Duration::from_millis));
    Some(Record {
        bytes: bytes.into(),
        life,
    })
}
