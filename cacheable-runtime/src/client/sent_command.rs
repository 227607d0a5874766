//! Folds the scripts of several callers into one command, and gives each its part of the reply.

use std::collections::VecDeque;
use std::time::Instant;

use redis::Value;
use smallvec::{SmallVec, smallvec};

use super::fault::Fault;
use super::request::{Arguments, Class, Command, ReplyTo};
use crate::runtime::clock;

/// Few enough that Redis works on one command while the callers of the last are answered.
const MOST_ITEMS: usize = 64;
const MOST_BYTES: usize = 64 << 10;

/// The callers of one command that is on its way.
pub(super) struct SentCommand {
    callers: SmallVec<[ReplyTo<Value>; 1]>,
    pub(super) class: Class,
    pub(super) asking: bool,
    pub(super) bytes: usize,
    pub(super) since: Instant,
}

impl SentCommand {
    /// Takes the first command of `unsent` and those that it can be folded with, and packs them.
    pub(super) fn take(unsent: &mut VecDeque<Command>) -> Option<(Self, Vec<u8>)> {
        // A caller that has gone may have sent a release, which its command must not follow.
        let is_gone = |command: &mut Command| command.reply.is_closed();
        while unsent.pop_front_if(is_gone).is_some() {}
        let Command {
            arguments,
            class,
            asking,
            reply,
            ..
        } = unsent.pop_front()?;
        let mut callers: SmallVec<_> = smallvec![reply];
        let packed = match arguments {
            Arguments::Packed(packed) => packed,
            Arguments::Item(script, slot) => {
                let room = unsent.len().min(MOST_ITEMS - 1);
                let mut others = Vec::with_capacity(room);
                let mut bytes = script.len();
                callers.reserve(room);
                let joins = |next: &mut Command| {
                    !is_gone(next)
                        && next.asking == asking
                        && matches!(&next.arguments, Arguments::Item(item, of) if *of == slot && item.is_like(&script))
                };
                while others.len() < room
                    && bytes < MOST_BYTES
                    && let Some(next) = unsent.pop_front_if(joins)
                    && let Arguments::Item(item, _) = next.arguments
                {
                    bytes += item.len();
                    others.push(item);
                    callers.push(next.reply);
                }
                script.by_hash(&others)
            }
        };
        Some((
            Self {
                callers,
                class,
                asking,
                bytes: packed.len(),
                since: clock::now(),
            },
            packed,
        ))
    }

    pub(super) fn callers(&self) -> usize {
        self.callers.len()
    }

    /// Afterwards it has no callers, so a reply that comes later goes to nobody.
    pub(super) fn reply(&mut self, reply: Result<Value, Fault>) {
        let count = self.callers.len();
        let mut callers = self.callers.drain(..);
        let fault = match reply {
            reply if count == 1 => {
                return callers.next().map_or((), |caller| _ = caller.send(reply));
            }
            Ok(Value::Array(items)) if items.len() == count => {
                return callers
                    .zip(items)
                    .for_each(|(caller, item)| _ = caller.send(Ok(Value::Array(vec![item]))));
            }
            Ok(_) => Fault::garbled(),
            // One item may be the cause: a full Redis refuses a new lock, and would answer a waiter.
            Err(Fault::ForbiddenKey(error) | Fault::Failed(error)) => Fault::Shared(error),
            Err(Fault::BackendDown(error)) if !error.is_in_doubt() => Fault::Shared(error),
            // A migrating slot takes one key where it refuses several.
            #[cfg(feature = "cluster")]
            Err(Fault::Cluster(super::fault::Redirect::TryAgain, error)) => Fault::Shared(error),
            Err(fault) => fault,
        };
        callers.for_each(|caller| _ = caller.send(Err(fault.clone())));
    }
}
