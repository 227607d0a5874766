//! Tells whether stored bytes were written for the type that reads them.
//!
//! Decoding alone cannot: serde fills an added `Option` field with `None`, and reads one struct as
//! another with the same fields. So every node of a value gets a *mark*, a hash of its path and its
//! kind, and an entry lists the marks of what was stored. Marks are a stored format.

use serde::Serialize;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::policy::Codec;
use crate::walk::{Branch, Halt, Leaf, Step, Visitor, walk};

/// Big-endian, so that marks sort alike as bytes and as numbers.
pub(super) type Mark = [u8; 4];

#[derive(PartialEq)]
pub(super) struct Shape {
    /// Sorted and distinct.
    pub(super) marks: Vec<Mark>,
    /// The sum over all nodes, which tells apart values that use the same marks unequally often.
    sum: u32,
    pub(super) root: Root,
}

/// What a value is at its top, which a type parameter may have hidden from the compiler.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Root {
    Value,
    None,
    Err,
}

impl Shape {
    pub(super) fn of(value: &impl Serialize, codec: Codec) -> Result<Self, Halt> {
        let mut tracer = Tracer::new(codec, None);
        match walk(value, &mut tracer, Path::ROOT) {
            Ok(()) => Ok(tracer.into_shape()),
            Err(halt) => Err(halt),
        }
    }
}

/// Whether every part of a decoded `value` was there when `stored` was written.
///
/// With field names the entry may hold more, so old code still reads a newer entry. Without them,
/// anything that the reader does not know about shifts the bytes, so the marks must be the same.
pub(super) fn fits(value: &impl Serialize, codec: Codec, stored: &[Mark]) -> bool {
    let mut tracer = Tracer::new(codec, (!codec.is_positional()).then_some(stored));
    walk(value, &mut tracer, Path::ROOT).is_ok() && tracer.fits(stored)
}

struct Tracer<'a> {
    /// If there are any, each mark is only looked for among these.
    known: Option<&'a [Mark]>,
    are_all_known: bool,
    marks: Vec<Mark>,
    sum: u32,
    positional: bool,
    /// The type name, if any, and the path of each branch above.
    open: SmallVec<[(Option<&'static str>, u64); 8]>,
    last_key: u64,
    root: Root,
}

#[derive(Clone, Copy)]
struct Path {
    hash: u64,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    Root,
    /// Reached from the root through nothing but `Ok`.
    InOk,
    /// A map of unknown length. `#[serde(flatten)]` makes one, so its keys count as fields.
    Flattened,
    FlattenedKey,
}

/// Inlined, the hash of a field's name is specialised for its length.
#[inline(always)]
fn mix(hash: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, hash)
}

#[inline]
fn is_among(sorted: &[Mark], mark: u32) -> bool {
    // Up to this length, looking at each is quicker.
    if sorted.len() <= 16 {
        return sorted.contains(&mark.to_be_bytes());
    }
    sorted
        .binary_search_by_key(&mark, |mark| u32::from_be_bytes(*mark))
        .is_ok()
}

fn mix_number(hash: u64, number: usize) -> u64 {
    mix(hash, &(number as u64).to_be_bytes())
}

impl Path {
    const ROOT: Self = Self {
        hash: 0,
        role: Role::Root,
    };
}

impl<'a> Tracer<'a> {
    #[inline]
    fn new(codec: Codec, known: Option<&'a [Mark]>) -> Self {
        Self {
            known,
            are_all_known: true,
            marks: Vec::new(),
            sum: 0,
            positional: codec.is_positional(),
            open: SmallVec::new(),
            last_key: 0,
            root: Root::Value,
        }
    }

    fn into_shape(mut self) -> Shape {
        self.sort_marks();
        Shape {
            marks: self.marks,
            sum: self.sum,
            root: self.root,
        }
    }

    #[inline]
    fn fits(self, stored: &[Mark]) -> bool {
        if self.known.is_some() {
            self.are_all_known
        } else {
            self.into_shape().marks == stored
        }
    }

    #[inline]
    fn mark(&mut self, hash: u64) {
        match self.known {
            Some(known) => self.are_all_known &= is_among(known, hash as u32),
            None => self.collect(hash as u32),
        }
    }

