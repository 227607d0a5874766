//! What the spelling of a place shows, where its type cannot be asked or would mislead.

use syn::{Generics, Ident, Type, TypeParamBound};

use super::generics::{bounds_of, is_pointer};
use crate::function::Argument;
use crate::place::Place;
use crate::syntax::{bare_type, first_type_argument, last_segment, referent};

/// The last words of names that are handles. A type with no derives cannot show that it holds a `Mutex`.
/// No word here may also name a row, as `store` and `repo` can.
const HANDLES: &[&str] = &["conn", "connection", "database", "db", "pool"];

/// The same for transactions. Only the name of a type settles that: a variable called `tx` may be anything.
const TRANSACTIONS: &[&str] = &["transaction", "tx", "txn"];

/// The last words of types that are data, although the trait objects in their extensions make them look like handles.
const REQUESTS: &[&str] = &["extensions", "parts", "request"];

/// Bounds that only data has. Generated code sees no more of a generic argument than its bounds.
const DATA_BOUNDS: &[&str] = &[
    "AsRef",
    "AsyncRead",
    "AsyncWrite",
    "Borrow",
    "Display",
    "Encode",
    "Extend",
    "Into",
    "IntoIterator",
    "IntoUrl",
    "Iterator",
    "RangeBounds",
    "Read",
    "Stream",
    "ToSql",
    "ToString",
    "TryInto",
    "Write",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Hint {
    None,
    /// It is a handle, unless its type has the traits of data.
    Handle,
    Data,
}

impl Hint {
    pub fn of_argument(argument: &Argument, generics: &Generics, is_awaited: bool) -> Self {
        let ty = argument.ty.as_ref().map(referent);
        let type_name = ty
            .and_then(last_segment)
            .map(|last| last_word(&last.ident.to_string()));
        let is_named = |words: &[&str]| {
            type_name
                .as_deref()
                .is_some_and(|name| words.contains(&name))
        };
        let by_name = Self::of_field(&Place::whole(&argument.name), false);
        if is_named(HANDLES) || is_named(TRANSACTIONS) || by_name == Self::Handle {
            Self::Handle
        } else if is_named(REQUESTS) || ty.is_some_and(|ty| has_data_bound(ty, generics)) {
            Self::Data
        } else if is_awaited {
            Self::Handle
        } else {
            Self::None
        }
    }

    pub fn of_field(place: &Place, is_awaited: bool) -> Self {
        match is_awaited || HANDLES.contains(&last_word(&place.name()).as_str()) {
            true => Self::Handle,
            false => Self::None,
        }
    }
}

/// Whether a field's type is worth asking. Not every field can be borrowed, nor is everything in a macro a field.
pub(super) fn may_be_a_transaction(field: &Place, is_awaited: bool) -> bool {
    Hint::of_field(field, is_awaited) == Hint::Handle
        || TRANSACTIONS.contains(&last_word(&field.name()).as_str())
}

fn has_data_bound(ty: &Type, generics: &Generics) -> bool {
    let bounds: Vec<&TypeParamBound> = match bare_type(ty) {
        Type::ImplTrait(opaque) => opaque.bounds.iter().collect(),
        Type::TraitObject(object) => object.bounds.iter().collect(),
        Type::Slice(slice) => return has_data_bound(referent(&slice.elem), generics),
        Type::Path(path) => match path.path.get_ident() {
            Some(name) => bounds_of(name, generics).collect(),
            None => {
                let last = path
                    .path
                    .segments
                    .last()
                    .filter(|last| last.ident == "Vec" || is_pointer(last));
                let inner = last.and_then(first_type_argument);
                return inner.is_some_and(|inner| has_data_bound(referent(inner), generics));
            }
        },
        _ => Vec::new(),
    };
    let mut traits = bounds.into_iter().filter_map(trait_name);
    traits.any(|name| DATA_BOUNDS.iter().any(|data| name == data))
}

pub(super) fn trait_name(bound: &TypeParamBound) -> Option<&Ident> {
    match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path.segments.last()?.ident),
        _ => None,
    }
}

/// `pool`, of `read_pool` and of `PgPool`.
fn last_word(name: &str) -> String {
    let capitals = name.trim_end_matches(char::is_uppercase).len();
    let start = match name.rfind('_') {
        Some(underscore) => underscore + 1,
        None if capitals < name.len() => capitals,
        None => name.rfind(char::is_uppercase).unwrap_or(0),
    };
    name[start..].to_lowercase()
}
