//! The collections that every miss makes. Most calls have one key, and these are cheap for that.

use std::iter::once;

use smol_str::SmolStr;

use crate::table::HashMap;

/// One element for each key of a call. The first takes no allocation.
pub(crate) type PerKey<T> = smallvec::SmallVec<[T; 1]>;

/// A map from the keys of a call. The first is not hashed, and an empty map is one word.
#[derive(Default)]
pub(crate) struct ByKey<V>(Option<Box<Entries<V>>>);

struct Entries<V> {
    first: (SmolStr, V),
    rest: HashMap<SmolStr, V>,
}

impl<V: Default> ByKey<V> {
    pub(crate) fn get_or_default(&mut self, key: &SmolStr) -> &mut V {
        let entries = self.0.get_or_insert_with(|| {
            Box::new(Entries {
                first: (key.clone(), V::default()),
                rest: HashMap::default(),
            })
        });
        match &mut entries.first {
            (first, value) if first == key => value,
            _ => entries.rest.entry(key.clone()).or_default(),
        }
    }

    pub(crate) fn get_mut(&mut self, key: &SmolStr) -> Option<&mut V> {
        let entries = self.0.as_deref_mut()?;
        match &mut entries.first {
            (first, value) if first == key => Some(value),
            _ => entries.rest.get_mut(key),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&SmolStr, &V)> {
        let entries = self.0.as_deref().into_iter();
        entries.flat_map(|Entries { first, rest }| once((&first.0, &first.1)).chain(rest))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        let entries = self.0.as_deref_mut().into_iter();
        entries.flat_map(|Entries { first, rest }| once(&mut first.1).chain(rest.values_mut()))
    }
}
