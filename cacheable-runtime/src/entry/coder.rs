//! Encodes a value only if it comes back as it went in, and decodes only what was meant for it.

use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::{Content, Entry};
use super::codec::{Absence, from_bytes, hidden_none};
use super::comparison::{Comparison, Pair, Side};
use super::contents::Order;
use super::fields::{FieldPath, Fields};
use super::header::Kind;
use super::held::Held;
use super::likeness::Traits;
use super::round_trip::{Encoding, Unfit, Written};
use super::{contents, hidden_result, shape};
use crate::policy::Codec;
use crate::probe::Probe;

/// What can be done with a `T`, as data, so that code which holds one needs no bounds. A panic in the
/// user's implementations ends here.
///
/// Its tables are behind functions, because every caller that waits holds one.
pub(crate) struct Coder<T> {
    operations: fn() -> Operations<T>,
    pub(crate) traits: fn(Probe<T>) -> Traits<T>,
    pub(crate) absence: Absence,
}

struct Operations<T> {
    encode: Encode<T>,
    decode: fn(&Entry, Absence, &mut Option<T>) -> bool,
    contents: fn(&T, Codec, Order) -> Option<Fields>,
}

type Encode<T> = fn(&Coder<T>, &T, Codec, bool, &mut Option<T>) -> Result<Encoding, Unfit>;

impl<T> Coder<T> {
    #[inline]
    pub(crate) fn serde(absence: Absence) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::new(absence, || Operations {
            encode,
            decode,
            contents: contents::of,
        })
    }

    /// For `local = "only"`: an entry holds a clone in place of bytes.
    #[inline]
    pub(crate) fn cloning(absence: Absence) -> Self
    where
        T: Clone + Send + Sync + 'static,
    {
        Self::new(absence, || Operations {
            encode: |coder, value, _, _, _| {
                if hidden_result::is_err(value)? {
                    return Ok(Encoding::Failure);
                }
                let held = unless_it_panics(&mut || {
                    Held::new(value.clone(), coder.traits().footprint(value))
                })
                .ok_or(Unfit::Uncloned)?;
                Ok(Encoding::Value(Content::held(held)))
            },
            decode: |entry, absence, answer| {
                *answer = match &entry.kind {
                    Kind::Absence if absence == Absence::Outside => None,
                    Kind::Held(held) if let Some(value) = held.value::<T>() => Some(value.clone()),
                    _ => return false,
                };
                true
            },
            contents: |_, _, _| None,
        })
    }

    #[inline]
    fn new(absence: Absence, operations: fn() -> Operations<T>) -> Self {
        Self {
            operations,
            traits: |_| Traits::new(None, None),
            absence,
        }
    }

    /// A lossy encoding is made although the value comes back changed. `copy` gets what a reader
    /// will, if that is decoded from bytes.
    pub(crate) fn encode(
        &self,
        value: &T,
        codec: Codec,
        is_lossy: bool,
        copy: &mut Option<T>,
    ) -> Result<Encoding, Unfit> {
        let encode = (self.operations)().encode;
        unless_it_panics(&mut || encode(self, value, codec, is_lossy, copy))
            .unwrap_or(Err(Unfit::Panicked))
    }

    /// Returns whether `entry` is of this type, and only then sets `answer`. `None` is an absence
    /// [outside](Absence::Outside) the value.
    #[inline]
    pub(crate) fn decode(&self, entry: &Entry, answer: &mut Option<T>) -> bool {
        let decode = (self.operations)().decode;
        unless_it_panics(&mut || decode(entry, self.absence, answer)) == Some(true)
    }

    /// Whether two values can be compared, and agree in every way in which they can.
    pub(crate) fn are_same(&self, a: &T, b: &T) -> bool {
        let pair: &dyn Pair = &(self, [a, b]);
        unless_it_panics(&mut || pair.are_same()) == Some(true)
    }

    pub(crate) fn has_equality(&self) -> bool {
        self.traits().equals.is_some()
    }

    /// Compares a body's `answer` with an entry's, and replaces it with what a reader would get.
    pub(crate) fn compare(
        &self,
        answer: &mut Option<T>,
        entry: &Entry,
        codec: Codec,
        is_lossy: bool,
    ) -> Option<Comparison> {
        let mut cached = None;
        let mut copy = None;
        if !self.decode(entry, &mut cached) {
            return None;
        }
        let (value, old) = match (answer, &mut cached) {
            (Some(value), Some(old)) => (value, old),
            (None, None) => return Some(Comparison::Same),
            _ => return Some(Comparison::Differs(None)),
        };
        if let Encoding::Failure = self.encode(value, codec, is_lossy, &mut copy).ok()? {
            std::mem::swap(value, old);
            return None;
        }
        if let Some(copy) = &mut copy {
            std::mem::swap(value, copy);
        }
        let pair: &dyn Pair = &(self, [&*value, &*old]);
        unless_it_panics(&mut || pair.compare(codec, is_lossy))?
    }

    /// The first field of `value` that comes back changed, if that can be told.
    pub(super) fn changed_field(&self, value: &T, codec: Codec) -> Option<FieldPath> {
        let mut copy = None;
        _ = self.encode(value, codec, true, &mut copy);
        let Some(copy) = &copy else { return None };
        let pair: &dyn Pair = &(self, [value, copy]);
        unless_it_panics(&mut || pair.changed_field(codec))?
    }

    fn traits(&self) -> Traits<T> {
        (self.traits)(Probe::new())
    }
}

