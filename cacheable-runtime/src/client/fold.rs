//! Folds lookups that are waiting to be sent into one command, and gives each caller its part of the reply.
//!
//! Only unsent lookups are folded. A reply that is already on its way may predate an eviction
//! that a newer caller has seen return.

use std::time::Instant;

use foldhash::HashMapExt;
use redis::Value;
use smol_str::SmolStr;

use super::fault::Fault;
use super::frames::Frame;
use super::lookup::{self, CHUNK, Life, Record};
use super::request::{Lookup, Records, ReplyTo, Route};
use crate::table::HashMap;

/// No caller of a fold is answered before its last byte has come.
const MOST_BYTES: usize = 1 << 20;

pub(crate) struct Fold {
    pub(crate) route: Route,
    /// How large the reply is expected to be.
    pub(crate) bytes: usize,
    /// When its oldest lookup was made.
    pub(crate) since: Instant,
    /// Each caller with its number of keys.
    callers: Vec<(usize, ReplyTo<Records>)>,
    /// Where each of their keys stands in the command.
    places: Vec<usize>,
    distinct: usize,
    /// The replies to the `PTTL`s that go before the command. `None` is an error, which that gets too.
    lives: Vec<Option<i64>>,
}

impl Fold {
    /// Takes lookups of one route from the end of `waiting`, and packs their command.
    pub(crate) fn take(waiting: &mut Vec<Lookup>) -> Option<(Self, Vec<u8>)> {
        let route = waiting.last()?.route;
        let (count, keys, bytes) = fitting(waiting);
        let first = waiting.len() - count;
        let since = waiting[first..].iter().map(|lookup| lookup.since).min()?;

        let wanted = waiting[first..].iter().flat_map(|lookup| &lookup.keys);
        let mut known = HashMap::with_capacity(keys);
        let mut keys = Vec::with_capacity(keys);
        let place = |key| {
            *known.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() - 1
            })
        };
        let places = wanted.map(SmolStr::as_str).map(place).collect();
        let packed = lookup::pack(&keys, route.life);
        let distinct = keys.len();
        let callers = waiting
            .drain(first..)
            .map(|lookup| (lookup.keys.len(), lookup.reply))
            .collect();
        Some((
            Self {
                route,
                bytes,
                since,
                callers,
                places,
                distinct,
                lives: Vec::new(),
            },
            packed,
        ))
    }

    pub(crate) fn callers(&self) -> usize {
        self.callers.len()
    }

    pub(crate) fn awaits_a_life(&self) -> bool {
        self.route.life == Life::Before && self.lives.len() < self.distinct
    }

    pub(crate) fn note_life(&mut self, reply: &Result<Frame, Fault>) {
        self.lives
            .push(if let Ok(Frame::Value(Value::Int(pttl))) = reply {
                Some(*pttl)
            } else {
                None
            });
    }

    /// Fails the callers now. The reply then goes to nobody.
    pub(crate) fn fail(&mut self, fault: &Fault) {
        for (_, reply) in self.callers.drain(..) {
            _ = reply.send(Err(fault.clone()));
        }
    }

    pub(crate) fn reply_to_callers(self, reply: Result<Frame, Fault>) {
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
            Ok(Frame::Strings(strings)) if self.route.life == Life::Exact => {
                lookup::timed_records(strings).unwrap_or_default()
            }
            Ok(Frame::Strings(strings)) if self.route.life == Life::Before => {
                let record = |(bytes, pttl): (Option<_>, &Option<i64>)| {
                    bytes.map(|bytes| Record {
                        bytes,
                        life: pttl.and_then(lookup::life),
                    })
                };
                strings.into_iter().zip(&self.lives).map(record).collect()
            }
            Ok(Frame::Strings(strings)) => strings.into_iter().map(untimed).collect(),
            Ok(Frame::Value(_)) => Vec::new(),
            // As `MGET` has it. Taking the lock will tell the clash.
            Err(Fault::WrongType(_)) => vec![None],
            Err(Fault::ForbiddenKey(error) | Fault::BackendDown(error))
                if self.callers.len() > 1 && self.distinct > 1 =>
            {
                return Err(Fault::Shared(error));
            }
            Err(fault) => return Err(fault),
        };
        if records.len() == self.distinct {
            Ok(records)
        } else {
            Err(Fault::garbled())
        }
    }
}

/// How many lookups from the end of `waiting` fit in one command, with their keys and expected bytes.
fn fitting(waiting: &[Lookup]) -> (usize, usize, usize) {
    let mut count = 0;
    let mut keys = 0;
    let mut bytes = 0;
    let mut previous: Option<&Lookup> = None;
    for lookup in waiting.iter().rev() {
        let is_repeat = previous.is_some_and(|previous| previous.keys == lookup.keys);
        let fits = |previous: &Lookup| {
            let has_room = keys + lookup.keys.len() <= CHUNK && bytes + lookup.bytes <= MOST_BYTES;
            previous.route == lookup.route && (is_repeat || has_room && !lookup.route.alone)
        };
        if !previous.is_none_or(fits) {
            break;
        }
        if !is_repeat {
            keys += lookup.keys.len();
            bytes += lookup.bytes;
        }
        count += 1;
        previous = Some(lookup);
    }
    (count, keys, bytes)
}
