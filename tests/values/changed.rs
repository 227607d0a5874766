//! Values that would not come back as they went in, and honest ones that only look so.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock};

use cacheable_runtime::{Cache, cache_put, cacheable};
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use test_support::Logs;
use tracing::Level;

use crate::round_trip::Deployment;
use crate::twice::{SECRET, Twice, twice};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Person {
    id: u32,
    #[serde(skip)]
    signing_key: Option<String>,
}

fn person(key: Option<&str>) -> Person {
    Person {
        id: 1,
        signing_key: key.map(Into::into),
    }
}

#[tokio::test]
async fn a_skipped_field_is_returned_and_named_with_the_fixes() {
    let words = [
        "Person",
        "`signing_key`",
        "lossy = true",
        r#"local = "only""#,
    ];
    let answers = twice!(Person = person(Some(SECRET))).refused(&words);
    assert_eq!(answers, [person(Some(SECRET)), person(Some(SECRET))]);
}

/// Such a value is stored as an absence, which has no bytes to read back.
#[tokio::test]
async fn a_value_that_serializes_as_none_is_checked_too() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Compared(Option<u8>, #[serde(skip)] u8);
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Printed(Option<u8>, #[serde(skip)] u8);

    #[cacheable(key = "compared:<skipped>", ttl = 60)]
    async fn compared(skipped: u8) -> Compared {
        Compared(None, skipped)
    }
    #[cacheable(key = "printed", ttl = 60)]
    async fn printed() -> Printed {
        Printed(None, 1)
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    for skipped in [0, 0, 7, 7] {
        assert_eq!(cache.scope(compared(skipped)).await.1, skipped);
    }
    assert_eq!(cache.stats().loads, 3);
    assert_eq!(cache.scope(printed()).await.1, 1);
    for name in ["Compared", "Printed"] {
        assert_eq!(
            logs.count_on_this_thread(Level::ERROR, name),
            1,
            "{:#?}",
            logs.on_this_thread()
        );
    }
}

#[tokio::test]
async fn each_fix_works() {
    let stripped = [person(None), person(None)];
    assert_eq!(
        twice!(Person = person(Some(SECRET)), lossy = true).cached(),
        stripped
    );
    let whole = twice!(Person = person(Some(SECRET)), local = "only").cached();
    assert_eq!(whole, [person(Some(SECRET)), person(Some(SECRET))]);
}

#[tokio::test]
async fn a_path_has_fields_and_no_map_keys() {
    #[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Name(String);
    impl Debug for Name {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(&self.0)
        }
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Team {
        members: HashMap<Name, Vec<Person>>,
    }
    twice!(
        Team = Team {
            members: [(
                Name(SECRET.into()),
                vec![person(None), person(Some(SECRET))]
            )]
            .into()
        }
    )
    .refused(&["`members.signing_key`"]);
}

#[tokio::test]
async fn a_masked_field() {
    fn mask<S: Serializer>(_: &str, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str("****")
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Partner {
        #[serde(serialize_with = "mask")]
        api_key: String,
    }
    let [_, second] = twice!(
        Partner = Partner {
            api_key: SECRET.into()
        }
    )
    .refused(&["`api_key`"]);
    assert_eq!(second.api_key, SECRET);
}

/// These types claim that all their values are equal.
#[tokio::test]
async fn what_is_serialized_is_proof_by_itself() {
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all(deserialize = "kebab-case"))]
    struct Album {
        #[serde(default)]
        track_count: u32,
    }
    impl PartialEq for Album {
        fn eq(&self, _: &Self) -> bool {
            true
        }
    }
    fn to_cents<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        u64::deserialize(from).map(|euros| euros * 100)
    }
    #[derive(Serialize, Deserialize)]
    struct Offer {
        id: u32,
        #[serde(deserialize_with = "to_cents")]
        price: u64,
    }
    impl PartialEq for Offer {
        fn eq(&self, _: &Self) -> bool {
            true
        }
    }
    let [album, _] = twice!(Album = Album { track_count: 12 }).refused(&["`track_count`"]);
    let [offer, _] = twice!(Offer = Offer { id: 1, price: 250 }).refused(&["`price`"]);
    assert_eq!((album.track_count, offer.price), (12, 250));

    let app = Deployment::start();
    let price = async |app: &Deployment| app.read(Offer { id: 1, price: 2 }).await.value.price;
    assert_eq!(price(&app).await, 2);
    assert_eq!(price(&app.with(|policy| policy.lossy(true))).await, 200);
}

