//! The start of an entry, which is never compressed or encrypted. It is a stored format: see
//! `docs/format.md` before changing it.
//!
//! ```text
//! magic 4 | format 1 | checksum 8 | in format 3: whether the stale window is cut off 1
//!   | kind 1 | version 4 | stale ms 8
//!   | tags: length 4, then for each a name and a version, each after its length 4
//!   | from format 2: flags 1
//!   | in format 3: the namespace's hash 8, the birth 24
//!   | if it is tracked, its parts: length 4, 8 random bytes, then the list
//!   | the body
//! ```
//!
//! Numbers are big-endian, lengths count bytes, and the checksum is XXH3-64 of all from the kind on.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::const_xxh3;
use xxhash_rust::xxh3::xxh3_64;

use super::birth::Birth;
use super::held::Held;
use super::parts::{Part, Parts};
use super::section;
use crate::origin::Fact;
use crate::policy::Codec;
use crate::runtime::clock::FOREVER;
use crate::store::{IDENTITY_LEN, MAGIC, stale_window};

const PLAIN_FORMAT: u8 = 1;
const FORMAT_WITH_FLAGS: u8 = 2;
/// The only one that is written. Its body starts with facts.
const FORMAT_WITH_ORIGIN: u8 = stale_window::FORMAT;

const TRACKED: u8 = 1;
pub(super) const COMPRESSED: u8 = 2;
pub(super) const ENCRYPTED: u8 = 4;
const MAY_LACK_PARTS: u8 = 8;

/// Random bytes make each tracked entry a new one. Otherwise a waiter that has rejected an entry,
/// because a part was gone, would also reject the same value once it is loaded again.
const UNIQUE_LEN: usize = 8;

const CHECKSUM: Range<usize> = MAGIC.len() + 1..IDENTITY_LEN;

#[derive(Clone, Default)]
pub(super) enum Kind {
    #[default]
    Absence,
    Encoded(Codec),
    /// Such an entry never leaves this process.
    Held(Arc<Held>),
}

/// How an entry is to be cached.
pub(crate) struct Header<'a> {
    pub(crate) version: u32,
    pub(crate) stale: Duration,
    /// Each with the version that it had before the value was loaded.
    pub(crate) tags: &'a [(&'a str, &'a str)],
    pub(crate) parts: Option<&'a Parts>,
    pub(crate) lists_all_parts: bool,
    pub(crate) namespace: Namespace,
    pub(crate) facts: &'a [Fact],
    pub(crate) birth: Birth,
}

/// A hash of a namespace's name. `staging:user:1` in `shop` is the same key as `user:1` in `shop:staging`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Namespace(u64);

impl Namespace {
    pub(crate) const fn named(name: &str) -> Self {
        Self(const_xxh3::xxh3_64(name.as_bytes()))
    }
}

/// Stored bytes whose checksum and header are sound, and whose body has not been looked at.
#[derive(Clone)]
pub(crate) struct Envelope {
    pub(super) bytes: Bytes,
    pub(super) kind: Kind,
    flags: u8,
    /// `None` in the formats that record no origin.
    namespace: Option<Namespace>,
    version: u32,
    stale: Duration,
    tags: Range<usize>,
    /// Empty unless it is tracked. It ends where the body starts.
    parts: Range<usize>,
}

/// A header, to which a body is being added.
pub(super) struct Unsealed {
    pub(super) bytes: Vec<u8>,
    envelope: Envelope,
}

impl Unsealed {
    pub(super) fn seal(mut self) -> Envelope {
        let checksum = xxh3_64(protected(&self.bytes));
        self.bytes[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        Envelope {
            bytes: self.bytes.into_boxed_slice().into(),
            ..self.envelope
        }
    }
}

/// Why stored bytes give no value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unreadable {
    Damaged,
    /// Its format, codec or compression is one that this build lacks.
    UnknownFormat,
    /// Its key is none of this cache's.
    OtherKey,
    /// It is in plaintext, and this cache encrypts.
    NotEncrypted,
    /// It is not what was encrypted for this key.
    #[cfg_attr(not(feature = "encryption"), expect(dead_code))]
    Altered,
    /// It would unpack to more than `max_value_size`.
    #[cfg_attr(not(feature = "compression"), expect(dead_code))]
    TooLarge,
}

