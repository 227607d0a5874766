//! Orders the entries of a hash table for its digest. Like the digest, the order must never change.
//!
//! A table whose type is seen is sorted by its entries' tokens. But under `#[serde(flatten)]`, or as the
//! content of an internally tagged variant, serde passes a map on entry by entry, among the fields around
//! it. A `HashMap` then looks just like a `BTreeMap`. So those entries are sorted by their keys, as a
//! `BTreeMap` has them already, and the fields stay where they are.

use crate::walk::Leaf;

#[derive(Default)]
pub(super) struct Table {
    items: Vec<Item>,
    /// Whether serde may be passing another map's entries into this one.
    may_hide_a_map: bool,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    /// Items change places only with those of the same run.
    run: usize,
    /// For an entry of a hidden map: each leaf, starting with those of its key.
    ranks: Option<Vec<Rank>>,
    tokens: Vec<u8>,
}

/// A leaf or a variant, which compares as a derived `Ord` would compare it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    None,
    Negative(i128),
    Natural(u128),
    Bytes(Vec<u8>),
}

impl Table {
    /// `flatten` is what makes a map of unknown size.
    pub(super) fn of_entries(is_sized: bool) -> Self {
        Self {
            items: Vec::new(),
            may_hide_a_map: !is_sized,
        }
    }

    /// In a table whose type is seen.
    pub(super) fn begin_element(&mut self) {
        self.items.push(Item::default());
    }

    /// serde gives a field's name or a variant's tag as a `str`, and a map's key as a reference.
    pub(super) fn begin_entry(&mut self, key_type: &str) {
        self.may_hide_a_map |= key_type == "str";
        let is_hidden = self.may_hide_a_map && key_type.starts_with('&');
        let run = match self.items.last() {
            Some(last) if is_hidden && last.ranks.is_some() => last.run,
            _ => self.items.len(),
        };
        self.items.push(Item {
            run,
            ranks: is_hidden.then(Vec::new),
            tokens: Vec::new(),
        });
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        match self.items.last_mut() {
            Some(item) => item.tokens.extend(bytes),
            // A `Serialize` may give a value before any key.
            None => self.items.push(Item {
                tokens: bytes.into(),
                ..Item::default()
            }),
        }
    }

    pub(super) fn rank(&mut self, rank: impl FnOnce() -> Option<Rank>) {
        if let Some(ranks) = self.items.last_mut().and_then(|item| item.ranks.as_mut()) {
            ranks.extend(rank());
        }
    }

    /// The tokens of each item.
    pub(super) fn in_order(mut self) -> impl Iterator<Item = Vec<u8>> {
        self.items.sort_unstable();
        self.items.into_iter().map(|item| item.tokens)
    }
}

impl Rank {
    pub(super) fn of(leaf: Leaf<'_>) -> Option<Self> {
        Some(match leaf {
            Leaf::None(_) => Self::None,
            Leaf::Bool(value) => Self::Natural(value.into()),
            Leaf::Char(c) => Self::Natural(c.into()),
            Leaf::Signed(_, number) => number
                .try_into()
                .map_or(Self::Negative(number), Self::Natural),
            Leaf::Unsigned(_, number) => Self::Natural(number),
            Leaf::Str(text) => Self::Bytes(text.into()),
            Leaf::Bytes(bytes) => Self::Bytes(bytes.into()),
            Leaf::Float(..) | Leaf::Unit => return None,
        })
    }
}
