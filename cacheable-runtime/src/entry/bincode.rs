//! The bincode payload: a hash of the type's name, then bincode's standard encoding.
//!
//! bincode reads any bytes as any type, however long that takes, so the name is checked first.

use std::any::type_name;
use std::borrow::Cow;

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

/// What one decode may allocate. Without a limit, a wrong length aborts the process.
const LIMIT: usize = 256 << 20;

/// bincode's `Some`. An `Option` is stored without it, to share entries with the bare type.
const SOME: &[u8] = &[1];

fn config() -> impl Config {
    config::standard().with_limit::<LIMIT>()
}

pub(super) fn to_bytes<T: Serialize>(value: &T, optional: bool) -> Option<Vec<u8>> {
    let bytes = bincode::serde::encode_to_vec(value, config()).ok()?;
    let bytes = if optional {
        bytes.strip_prefix(SOME)?
    } else {
        &bytes
    };
    Some([&name_hash::<T>(optional), bytes].concat())
}

pub(super) fn from_bytes<T: DeserializeOwned>(bytes: &[u8], optional: bool) -> Option<T> {
    let bytes = bytes.strip_prefix(&name_hash::<T>(optional))?;
    let bytes = if optional {
        Cow::Owned([SOME, bytes].concat())
    } else {
        Cow::Borrowed(bytes)
    };
    let (value, read) = bincode::serde::decode_from_slice(&bytes, config()).ok()?;
    (read == bytes.len()).then_some(value)
}

/// Hashes the words of the name without module paths, which differ between crates and compilers.
fn name_hash<T>(optional: bool) -> [u8; 4] {
    let paths = type_name::<T>().split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    let words = paths.filter_map(|path| path.rsplit(':').next().filter(|word| !word.is_empty()));
    let mut hash = Xxh3::new();
    for word in words.skip(optional.into()) {
        hash.update(word.as_bytes());
        hash.update(b" ");
    }
    (hash.digest() as u32).to_be_bytes()
}
