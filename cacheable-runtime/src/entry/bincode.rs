//! The bincode payload: a hash of the type's name, then bincode's standard encoding.
//!
//! bincode reads any bytes as any type, however long that takes, so the name is checked first.

use std::any::type_name;
use std::ptr;

use bincode::config::{self, Config};
use bincode::de::read::Reader;
use bincode::error::DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

/// What one decode may allocate. Without a limit, a wrong length aborts the process.
const LIMIT: usize = 256 << 20;

/// The stack that one decode may use. bincode has no limit on nesting, and bytes of an older shape
/// can nest a recursive type until the process aborts.
const STACK_LIMIT: usize = 512 << 10;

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
    let mut input = Input {
        prefix: if optional { SOME } else { &[] },
        rest: bytes.strip_prefix(&name_hash::<T>(optional))?,
        stack_start: stack_position(),
    };
    let value = bincode::serde::decode_from_reader(&mut input, config()).ok()?;
    input.rest.is_empty().then_some(value)
}

/// Each level of nesting reads at least a byte, so this is the place to stop it.
struct Input<'a> {
    prefix: &'a [u8],
    rest: &'a [u8],
    stack_start: usize,
}

impl Reader for Input<'_> {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> Result<(), DecodeError> {
        if stack_position().abs_diff(self.stack_start) > STACK_LIMIT {
            return Err(DecodeError::LimitExceeded);
        }
        let from = if self.prefix.is_empty() {
            &mut self.rest
        } else {
            &mut self.prefix
        };
        let bytes = from.split_off(..into.len());
        into.copy_from_slice(bytes.ok_or(DecodeError::Other("the payload ends early"))?);
        Ok(())
    }
}

#[inline]
fn stack_position() -> usize {
    let local = 0_u8;
    ptr::from_ref(&local).addr()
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
