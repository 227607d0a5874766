//! Values to bytes and back.

#[cfg(feature = "bincode")]
mod bincode;
mod codec;
mod footprint;
mod header;
mod shape;

pub(crate) use codec::{Absence, Encoding, Serde};
pub(crate) use header::{Content, Entry};