#[tokio::test]
async fn a_decimal_through_a_float() {
    fn as_float<S: Serializer>(amount: &Decimal, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(amount.to_string().parse().unwrap())
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Balance {
        #[serde(serialize_with = "as_float")]
        amount: Decimal,
    }
    twice!(
        Balance = Balance {
            amount: "1234567890123456.789".parse().unwrap()
        }
    )
    .refused(&["`amount`"]);
    twice!(
        Balance = Balance {
            amount: "0.5".parse().unwrap()
        }
    )
    .cached();
}

#[tokio::test]
async fn untagged_variants_that_look_alike() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Contact {
        Email(String),
        Phone(String),
    }
    let [first, _] =
        twice!(Contact = Contact::Phone("1".into())).refused(&["Contact", "plain enum"]);
    assert_eq!(first, Contact::Phone("1".into()));
    twice!(Contact = Contact::Email("a".into())).cached();
}

#[tokio::test]
async fn a_json_null_in_an_option() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct Row {
        extra: Option<serde_json::Value>,
    }
    const NULL: Row = Row {
        extra: Some(serde_json::Value::Null),
    };
    twice!(Row = NULL).refused(&["`extra`", "JSON null", r#"local = "only""#, "lossy = true"]);
    assert_eq!(
        twice!(Row = NULL, local = "only").cached()[1].extra,
        NULL.extra
    );
    assert_eq!(
        twice!(Row = NULL, lossy = true)
            .cached()
            .map(|row| row.extra),
        [None, None]
    );
}

#[tokio::test]
async fn a_cycle_in_a_skipped_field_is_not_followed_for_ever() {
    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Node {
        #[serde(skip)]
        parent: Arc<OnceLock<Node>>,
    }
    fn cycle() -> Node {
        let node = Node::default();
        node.parent.get_or_init(|| Node {
            parent: node.parent.clone(),
        });
        node
    }
    twice!(Node = cycle()).refused(&["Node"]);
}

#[tokio::test]
async fn honest_values_are_cached_in_silence() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Index {
        #[serde(flatten)]
        sets: HashMap<String, HashSet<u32>>,
    }
    twice!(
        Index = Index {
            sets: (0..50).map(|n| (n.to_string(), (0..n).collect())).collect()
        }
    )
    .cached();
    twice!(BinaryHeap<u32> = (0..50).collect()).cached();
    twice!((f64, Vec<f32>) = (f64::INFINITY, vec![-0.0])).cached();
    twice!(Person = person(None)).cached();
    twice!(Vec<u8> = vec![7; 500_000]).cached();
}

#[tokio::test]
async fn a_set_that_is_written_as_one_string_is_cached() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(into = "String", from = "String")]
    struct Scopes(Arc<HashSet<String>>);
    impl From<Scopes> for String {
        fn from(Scopes(scopes): Scopes) -> Self {
            Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
        }
    }
    impl From<String> for Scopes {
        fn from(text: String) -> Self {
            Self(Arc::new(text.split(' ').map(Into::into).collect()))
        }
    }
    twice!(Scopes = "a b c d e f g h i j k l".to_owned().into()).cached();
}

#[tokio::test]
async fn a_value_that_is_written_differently_each_time_is_cached() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    #[serde(into = "(u64, u8)", from = "(u64, u8)")]
    struct Sealed(u8);
    impl From<Sealed> for (u64, u8) {
        fn from(Sealed(byte): Sealed) -> Self {
            (fastrand::u64(..), byte)
        }
    }
    impl From<(u64, u8)> for Sealed {
        fn from((_nonce, byte): (u64, u8)) -> Self {
            Self(byte)
        }
    }
    twice!(Sealed = Sealed(1)).cached();
}

