//! The digests in keys. They are a stored format: they must never change.
//!
//! A value is hashed in a form of our own, because a codec's bytes would confuse `None` with
//! `Some(None)`. Type names, number widths and the kind of list are left out, so that a reader
//! with a `&[u32]` and a writer with a `Vec<u64>` name the same entry.

use std::fmt;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::walk::{Branch, Halt, Leaf, Step, Visitor, walk};

pub(super) const HEX_LEN: usize = 32;

/// The first 128 bits of a SHA-256 digest.
pub(super) struct Digest(u128);

pub(super) fn of_text(text: &str) -> Digest {
    Digest::from(Sha256::new_with_prefix(text))
}

pub(super) fn of_value(value: &(impl Serialize + ?Sized)) -> Result<Digest, Halt> {
    let mut canonical = Canonical(Sha256::new());
    walk(value, &mut canonical, Bracketed(false))?;
    Ok(Digest::from(canonical.0))
}

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        let bytes = hasher.finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|i| bytes[i])))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0HEX_LEN$x}", self.0)
    }
}

struct Canonical(Sha256);

/// Whether a branch wrote an opening token. A newtype does not: `UserId(7)` hashes as `7`.
#[derive(Clone, Copy)]
struct Bracketed(bool);

impl Canonical {
    /// A kind, a length and the bytes, so that no two sequences of tokens run together.
    fn token(&mut self, kind: u8, bytes: &[u8]) {
        self.0.update([kind]);
        self.0.update((bytes.len() as u64).to_be_bytes());
        self.0.update(bytes);
    }
}

impl Visitor for Canonical {
    type Place = Bracketed;

    fn leaf(&mut self, _: Bracketed, leaf: Leaf<'_>) {
        match leaf {
            Leaf::Bool(value) => self.token(b'?', &[value.into()]),
            Leaf::Signed(_, n) if n < 0 => self.token(b'-', &n.unsigned_abs().to_be_bytes()),
            Leaf::Signed(_, n) => self.token(b'+', &n.to_be_bytes()),
            Leaf::Unsigned(_, n) => self.token(b'+', &n.to_be_bytes()),
            Leaf::Float(_, n) => self.token(b'.', &n.to_be_bytes()),
            Leaf::Char(c) => self.token(b'"', c.encode_utf8(&mut [0; 4]).as_bytes()),
            Leaf::Str(text) => self.token(b'"', text.as_bytes()),
            Leaf::Bytes(bytes) => self.token(b'b', bytes),
            Leaf::Unit => self.token(b'u', &[]),
            Leaf::None(somes) => self.token(b'n', &[somes]),
        }
    }

    fn open(&mut self, _: Bracketed, branch: Branch) -> Bracketed {
        match branch {
            Branch::Newtype { .. } => return Bracketed(false),
            Branch::Variant(variant) => self.token(b'<', variant.name.as_bytes()),
            Branch::Map { .. } => self.token(b'{', &[]),
            Branch::Struct { .. } | Branch::Tuple { .. } | Branch::Seq => self.token(b'[', &[]),
        }
        Bracketed(true)
    }

    fn step(&mut self, from: Bracketed, step: Step) -> Bracketed {
        if let Step::Field { name, .. } = step {
            self.token(b':', name.as_bytes());
        }
        from
    }

    fn close(&mut self, Bracketed(bracketed): Bracketed) {
        if bracketed {
            self.token(b']', &[]);
        }
    }
}
