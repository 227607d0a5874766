//! Trait methods, and other attributes that rewrite the function.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::instrument;
use tracing::subscriber::set_default;

use crate::checks::{User, check_all, isolated, ran, runs};

struct Path<T>(T);

type Step = u64;

#[async_trait]
trait Repository: Send + Sync {
    async fn find(&self, id: u64) -> anyhow::Result<Option<User>>;
    async fn bump(&mut self, by: Step) -> u64;
    async fn unpack(&self, path: Path<u64>, unused: String, name: &str) -> String;
    async fn traced(&self, id: u64) -> u64;
    async fn many(&self, ids: &[u64]) -> Vec<User>;
    async fn detached(self: Arc<Self>, id: u64, unused: String) -> u64;
    async fn forget(&self, id: u64);

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn provided(&self, id: u64) -> u64 {
        ran(id)
    }
}

#[async_trait]
impl Repository for User {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn find(&self, id: u64) -> anyhow::Result<Option<User>> {
        let id = id.to_string().parse()?;
        ran(Ok(Some(User { id })))
    }

    #[cacheable(key = "read:<self.id>", ttl = 60, skip(by))]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn bump(&mut self, mut by: Step) -> u64 {
        by *= 2;
        self.id += by;
        ran(self.id)
    }

    #[cacheable(key = "read:<id>", ttl = 60, skip(name), condition = self.id > 0)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn unpack(&self, Path(id): Path<u64>, _: String, name: &str) -> String {
        ran(format!("{name} {id}"))
    }

    #[instrument(skip(self))]
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[instrument(skip(self))]
    async fn traced(&self, id: u64) -> u64 {
        ran(id)
    }

    #[cacheable(key = "user:<id>", ttl = 60, batch(id in ids, by = |user| user.id))]
    async fn many(&self, ids: &[u64]) -> Vec<User> {
        ids.iter().map(|&id| ran(User { id })).collect()
    }

    #[cacheable(key = "detached:<id>", ttl = 60, spawn = true)]
    async fn detached(self: Arc<Self>, id: u64, _: String) -> u64 {
        ran(self.id + id)
    }

    // Only the key uses `id`, and that is use enough.
    #[cache_evict(key = "user:<id>")]
    async fn forget(&self, id: u64) {}
}

#[tokio::test]
async fn async_trait_methods() {
    let user = || -> Box<dyn Repository> { Box::new(User { id: 1 }) };
    check_all(7, User { id: 7 }, async || {
        user().find(7).await.unwrap().unwrap()
    })
    .await;
    check_all(1, 5, async || user().bump(2).await).await;
    check_all(7, "a 7".to_owned(), async || {
        user().unpack(Path(7), String::new(), "a").await
    })
    .await;
    check_all(7, 7, async || user().traced(7).await).await;
    check_all(7, 7, async || user().provided(7).await).await;
}

#[tokio::test]
async fn async_trait_methods_with_batch_and_spawn() {
    let user: Arc<dyn Repository> = Arc::new(User { id: 1 });
    isolated(async {
        user.many(&[1, 2]).await;
        user.forget(1).await;
        assert_eq!(user.many(&[2, 1]).await, [User { id: 2 }, User { id: 1 }]);
        assert_eq!(runs(), 3);

        assert_eq!(user.clone().detached(7, String::new()).await, 8);
        assert_eq!(user.clone().detached(7, String::new()).await, 8);
        assert_eq!(
            Cache::current()
                .stats()
                .template("detached:<id>")
                .unwrap()
                .loads,
            1
        );
    })
    .await;
}

#[tokio::test]
async fn async_trait_with_associated_types_and_an_error_that_is_not_send() {
    #[async_trait]
    trait Source: Sync {
        type Item: PartialEq + Serialize + DeserializeOwned + Send;
        type Error;

        fn read(&self, name: &str) -> Result<Self::Item, Self::Error>;

        #[cacheable(key = "read:<name>", ttl = |_| 60, stale = 5, tags = ["tag:<name>"])]
        #[cache_put(key = "put:<name>", ttl = 60)]
        #[cache_evict(key = "evict:<name>", always = true)]
        async fn get(&self, name: &str) -> Result<Self::Item, Self::Error> {
            ran(self.read(name))
        }
    }

    impl Source for User {
        type Item = u64;
        type Error = Rc<str>;

        fn read(&self, name: &str) -> Result<u64, Rc<str>> {
            name.parse().map_err(|_| name.into())
        }
    }

    check_all(7, 7, async || User { id: 1 }.get("7").await.unwrap()).await;
}

#[tokio::test]
async fn async_trait_without_send() {
    #[async_trait(?Send)]
    trait Local {
        async fn find(&self, id: Rc<u64>) -> u64;
    }

    #[async_trait(?Send)]
    impl Local for User {
        #[cacheable(key = "read:<id>", ttl = 60)]
        #[cache_put(key = "put:<id>", ttl = 60)]
        #[cache_evict(key = "evict:<id>")]
        async fn find(&self, id: Rc<u64>) -> u64 {
            tokio::task::yield_now().await;
            ran(*id)
        }
    }

    check_all(7, 7, async || {
        Local::find(&User { id: 1 }, Rc::new(7)).await
    })
    .await;
}

#[tokio::test]
async fn native_trait_methods_and_their_default_bodies() {
    trait Native {
        fn required(&self, id: u64) -> impl Future<Output = u64> + Send;

        #[cacheable(key = "read:<id>", ttl = 60)]
        #[cache_put(key = "put:<id>", ttl = 60)]
        #[cache_evict(key = "evict:<id>")]
        async fn defaulted(&self, id: u64) -> u64 {
            ran(id)
        }
    }

    impl Native for User {
        #[cacheable(key = "read:<id>", ttl = 60)]
        #[cache_put(key = "put:<id>", ttl = 60)]
        #[cache_evict(key = "evict:<id>")]
        async fn required(&self, id: u64) -> u64 {
            ran(self.id + id)
        }
    }

    check_all(7, 8, async || User { id: 1 }.required(7).await).await;
    check_all(7, 7, async || User { id: 1 }.defaulted(7).await).await;
}

#[tokio::test]
async fn instrument_in_either_order() {
    fn current_span() -> String {
        tracing::Span::current()
            .metadata()
            .unwrap()
            .name()
            .to_owned()
    }

    #[instrument]
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn above(id: u64) -> String {
        ran(current_span())
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[instrument(err)]
    async fn below(id: u64) -> Result<String, std::fmt::Error> {
        ran(Ok(current_span()))
    }

    let _subscriber = set_default(tracing_subscriber::registry());
    check_all(7, "above".to_owned(), async || above(7).await).await;
    check_all(7, "below".to_owned(), async || below(7).await.unwrap()).await;
}
