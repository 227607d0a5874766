//! A value's payload, in each codec.

use serde::de::{self, DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::policy::Codec;
use crate::walk::MAX_DEPTH;

/// Where a function's return type keeps its `None`.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    /// Around the value, as in `Option<T>` or a `not_found` error.
    Outside,
    /// Nowhere that the compiler could see. `T` may still turn out to be an `Option`.
    Hidden,
}

#[cfg_attr(not(feature = "bincode"), expect(unused_variables))]
pub(super) fn to_bytes<T: Serialize>(
    value: &T,
    codec: Codec,
    optional: bool,
    mut bytes: Vec<u8>,
) -> Option<Vec<u8>> {
    match codec {
        Codec::MessagePack => {
            let writer = rmp_serde::Serializer::new(&mut bytes);
            let is_written = value
                .serialize(&mut writer.with_struct_map().with_human_readable())
                .is_ok();
            is_written.then_some(bytes)
        }
        #[cfg(feature = "json")]
        Codec::Json => serde_json::to_writer(&mut bytes, value)
            .is_ok()
            .then_some(bytes),
        #[cfg(feature = "bincode")]
        Codec::Bincode => super::bincode::to_bytes(value, optional),
    }
}

#[cfg_attr(not(feature = "bincode"), expect(unused_variables))]
pub(super) fn from_bytes<T: DeserializeOwned>(
    bytes: &[u8],
    codec: Codec,
    absence: Absence,
) -> Option<T> {
    match codec {
        Codec::MessagePack if nests_variants_too_deeply(bytes) => None,
        Codec::MessagePack => {
            let mut reader = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
            reader.set_max_depth(usize::from(MAX_DEPTH) + 1);
            T::deserialize(&mut reader).ok()
        }
        #[cfg(feature = "json")]
        Codec::Json => serde_json::from_slice(bytes).ok(),
        #[cfg(feature = "bincode")]
        Codec::Bincode => super::bincode::from_bytes(bytes, hidden_none::<T>(absence).is_some()),
    }
}

/// `rmp-serde` leaves enums out of its limit on depth. Each is a map of one entry, so only a payload with many bytes
/// that could start one is read an extra time, without its type.
fn nests_variants_too_deeply(bytes: &[u8]) -> bool {
    let most = usize::from(MAX_DEPTH);
    let may_start_one = |byte: &&u8| matches!(byte, 0x81 | 0xDE | 0xDF);
    if bytes.len() <= 2 * most || bytes.iter().filter(may_start_one).count() <= most {
        return false;
    }
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    // A variant with fields is one level of a value, and two here.
    reader.set_max_depth(2 * most + 1);
    IgnoredAny::deserialize(&mut reader).is_err()
}

/// `T`'s own `None`, if it is an `Option` and the return type has no other.
pub(super) fn hidden_none<T: DeserializeOwned>(absence: Absence) -> Option<T> {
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
