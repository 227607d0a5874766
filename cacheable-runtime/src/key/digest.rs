//! The digests in keys. They are a stored format: they must never change.
//!
//! A value is hashed in a form of our own, because a codec's bytes would confuse `None` with
//! `Some(None)`. Type names, number widths and the kind of list are left out, so that a reader
//! with a `&[u32]` and a writer with a `Vec<u64>` name the same entry. The entries of a hash table
//! are put in an `order`, so that equal tables do too.

use std::fmt;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::order::{Rank, Table};
use crate::type_names;
use crate::walk::{Branch, Leaf, Step, Visitor, walk};

pub(super) const HEX_LEN: usize = 32;

/// The first 128 bits of a SHA-256 digest.
pub(super) struct Digest(u128);

pub(super) fn of_text(text: &str) -> Digest {
    Digest::from(Sha256::new_with_prefix(text))
}

pub(super) fn of_value(value: &(impl Serialize + ?Sized)) -> Option<Digest> {
    let mut canonical = Canonical::default();
    walk(value, &mut canonical, Place::default()).ok()?;
    let is_certain = !canonical.relies_on_type_names || type_names::are_understood();
    is_certain.then(|| Digest::from(canonical.hasher))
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

#[derive(Default)]
struct Canonical {
    hasher: Sha256,
    /// The tables that are open, from the outermost inwards.
    tables: Vec<Table>,
    relies_on_type_names: bool,
}

#[derive(Clone, Copy, Default)]
struct Place {
    within: Within,
    /// The `Some`s outside the newtypes that hold this place: 3 for the `None` in `Some(Some(A(Some(B(None)))))`.
    somes: u8,
    /// The longest run of those, which there is 2.
    longest_somes: u8,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    /// A branch that wrote no opening token. A newtype does not: `UserId(7)` hashes as `7`.
    #[default]
    Unbracketed,
    Brackets,
    HashTable,
    /// A map that is written entry by entry, and so may hide a hash table.
    Entries,
}

impl From<Within> for Place {
    fn from(within: Within) -> Self {
        Self {
            within,
            ..Self::default()
        }
    }
}

impl Canonical {
    /// A kind, a length and the bytes, so that no two sequences of tokens run together.
    fn token(&mut self, kind: u8, bytes: &[u8]) {
        self.write(&[kind]);
        self.write(&(bytes.len() as u64).to_be_bytes());
        self.write(bytes);
    }

    fn write(&mut self, bytes: &[u8]) {
        match self.tables.last_mut() {
            Some(table) => table.write(bytes),
            None => self.hasher.update(bytes),
        }
    }

    fn rank(&mut self, rank: impl FnOnce() -> Option<Rank>) {
        if let Some(table) = self.tables.last_mut() {
            table.rank(rank);
        }
    }
}

impl Visitor for Canonical {
    type Place = Place;

    const NAMES_COLLECTIONS: bool = true;

    fn leaf(&mut self, at: Place, leaf: Leaf<'_>) {
        self.rank(|| Rank::of(leaf));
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
            // A `None` outside the newtype could have this count too: `None` and `Some(Parent(None))`.
            Leaf::None(somes) if somes < at.longest_somes => self.token(b'n', &[somes, at.somes]),
            Leaf::None(somes) => self.token(b'n', &[somes]),
        }
    }

    fn open(&mut self, at: Place, branch: Branch) -> Place {
        match branch {
            Branch::Newtype { somes, .. } => {
                return Place {
                    within: Within::Unbracketed,
                    somes: at.somes.saturating_add(somes),
                    longest_somes: at.longest_somes.max(somes),
                };
            }
            Branch::Variant(variant) => {
                self.rank(|| Some(Rank::Natural(variant.index.into())));
                self.token(b'<', variant.name.as_bytes());
            }
            Branch::Map { sized } => {
                self.token(b'{', &[]);
                self.tables.push(Table::of_entries(sized));
                return Within::Entries.into();
            }
            Branch::Struct { .. } | Branch::Tuple { .. } | Branch::Seq => self.token(b'[', &[]),
        }
        Within::Brackets.into()
    }

    fn collection(&mut self, opened: Place, name: &str) -> Place {
        self.relies_on_type_names = true;
        self.tables.pop_if(|_| opened.within == Within::Entries);
        if !matches!(name, "HashMap" | "HashSet") {
            return Within::Brackets.into();
        }
        self.tables.push(Table::default());
        Within::HashTable.into()
    }

    fn entry(&mut self, key_type: &str) {
        self.relies_on_type_names = true;
        if let Some(table) = self.tables.last_mut() {
            table.begin_entry(key_type);
        }
    }

    fn step(&mut self, from: Place, step: Step) -> Place {
        match (from.within, step, self.tables.last_mut()) {
            (_, Step::Field { name, .. }, _) => self.token(b':', name.as_bytes()),
            (Within::HashTable, Step::Element | Step::Key, Some(table)) => table.begin_element(),
            _ => {}
        }
        from
    }

    fn close(&mut self, Place { within, .. }: Place) {
        let is_table = matches!(within, Within::HashTable | Within::Entries);
        if let Some(table) = self.tables.pop_if(|_| is_table) {
            table.in_order().for_each(|tokens| self.write(&tokens));
        }
        if within != Within::Unbracketed {
            self.token(b']', &[]);
        }
    }
}
