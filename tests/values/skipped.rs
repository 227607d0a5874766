//! A field that serde skips is never lost, however the value gets to the cache.

use std::convert::Infallible;
use std::fmt::Debug;

use cacheable_runtime::{Cache, ErrorKind, Policy, cacheable, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use test_harness::HOUR;
use test_support::Logs;
use tracing::Level;

use crate::twice::{SECRET, Twice, twice};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Compared {
    score: f64,
    #[serde(skip)]
    banned: bool,
}

const BANNED: Compared = Compared {
    score: 1.0,
    banned: true,
};

#[derive(Debug, Default, Serialize, Deserialize)]
struct Printed {
    id: u32,
    #[serde(skip)]
    token: String,
}

fn printed(token: &str) -> Printed {
    Printed {
        id: 1,
        token: token.to_owned(),
    }
}

#[tokio::test]
async fn with_debug_alone() {
    let answers = twice!(Printed = printed(SECRET)).refused(&["`token`", "lossy = true"]);
    assert_eq!(answers.map(|session| session.token), [SECRET; 2]);
    twice!(Printed = printed("")).cached();
}

#[tokio::test]
async fn with_debug_alone_at_the_end_of_a_large_value() {
    fn rows(last_token: &str) -> Vec<Printed> {
        let mut rows = Vec::from_iter((0..50_000).map(|_| printed("")));
        rows.push(printed(last_token));
        rows
    }
    twice!(Vec<Printed> = rows(SECRET)).refused(&["Printed"]);
    twice!(Vec<Printed> = rows("")).cached();
}

#[tokio::test]
async fn behind_an_equality_that_compares_only_ids() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Entity(Printed);
    impl PartialEq for Entity {
        fn eq(&self, other: &Self) -> bool {
            self.0.id == other.0.id
        }
    }
    twice!(Entity = Entity(printed(SECRET))).refused(&["`token`"]);
}

#[tokio::test]
async fn beside_a_nan() {
    const WITH_NAN: Compared = Compared {
        score: f64::NAN,
        ..BANNED
    };
    let answers = twice!(Compared = WITH_NAN).refused(&["NaN", "lossy = true"]);
    assert!(answers.iter().all(|user| user.banned));
    let answers = twice!(Compared = WITH_NAN, lossy = true).cached();
    assert!(answers.iter().all(|user| user.score.is_nan()));
}

#[tokio::test]
async fn in_a_generic_function() {
    #[cacheable(key = "compared", ttl = 60)]
    async fn compared<T: PartialEq + Serialize + DeserializeOwned>(load: fn() -> T) -> T {
        load()
    }
    #[cacheable(key = "printed", ttl = 60)]
    async fn debugged<T: Debug + Serialize + DeserializeOwned>(load: fn() -> T) -> T {
        load()
    }
    let cache = Cache::memory();
    for _ in 0..2 {
        assert!(cache.scope(compared(|| BANNED)).await.banned);
        let session = cache.scope(debugged(|| printed(SECRET))).await;
        assert_eq!(session.token, SECRET);
    }
}

#[tokio::test]
async fn behind_impl_trait() {
    #[cacheable(key = "opaque", ttl = 60)]
    async fn opaque() -> impl PartialEq<Compared> {
        BANNED
    }
    assert!(Cache::memory().scope(opaque()).await == BANNED);
}

#[tokio::test]
async fn when_lossy_turns_out_false_for_a_type_that_cannot_be_compared() {
    #[derive(Serialize, Deserialize)]
    struct Bare(#[serde(skip)] bool);
    let answers = twice!(Bare = Bare(true), lossy = 1 > 2).refused(&["derive `PartialEq`"]);
    assert!(answers.iter().all(|bare| bare.0));
    twice!(Bare = Bare(true), lossy = true).cached();
}

#[tokio::test]
async fn by_hand() {
    let (cache, policy) = (Cache::memory(), || Policy::ttl(HOUR));
    for _ in 0..2 {
        let load = async || Ok::<_, Infallible>(BANNED);
        let Ok(one) = cache.get_or_load(key!("one"), policy(), load).await;
        let load = async |_| Ok::<_, Infallible>(vec![(1, BANNED)]);
        let key = |id: &u8| key!("many:<id>");
        let Ok(many) = cache.get_or_load_many(&[1], key, policy(), load).await;
        assert!(one.banned && many[0].1.banned);
    }
    let refused = cache.try_put(key!("put"), &BANNED, policy()).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotStored);
    cache.put(key!("put"), &BANNED, policy()).await;
    assert!(cache.get::<Compared>(key!("put")).await.unwrap().is_none());

    cache.put(key!("put"), &BANNED, policy().lossy(true)).await;
    assert!(cache.get::<Compared>(key!("put")).await.unwrap().is_some());
}
