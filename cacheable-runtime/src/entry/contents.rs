//! What a value serializes, apart from an order that is by chance.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fields::{FieldId, Fields};
use crate::policy::Codec;
use crate::walk::{Branch, Leaf, Step, Visitor, walk};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Only that of tuples counts. A difference is then proof, whatever a list was made from.
    Loose,
    /// That of lists counts too, and a map's values belong to their keys.
    Strict,
}

pub(super) fn of<T: Serialize>(value: &T, codec: Codec, order: Order) -> Option<Fields> {
    let mut contents = Contents::new(codec, order);
    walk(value, &mut contents, Place::default()).ok()?;
    Some(contents.fields)
}

struct Contents {
    fields: Fields,
    codec: Codec,
    order: Order,
    /// Of all the hashes so far, so that the difference over a map's key is a hash of that key.
    sum: u64,
    open: Vec<Open>,
}

/// A branch around the present place.
#[derive(Default)]
struct Open {
    is_set: bool,
    elements: u64,
    /// When the present key or element began.
    sum_before: u64,
}

#[derive(Clone, Copy, Default)]
struct Place {
    field: FieldId,
    /// A hash of its positions in the branches around it, where those count.
    positions: u64,
}

impl Contents {
    fn new(codec: Codec, order: Order) -> Self {
        Self {
            fields: Fields::default(),
            codec,
            order,
            sum: 0,
            open: Vec::new(),
        }
    }

    fn add(&mut self, at: Place, bytes: &[u8]) {
        self.sum = self
            .sum
            .wrapping_add(self.fields.add(at.field, at.positions, bytes));
    }

    /// A set's elements have no position, so this keeps the fields of each together.
    fn end_element(&mut self, at: Place) {
        if let Some(open) = self
            .open
            .last()
            .filter(|open| open.is_set && open.elements > 0)
        {
            self.add(at, &self.sum.wrapping_sub(open.sum_before).to_be_bytes());
        }
    }

    /// Of the element or value that is next, if that counts.
    fn position(&mut self, step: Step) -> Option<u64> {
        let open = self
            .open
            .last_mut()
            .filter(|_| self.order == Order::Strict)?;
        match step {
            Step::Key => {
                open.sum_before = self.sum;
                None
            }
            Step::Value => Some(self.sum.wrapping_sub(open.sum_before)),
            _ => {
                open.elements += 1;
                open.sum_before = self.sum;
                (!open.is_set).then_some(open.elements)
            }
        }
    }
}

impl Visitor for Contents {
    type Place = Place;

    const NAMES_COLLECTIONS: bool = true;

    fn leaf(&mut self, at: Place, leaf: Leaf<'_>) {
        let mut add = |bytes: &[u8]| self.add(at, bytes);
        match leaf {
            Leaf::Bool(value) => add(&[b'?', value.into()]),
            Leaf::Signed(_, number) => add(&number.to_be_bytes()),
            Leaf::Unsigned(_, number) => add(&number.to_be_bytes()),
            Leaf::Float(_, number) if number.is_nan() => add(b"NaN"),
            Leaf::Float(_, number) => add(&number.to_be_bytes()),
            Leaf::Char(c) => add(&u32::from(c).to_be_bytes()),
            Leaf::Str(text) => add(text.as_bytes()),
            Leaf::Bytes(bytes) => add(bytes),
            Leaf::Unit => add(b"()"),
            Leaf::None(somes) => add(&[b'n', somes]),
        }
    }

    fn open(&mut self, at: Place, branch: Branch) -> Place {
        let name = match branch {
            Branch::Variant(variant) => variant.name,
            _ => "[",
        };
        self.add(at, name.as_bytes());
        self.open.push(Open::default());
        at
    }

    fn collection(&mut self, opened: Place, name: &str) -> Place {
        if let Some(open) = self.open.last_mut() {
            open.is_set = name.ends_with("Set") || name.ends_with("Heap");
        }
        opened
    }

    fn step(&mut self, from: Place, step: Step) -> Place {
        self.end_element(from);
        let position = match step {
            Step::Field { name, .. } => {
                return Place {
                    field: self.fields.enter(from.field, name),
                    ..from
                };
            }
            Step::Position(index) => Some(index as u64),
            Step::Element | Step::Key | Step::Value => self.position(step),
        };
        let positions = position.map_or(from.positions, |position| {
            xxh3_64_with_seed(&position.to_be_bytes(), from.positions)
        });
        Place { positions, ..from }
    }

    fn close(&mut self, at: Place) {
        self.end_element(at);
        self.open.pop();
    }

    fn is_human_readable(&self) -> bool {
        !self.codec.is_positional()
    }
}