impl Envelope {
    /// Writes the header, with room for a body of this length.
    pub(super) fn begin(
        kind: Kind,
        header: &Header<'_>,
        mut flags: u8,
        body_len: usize,
    ) -> Unsealed {
        let mut tag_bytes = Vec::new();
        for (name, version) in header.tags {
            section::put(&mut tag_bytes, name.as_bytes());
            section::put(&mut tag_bytes, version.as_bytes());
        }
        flags |= header.parts.map_or(0, |_| TRACKED);
        flags |= if header.lists_all_parts {
            0
        } else {
            MAY_LACK_PARTS
        };
        let fixed_len = IDENTITY_LEN + 1 + 1 + 4 + 8 + 4 + 1 + 8 + Birth::LEN;
        let mut bytes = Vec::with_capacity(fixed_len + tag_bytes.len() + body_len);
        bytes.put_slice(MAGIC);
        bytes.put_u8(FORMAT_WITH_ORIGIN);
        bytes.put_bytes(0, CHECKSUM.len() + 1);
        bytes.put_u8(kind.byte());
        bytes.put_u32(header.version);
        bytes.put_u64(header.stale.as_millis() as u64);
        let tags = section::put(&mut bytes, &tag_bytes);
        bytes.put_u8(flags);
        bytes.put_u64(header.namespace.0);
        header.birth.put(&mut bytes);
        let parts = match header.parts {
            Some(parts) => section::put(
                &mut bytes,
                &[&fastrand::u64(..).to_be_bytes()[..], &parts.to_bytes()].concat(),
            ),
            None => bytes.len()..bytes.len(),
        };
        let envelope = Self {
            bytes: Bytes::new(),
            kind,
            flags,
            namespace: Some(header.namespace),
            version: header.version,
            stale: header.stale,
            tags,
            parts,
        };
        Unsealed { bytes, envelope }
    }

    #[inline]
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, Unreadable> {
        let (format, kind) = Self::check(&bytes).ok_or(Unreadable::Damaged)?;
        let kind = Kind::of(kind).ok_or(Unreadable::UnknownFormat)?;
        let envelope = match format {
            PLAIN_FORMAT | FORMAT_WITH_FLAGS | FORMAT_WITH_ORIGIN => {
                Self::read(bytes, format, kind).ok_or(Unreadable::Damaged)?
            }
            _ => return Err(Unreadable::UnknownFormat),
        };
        if envelope.flags & !(TRACKED | COMPRESSED | ENCRYPTED | MAY_LACK_PARTS) != 0 {
            return Err(Unreadable::UnknownFormat);
        }
        Ok(envelope)
    }

    /// The format and the kind, if the checksum is right.
    #[inline]
    fn check(bytes: &[u8]) -> Option<(u8, u8)> {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let format = rest.try_get_u8().ok()?;
        let checksum = rest.try_get_u64().ok()?;
        let rest = protected(bytes);
        (checksum == xxh3_64(rest)).then_some((format, *rest.first()?))
    }

    #[inline]
    fn read(bytes: Bytes, format: u8, kind: Kind) -> Option<Self> {
        let mut rest = &protected(&bytes)[1..];
        let version = rest.try_get_u32().ok()?;
        let mut stale = Duration::from_millis(rest.try_get_u64().ok()?).min(FOREVER);
        match (format, bytes[stale_window::IS_CUT_OFF]) {
            (FORMAT_WITH_ORIGIN, 1) if !stale.is_zero() => stale = Duration::ZERO,
            (FORMAT_WITH_ORIGIN, 1..) => return None,
            _ => {}
        }
        let ending_here =
            |len, rest: &[u8]| bytes.len() - rest.len() - len..bytes.len() - rest.len();
        let mut list = section::take(&mut rest)?;
        let tags = ending_here(list.len(), rest);
        while !list.is_empty() {
            take_tag(&mut list)?;
        }
        let (flags, namespace) = match format {
            PLAIN_FORMAT => (0, None),
            FORMAT_WITH_FLAGS => (rest.try_get_u8().ok().filter(|flags| *flags != 0)?, None),
            _ => (
                rest.try_get_u8().ok()?,
                Some(Namespace(rest.try_get_u64().ok()?)),
            ),
        };
        if namespace.is_some() {
            rest.split_off(..Birth::LEN)?;
        }
        let mut parts_len = 0;
        if flags & TRACKED != 0 {
            list = section::take(&mut rest)?;
            parts_len = list.len();
            list = list.get(UNIQUE_LEN..)?;
        }
        while !list.is_empty() {
            Part::take(&mut list)?;
        }
        let parts = ending_here(parts_len, rest);
        Some(Self {
            bytes,
            kind,
            flags,
            namespace,
            version,
            stale,
            tags,
            parts,
        })
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn is_absence(&self) -> bool {
        matches!(self.kind, Kind::Absence)
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self.kind, Kind::Held(_))
    }