    fn collect(&mut self, mark: u32) {
        // A long list repeats a few marks, which must not each take memory.
        if self.marks.len() == self.marks.capacity() {
            self.sort_marks();
            self.marks.reserve(self.marks.len().max(24));
        }
        self.sum = self.sum.wrapping_add(mark);
        if self.marks.last() != Some(&mark.to_be_bytes()) {
            self.marks.push(mark.to_be_bytes());
        }
    }

    fn sort_marks(&mut self) {
        self.marks
            .sort_unstable_by_key(|mark| u32::from_be_bytes(*mark));
        self.marks.dedup();
    }

    /// A type that is open above keeps its path, so a tree has few marks however deep it is.
    #[inline]
    fn enter_type(&mut self, at: u64, name: &'static str) -> u64 {
        let above = self.open.iter().find(|(open, _)| *open == Some(name));
        let hash = above.map_or_else(|| mix(at, name.as_bytes()), |&(_, hash)| hash);
        self.open.push((Some(name), hash));
        hash
    }

    fn enter_unnamed(&mut self, at: u64, kind: &[u8]) -> u64 {
        self.open.push((None, 0));
        mix(at, kind)
    }

    fn position(&self, hash: u64, number: usize) -> u64 {
        if self.positional {
            mix_number(hash, number)
        } else {
            hash
        }
    }
}

impl Visitor for Tracer<'_> {
    type Place = Path;

    #[inline]
    fn leaf(&mut self, at: Path, leaf: Leaf<'_>) {
        match (at.role, leaf) {
            (Role::Root, Leaf::None(0)) => self.root = Root::None,
            (Role::FlattenedKey, Leaf::Str(key)) => self.last_key = mix(0, key.as_bytes()),
            _ => {}
        }
        let kind = match leaf {
            Leaf::Bool(_) => [b'?', 0],
            Leaf::Signed(width, _) => [b'i', width],
            Leaf::Unsigned(width, _) => [b'u', width],
            Leaf::Float(width, _) => [b'f', width],
            Leaf::Char(_) => [b'c', 0],
            Leaf::Str(_) => [b's', 0],
            Leaf::Bytes(_) => [b'b', 0],
            Leaf::Unit => [b'(', 0],
            Leaf::None(somes) => [b'n', somes],
        };
        self.mark(mix(at.hash, &kind));
    }

    #[inline]
    fn open(&mut self, at: Path, branch: Branch) -> Path {
        let mut role = Role::Plain;
        let hash = match branch {
            Branch::Newtype { name, .. } => self.enter_type(at.hash, name),
            Branch::Struct { name, len } => {
                let hash = self.enter_type(at.hash, name);
                self.position(hash, len)
            }
            Branch::Variant(variant) => {
                match (at.role, variant.of, variant.name) {
                    (Role::Root | Role::InOk, "Result", "Ok") => role = Role::InOk,
                    (Role::Root | Role::InOk, "Result", "Err") => self.root = Root::Err,
                    _ => {}
                }
                let hash = mix(
                    self.enter_type(at.hash, variant.of),
                    variant.name.as_bytes(),
                );
                self.position(self.position(hash, variant.index as usize), variant.len)
            }
            Branch::Tuple { len } => mix_number(self.enter_unnamed(at.hash, b"("), len),
            Branch::Seq => self.enter_unnamed(at.hash, b"["),
            Branch::Map { sized } => {
                role = if sized { role } else { Role::Flattened };
                self.enter_unnamed(at.hash, b"{")
            }
        };
        // Tied to `at` too, or a reused path would hide which field holds the type.
        self.mark(hash.wrapping_add(at.hash));
        Path { hash, role }
    }

    #[inline]
    fn step(&mut self, from: Path, step: Step) -> Path {
        let hash = match step {
            Step::Field { name, index } => self.position(mix(from.hash, name.as_bytes()), index),
            Step::Position(index) => mix_number(from.hash, index),
            Step::Element => from.hash,
            Step::Key => mix(from.hash, b"k"),
            Step::Value if from.role == Role::Flattened => {
                mix(from.hash, &self.last_key.to_be_bytes())
            }
            Step::Value => mix(from.hash, b"v"),
        };
        let role = match (from.role, step) {
            (Role::InOk, _) => Role::InOk,
            (Role::Flattened, Step::Key) => {
                self.last_key = 0;
                Role::FlattenedKey
            }
            _ => Role::Plain,
        };
        Path { hash, role }
    }

    fn close(&mut self, _: Path) {
        self.open.pop();
    }

    fn is_human_readable(&self) -> bool {
        !self.positional
    }
}
