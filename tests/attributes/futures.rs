//! The returned future is small, lazy, and `Send` if it was.

use std::cell::Cell;
use std::error::Error;
use std::hint::black_box;

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable};

use crate::checks::{User, isolated, on_redis, ran, runs};

async fn hold_10_kb(id: u64) -> u64 {
    let buffer = [0_u8; 10_000];
    tokio::task::yield_now().await;
    black_box(&buffer);
    id
}

#[test]
fn stays_small_whatever_the_body_holds() {
    #[cacheable(key = "a:<id>", ttl = 60, tags = ["a"], stale = 5, local = true, wait = 1)]
    async fn read(id: u64) -> u64 {
        hold_10_kb(id).await
    }

    #[cacheable(key = "a:<id>", ttl = 60, batch(id in ids))]
    async fn batch(ids: &[u64]) -> Vec<(u64, u64)> {
        vec![(ids[0], hold_10_kb(ids[0]).await)]
    }

    #[cache_put(key = "a:<id>", ttl = 60)]
    async fn put(id: u64) -> u64 {
        hold_10_kb(id).await
    }

    #[cache_evict(key = "a:<id>")]
    async fn evict(id: u64) -> u64 {
        hold_10_kb(id).await
    }

    assert!(size_of_val(&hold_10_kb(1)) > 10_000);
    let sizes = [
        size_of_val(&read(1)),
        size_of_val(&batch(&[1])),
        size_of_val(&put(1)),
        size_of_val(&evict(1)),
    ];
    assert!(sizes.iter().all(|&size| size < 256), "{sizes:?}");
}

macro_rules! nest {
    ($innermost:ident) => {};
    ($outer:ident $inner:ident $($rest:ident)*) => {
        #[cacheable(key = "level:<depth>", ttl = 60)]
        async fn $outer(depth: u64) -> u64 {
            hold_10_kb(0).await + $inner(depth + 1).await
        }
        nest!($inner $($rest)*);
    };
}

#[tokio::test]
async fn ten_nested_calls_fit_the_default_stack() {
    nest!(a b c d e f g h i j hold_10_kb);

    on_redis(async |_| assert_eq!(a(0).await, 10)).await;
}

#[test]
fn stays_send_with_an_error_that_is_not() {
    type Fallible<T> = Result<T, Box<dyn Error>>;

    fn assert_send(_: impl Send) {}

    #[cacheable(
        key = "a:<name>",
        ttl = |user| user.id,
        stale = 5,
        local = true,
        wait = 1,
        on_timeout = |error| Err(error.into()),
        on_unavailable = |error| Err(error.into()),
        not_found(is = |error| error.is::<std::fmt::Error>(), make = || std::fmt::Error.into()),
    )]
    async fn read(name: &str) -> Fallible<User> {
        Ok(User { id: name.parse()? })
    }

    #[cacheable(key = "a:<name>", ttl = 60, unless = |_| name.is_empty(), on_unavailable = |_| Err(name))]
    async fn borrowing<T: Default + PartialEq + serde::Serialize + serde::de::DeserializeOwned>(
        name: &str,
    ) -> Result<T, &str> {
        Ok(T::default())
    }

    #[cacheable(key = "a:<id>", ttl = 60, batch(id in ids, by = |user| user.id))]
    async fn batch(ids: Vec<u64>) -> Fallible<Vec<User>> {
        Ok(ids.into_iter().map(|id| User { id }).collect())
    }

    #[cache_put(key = "a:<name>", ttl = 60)]
    #[cache_put(key = "b:<name>:<result.id>", ttl = 60)]
    #[cache_evict(key = "c:<result.id>", tag = "d:<name>", always = true)]
    async fn write(name: &str) -> Fallible<User> {
        Ok(User { id: name.parse()? })
    }

    assert_send(read("1"));
    assert_send(async { borrowing::<u64>(&1.to_string()).await.is_ok() });
    assert_send(batch(vec![1]));
    assert_send(write("1"));
}

#[test]
fn stays_send_with_an_argument_and_a_value_that_are_not_sync() {
    fn assert_send(_: impl Send) {}

    #[cacheable(key = "a:<id:hash>", ttl = 60, condition = id.get() > 0)]
    #[cache_put(key = "b", ttl = 60)]
    #[cache_evict(key = "c:<result:hash>")]
    async fn read(id: Cell<u64>) -> Cell<u64> {
        id
    }

    assert_send(read(1.into()));
}

#[tokio::test]
async fn does_nothing_until_it_is_polled() {
    #[cacheable(key = "a", ttl = 60, condition = ran(true))]
    async fn read() -> u64 {
        ran(1)
    }

    isolated(async {
        drop(read());
        assert_eq!((runs(), Cache::current().stats().misses), (0, 0));
    })
    .await;
}