    pub(crate) fn codec(&self) -> Option<Codec> {
        match self.kind {
            Kind::Encoded(codec) => Some(codec),
            Kind::Absence | Kind::Held(_) => None,
        }
    }

    #[inline]
    pub(crate) fn is_compressed(&self) -> bool {
        self.flags & COMPRESSED != 0
    }

    #[inline]
    pub(crate) fn is_encrypted(&self) -> bool {
        self.flags & ENCRYPTED != 0
    }

    #[inline]
    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    #[inline]
    pub(crate) fn namespace(&self) -> Option<Namespace> {
        self.namespace
    }

    #[inline]
    pub(super) fn has_origin(&self) -> bool {
        self.namespace.is_some()
    }

    #[inline]
    pub(crate) fn birth(&self) -> Birth {
        let after_namespace = self.namespace.map(|_| self.tags.end + 1 + 8);
        after_namespace
            .and_then(|at| Birth::read(&self.bytes[at..]))
            .unwrap_or_default()
    }

    /// The last part of the entry's life, during which it is no longer fresh.
    #[inline]
    pub(crate) fn stale(&self) -> Duration {
        self.stale
    }

    /// Each tag's name, and the version that it had before the value was loaded.
    #[inline]
    pub(crate) fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut rest = &self.bytes[self.tags.clone()];
        iter::from_fn(move || take_tag(&mut rest))
    }

    #[inline]
    pub(crate) fn is_tracked(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether it is from a reader's body whose cached calls were followed, if it made any.
    #[inline]
    pub(crate) fn lists_all_parts(&self) -> bool {
        match self.has_origin() {
            true => self.flags & MAY_LACK_PARTS == 0,
            false => self.is_tracked(),
        }
    }

    /// The entries that its body read, their tags, and the parts of those entries.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let mut rest = self.bytes[self.parts.clone()]
            .get(UNIQUE_LEN..)
            .unwrap_or_default();
        iter::from_fn(move || Part::take(&mut rest))
    }

    /// All that an entry which is built from this one depends on.
    pub(crate) fn as_parts<'a>(&'a self, key: &'a str) -> impl Iterator<Item = Part<'a>> {
        let own = Part::Entry {
            key,
            identity: self.identity(),
        };
        iter::once(own).chain(self.depends_on())
    }

    /// Its first bytes, which tell it from any other.
    pub(crate) fn identity(&self) -> &[u8] {
        &self.bytes[..IDENTITY_LEN]
    }

    /// Whether it has neither tags nor a list of parts, not even an empty one.
    #[inline]
    pub(crate) fn stands_alone(&self) -> bool {
        self.tags.is_empty() && self.parts.is_empty()
    }

    /// Its own tags, and its parts.
    #[inline]
    pub(crate) fn depends_on(&self) -> impl Iterator<Item = Part<'_>> {
        let tags = self.tags().map(|(tag, version)| Part::Tag { tag, version });
        tags.chain(self.parts())
    }

    #[inline]
    pub(super) fn body_start(&self) -> usize {
        self.parts.end
    }
}

impl Kind {
    fn byte(&self) -> u8 {
        match self {
            Self::Absence => 0,
            Self::Encoded(Codec::MessagePack) => 1,
            #[cfg(feature = "bincode")]
            Self::Encoded(Codec::Bincode) => 2,
            #[cfg(feature = "json")]
            Self::Encoded(Codec::Json) => 3,
            Self::Held(_) => u8::MAX,
        }
    }

    fn of(byte: u8) -> Option<Self> {
        let encoded = Codec::ALL.iter().map(|codec| Self::Encoded(*codec));
        encoded
            .chain([Self::Absence])
            .find(|kind| kind.byte() == byte)
    }
}

/// What the checksum covers of an entry, or of its start: all but its identity and the byte that a store may change.
#[inline]
pub(super) fn protected(entry: &[u8]) -> &[u8] {
    let has_byte = entry.get(MAGIC.len()) == Some(&FORMAT_WITH_ORIGIN);
    entry
        .get(IDENTITY_LEN + usize::from(has_byte)..)
        .unwrap_or_default()
}

fn take_tag<'a>(rest: &mut &'a [u8]) -> Option<(&'a str, &'a str)> {
    Some((section::take_text(rest)?, section::take_text(rest)?))
}
