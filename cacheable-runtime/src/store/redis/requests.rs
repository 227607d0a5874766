//! The two requests that the store makes of the client: a read, and a call of a script.

use redis::Value;

use super::item::Item;
use super::protocol::names::Names;
use super::shards::Grouping;
use crate::client::request::{
    Arguments, Class, Keys, Lookup, Operation, Purpose, Records, ReplyTo, Request, Route,
};
use crate::client::script::Invocation;
use crate::runtime::clock;
use crate::store::{ExpectedSize, LARGE, Life, Name};

/// Items that go in one command.
pub(super) struct Group<'a, I> {
    pub(super) grouping: Grouping,
    pub(super) slot: u16,
    pub(super) items: &'a [I],
    pub(super) size: ExpectedSize,
}

impl<I: Item> Group<'_, I> {
    fn bytes(&self) -> usize {
        self.items.iter().map(|item| item.bytes(self.size)).sum()
    }

    pub(super) fn purpose(&self) -> Purpose {
        if self.size.may_be_large || self.bytes() >= LARGE {
            Purpose::LargeValues
        } else {
            Purpose::SmallValues
        }
    }
}

pub(super) struct Read<'a> {
    pub(super) group: Group<'a, Name>,
    pub(super) names: &'a Names,
    pub(super) life: Life,
    pub(super) alone: bool,
}

impl Operation for Read<'_> {
    type Output = Records;

    fn request(&self, asking: bool, reply: ReplyTo<Records>) -> Request {
        let mut keys = Keys::with_capacity(self.group.items.len());
        for name in self.group.items {
            keys.push(self.names.of(name));
        }
        Request::Lookup(Lookup {
            keys,
            bytes: self.group.bytes(),
            route: Route {
                slot: self.group.slot,
                asking,
                alone: self.alone,
                // A redirection allows only one command.
                life: if asking && self.life == Life::Before {
                    Life::Exact
                } else {
                    self.life
                },
            },
            since: clock::now(),
            reply,
        })
    }

    fn purpose(&self) -> Purpose {
        self.group.purpose()
    }
}

/// It is written anew for each try, so that only its packed bytes are kept meanwhile.
pub(super) struct ScriptCall<'a> {
    pub(super) invocation: &'a (dyn Fn() -> Invocation + Sync),
    pub(super) class: Class,
    pub(super) purpose: Purpose,
    pub(super) by_source: bool,
    /// The slot whose other callers it may share a command with.
    pub(super) shared_slot: Option<u16>,
}

impl Operation for ScriptCall<'_> {
    type Output = Value;

    fn request(&self, asking: bool, reply: ReplyTo<Value>) -> Request {
        let invocation = (self.invocation)();
        let arguments = match self.shared_slot {
            _ if self.by_source => Arguments::Packed(invocation.by_source()),
            Some(slot) => Arguments::Item(invocation, slot),
            None => Arguments::Packed(invocation.by_hash(&[])),
        };
        Request::command(arguments, self.class, asking, reply)
    }

    fn purpose(&self) -> Purpose {
        self.purpose
    }
}
