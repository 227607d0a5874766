//! Values that hit and come back equal.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::round_trip::{Deployment, for_each_codec};
use crate::types::{Adjacent, Flattened, Internal, Page, Sparse, Tree, Untagged, User};

for_each_codec! {
    async fn numbers_at_their_limits(app: Deployment) {
        app.assert_carries((u8::MAX, i8::MIN, u64::MAX, i64::MIN, 0_u32)).await;
        app.assert_carries(u128::MAX).await;
        app.assert_carries(i128::MIN).await;
        app.assert_carries(vec![0_u128, 1, u128::from(u64::MAX) + 1]).await;
        app.assert_carries((f32::MIN_POSITIVE, f64::INFINITY, f64::NEG_INFINITY)).await;
    }

    async fn nan_and_negative_zero_keep_their_bits(app: Deployment) {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        struct Floats(f64, f32);

        impl PartialEq for Floats {
            fn eq(&self, other: &Self) -> bool {
                self.0.to_bits() == other.0.to_bits() && self.1.to_bits() == other.1.to_bits()
            }
        }

        app.assert_carries(Floats(f64::NAN, f32::NAN)).await;
        app.assert_carries(Floats(-0.0, -0.0)).await;
    }

    async fn empty_values(app: Deployment) {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct Unit;
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct NoFields {}

        app.assert_carries(()).await;
        app.assert_carries(Unit).await;
        app.assert_carries(NoFields {}).await;
        app.assert_carries(String::new()).await;
        app.assert_carries(Vec::<User>::new()).await;
        app.assert_carries(HashMap::<String, User>::new()).await;
    }

    async fn text_and_bytes(app: Deployment) {
        app.assert_carries("nul \0, CRLF \r\n, ελληνικά, 🦀".to_owned()).await;
        app.assert_carries(Cow::Borrowed("borrowed on the way in")).await;
        app.assert_carries('🦀').await;
        app.assert_carries((0..=u8::MAX).collect::<Vec<_>>()).await;
        app.assert_carries(c"serialized as bytes".to_owned()).await;
    }

    async fn maps_with_keys_that_are_not_strings(app: Deployment) {
        app.assert_carries(HashMap::from([(1_u64, User::ada()), (2, User::ada())])).await;
        app.assert_carries(BTreeMap::from([((1_u8, -1_i8), true), ((2, -2), false)])).await;
        app.assert_carries(HashMap::from([(Uuid::from_u128(7), 1_u8)])).await;
        app.assert_carries(BTreeMap::from([(None, 0_u8), (Some(vec![1_u8]), 1)])).await;
    }

    async fn collections_that_iterate_in_another_order_once_decoded(app: Deployment) {
        let mixed = |n: u32| (n, n.is_multiple_of(2).then(|| n.to_string()));
        app.assert_carries((0..100).map(mixed).collect::<HashMap<_, _>>()).await;
        app.assert_carries((0..100).map(mixed).collect::<HashSet<_>>()).await;
    }

    async fn every_kind_of_variant(app: Deployment) {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        enum Shape {
            Point,
            Circle(u32),
            Line(u32, u32),
            Box { width: u32, height: u32 },
        }

        let boxed = Shape::Box { width: 1, height: 2 };
        let shapes = vec![Shape::Point, Shape::Circle(1), Shape::Line(1, 2), boxed];
        app.assert_carries(shapes.clone()).await;
        for shape in shapes {
            app.assert_carries(shape).await;
        }
    }

    async fn uuids_and_times(app: Deployment) {
        let instant = DateTime::<Utc>::from_timestamp(1_700_000_000, 123_456_789).unwrap();
        let kathmandu = FixedOffset::east_opt(20_700).unwrap();
        app.assert_carries(Uuid::from_u128(0x67e5_5044_10b1_426f_9247_bb68_0e5f_e0c8)).await;
        app.assert_carries(instant).await;
        app.assert_carries(instant.with_timezone(&kathmandu)).await;
        app.assert_carries(instant.naive_utc()).await;
        app.assert_carries((NaiveDate::from_ymd_opt(2024, 2, 29), NaiveTime::MIN)).await;
        app.assert_carries(SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 1)).await;
    }

    async fn types_that_ask_whether_the_format_is_readable(app: Deployment) {
        app.assert_carries(BTreeSet::<IpAddr>::from([[10, 0, 0, 1].into(), [1_u16; 8].into()])).await;
        app.assert_carries(SocketAddr::from(([10, 0, 0, 1], 80))).await;
    }

    async fn options_and_results_inside_a_value(app: Deployment) {
        app.assert_carries(vec![None, Some(0_u8)]).await;
        app.assert_carries(vec![Ok(1_u8), Err("no".to_owned())]).await;
        app.assert_carries(User { email: None, ..User::ada() }).await;
    }

    async fn a_recursive_type(app: Deployment) {
        app.assert_carries(Tree::of_depth(64)).await;
    }

    async fn a_lossy_field_is_as_empty_on_a_miss_as_on_a_hit(app: Deployment) {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct Account {
            id: u32,
            #[serde(skip)]
            password: String,
        }

        let app = app.with(|policy| policy.lossy(true));
        let loaded = Account { id: 1, password: "secret".into() };
        let stored = Account { id: 1, password: String::new() };
        assert_eq!(app.read(loaded.clone()).await.loaded(), stored);
        assert_eq!(app.read(loaded).await.hit(), stored);
    }
}

