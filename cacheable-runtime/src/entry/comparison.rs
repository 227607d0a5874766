//! Tells whether two values are the same, from what serde, `PartialEq` and `Debug` each show of them.
//!
//! It sees them as a `dyn Pair`, and so is compiled once for all types.

use std::fmt;

use self::Side::{A, B};
use super::contents::Order;
use super::debug_text::{self, LONG, SHORT};
use super::fields::{FieldPath, Fields};
use super::round_trip::Unfit;
use crate::policy::Codec;

#[derive(Clone, Copy)]
pub(super) enum Side {
    A,
    B,
}

/// Two values of one type. A `None` means that the type lacks the trait. Any method may panic, as the
/// user's implementation does.
pub(super) trait Pair {
    fn are_equal(&self, left: Side, right: Side) -> Option<bool>;
    fn has_debug(&self) -> bool;
    fn print(&self, side: Side, f: &mut fmt::Formatter<'_>) -> fmt::Result;
    fn contents(&self, side: Side, codec: Codec, order: Order) -> Option<Fields>;
    fn payload(&self, side: Side) -> Option<Vec<u8>>;
}

/// How a cached value stands to the one that its body gives now.
pub(crate) enum Comparison {
    Same,
    /// With the first field that does, if that can be told.
    Differs(Option<FieldPath>),
}

impl dyn Pair + '_ {
    /// Whether they can be compared, and agree in every way in which they can.
    pub(super) fn are_same(&self) -> bool {
        let are_equal = match self.are_equal(A, B) {
            Some(are_equal) => are_equal && self.have_same_contents(A, B, Codec::default()),
            // Only `PartialEq` knows whether order counts.
            None => self.payload(A).is_some_and(|a| Some(a) == self.payload(B)),
        };
        are_equal && self.print_alike(SHORT) != Some(false)
    }

    /// `None` if there is nothing to compare them by.
    pub(super) fn compare(&self, codec: Codec, is_lossy: bool) -> Option<Comparison> {
        let contents = |side| self.contents(side, codec, Order::Strict);
        // One with a NaN does not equal itself.
        let are_equal = self
            .are_equal(A, B)
            .filter(|_| self.are_equal(A, A) == Some(true));
        // Nor does one that is serialized with a new nonce each time.
        let of_a = contents(A).filter(|once| Some(once) == contents(A).as_ref());
        let (Some(of_a), Some(of_b)) = (of_a, contents(B)) else {
            return Some(match are_equal? {
                true => Comparison::Same,
                false => Comparison::Differs(self.field_that_prints_differently()),
            });
        };
        // A set can pass for a list, and a `PartialEq` may compare only ids.
        let differ_only_in_order = || {
            are_equal == Some(true)
                && (self.have_same_contents(A, B, codec) || self.print_alike(SHORT) == Some(true))
        };
        let agree = of_a == of_b && (is_lossy || are_equal != Some(false));
        Some(match agree || differ_only_in_order() {
            true => Comparison::Same,
            false => Comparison::Differs(of_a.first_difference(&of_b)),
        })
    }

    /// Passes if the second is a true copy of the first. Only `PartialEq` or `Debug` can vouch for that,
    /// since serde does not see the fields that it skips.
    pub(super) fn check_copy(&self, codec: Codec, have_same_bytes: bool) -> Result<(), Unfit> {
        let are_equal = self.are_equal(A, B);
        let print_alike = self.print_alike(if are_equal.is_some() { SHORT } else { LONG });
        match (are_equal, print_alike) {
            (_, Some(false)) => Err(Unfit::Changed),
            (Some(false), _) if self.are_equal(A, A) == Some(true) => Err(Unfit::Changed),
            (Some(false), _) => Err(Unfit::Irreflexive),
            // Its bytes may differ all the same: a set that is written as one string has another order.
            (Some(true), Some(true)) => Ok(()),
            _ if !have_same_bytes && self.serialize_differently(codec) => Err(Unfit::Changed),
            (None, None) => Err(Unfit::Incomparable),
            _ => Ok(()),
        }
    }

    /// A value that is serialized with a new nonce each time differs from itself, which proves nothing.
    fn serialize_differently(&self, codec: Codec) -> bool {
        !self.have_same_contents(A, B, codec) && self.have_same_contents(A, A, codec)
    }

    /// The first field that differs, if that can be told.
    pub(super) fn changed_field(&self, codec: Codec) -> Option<FieldPath> {
        let contents = |side| self.contents(side, codec, Order::Loose);
        self.field_that_prints_differently()
            .or_else(|| contents(A)?.first_difference(&contents(B)?))
    }

    /// The order of the parts does not count, since a hash map has none. `None` if the type has no
    /// `Debug`, or the second value's text is past `max_len`.
    fn print_alike(&self, max_len: usize) -> Option<bool> {
        let of_b = debug_text::digest(&self.debug(B)?, max_len)?;
        Some(debug_text::digest(&self.debug(A)?, of_b.len) == Some(of_b))
    }

    fn have_same_contents(&self, left: Side, right: Side, codec: Codec) -> bool {
        self.contents(left, codec, Order::Loose) == self.contents(right, codec, Order::Loose)
    }

    fn field_that_prints_differently(&self) -> Option<FieldPath> {
        let fields = |side| debug_text::fields(&self.debug(side)?);
        fields(A)?.first_difference(&fields(B)?)
    }

    fn debug(&self, side: Side) -> Option<impl fmt::Debug> {
        self.has_debug()
            .then(|| fmt::from_fn(move |f| self.print(side, f)))
    }
}
