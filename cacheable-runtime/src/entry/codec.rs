//! Encodes a value only if it comes back as it went in, and decodes only what was meant for it.

use std::any::type_name;
use std::fmt;

use serde::Serialize;
use serde::de::{self, DeserializeOwned};

use super::footprint;
use super::header::{Content, Entry};
use super::shape::{self, Root, Shape};
use crate::policy::Codec;
use crate::walk::{Halt, MAX_DEPTH};

/// Where a function's return type keeps its `None`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absence {
    /// Around the value, as in `Option<T>` or a `not_found` error.
    Outside,
    /// Nowhere that the compiler could see. `T` may still turn out to be an `Option`.
    Hidden,
}

/// The serde operations of `T`, as data, so that code which holds one needs no bounds.
pub(crate) struct Serde<T> {
    pub(crate) encode: fn(&T, Codec, Absence) -> Result<Encoding<T>, Unfit>,
    /// `Some(None)` is an absence [outside](Absence::Outside) the value.
    pub(crate) decode: fn(&Entry, Absence) -> Option<Option<T>>,
    pub(crate) footprint: fn(&T) -> usize,
}

impl<T> Clone for Serde<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Serde<T> {}

impl<T: Serialize + DeserializeOwned> Serde<T> {
    pub(crate) const fn new() -> Self {
        Self {
            encode,
            decode,
            footprint: footprint::of,
        }
    }
}

pub(crate) enum Encoding<T> {
    /// The bytes, and the value that a reader will get from them.
    Value(Content, T),
    /// A `None` behind a type parameter.
    Absence,
    /// An `Err` behind a type parameter.
    Failure,
}

/// Why a codec cannot carry a value. It keeps no serde message, which could quote the value.
pub(crate) enum Unfit {
    Halted(Halt),
    Unreadable(Codec),
    Altered,
}

fn encode<T>(value: &T, codec: Codec, absence: Absence) -> Result<Encoding<T>, Unfit>
where
    T: Serialize + DeserializeOwned,
{
    let shape = Shape::of(value, codec).map_err(Unfit::Halted)?;
    let optional = hidden_none::<T>(absence).is_some();
    match shape.root {
        Root::Err => return Ok(Encoding::Failure),
        Root::None if optional => return Ok(Encoding::Absence),
        Root::None | Root::Value => {}
    }
    let payload = to_bytes(value, codec, optional).ok_or(Unfit::Unreadable(codec))?;
    let copy: T = from_bytes(&payload, codec, absence).ok_or(Unfit::Unreadable(codec))?;
    if Shape::of(&copy, codec).map_err(Unfit::Halted)? != shape {
        return Err(Unfit::Altered);
    }
    let content = Content {
        codec: Some(codec),
        marks: shape.marks,
        payload,
    };
    Ok(Encoding::Value(content, copy))
}

fn decode<T: Serialize + DeserializeOwned>(entry: &Entry, absence: Absence) -> Option<Option<T>> {
    let Some(codec) = entry.codec() else {
        return match absence {
            Absence::Outside => Some(None),
            Absence::Hidden => hidden_none(absence).map(Some),
        };
    };
    let value = from_bytes(entry.payload(), codec, absence)?;
    shape::fits(&value, codec, entry.marks()).then_some(Some(value))
}

#[cfg_attr(not(feature = "bincode"), expect(unused_variables))]
fn to_bytes<T: Serialize>(value: &T, codec: Codec, optional: bool) -> Option<Vec<u8>> {
    match codec {
        Codec::MessagePack => {
            let writer = rmp_serde::Serializer::new(Vec::new());
            let mut writer = writer.with_struct_map().with_human_readable();
            value.serialize(&mut writer).ok()?;
            Some(writer.into_inner())
        }
        #[cfg(feature = "bincode")]
        Codec::Bincode => super::bincode::to_bytes(value, optional),
    }
}

#[cfg_attr(not(feature = "bincode"), expect(unused_variables))]
fn from_bytes<T: DeserializeOwned>(bytes: &[u8], codec: Codec, absence: Absence) -> Option<T> {
    match codec {
        Codec::MessagePack => {
            let mut reader = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
            reader.set_max_depth(usize::from(MAX_DEPTH) + 1);
            T::deserialize(&mut reader).ok()
        }
        #[cfg(feature = "bincode")]
        Codec::Bincode => super::bincode::from_bytes(bytes, hidden_none::<T>(absence).is_some()),
    }
}

/// `T`'s own `None`, if it is an `Option` and the return type has no other.
fn hidden_none<T: DeserializeOwned>(absence: Absence) -> Option<T> {
    (absence == Absence::Hidden).then(|| T::deserialize(OnlyNone).ok())?
}

struct OnlyNone;

impl<'de> de::Deserializer<'de> for OnlyNone {
    type Error = de::value::Error;

    fn deserialize_option<V: de::Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_none()
    }

    fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom(""))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl Unfit {
    /// Names the type, the trouble and the fix.
    pub(crate) fn explain<T>(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "a `{}` is returned but not cached: ", type_name::<T>())?;
            match self {
                Self::Halted(halt @ Halt::TooDeep) => write!(f, "{halt}; store it as a flat list"),
                Self::Halted(halt) => write!(f, "{halt}; cache a type that always serializes"),
                Self::Unreadable(Codec::MessagePack) => f.write_str(
                    "its `Deserialize` cannot read what its `Serialize` writes; make their serde \
                     attributes agree, and keep 128-bit numbers out of `flatten` and tagged enums",
                ),
                #[cfg(feature = "bincode")]
                Self::Unreadable(Codec::Bincode) => f.write_str(
                    "bincode cannot carry it; remove `codec = \"bincode\"` to use \"msgpack\"",
                ),
                Self::Altered => f.write_str(
                    "it would come back as a different value; replace nested `Option`s and \
                     untagged variants that look alike with a plain enum",
                ),
            }
        })
    }
}
