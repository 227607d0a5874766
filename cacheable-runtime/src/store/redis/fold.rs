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
use super::frames::Frame;
use crate::store::{CHUNK, Record, Replies};

/// Reads the remaining life atomically with the bytes. It is short enough to send whole.
const TIMED_LOOKUP: &str = include_str!("scripts/lookup.lua");

pub(super) type Keys = SmallVec<[SmolStr; 1]>;
pub(super) type Records = Replies<Option<Record>>;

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
    pub(super) timed: bool,
    /// Each caller with its number of keys.
    callers: Vec<(usize, Reply<Records>)>,
    /// Where each of their keys stands in the command.
    places: Vec<usize>,
    distinct: usize,
}

impl Fold {
    /// Takes lookups of one lane from the end of `waiting`, and packs their command.
    pub(super) fn take(waiting: &mut Vec<Lookup>) -> Option<(Self, Vec<u8>)> {
        let lane = waiting.last()?.lane;
        let mut keys = 0;
        let fits = |lookup: &&Lookup| {
            let fits = keys == 0 || (lookup.lane == lane && keys + lookup.keys.len() <= CHUNK);
            keys += if fits { lookup.keys.len() } else { 0 };
            fits
        };
        let count = waiting.iter().rev().take_while(fits).count();
        let first = waiting.len() - count;

        let wanted = waiting[first..].iter().flat_map(|lookup| &lookup.keys);
        let (mut known, mut keys) = (HashMap::with_capacity(keys), Vec::with_capacity(keys));
        let place = |key| {
            *known.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() - 1
            })
        };
        let places = wanted.map(SmolStr::as_str).map(place).collect();
        let timed = waiting[first..].iter().any(|lookup| lookup.timed);
        let (packed, distinct) = (pack(&keys, timed), keys.len());
        let callers = waiting
            .drain(first..)
            .map(|lookup| (lookup.keys.len(), lookup.reply))
            .collect();
        Some((
            Self {
                lane,
                timed,
                callers,
                places,
                distinct,
            },
            packed,
        ))
    }

    pub(super) fn callers(&self) -> usize {
        self.callers.len()
    }

    pub(super) fn deal(self, reply: Result<Frame, Fault>) {
        let mut records = self.records(reply);
        let is_shared = self.places.len() > self.distinct;
        let mut places = self.places.into_iter();
        for (keys, reply) in self.callers {
            let own = records
                .as_mut()
                .map_err(|fault| fault.clone())
                .map(|records| {
                    let mut own = Records::with_capacity(keys);
                    for at in places.by_ref().take(keys) {
                        own.push(Ok(if is_shared {
                            records[at].clone()
                        } else {
                            records[at].take()
                        }));
                    }
                    own
                });
            _ = reply.send(own);
        }
    }

    fn records(&self, reply: Result<Frame, Fault>) -> Result<Vec<Option<Record>>, Fault> {
        let untimed = |bytes: Option<_>| bytes.map(|bytes| Record { bytes, life: None });
        let records = match reply {
            Ok(Frame::Strings(strings)) => strings.into_iter().map(untimed).collect(),
            Ok(Frame::Value(Value::Array(pairs))) => pairs.into_iter().map(timed_record).collect(),
            Ok(Frame::Value(_)) => Vec::new(),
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

fn pack(keys: &[&str], timed: bool) -> Vec<u8> {
    let mut command = match keys {
        _ if timed => cmd("EVAL").arg(TIMED_LOOKUP).arg(keys.len()).take(),
        [_] => cmd("GET"),
        _ => cmd("MGET"),
    };
    command.arg(keys);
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
