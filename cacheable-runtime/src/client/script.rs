//! Calls of Lua scripts, written so that those of several callers can be joined into one command.

use std::sync::LazyLock;

use super::words::{Words, put_count};

pub(crate) struct Script {
    /// Its first argument, by which a person knows it in `MONITOR` and `SLOWLOG`.
    pub(crate) name: &'static str,
    pub(crate) source: &'static str,
    pub(crate) sha: LazyLock<String>,
}

/// One call of a script, with its keys and arguments as they are sent.
pub(crate) struct Invocation {
    script: &'static Script,
    keys: Words,
    arguments: Words,
    /// How many of the arguments, and of their bytes, do not belong to an item.
    common: (usize, usize),
}

impl Invocation {
    pub(crate) fn new(script: &'static Script) -> Self {
        let mut invocation = Self {
            script,
            keys: Words::with_capacity(256),
            arguments: Words::with_capacity(512),
            common: (0, 0),
        };
        invocation.arg(script.name);
        invocation
    }

    /// Whatever is added from now on belongs to an item.
    pub(crate) fn begin_items(&mut self) {
        self.common = (self.arguments.count, self.arguments.bytes.len());
    }

    pub(crate) fn key(&mut self, pieces: &[&str]) -> &mut Self {
        self.keys.push(pieces);
        self
    }

    pub(crate) fn arg(&mut self, argument: impl AsRef<[u8]>) -> &mut Self {
        self.arguments.push(&[argument]);
        self
    }

    /// One argument, made of these pieces.
    pub(crate) fn joined(&mut self, pieces: &[&[u8]]) -> &mut Self {
        self.arguments.push(pieces);
        self
    }

    pub(crate) fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.arg(itoa::Buffer::new().format(number))
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.bytes.len() + self.arguments.bytes.len()
    }

    /// Whether it differs from `other` in nothing but its items.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.common == other.common && self.split_arguments().0 == other.split_arguments().0
    }

    /// With the items of `others`, each of which is like it.
    pub(crate) fn by_hash(&self, others: &[Self]) -> Vec<u8> {
        self.pack("EVALSHA", &self.script.sha, others)
    }

    /// Unlike `SCRIPT LOAD`, this involves only the server that lacks the script.
    pub(crate) fn by_source(&self) -> Vec<u8> {
        self.pack("EVAL", self.script.source, &[])
    }

    fn pack(&self, verb: &str, script: &str, others: &[Self]) -> Vec<u8> {
        let all = || std::iter::once(self).chain(others);
        let sum = |of: fn(&Self) -> usize| all().map(of).sum::<usize>();
        let keys = sum(|call| call.keys.count);
        let arguments = self.common.0 + sum(|call| call.arguments.count - call.common.0);

        let mut command = Words::with_capacity(64 + script.len() + sum(Self::len));
        put_count(&mut command.bytes, 3 + keys + arguments);
        for word in [verb, script, itoa::Buffer::new().format(keys)] {
            command.push(&[word]);
        }
        all()
            .map(|call| &call.keys.bytes[..])
            .chain([self.split_arguments().0])
            .chain(all().map(|call| call.split_arguments().1))
            .for_each(|words| command.bytes.extend_from_slice(words));
        command.bytes
    }

    /// The common ones, and those of the items.
    fn split_arguments(&self) -> (&[u8], &[u8]) {
        self.arguments.bytes.split_at(self.common.1)
    }
}
