//! What a tracked entry was built from. The list's bytes are a stored format.

use bytes::{Buf, BufMut};

use super::section;
use crate::store::{Name, Record};
use crate::table::HashSet;

const KEY: u8 = b'k';
const TAG: u8 = b't';

/// An entry or a tag, as it was when a body read it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part<'a> {
    Entry { key: &'a str, identity: &'a [u8] },
    Tag { tag: &'a str, version: &'a str },
}

/// Distinct parts, each as it is stored.
#[derive(Default)]
pub(crate) struct Parts(HashSet<Vec<u8>>);

impl<'a> Part<'a> {
    pub(crate) fn name(self) -> Name {
        match self {
            Self::Entry { key, .. } => Name::Entry(key.into()),
            Self::Tag { tag, .. } => Name::Tag(tag.into()),
        }
    }

    /// Whether the store still has it, given how the bytes under its name start.
    pub(crate) fn is(self, head: &Record) -> bool {
        match self {
            Self::Entry { identity, .. } => head.bytes == identity,
            Self::Tag { version, .. } => head.is_version(version),
        }
    }

    pub(super) fn take(rest: &mut &'a [u8]) -> Option<Self> {
        match (rest.try_get_u8().ok()?, section::take_text(rest)?) {
            (KEY, key) => Some(Self::Entry {
                key,
                identity: section::take(rest)?,
            }),
            (TAG, tag) => Some(Self::Tag {
                tag,
                version: section::take_text(rest)?,
            }),
            _ => None,
        }
    }

    fn to_bytes(self) -> Vec<u8> {
        let (kind, name, state) = match self {
            Self::Entry { key, identity } => (KEY, key, identity),
            Self::Tag { tag, version } => (TAG, tag, version.as_bytes()),
        };
        let mut bytes = Vec::with_capacity(1 + 4 + name.len() + 4 + state.len());
        bytes.put_u8(kind);
        section::put(&mut bytes, name.as_bytes());
        section::put(&mut bytes, state);
        bytes
    }
}

impl Parts {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Part<'_>> {
        self.0
            .iter()
            .filter_map(|bytes| Part::take(&mut bytes.as_slice()))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut sorted = Vec::from_iter(self.0.iter().map(Vec::as_slice));
        sorted.sort_unstable();
        sorted.concat()
    }
}

impl<'a> Extend<Part<'a>> for Parts {
    fn extend<I: IntoIterator<Item = Part<'a>>>(&mut self, parts: I) {
        self.0.extend(parts.into_iter().map(Part::to_bytes));
    }
}
