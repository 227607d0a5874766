//! What is particular to the syntax of `#[cache_put]` and `#[cache_evict]`.

use std::error::Error;
use std::fmt::{Debug, Display};

use cacheable_runtime::{Cache, Key, Policy, cache_evict, cache_put, cacheable, key};

use crate::checks::{MINUTE, User, isolated, ran, runs};

fn user_key(id: u64) -> Key {
    key!("user:<id>")
}

/// Which of the users 1 to 4, each with a tag of its own, are still cached after `write`.
async fn survivors<T>(write: impl Future<Output = T>) -> Vec<u64> {
    isolated(async {
        let cache = Cache::current();
        for id in 1..=4 {
            cache
                .put(user_key(id), &id, Policy::ttl(MINUTE).tag(key!("tag:<id>")))
                .await;
        }
        write.await;
        let mut survivors = Vec::new();
        for id in 1..=4 {
            survivors.extend(cache.get::<u64>(user_key(id)).await.unwrap());
        }
        survivors
    })
    .await
}

#[tokio::test]
async fn lists_of_keys_and_tags() {
    #[cache_evict(key = ["user:1", user_key(id)], tag = ["tag:3"])]
    async fn singular(id: u64) {}

    #[cache_evict(keys = ["user:1"], tags = ["tag:<id>", "tag:4"])]
    async fn plural(id: u64) {}

    assert_eq!(survivors(singular(2)).await, [4]);
    assert_eq!(survivors(plural(2)).await, [3]);
}

#[tokio::test]
async fn a_batch_mixes_keys_for_each_id_with_keys_for_all() {
    #[cache_evict(key = "user:4", tag = "tag:<user.id>", batch(user in users))]
    async fn save(users: Vec<User>) -> Vec<User> {
        users
    }

    assert_eq!(
        survivors(save(vec![User { id: 1 }, User { id: 3 }])).await,
        [2]
    );
}

#[tokio::test]
async fn the_result_in_templates_and_expressions() {
    #[cache_evict(key = ["user:<result.id>", user_key(result.id + step)], tag = key!("tag:<result.id>"))]
    async fn create(id: u64, step: u64) -> Result<Option<User>, Box<dyn Error>> {
        Ok((id > 0).then_some(User {
            id: id.to_string().parse()?,
        }))
    }

    assert_eq!(survivors(create(1, 2)).await, [2, 4]);
    assert_eq!(survivors(create(0, 2)).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_key_mixes_the_result_with_an_argument_that_the_body_consumes() {
    #[cache_put(key = "user:<org>:<result.id>:<org:hash>", ttl = 60)]
    async fn create(org: String) -> anyhow::Result<User> {
        Ok(User {
            id: org.into_bytes().len().try_into()?,
        })
    }

    isolated(async {
        let org = "a:b";
        create(org.to_owned()).await.unwrap();
        let stored = Cache::current().get(key!("user:<org>:3:<org:hash>")).await;
        assert_eq!(stored.unwrap(), Some(User { id: 3 }));
    })
    .await;
}

#[tokio::test]
async fn an_eviction_asks_nothing_of_the_output() {
    struct Opaque;

    #[cache_evict(key = "user:1")]
    async fn borrowed<'a>(text: &'a str, _: &Opaque) -> &'a str {
        text
    }

    #[cache_evict(key = "user:1")]
    async fn elided(value: &Opaque) -> Option<&Opaque> {
        Some(value)
    }

    #[cache_evict(key = "user:1")]
    async fn handler() -> impl Display {
        "done"
    }

    #[cache_evict(key = "user:1")]
    async fn fallible(text: &str) -> Result<impl Display + use<>, impl Debug + use<>> {
        text.parse::<u8>()
    }

    #[cache_evict(key = "user:1", always = false)]
    async fn on_success(text: &str) -> anyhow::Result<impl Display + use<>> {
        Ok(text.parse::<u8>()?)
    }

    assert_eq!(survivors(borrowed("a", &Opaque)).await, [2, 3, 4]);
    assert_eq!(survivors(elided(&Opaque)).await, [2, 3, 4]);
    assert_eq!(survivors(handler()).await, [2, 3, 4]);
    assert_eq!(survivors(fallible("1")).await, [2, 3, 4]);
    assert_eq!(survivors(fallible("x")).await, [2, 3, 4]);
    assert_eq!(survivors(on_success("x")).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn an_opaque_value_is_cached() {
    #[cacheable(key = "a", ttl = 60)]
    async fn read() -> Result<impl Display, ()> {
        Ok(ran(7))
    }

    isolated(async {
        assert_eq!(
            read().await.unwrap().to_string(),
            read().await.unwrap().to_string()
        );
        assert_eq!(runs(), 1);
    })
    .await;
}

#[tokio::test]
async fn attributes_stack_with_each_other_and_with_themselves() {
    #[cache_evict(key = "user:3")]
    #[cache_put(key = "user:1", ttl = 60)]
    #[cache_put(key = "user:2", ttl = 60)]
    #[cache_evict(key = "user:4")]
    async fn write() -> u64 {
        ran(9)
    }

    assert_eq!(survivors(write()).await, [9, 9]);
    assert_eq!(runs(), 1);
}

#[tokio::test]
async fn the_top_attribute_is_the_innermost() {
    // `user:2` is cached, so the hit skips all that is inside it.
    #[cache_evict(key = "user:1")]
    #[cacheable(key = "user:2", ttl = 60)]
    #[cache_evict(key = "user:3")]
    async fn around_a_hit() -> u64 {
        9
    }

    assert_eq!(survivors(around_a_hit()).await, [1, 2, 4]);
}

#[tokio::test]
async fn an_eviction_wins_over_a_put_in_either_order() {
    #[cache_put(key = "user:1", ttl = 60)]
    #[cache_evict(key = "user:1")]
    async fn put_then_evict() -> u64 {
        9
    }

    #[cache_evict(key = "user:1")]
    #[cache_put(key = "user:1", ttl = 60)]
    async fn evict_then_put() -> u64 {
        9
    }

    #[cache_evict(tag = "users")]
    #[cache_put(key = "user:1", ttl = 60, tags = ["users"])]
    async fn evict_tag_then_put() -> u64 {
        9
    }

    assert_eq!(survivors(put_then_evict()).await, [2, 3, 4]);
    assert_eq!(survivors(evict_then_put()).await, [2, 3, 4]);
    assert_eq!(survivors(evict_tag_then_put()).await, [2, 3, 4]);
}
