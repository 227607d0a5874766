//! Finds an `Err` in a value that has no serde, and whose type may be a parameter.
//!
//! No trait can be asked of such a type. But every type has a name, and every value a discriminant.

use std::any::type_name;
use std::hash::BuildHasher;
use std::mem::discriminant;

use foldhash::quality::FixedState;

use super::round_trip::Unfit;

/// The types through which an `Err` is still the call's own failure.
const WRAPPERS: [&str; 4] = [
    "core::option::Option",
    "alloc::sync::Arc",
    "alloc::boxed::Box",
    RESULT,
];

const RESULT: &str = "core::result::Result";

/// Fails if `value` may hold an `Err` deeper down than can be seen.
pub(super) fn is_err<T>(value: &T) -> Result<bool, Unfit> {
    let paths = type_name::<T>().split('<');
    let mut wrappers = paths.take_while(|path| WRAPPERS.contains(path));
    if wrappers.next() == Some(RESULT) && variant(value) == variant(&Err::<(), ()>(())) {
        return Ok(true);
    }
    match wrappers.any(|path| path == RESULT) {
        true => Err(Unfit::HidesResult),
        false => Ok(false),
    }
}

/// Discriminants of two types can be compared only by their hashes.
fn variant<T>(value: &T) -> u64 {
    FixedState::default().hash_one(discriminant(value))
}
