//! An eviction's expression may give any number of keys.

use std::borrow::Borrow;
use std::num::ParseIntError;

use cacheable_runtime::{Cache, Key, Policy, cache_evict, key};

use crate::checks::{MINUTE, isolated};

fn post(id: u64) -> Key {
    key!("post:<id>")
}

fn posts(ids: &[u64]) -> impl IntoIterator<Item = Key> {
    ids.iter().copied().map(post)
}

/// Which of the posts 0 to 4 `write` evicts. Each also has the tag of its own name.
async fn evicted_by(write: impl Future) -> Vec<u64> {
    isolated(async {
        let (cache, mut evicted) = (Cache::current(), Vec::new());
        for id in 0..5 {
            cache
                .put(post(id), &id, Policy::ttl(MINUTE).tag(post(id)))
                .await;
        }
        write.await;
        for id in 0..5 {
            evicted.extend(
                cache
                    .get::<u64>(post(id))
                    .await
                    .unwrap()
                    .is_none()
                    .then_some(id),
            );
        }
        evicted
    })
    .await
}

#[tokio::test]
async fn an_option() {
    #[cache_evict(key = ["post:0", id.map(post)])]
    async fn write(id: Option<u64>) {}
    assert_eq!(evicted_by(write(Some(2))).await, [0, 2]);
    assert_eq!(evicted_by(write(None)).await, [0]);
}

#[tokio::test]
async fn an_iterator_of_keys_or_tags() {
    #[cache_evict(key = posts(keys), tag = tags.iter().map(|id| key!("post:<id>")))]
    async fn write(keys: &[u64], tags: Vec<u64>) {
        drop(tags);
    }
    assert_eq!(evicted_by(write(&[1, 2], vec![4])).await, [1, 2, 4]);
}

#[tokio::test]
async fn arguments_are_still_there_for_the_body() {
    #[cache_evict(key = [owned, slice, optional, one, generic])]
    async fn write(
        owned: Vec<Key>,
        slice: &[Key],
        optional: Option<&Key>,
        one: Key,
        generic: impl Borrow<Key>,
    ) {
        drop((owned, slice, optional, one, generic));
    }
    assert_eq!(
        evicted_by(write(
            vec![post(0)],
            &[post(1)],
            Some(&post(2)),
            post(3),
            post(4)
        ))
        .await,
        [0, 1, 2, 3, 4]
    );
}

#[tokio::test]
async fn from_the_result_and_for_each_id_of_a_batch() {
    #[cache_evict(key = [posts(result), id.checked_sub(1).map(post)], batch(id in ids))]
    async fn write(ids: &[u64]) -> Vec<u64> {
        vec![3, 4]
    }
    assert_eq!(evicted_by(write(&[0, 2])).await, [1, 3, 4]);
}

#[tokio::test]
async fn an_expression_that_awaits_and_may_fail() {
    async fn id_of(slug: &str) -> Result<u64, ParseIntError> {
        tokio::task::yield_now().await;
        slug.parse()
    }

    #[cache_evict(key = post(id_of(slug).await?))]
    async fn write(slug: &str) -> Result<(), ParseIntError> {
        assert_eq!(slug, "3", "the body runs only once the key is known");
        Ok(())
    }

    fn sendable<F: Send>(call: F) -> F {
        call
    }
    assert_eq!(evicted_by(sendable(write("3"))).await, [3]);
    assert_eq!(
        evicted_by(async { write("x").await.unwrap_err() }).await,
        [0; 0]
    );
}
