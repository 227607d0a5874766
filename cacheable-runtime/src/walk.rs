//! A serde `Serializer` that writes nothing, and reports what it meets to a [`Visitor`].

use std::any::type_name;
use std::fmt;

use serde::ser::{self, Serialize};

use crate::type_names::last_name;

/// Deeper values could overflow the stack of whoever decodes them.
pub(crate) const MAX_DEPTH: u8 = 128;

/// A value with no parts. Numbers carry their width in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Leaf<'a> {
    Bool(bool),
    Signed(u8, i128),
    Unsigned(u8, u128),
    Float(u8, f64),
    Char(char),
    Str(&'a str),
    Bytes(&'a [u8]),
    Unit,
    /// `Some` is not reported, so a `None` says how many of them are directly around it.
    None(u8),
}

/// A value with parts.
#[derive(Clone, Copy)]
pub(crate) enum Branch {
    Struct {
        name: &'static str,
        len: usize,
    },
    /// `somes` is how many `Some`s are directly around it.
    Newtype {
        name: &'static str,
        somes: u8,
    },
    Variant(Variant),
    Tuple {
        len: usize,
    },
    Seq,
    Map {
        sized: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Variant {
    pub(crate) of: &'static str,
    pub(crate) index: u32,
    pub(crate) name: &'static str,
    pub(crate) len: usize,
}

/// The way from a branch to one of its parts.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Field { name: &'static str, index: usize },
    Position(usize),
    Element,
    Key,
    Value,
}

pub(crate) trait Visitor {
    /// What the visitor wants to know about where it is.
    type Place: Copy;

    /// Whether to call [`Self::collection`] and [`Self::entry`], which cost a look at the name of a type.
    const NAMES_COLLECTIONS: bool = false;

    fn leaf(&mut self, at: Self::Place, leaf: Leaf<'_>);
    fn open(&mut self, at: Self::Place, branch: Branch) -> Self::Place;
    fn step(&mut self, from: Self::Place, _: Step) -> Self::Place {
        from
    }
    /// The list or map that was just opened has a type of this name, such as `HashSet`. Only if the visitor [asks](Self::NAMES_COLLECTIONS).
    fn collection(&mut self, opened: Self::Place, _name: &str) -> Self::Place {
        opened
    }
    /// A map that was not handed over whole has its next entry, with a key of this type. Also only if asked.
    fn entry(&mut self, _key_type: &str) {}
    fn close(&mut self, _opened: Self::Place) {}
    fn is_human_readable(&self) -> bool {
        true
    }
}

/// Why a walk ended early. It keeps no message, which could quote the value.
#[derive(Debug)]
pub(crate) enum Halt {
    TooDeep,
    SerializeFailed,
}

pub(crate) fn walk<V: Visitor>(
    value: &(impl Serialize + ?Sized),
    visitor: &mut V,
    at: V::Place,
) -> Result<(), Halt> {
    value.serialize(Walker::new(visitor, at, 0))
}

struct Walker<'v, V: Visitor> {
    visitor: &'v mut V,
    at: V::Place,
    depth: u8,
    /// The `Some`s directly around this value.
    somes: u8,
    /// The parts of this branch that were walked so far.
    parts: usize,
}

impl<'v, V: Visitor> Walker<'v, V> {
    fn new(visitor: &'v mut V, at: V::Place, depth: u8) -> Self {
        Self {
            visitor,
            at,
            depth,
            somes: 0,
            parts: 0,
        }
    }

    #[inline]
    fn leaf(self, leaf: Leaf<'_>) -> Result<(), Halt> {
        self.visitor.leaf(self.at, leaf);
        Ok(())
    }

    fn open(self, branch: Branch) -> Result<Self, Halt> {
        if self.depth == MAX_DEPTH {
            return Err(Halt::TooDeep);
        }
        let inside = self.visitor.open(self.at, branch);
        Ok(Self::new(self.visitor, inside, self.depth + 1))
    }

    /// serde hands a collection over whole, so its type's name is all that tells a hash table.
    fn open_collection<C>(self, branch: Branch) -> Result<Self, Halt> {
        let mut inside = self.open(branch)?;
        if V::NAMES_COLLECTIONS {
            inside.at = inside
                .visitor
                .collection(inside.at, last_name(type_name::<C>()));
        }
        Ok(inside)
    }

    fn variant(self, of: Name, index: u32, name: Name, len: usize) -> Result<Self, Halt> {
        self.open(Branch::Variant(Variant {
            of,
            index,
            name,
            len,
        }))
    }

    #[inline]
    fn part(&mut self, step: Step, value: &(impl Serialize + ?Sized)) -> Result<(), Halt> {
        let at = self.visitor.step(self.at, step);
        self.parts += 1;
        value.serialize(Walker::new(self.visitor, at, self.depth))
    }

    fn only_part(mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Halt> {
        self.part(Step::Position(0), value)?;
        self.close()
    }

    fn close(self) -> Result<(), Halt> {
        self.visitor.close(self.at);
        Ok(())
    }
}

type Name = &'static str;

macro_rules! numbers {
    ($leaf:ident: $($method:ident $ty:ty),*) => {$(
        fn $method(self, number: $ty) -> Result<(), Halt> {
            self.leaf(Leaf::$leaf(size_of::<$ty>() as u8, number.into()))
        }
    )*};
}

impl<V: Visitor> ser::Serializer for Walker<'_, V> {
    type Ok = ();
    type Error = Halt;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(Signed: serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    numbers!(Unsigned: serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);
    numbers!(Float: serialize_f32 f32, serialize_f64 f64);

    fn serialize_bool(self, value: bool) -> Result<(), Halt> {
        self.leaf(Leaf::Bool(value))
    }

    fn serialize_char(self, value: char) -> Result<(), Halt> {
        self.leaf(Leaf::Char(value))
    }

    fn serialize_str(self, value: &str) -> Result<(), Halt> {
        self.leaf(Leaf::Str(value))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Halt> {
        self.leaf(Leaf::Bytes(value))
    }

    fn serialize_unit(self) -> Result<(), Halt> {
        self.leaf(Leaf::Unit)
    }

    fn serialize_none(self) -> Result<(), Halt> {
        let somes = self.somes;
        self.leaf(Leaf::None(somes))
    }

    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<(), Halt> {
        if self.somes == MAX_DEPTH {
            return Err(Halt::TooDeep);
        }
        self.somes += 1;
        value.serialize(self)
    }

    fn serialize_unit_struct(self, name: Name) -> Result<(), Halt> {
        self.open(Branch::Struct { name, len: 0 })?.close()
    }

    fn serialize_unit_variant(self, of: Name, index: u32, name: Name) -> Result<(), Halt> {
        self.variant(of, index, name, 0)?.close()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<(), Halt> {
        let somes = self.somes;
        self.open(Branch::Newtype { name, somes })?.only_part(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        of: Name,
        index: u32,
        name: Name,
        value: &T,
    ) -> Result<(), Halt> {
        self.variant(of, index, name, 1)?.only_part(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Halt> {
        self.open(Branch::Seq)
    }

    fn serialize_tuple(self, len: usize) -> Result<Self, Halt> {
        self.open(Branch::Tuple { len })
    }

    fn serialize_tuple_struct(self, name: Name, len: usize) -> Result<Self, Halt> {
        self.open(Branch::Struct { name, len })
    }

    fn serialize_tuple_variant(
        self,
        of: Name,
        index: u32,
        name: Name,
        len: usize,
    ) -> Result<Self, Halt> {
        self.variant(of, index, name, len)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self, Halt> {
        let sized = len.is_some();
        self.open(Branch::Map { sized })
    }

    fn serialize_struct(self, name: Name, len: usize) -> Result<Self, Halt> {
        self.open(Branch::Struct { name, len })
    }

    fn serialize_struct_variant(
        self,
        of: Name,
        index: u32,
        name: Name,
        len: usize,
    ) -> Result<Self, Halt> {
        self.variant(of, index, name, len)
    }

    fn collect_seq<C: IntoIterator<Item: Serialize>>(self, elements: C) -> Result<(), Halt> {
        let mut inside = self.open_collection::<C>(Branch::Seq)?;
        elements
            .into_iter()
            .try_for_each(|element| inside.part(Step::Element, &element))?;
        inside.close()
    }

    fn collect_map<K: Serialize, T: Serialize, C: IntoIterator<Item = (K, T)>>(
        self,
        entries: C,
    ) -> Result<(), Halt> {
        let entries = entries.into_iter();
        let (fewest, most) = entries.size_hint();
        let mut inside = self.open_collection::<C>(Branch::Map {
            sized: most == Some(fewest),
        })?;
        for (key, value) in entries {
            inside.part(Step::Key, &key)?;
            inside.part(Step::Value, &value)?;
        }
        inside.close()
    }

    fn is_human_readable(&self) -> bool {
        self.visitor.is_human_readable()
    }
}

macro_rules! compound {
    ($trait:ident { $($methods:tt)* }) => {
        impl<V: Visitor> ser::$trait for Walker<'_, V> {
            type Ok = ();
            type Error = Halt;

            $($methods)*

            fn end(self) -> Result<(), Halt> {
                self.close()
            }
        }
    };
}

macro_rules! positional {
    ($($trait:ident $method:ident),*) => {$(
        compound!($trait {
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Halt> {
                self.part(Step::Position(self.parts), value)
            }
        });
    )*};
}

macro_rules! named {
    ($($trait:ident),*) => {$(
        compound!($trait {
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<(), Halt> {
                self.part(Step::Field { name, index: self.parts }, value)
            }

            /// A skipped field still exists, so it is reported as `None`.
            fn skip_field(&mut self, name: Name) -> Result<(), Halt> {
                self.part(Step::Field { name, index: self.parts }, &None::<()>)
            }
        });
    )*};
}

positional!(SerializeTuple serialize_element, SerializeTupleStruct serialize_field, SerializeTupleVariant serialize_field);
named!(SerializeStruct, SerializeStructVariant);

compound!(SerializeSeq {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Halt> {
        self.part(Step::Element, value)
    }
});

compound!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Halt> {
        if V::NAMES_COLLECTIONS {
            self.visitor.entry(type_name::<T>());
        }
        self.part(Step::Key, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Halt> {
        self.part(Step::Value, value)
    }
});

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooDeep => write!(f, "it nests more than {MAX_DEPTH} levels deep"),
            Self::SerializeFailed => f.write_str("its `Serialize` returned an error"),
        }
    }
}

impl std::error::Error for Halt {}

impl ser::Error for Halt {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::SerializeFailed
    }
}
