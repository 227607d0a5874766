//! Finds out whether a type has `PartialEq` and `Debug`, which see the fields that serde does not.

use std::fmt::{self, Debug};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::debug_text;
use crate::probe::Probe;

type Equals<T> = fn(&T, &T) -> bool;
type Print<T> = fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result;

/// What a value is taken to hold on the heap, if nothing tells.
const UNKNOWN_FOOTPRINT: usize = 1 << 10;

/// Each trait that generated code has found `T` to have.
pub struct Traits<T> {
    pub(super) equals: Option<Equals<T>>,
    pub(super) print: Option<Print<T>>,
}

impl<T> Traits<T> {
    #[must_use]
    pub fn new(equals: Option<Equals<T>>, print: Option<Print<T>>) -> Self {
        Self { equals, print }
    }

    /// For code that cannot ask, because it has no name for the type.
    #[must_use]
    pub fn by_equality(_: Probe<T>) -> Self
    where
        T: Comparable,
    {
        Self::new(Some(T::eq), None)
    }

    /// Guesses the memory of a value that cannot be serialized, from the length of its text.
    pub(super) fn footprint(&self, value: &T) -> usize {
        let text_len = |print: Print<T>| debug_text::len(&fmt::from_fn(|f| print(value, f)));
        size_of::<T>() + self.print.map_or(UNKNOWN_FOOTPRINT, text_len)
    }
}

pub trait HasEq<T> {
    fn partial_eq(&self) -> Option<Equals<T>>;
}

pub trait LacksEq<T> {
    fn partial_eq(&self) -> Option<Equals<T>> {
        None
    }
}

pub trait HasDebug<T> {
    fn debug(&self) -> Option<Print<T>>;
}

pub trait LacksDebug<T> {
    fn debug(&self) -> Option<Print<T>> {
        None
    }
}

impl<T: PartialEq> HasEq<T> for &Probe<T> {
    fn partial_eq(&self) -> Option<Equals<T>> {
        Some(T::eq)
    }
}

impl<T: Debug> HasDebug<T> for &Probe<T> {
    fn debug(&self) -> Option<Print<T>> {
        Some(T::fmt)
    }
}

impl<T> LacksEq<T> for Probe<T> {}
impl<T> LacksDebug<T> for Probe<T> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached, because it cannot be compared with its stored copy",
    label = "needs `PartialEq`, which shows whether serde loses a field",
    note = "add `#[derive(PartialEq)]` to it or, for a type parameter, the bound `PartialEq`",
    note = "or store it unchecked with `lossy = true`"
)]
pub trait Comparable: PartialEq {}

#[diagnostic::do_not_recommend]
impl<T: PartialEq> Comparable for T {}

/// The value can be compared, or has no serde and gets an error for that.
pub trait NoComplaint {
    fn require_comparison(&self) {}
}

pub trait NeedsEq<T> {
    fn require_comparison(&self)
    where
        T: Comparable,
    {
    }
}

impl<T: Debug> NoComplaint for &&Probe<T> {}
impl<T: Serialize + DeserializeOwned> NeedsEq<T> for &Probe<T> {}
impl<T> NoComplaint for Probe<T> {}
