//! One key on a real server, read as any type.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use cacheable_runtime::{Cache, Codec, Policy, key};
use serde::Serialize;
use serde::de::DeserializeOwned;
use test_harness::cache_at;
use test_support::Server;

pub const KEY: &str = "value";

/// Turns each function into one test per codec.
macro_rules! for_each_codec {
    ($($(#[$meta:meta])* async fn $name:ident($app:ident: Deployment) $body:block)+) => {$(
        $(#[$meta])*
        async fn $name($app: Deployment) $body

        mod $name {
            use cacheable_runtime::Codec;

            #[tokio::test]
            async fn msgpack() {
                super::$name(super::Deployment::using(Codec::MessagePack)).await;
            }

            #[cfg(feature = "bincode")]
            #[tokio::test]
            async fn bincode() {
                super::$name(super::Deployment::using(Codec::Bincode)).await;
            }
        }
    )+};
}

/// A value of a type as one deploy defines it. Types from two of these blocks in one function
/// have the very same name and path, as they would in two builds of one program.
macro_rules! deploy {
    ($($definition:item),+ => $value:expr) => {{
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)] $definition)+
        $value
    }};
}

pub(crate) use {deploy, for_each_codec};

pub trait Value: Clone + Debug + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + Debug + PartialEq + Serialize + DeserializeOwned> Value for T {}

#[derive(Clone)]
pub struct Deployment {
    pub server: Rc<Server>,
    pub cache: Cache,
    pub policy: Policy,
}

/// What a call returned, and whether its body ran.
#[must_use]
pub struct Outcome<T> {
    pub value: T,
    body_ran: bool,
}

impl Deployment {
    pub fn start() -> Self {
        let server = Rc::new(Server::start());
        Self {
            cache: cache_at(&server.url()),
            server,
            policy: Policy::ttl(Duration::from_secs(300)),
        }
    }

    pub fn using(codec: Codec) -> Self {
        Self::start().with(|policy| policy.codec(codec))
    }

    /// The same cache under another policy.
    pub fn with(&self, change: impl FnOnce(Policy) -> Policy) -> Self {
        Self {
            policy: change(self.policy.clone()),
            ..self.clone()
        }
    }

    /// Reads the key, with a body that returns `value`.
    pub async fn read<T: PartialEq + Serialize + DeserializeOwned>(&self, value: T) -> Outcome<T> {
        let body_ran = Cell::new(false);
        let body = || async {
            body_ran.set(true);
            Ok::<_, Infallible>(value)
        };
        let Ok(value) = self
            .cache
            .get_or_load(key!("value"), self.policy.clone(), body)
            .await;
        Outcome {
            value,
            body_ran: body_ran.get(),
        }
    }

    /// Stores `value` in place of whatever is there, and returns the entry's bytes.
    pub async fn store(&self, value: impl Value) -> Vec<u8> {
        self.server.run(&["DEL", KEY]);
        assert_eq!(self.read(value.clone()).await.loaded(), value);
        self.server
            .get(KEY)
            .unwrap_or_else(|| panic!("{value:?} was not stored"))
    }

    pub async fn assert_carries(&self, value: impl Value) {
        self.store(value.clone()).await;
        assert_eq!(self.read(value.clone()).await.hit(), value);
    }

    /// The reader of `new` must not take the entry of `old`, and must replace it.
    pub async fn assert_misses(&self, old: impl Value, new: impl Value) {
        self.store(old).await;
        assert_eq!(self.read(new.clone()).await.loaded(), new);
        assert_eq!(self.read(new.clone()).await.hit(), new);
    }
}

impl<T: Debug> Outcome<T> {
    #[track_caller]
    pub fn hit(self) -> T {
        assert!(
            !self.body_ran,
            "expected a hit, but loaded {:?}",
            self.value
        );
        self.value
    }

    #[track_caller]
    pub fn loaded(self) -> T {
        assert!(self.body_ran, "expected a miss, but hit {:?}", self.value);
        self.value
    }
}
