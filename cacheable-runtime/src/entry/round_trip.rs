//! Writes a value, and judges the copy that is read back from those bytes. It is compiled once for all types.

use std::ops::ControlFlow::{self, Break, Continue};

use serde::Serialize;

use super::body::Content;
use super::codec::to_bytes;
use super::comparison::Pair;
use super::header::Kind;
use super::shape::{Root, Shape};
use crate::policy::Codec;
use crate::walk::Halt;

/// Most values then need no second allocation.
const USUAL_LEN: usize = 256;

pub(crate) enum Encoding {
    Value(Content),
    /// A `None` behind a type parameter.
    Absence,
    /// An `Err` behind a type parameter.
    Failure,
}

/// Why a value cannot be stored. It keeps no serde message, which could quote the value.
pub(crate) enum Unfit {
    Halted(Halt),
    Unreadable,
    Changed,
    /// It is not equal to itself, so `PartialEq` cannot vouch for its copy.
    Irreflexive,
    /// It has no `PartialEq`, and no `Debug` text within the limits.
    Incomparable,
    /// It has no serde, and may hold an `Err` that cannot be seen.
    HidesResult,
    Panicked,
    /// A panic while a value of `local = "only"` was being kept.
    Uncloned,
}

pub(super) trait Serializable {
    fn shape(&self, codec: Codec) -> Result<Shape, Halt>;
    fn payload(&self, codec: Codec, is_optional: bool, capacity: usize) -> Option<Vec<u8>>;
}

impl<T: Serialize> Serializable for T {
    fn shape(&self, codec: Codec) -> Result<Shape, Halt> {
        Shape::of(self, codec)
    }

    fn payload(&self, codec: Codec, is_optional: bool, capacity: usize) -> Option<Vec<u8>> {
        to_bytes(self, codec, is_optional, Vec::with_capacity(capacity))
    }
}

/// A value's bytes, which have yet to be read back.
pub(super) struct Written {
    codec: Codec,
    is_optional: bool,
    shape: Shape,
    /// `None` for a value that is stored as an absence.
    payload: Option<Vec<u8>>,
}

impl Written {
    /// Breaks off with the outcome if there is nothing to read back.
    pub(super) fn of(
        value: &dyn Serializable,
        codec: Codec,
        is_optional: bool,
    ) -> ControlFlow<Result<Encoding, Unfit>, Self> {
        let shape = match value.shape(codec) {
            Ok(shape) => shape,
            Err(halt) => return Break(Err(Unfit::Halted(halt))),
        };
        let payload = match shape.root {
            Root::Err => return Break(Ok(Encoding::Failure)),
            Root::None if is_optional => None,
            Root::None | Root::Value => match value.payload(codec, is_optional, USUAL_LEN) {
                Some(payload) => Some(payload),
                None => return Break(Err(Unfit::Unreadable)),
            },
        };
        Continue(Self {
            codec,
            is_optional,
            shape,
            payload,
        })
    }

    pub(super) fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    /// `pair` is the value and its `copy`.
    pub(super) fn check(
        self,
        copy: &dyn Serializable,
        pair: &dyn Pair,
        is_lossy: bool,
    ) -> Result<Encoding, Unfit> {
        let Self {
            codec,
            is_optional,
            shape,
            payload,
        } = self;
        let Some(payload) = payload else {
            if !is_lossy {
                pair.check_copy(codec, true)?;
            }
            return Ok(Encoding::Absence);
        };
        let shape_of_copy = copy.shape(codec).map_err(Unfit::Halted)?;
        if !is_lossy {
            if shape_of_copy != shape {
                return Err(Unfit::Changed);
            }
            let payload_of_copy = copy.payload(codec, is_optional, payload.len());
            pair.check_copy(codec, payload_of_copy.as_ref() == Some(&payload))?;
        }
        Ok(Encoding::Value(Content {
            kind: Kind::Encoded(codec),
            marks: shape_of_copy.marks,
            payload,
        }))
    }
}
