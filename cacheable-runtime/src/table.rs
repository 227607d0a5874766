//! Hash tables. Their hasher is the host's, so that the simulation can fix their order.

use std::collections;
use std::hash::Hash;

use crate::runtime::Hasher;

pub(crate) type HashMap<K, V> = collections::HashMap<K, V, Hasher>;
pub(crate) type HashSet<T> = collections::HashSet<T, Hasher>;

/// Gives back the memory of a table that filled in a burst, and has become mostly empty.
pub(crate) fn trim<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    if table.capacity() > 4 * table.len().max(64) {
        table.shrink_to(2 * table.len());
    }
}
