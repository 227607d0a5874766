//! Values that are returned but not stored.

use std::any::type_name;

use serde::{Deserialize, Serialize, Serializer};
use test_harness::patient;
use test_support::Logs;
use tracing::Level;

use crate::round_trip::{Deployment, KEY, Value, deploy, for_each_codec};
use crate::types::Tree;

/// Returns the one line that three calls with `value` logged, after checking that none was cached.
async fn complaint_about(app: &Deployment, value: impl Value, level: Level) -> String {
    let logs = Logs::capture();
    for _ in 0..3 {
        assert_eq!(app.read(value.clone()).await.loaded(), value);
    }
    app.cache.flush().await.unwrap();
    assert_eq!(app.server.keys(), [""; 0]);

    let mut lines = logs.on_this_thread();
    lines.retain(|line| line.level <= Level::WARN);
    assert_eq!(lines.len(), 1, "{lines:#?}");
    assert_eq!(lines[0].level, level);
    lines.remove(0).text
}

async fn assert_refused<T: Value>(app: &Deployment, value: T, fix: &str) {
    let complaint = complaint_about(app, value, Level::ERROR).await;
    assert!(complaint.contains(type_name::<T>()), "{complaint}");
    assert!(complaint.contains(fix), "{complaint}");
}

for_each_codec! {
    async fn a_type_that_cannot_read_what_it_writes(app: Deployment) {
        let value = deploy! {
            struct Account { #[serde(skip_serializing)] password: String }
            => Account { password: "secret".into() }
        };
        assert_refused(&app, value, "cannot").await;
    }

    async fn a_type_that_refuses_to_be_written(app: Deployment) {
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        struct Stubborn;

        impl Serialize for Stubborn {
            fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
                Err(serde::ser::Error::custom("not today"))
            }
        }

        assert_refused(&app, Stubborn, "always serializes").await;
    }

    async fn a_value_nested_too_deeply(app: Deployment) {
        assert_refused(&app, Tree::of_depth(200), "128").await;
    }

    async fn a_value_past_max_value_size(app: Deployment) {
        let cache = patient(&app.server.url()).max_value_size(1000);
        let app = Deployment { cache: cache.build().unwrap(), ..app };
        let complaint = complaint_about(&app, "x".repeat(1001), Level::WARN).await;
        assert!(complaint.contains("max_value_size"), "{complaint}");
        app.assert_carries("x".repeat(900)).await;
    }

    async fn max_value_size_is_16_mib_unless_raised(app: Deployment) {
        let large = "x".repeat((16 << 20) + 1);
        assert!(app.read(large.clone()).await.loaded() == large);
        assert_eq!(app.server.get(KEY).map(|entry| entry.len()), None);

        // On a busy machine, Redis can be silent for longer than the default `timeout` over such a value.
        let cache = patient(&app.server.url()).timeout(test_support::PATIENCE).max_value_size(17 << 20);
        let app = Deployment { cache: cache.build().unwrap(), ..app };
        assert!(app.read(large.clone()).await.loaded() == large);
        assert!(app.read(String::new()).await.hit() == large);
    }

    async fn a_put_that_cannot_be_stored_evicts_the_old_value(app: Deployment) {
        app.store(Tree::of_depth(1)).await;
        app.cache.put(cacheable_runtime::key!("value"), &Tree::of_depth(200), app.policy.clone()).await;
        assert_eq!(app.server.get(KEY), None);
    }
}

/// MessagePack writes `Some(None)` as it writes `None`.
#[tokio::test]
async fn a_nested_option_that_would_come_back_changed() {
    let value = deploy!(struct Patch { note: Option<Option<u8>> } => Patch { note: Some(None) });
    assert_refused(&Deployment::start(), value, "nested `Option`").await;
}

#[tokio::test]
async fn a_128_bit_number_inside_a_tagged_enum() {
    let value = deploy!(#[serde(tag = "type")] enum Sum { Of { n: u128 } } => Sum::Of { n: 1 });
    assert_refused(&Deployment::start(), value, "128-bit").await;
}

#[tokio::test]
async fn an_untagged_variant_that_would_come_back_as_another() {
    let value = deploy!(#[serde(untagged)] enum Id { Small(u8), Large(u64) } => Id::Large(1));
    assert_refused(&Deployment::start(), value, "plain enum").await;
}

#[cfg(feature = "bincode")]
mod bincode {
    use cacheable_runtime::Codec;
    use rust_decimal::Decimal;

    use super::*;
    use crate::types::{Adjacent, Flattened, Internal, Sparse, Untagged};

    #[tokio::test]
    async fn types_that_need_a_self_describing_format_are_sent_to_msgpack() {
        let app = Deployment::using(Codec::Bincode);
        assert_refused(&app, Flattened::sample(), "msgpack").await;
        assert_refused(&app, Internal::Ping, "msgpack").await;
        assert_refused(&app, Adjacent::Say("hi".into()), "msgpack").await;
        assert_refused(&app, Untagged::Number(1), "msgpack").await;
        assert_refused(&app, Sparse::empty(), "msgpack").await;
        assert_refused(&app, serde_json::json!({ "a": 1 }), "msgpack").await;
        assert_refused(&app, Decimal::ONE, "msgpack").await;
    }

    #[tokio::test]
    async fn a_nested_option_is_carried() {
        let value =
            deploy!(struct Patch { note: Option<Option<u8>> } => Patch { note: Some(None) });
        Deployment::using(Codec::Bincode)
            .assert_carries(value)
            .await;
    }
}
