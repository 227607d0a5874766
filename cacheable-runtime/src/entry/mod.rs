//! Values to bytes and back.
//!
//! `coder` is what the rest of the crate uses. It stores a value through `codec`, unless its
//! `round_trip` changes it, as `shape` or a `comparison` shows, and `advice` then words the fix.
//! `packing` then makes an entry of it: a `header`, with its `parts`, and a `body`.

mod advice;
#[cfg(feature = "bincode")]
mod bincode;
mod birth;
mod body;
mod codec;
mod coder;
mod comparison;
#[cfg(feature = "compression")]
mod compression;
mod contents;
mod debug_text;
#[cfg(feature = "encryption")]
mod encryption;
mod fields;
mod footprint;
mod header;
mod held;
mod hidden_result;
#[cfg(feature = "json")]
mod json;
mod likeness;
mod packing;
mod parts;
mod round_trip;
mod section;
mod shape;

pub(crate) use birth::Birth;
pub(crate) use body::{Content, Entry};
pub use codec::Absence;
pub(crate) use coder::Coder;
pub(crate) use comparison::Comparison;
#[cfg(feature = "encryption")]
pub(crate) use encryption::Keyring;
pub(crate) use fields::FieldPath;
pub(crate) use footprint::footprint;
pub(crate) use header::{Envelope, Header, Namespace, Unreadable};
pub(crate) use held::AnyValue;
pub use likeness::{HasDebug, HasEq, LacksDebug, LacksEq, NeedsEq, NoComplaint, Traits};
pub(crate) use packing::Packing;
pub(crate) use parts::{Part, Parts};
pub(crate) use round_trip::{Encoding, Unfit};
