//! `:hash` gives equal values one key and others two, wherever serde hides a part of them.
//!
//! The digests here are those that 0.1.0 rendered, unless a test says otherwise. Never edit them.

use std::collections::{BTreeMap, HashMap, HashSet};

use cacheable_runtime::key;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

fn hashed(value: impl Serialize) -> String {
    key!("q:<value:hash>").to_string()
}

#[derive(Serialize)]
struct Parent<T>(T);

#[derive(Serialize)]
struct Filter<M> {
    z: u8,
    #[serde(flatten)]
    terms: M,
    a: u8,
}

fn filter<M>(terms: M) -> Filter<M> {
    Filter { z: 1, terms, a: 2 }
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Tagged<M> {
    Terms(M),
}

/// Their order as text is not that of their lengths.
fn terms<M: FromIterator<(String, u8)>>() -> M {
    let words = ["b", "aa", "ccc", "d", "éa", "ab"];
    words.map(str::to_owned).into_iter().zip(0..).collect()
}

/// A map whose order matters, and that is written by hand.
struct SortBy(Vec<(&'static str, bool)>);

impl Serialize for SortBy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (column, is_ascending) in &self.0 {
            map.serialize_entry(column, is_ascending)?;
        }
        map.end()
    }
}

#[test]
fn keys_that_were_right_stay() {
    #[derive(Serialize)]
    struct Page {
        size: u8,
        number: u8,
    }
    #[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
    enum Colour {
        Red,
        Green,
    }

    let keys = [
        hashed(Parent(None::<u8>)),
        hashed(Some(Parent(Some(None::<u8>)))),
        hashed(Some(Parent(Some(7)))),
        hashed(filter(Page { size: 1, number: 2 })),
        hashed(filter(terms::<BTreeMap<_, _>>())),
        hashed(filter(BTreeMap::from([(-20, 1), (-3, 2), (4, 3), (10, 4)]))),
        hashed(filter(BTreeMap::from([
            (Colour::Red, 1),
            (Colour::Green, 2),
        ]))),
        hashed(Tagged::Terms(terms::<BTreeMap<_, _>>())),
        hashed(SortBy(vec![("name", true), ("age", false)])),
    ];
    assert_eq!(
        keys,
        [
            "q:a4831ca5fb562e53e574861228085b02",
            "q:b0ddfba1575ababfe08b974159ee21ad",
            "q:d2aae90783e31808735ba42157e06bc9",
            "q:736310b4d04f22c63fabdd9e45fbf63c",
            "q:37e070b75051d9f578caecae665f73a1",
            "q:166e23d8770a81639823c67375350485",
            "q:6aa6c051bfad9cfd9caef74c8f4111c0",
            "q:eb47698f8ef08a4aec5bb5532d8374b1",
            "q:b3da265d9199492b0d6796fac891329c"
        ]
    );
}

#[test]
fn each_none_within_newtypes_has_a_key_of_its_own() {
    type Nested = Option<Option<Parent<Option<Parent<Option<Option<u8>>>>>>>;
    let inner = |value| Some(Some(Parent(value)));
    let values: [Nested; 5] = [
        None,
        Some(None),
        inner(None),
        inner(Some(Parent(None))),
        inner(Some(Parent(Some(None)))),
    ];
    assert_eq!(HashSet::from(values.map(hashed)).len(), 5);
    // Since 0.2.0.
    assert_eq!(
        hashed(Some(Parent(None::<u8>))),
        "q:9c9fef67147b28cc59679ed4a54021af"
    );
}

#[test]
fn equal_hash_maps_give_one_key_where_their_type_is_hidden() {
    #[derive(Serialize)]
    struct Adapted(#[serde(serialize_with = "as_pairs")] HashMap<String, u8>);

    fn as_pairs<S: Serializer>(map: &HashMap<String, u8>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map.iter().map(|(word, number)| (number, word)))
    }

    let (unordered, ordered) = (terms::<HashMap<_, _>>, terms::<BTreeMap<_, _>>);
    let adapted = hashed(Adapted(unordered()));
    for _ in 0..20 {
        assert_eq!(hashed(filter(unordered())), hashed(filter(ordered())));
        assert_eq!(
            hashed(filter(filter(unordered()))),
            hashed(filter(filter(ordered())))
        );
        assert_eq!(
            hashed(Tagged::Terms(unordered())),
            hashed(Tagged::Terms(ordered()))
        );
        assert_eq!(hashed(Adapted(unordered())), adapted);
    }
}

#[test]
fn hidden_maps_that_differ_give_two_keys() {
    let map = |a: u8, b: u8| filter(HashMap::from([("a", a), ("b", b)]));
    assert_ne!(hashed(map(1, 2)), hashed(map(2, 1)));
    assert_ne!(
        hashed(SortBy(vec![("name", true), ("age", false)])),
        hashed(SortBy(vec![("age", false), ("name", true)]))
    );
}