#[tokio::test]
async fn a_panic_in_any_of_the_four_leaves_the_call_uncached() {
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(into = "u8", from = "u8")]
    struct Fragile<const STEP: u8>;
    fn step<const STEP: u8>(step: u8) {
        if step == STEP {
            std::panic::resume_unwind(Box::new("past the panic hook"));
        }
    }
    impl<const STEP: u8> From<Fragile<STEP>> for u8 {
        fn from(_: Fragile<STEP>) -> Self {
            step::<STEP>(0);
            0
        }
    }
    impl<const STEP: u8> From<u8> for Fragile<STEP> {
        fn from(_: u8) -> Self {
            step::<STEP>(1);
            Self
        }
    }
    impl<const STEP: u8> PartialEq for Fragile<STEP> {
        fn eq(&self, _: &Self) -> bool {
            step::<STEP>(2);
            true
        }
    }
    impl<const STEP: u8> Debug for Fragile<STEP> {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            step::<STEP>(3);
            Ok(())
        }
    }
    twice!(Fragile<0> = Fragile).refused(&["`Serialize` or `Deserialize` panicked"]);
    twice!(Fragile<1> = Fragile).refused(&["`Serialize` or `Deserialize` panicked"]);
    twice!(Fragile<2> = Fragile).refused(&["comparing", "lossy = true"]);
    twice!(Fragile<3> = Fragile).refused(&["comparing", "lossy = true"]);
    twice!(Fragile<2> = Fragile, lossy = true).cached();

    // And in reading another's entry, or in a key.
    let app = Deployment::start();
    app.store(0_u8).await;
    app.read(Fragile::<1>).await.loaded();
    #[cacheable(key = "value:<part:hash>", ttl = 60, cache = cache)]
    async fn keyed(cache: &Cache, part: Fragile<0>) -> u8 {
        7
    }
    assert_eq!(keyed(&app.cache, Fragile).await, 7);
}

#[tokio::test]
async fn a_put_or_a_batch_returns_a_changed_value_whole_and_stores_the_others() {
    #[cache_put(key = "person:<id>", ttl = 60)]
    async fn save(id: u32, key: Option<&str>) -> Person {
        person(key)
    }
    #[cacheable(key = "person:<id>", ttl = 60, batch(id in ids))]
    async fn people(ids: &[u32]) -> HashMap<u32, Person> {
        ids.iter()
            .map(|&id| (id, person((id == 1).then_some(SECRET))))
            .collect()
    }
    let cache = Cache::memory();
    let test = async {
        save(1, None).await;
        assert_eq!(save(1, Some(SECRET)).await, person(Some(SECRET)));
        for _ in 0..2 {
            assert_eq!(
                people(&[1, 2]).await,
                [(1, person(Some(SECRET))), (2, person(None))].into()
            );
        }
    };
    cache.scope(test).await;
    assert_eq!((cache.stats().hits, cache.stats().errors), (1, 3));
}

#[cfg(feature = "json")]
mod json {
    use serde_json::value::RawValue;

    use super::*;

    fn raw() -> Box<RawValue> {
        RawValue::from_string(r#"{ "a":  1.50 }"#.into()).unwrap()
    }

    #[tokio::test]
    async fn a_raw_value_is_sent_to_json_and_carried_as_it_is() {
        twice!(Box<RawValue> = raw()).refused(&[r#"codec = "json""#]);
        assert_eq!(
            twice!(Box<RawValue> = raw(), codec = "json").cached()[1].get(),
            raw().get()
        );
    }

    #[tokio::test]
    async fn floats_are_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        let floats = Vec::from_iter((0..1000).map(|_| random.f64() * 1e-7));
        Deployment::using(cacheable_runtime::Codec::Json)
            .assert_carries(floats)
            .await;
    }

    #[tokio::test]
    async fn what_json_lacks_is_sent_to_msgpack() {
        twice!(Option<f64> = Some(f64::INFINITY), codec = "json")
            .refused(&[r#"codec = "msgpack""#]);
        twice!(HashMap<(u8, u8), u8> = [((1, 2), 3)].into(), codec = "json")
            .refused(&[r#"codec = "msgpack""#]);
    }
}
