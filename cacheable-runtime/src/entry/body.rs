//! An entry whose value can be decoded.
//!
//! Once it is unpacked, its body is the facts of its origin if its format has those, then the marks, each
//! after a length of 4 bytes, and then the payload. The facts are here so that they are encrypted too.

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::header::{Envelope, Header, Kind};
use super::held::Held;
use super::section;
use crate::origin::Fact;

const FACT_LEN: usize = 16;

/// What an entry says, apart from how it is cached.
#[derive(Default)]
pub(crate) struct Content {
    pub(super) kind: Kind,
    pub(super) marks: Vec<[u8; 4]>,
    pub(super) payload: Vec<u8>,
}

impl Content {
    /// Its payload only tells it from other such entries.
    pub(super) fn held(held: Held) -> Self {
        Self {
            kind: Kind::Held(Arc::new(held)),
            payload: fastrand::u64(..).to_be_bytes().into(),
            ..Self::default()
        }
    }

    /// Appends a body with this `payload`. Returns where the marks are.
    pub(super) fn write_body(
        &self,
        header: &Header<'_>,
        payload: &[u8],
        bytes: &mut Vec<u8>,
    ) -> Range<usize> {
        bytes.put_u32((header.facts.len() * FACT_LEN) as u32);
        for fact in header.facts {
            bytes.put_u64(fact.question);
            bytes.put_u64(fact.answer);
        }
        let marks = section::put(bytes, self.marks.as_flattened());
        bytes.extend_from_slice(payload);
        marks
    }

    pub(crate) fn is_absence(&self) -> bool {
        matches!(self.kind, Kind::Absence)
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self.kind, Kind::Held(_))
    }

    pub(crate) fn len(&self) -> usize {
        self.payload.len()
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    envelope: Envelope,
    /// `None` if the body is stored as it is.
    unpacked: Option<Arc<Vec<u8>>>,
    marks: Range<usize>,
}

impl Entry {
    /// Neither compressed nor encrypted.
    pub(crate) fn plain(content: &Content, header: &Header<'_>) -> Self {
        let facts_len = 4 + header.facts.len() * FACT_LEN;
        let len = facts_len + 4 + content.marks.as_flattened().len() + content.len();
        let mut unsealed = Envelope::begin(content.kind.clone(), header, 0, len);
        let marks = content.write_body(header, &content.payload, &mut unsealed.bytes);
        Self {
            envelope: unsealed.seal(),
            unpacked: None,
            marks,
        }
    }

    /// `None` if the body is malformed.
    #[inline]
    pub(super) fn new(envelope: Envelope, unpacked: Option<Vec<u8>>) -> Option<Self> {
        let (whole, mut rest) = match &unpacked {
            Some(body) => (body.len(), &body[..]),
            None => (
                envelope.bytes.len(),
                &envelope.bytes[envelope.body_start()..],
            ),
        };
        let marks_len = take_up_to_payload(&envelope, &mut rest)?.len();
        let marks_end = whole - rest.len();
        Some(Self {
            envelope,
            unpacked: unpacked.map(Arc::new),
            marks: marks_end - marks_len..marks_end,
        })
    }

    /// What it records of its origin.
    #[inline]
    pub(crate) fn facts(&self) -> impl Iterator<Item = Fact> {
        let body_start = self.unpacked.as_ref().map_or(self.body_start(), |_| 0);
        // They lie between two lengths, their own and that of the marks. Without them, the range is no range.
        let facts = self.with_body().get(body_start + 4..self.marks.start - 4);
        let (facts, _) = facts.unwrap_or_default().as_chunks::<FACT_LEN>();
        facts.iter().map(|fact| {
            let both = u128::from_be_bytes(*fact);
            Fact {
                question: (both >> 64) as u64,
                answer: both as u64,
            }
        })
    }

    /// A copy that does not keep the read buffer alive, of which this one may be a part.
    pub(crate) fn detached(&self) -> Self {
        let mut copy = self.clone();
        copy.envelope.bytes = Bytes::copy_from_slice(&self.bytes);
        copy
    }

    /// The memory that it holds, if it is detached.
    pub(crate) fn footprint(&self) -> usize {
        let held = match &self.kind {
            Kind::Held(held) => held.footprint,
            Kind::Absence | Kind::Encoded(_) => 0,
        };
        size_of::<Self>()
            + self.bytes.len()
            + held
            + self.unpacked.as_ref().map_or(0, |body| body.len())
    }

    #[inline]
    pub(super) fn marks(&self) -> &[[u8; 4]] {
        self.with_body()[self.marks.clone()].as_chunks().0
    }

    #[inline]
    pub(crate) fn payload(&self) -> &[u8] {
        &self.with_body()[self.marks.end..]
    }

    #[inline]
    fn with_body(&self) -> &[u8] {
        self.unpacked.as_ref().map_or(&self.bytes, |body| body)
    }
}

/// Leaves only the payload in `body`, and returns the marks.
#[inline]
pub(super) fn take_up_to_payload<'a>(envelope: &Envelope, body: &mut &'a [u8]) -> Option<&'a [u8]> {
    if envelope.has_origin() {
        section::take(body).filter(|facts| facts.len() % FACT_LEN == 0)?;
    }
    section::take(body)
}

impl Deref for Entry {
    type Target = Envelope;

    #[inline]
    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}
