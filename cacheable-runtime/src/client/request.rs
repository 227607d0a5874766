//! What a caller hands to a connection.

use std::time::Instant;

use redis::{Cmd, Value};
use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::fault::Fault;
use super::lookup::{Life, Record};
use super::script::Invocation;
use crate::error::Error;
use crate::runtime::clock;

pub(crate) type ReplyTo<T> = oneshot::Sender<Result<T, Fault>>;
pub(crate) type Keys = SmallVec<[SmolStr; 1]>;
pub(crate) type Records = SmallVec<[Result<Option<Record>, Error>; 1]>;

pub(crate) enum Request {
    /// May share one command with other callers' lookups.
    Lookup(Lookup),
    Command(Command),
}

pub(crate) struct Lookup {
    pub(crate) keys: Keys,
    /// How large the reply is expected to be.
    pub(crate) bytes: usize,
    pub(crate) route: Route,
    pub(crate) since: Instant,
    pub(crate) reply: ReplyTo<Records>,
}

/// Lookups can share a command only if they agree in this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub(crate) slot: u16,
    /// Whether a cluster's `ASKING` must precede the command.
    pub(crate) asking: bool,
    /// Whether the lookup must have a command to itself.
    pub(crate) alone: bool,
    pub(crate) life: Life,
}

pub(crate) struct Command {
    pub(crate) arguments: Arguments,
    pub(crate) class: Class,
    pub(crate) asking: bool,
    pub(crate) since: Instant,
    pub(crate) reply: ReplyTo<Value>,
}

pub(crate) enum Arguments {
    Packed(Vec<u8>),
    /// A script for one item in this slot, which may share a command with other callers' items.
    Item(Invocation, u16),
}

/// Commands of one class are sent in order, and never queue behind those of another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Renewal,
    Eviction,
    Mark,
    /// The second half of a tracked hit.
    Parts,
    /// Before new tries, since others may be waiting for it.
    Commit,
    Acquire,
    Other,
}

impl Class {
    pub(super) const ALL: [Self; 7] = [
        Self::Renewal,
        Self::Eviction,
        Self::Mark,
        Self::Parts,
        Self::Commit,
        Self::Acquire,
        Self::Other,
    ];

    /// Each script of such a class must take any number of items.
    pub(crate) fn is_folded(self) -> bool {
        matches!(
            self,
            Self::Eviction | Self::Mark | Self::Commit | Self::Acquire
        )
    }
}

/// Replies come in order, so what must not wait for each other needs different connections.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    SmallValues,
    LargeValues,
    /// Asks whether the server answers, while another connection is silent.
    Check,
}

/// Something to ask of a server. It may be asked twice, so it must be safe to repeat.
pub(crate) trait Operation: Sync {
    type Output: Send;

    fn request(&self, asking: bool, reply: ReplyTo<Self::Output>) -> Request;

    fn purpose(&self) -> Purpose {
        Purpose::SmallValues
    }
}

impl Request {
    pub(crate) fn command(
        arguments: Arguments,
        class: Class,
        asking: bool,
        reply: ReplyTo<Value>,
    ) -> Self {
        Self::Command(Command {
            arguments,
            class,
            asking,
            since: clock::now(),
            reply,
        })
    }
}

impl Operation for Cmd {
    type Output = Value;

    fn request(&self, asking: bool, reply: ReplyTo<Value>) -> Request {
        Request::command(
            Arguments::Packed(self.get_packed_command()),
            Class::Other,
            asking,
            reply,
        )
    }
}