impl<T> Pair for (&Coder<T>, [&T; 2]) {
    fn are_equal(&self, left: Side, right: Side) -> Option<bool> {
        let equals = self.0.traits().equals?;
        Some(equals(self.1[left as usize], self.1[right as usize]))
    }

    fn has_debug(&self) -> bool {
        self.0.traits().print.is_some()
    }

    fn print(&self, side: Side, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.traits().print {
            Some(print) => print(self.1[side as usize], f),
            None => Ok(()),
        }
    }

    fn contents(&self, side: Side, codec: Codec, order: Order) -> Option<Fields> {
        ((self.0.operations)().contents)(self.1[side as usize], codec, order)
    }

    fn payload(&self, side: Side) -> Option<Vec<u8>> {
        let value = self.1[side as usize];
        payload_of(self.0.encode(value, Codec::default(), true, &mut None))
    }
}

fn payload_of(encoding: Result<Encoding, Unfit>) -> Option<Vec<u8>> {
    match encoding {
        Ok(Encoding::Value(content)) if !content.is_held() => Some(content.payload),
        _ => None,
    }
}

/// It takes a `dyn`, so that it is compiled for each kind of output and not for each closure.
#[inline]
fn unless_it_panics<O>(work: &mut dyn FnMut() -> O) -> Option<O> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

fn encode<T>(
    coder: &Coder<T>,
    value: &T,
    codec: Codec,
    is_lossy: bool,
    decoded: &mut Option<T>,
) -> Result<Encoding, Unfit>
where
    T: Serialize + DeserializeOwned,
{
    let none = hidden_none::<T>(coder.absence);
    let written = match Written::of(value, codec, none.is_some()) {
        Continue(written) => written,
        Break(outcome) => return outcome,
    };
    let copy = match written.payload() {
        Some(payload) => from_bytes::<T>(payload, codec, coder.absence),
        None => none,
    };
    let Some(copy) = copy else {
        return Err(Unfit::Unreadable);
    };
    let encoding = written.check(&copy, &(coder, [value, &copy]), is_lossy);
    if encoding.is_ok() {
        *decoded = Some(copy);
    }
    encoding
}

fn decode<T>(entry: &Entry, absence: Absence, answer: &mut Option<T>) -> bool
where
    T: Serialize + DeserializeOwned,
{
    let value = match (&entry.kind, absence) {
        (&Kind::Encoded(codec), _) => match from_bytes(entry.payload(), codec, absence) {
            Some(value) if shape::fits(&value, codec, entry.marks()) => Some(value),
            _ => return false,
        },
        (Kind::Absence, Absence::Outside) => None,
        (Kind::Absence, Absence::Hidden) => match hidden_none(absence) {
            None => return false,
            none => none,
        },
        (Kind::Held(_), _) => return false,
    };
    *answer = value;
    true
}