#[tokio::test]
async fn flattened_fields() {
    let app = Deployment::start();
    app.assert_carries(Flattened::sample()).await;
    app.assert_carries(Flattened {
        page: Page { number: 0, size: 0 },
        rest: BTreeMap::new(),
    })
    .await;
}

#[tokio::test]
async fn tagged_and_untagged_enums() {
    let app = Deployment::start();
    let internal = [Internal::Ping, Internal::Move { x: 1, to: None }];
    let adjacent = [Adjacent::Ping, Adjacent::Say("hi".into())];
    let untagged = [
        Untagged::Number(1),
        Untagged::Text("1".into()),
        Untagged::User(User::ada()),
    ];
    app.assert_carries(internal).await;
    app.assert_carries(adjacent).await;
    app.assert_carries(untagged).await;
}

/// serde buffers these, and its buffer always claims to be a human-readable format.
#[tokio::test]
async fn uuids_times_and_decimals_inside_a_tagged_enum() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Event {
        Paid(Payment),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Payment(Receipt);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Receipt {
        id: Uuid,
        at: DateTime<Utc>,
        from: IpAddr,
        amount: Decimal,
    }

    let event = Event::Paid(Payment(Receipt {
        id: Uuid::from_u128(7),
        at: DateTime::UNIX_EPOCH,
        from: [10, 0, 0, 1].into(),
        amount: Decimal::new(1999, 2),
    }));
    Deployment::start().assert_carries(event).await;
}

#[tokio::test]
async fn fields_skipped_when_empty() {
    let app = Deployment::start();
    app.assert_carries(Sparse::empty()).await;
    app.assert_carries(vec![Sparse::empty(), Sparse::full()])
        .await;
}

#[tokio::test]
async fn json_values() {
    let app = Deployment::start();
    let numbers = json!([0, -1, u64::MAX, i64::MIN, 1.0, 0.1, 1e300]);
    app.assert_carries(json!({ "a": [null, true, "x", {}, []], "numbers": numbers }))
        .await;
    app.assert_carries(json!(null)).await;
}

#[tokio::test]
async fn decimals_keep_their_scale() {
    let app = Deployment::start();
    app.read(Decimal::new(1500, 3)).await.loaded();
    assert_eq!(app.read(Decimal::ZERO).await.hit().to_string(), "1.500");
    app.assert_carries([Decimal::MAX, Decimal::MIN]).await;
}
