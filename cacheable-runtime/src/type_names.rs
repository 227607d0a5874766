//! Tells a hash table by its type's name, since serde shows no other difference from a sorted one.
//!
//! Those names may change with the compiler. A `HashMap` would then be hashed in its random order, and a writer's key
//! would differ from its reader's. So they are tried on known types before any key relies on them.

use std::any::{type_name, type_name_of_val};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

/// `HashMap` for `&std::collections::HashMap<K, V>`, and for an iterator over one, as a `with` adapter
/// hands over. A slice of tables, `&[…::HashMap<K, V>]`, is none itself.
pub(crate) fn last_name(type_name: &str) -> &str {
    let mut paths = type_name.split('<');
    match paths.find(|path| !path.contains("iter::adapters::")) {
        Some(path) if path.contains('[') => "",
        Some(path) if path.contains("collections::hash::map::") => "HashMap",
        Some(path) if path.contains("collections::hash::set::") => "HashSet",
        path => path.and_then(|path| path.rsplit("::").next()).unwrap_or(""),
    }
}

/// Whether the compiler of this program names types as is expected here.
pub(crate) fn are_understood() -> bool {
    static ARE_UNDERSTOOD: LazyLock<bool> = LazyLock::new(|| {
        let are_understood = are_understood_as(str::to_owned);
        if !are_understood {
            tracing::error!(
                "this compiler names types in a new way, so calls with a list or map under `:hash` run uncached; upgrade cacheable-runtime"
            );
        }
        are_understood
    });
    *ARE_UNDERSTOOD
}

fn are_understood_as(spell: fn(&str) -> String) -> bool {
    let map = HashMap::<u8, u8>::new();
    let set = HashSet::<u8>::new();
    let expected = [
        (type_name::<&HashMap<u8, u8>>(), "HashMap"),
        (type_name::<&HashSet<u8>>(), "HashSet"),
        (type_name_of_val(&map.iter().map(drop)), "HashMap"),
        (type_name_of_val(&set.iter()), "HashSet"),
        (type_name::<&BTreeMap<u8, u8>>(), "BTreeMap"),
        (type_name::<&[HashSet<u8>]>(), ""),
    ];
    expected
        .into_iter()
        .all(|(name, last)| last_name(&spell(name)) == last)
        && spell(type_name::<str>()) == "str"
        && spell(type_name::<&u8>()).starts_with('&')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_compiler_is_understood_and_one_with_other_paths_is_noticed() {
        assert!(are_understood());
        assert!(!are_understood_as(
            |name| name.replace("hash::map", "hash_map")
        ));
        assert!(!are_understood_as(
            |name| name.replace("adapters::map::", "")
        ));
        assert!(!are_understood_as(|name| name.replace("str", "core::str")));
    }
}
