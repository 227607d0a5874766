//! A digest of each field of a value, to tell where two values differ without keeping either.
//!
//! All elements of a list or map add to the same fields, so their order counts only through their `place`.

use std::fmt;

use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::table::HashMap;

/// A hash of a field's path. The default is the value itself.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct FieldId(u64);

#[derive(Default)]
pub(super) struct Fields {
    sums: HashMap<FieldId, u64>,
    names: HashMap<FieldId, Name>,
}

struct Name {
    text: SmolStr,
    outer: FieldId,
    /// How many fields were met before it.
    order: usize,
}

/// Such as `owner.key`, from the outermost name inwards.
pub(crate) struct FieldPath(Vec<SmolStr>);

impl Fields {
    pub(super) fn enter(&mut self, outer: FieldId, name: &str) -> FieldId {
        let id = FieldId(xxh3_64_with_seed(name.as_bytes(), outer.0));
        let order = self.names.len();
        self.names.entry(id).or_insert_with(|| Name {
            text: name.into(),
            outer,
            order,
        });
        id
    }

    /// Equal parts count as different if their `place` in the field is. Returns the part's hash.
    pub(super) fn add(&mut self, field: FieldId, place: u64, part: &[u8]) -> u64 {
        let sum = self.sums.entry(field).or_default();
        let hash = xxh3_64_with_seed(part, place);
        *sum = sum.wrapping_add(hash);
        hash
    }

    /// The first of its named fields that `other` lacks, or has with another content.
    pub(super) fn first_difference(&self, other: &Self) -> Option<FieldPath> {
        let differing = self
            .names
            .iter()
            .filter(|(id, _)| self.sums.get(id) != other.sums.get(id));
        let (_, first) = differing.min_by_key(|(_, name)| name.order)?;
        let outwards = std::iter::successors(Some(first), |name| self.names.get(&name.outer));
        let mut path = Vec::from_iter(outwards.map(|name| name.text.clone()));
        path.reverse();
        Some(FieldPath(path))
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.sums == other.sums
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
