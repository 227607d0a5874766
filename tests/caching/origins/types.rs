//! `Self`, and a function's generic parameters.

use std::fmt::Display;
use std::marker::PhantomData;

use cacheable_runtime::{Cache, Key, cacheable, key};
use test_support::Logs;

use super::assert_told_once;

trait Table {
    const ROWS: u64;

    #[cacheable(key = "default", ttl = 60)]
    async fn count() -> u64 {
        Self::ROWS
    }

    #[cacheable(key = "any", ttl = 60, skip(Self))]
    async fn count_any() -> u64 {
        Self::ROWS
    }
}

struct Users;
struct Orders;

impl Table for Users {
    const ROWS: u64 = 3;
}

impl Table for Orders {
    const ROWS: u64 = 40;
}

struct Repo<T>(PhantomData<T>);

impl<T: Table> Repo<T> {
    /// Nothing in it says that it is in an `impl`.
    #[cacheable(key = "row:<id>", ttl = 60)]
    async fn find(id: u64) -> Option<u64> {
        (id < T::ROWS).then_some(id)
    }

    #[cacheable(key = "row:<id>", ttl = 60, batch(id in ids, by = |id| *id))]
    async fn find_many(ids: &[u64]) -> Vec<u64> {
        ids.iter().copied().filter(|id| *id < T::ROWS).collect()
    }

    #[cacheable(key = "name:<name>", ttl = 60)]
    async fn by_name<Name: Display, Load: Fn() -> u64>(name: Name, load: Load) -> u64 {
        load()
    }

    async fn count(&self) -> u64 {
        T::ROWS
    }
}

#[tokio::test]
async fn a_type_parameter() {
    #[cacheable(key = "count", ttl = 60)]
    async fn count<T: Table>() -> u64 {
        T::ROWS
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    let counts = async {
        [
            count::<Users>().await,
            count::<Users>().await,
            count::<Orders>().await,
        ]
    };
    assert_eq!(cache.scope(counts).await, [3, 3, 40]);
    assert_eq!(cache.stats().hits, 1);
    assert_told_once(&logs, &["`T`", "`skip(T)`"]);
}

#[tokio::test]
async fn a_const_parameter_and_the_parameter_of_a_handle() {
    #[cacheable(key = "top", ttl = 60)]
    async fn top<const N: usize>() -> usize {
        N
    }
    #[cacheable(key = "count", ttl = 60)]
    async fn count<T: Table>(rows: &Repo<T>) -> u64 {
        rows.count().await
    }
    let test = async {
        assert_eq!([top::<3>().await, top::<10>().await], [3, 10]);
        assert_eq!(count(&Repo::<Users>(PhantomData)).await, 3);
        assert_eq!(count(&Repo::<Orders>(PhantomData)).await, 40);
    };
    Cache::memory().scope(test).await;
}

#[tokio::test]
async fn a_trait_s_default_method() {
    let (logs, cache) = (Logs::capture(), Cache::memory());
    let counts = async {
        [
            Users::count().await,
            Orders::count().await,
            Orders::count().await,
        ]
    };
    assert_eq!(cache.scope(counts).await, [3, 40, 40]);
    assert_eq!(cache.stats().hits, 1);
    assert_told_once(&logs, &["`Self`", "`skip(Self)`"]);
}

#[tokio::test]
async fn a_generic_impl_also_between_its_batch_and_its_single_reader() {
    let cache = Cache::memory();
    let test = async {
        assert_eq!(Repo::<Users>::find(7).await, None);
        assert_eq!(Repo::<Orders>::find(7).await, Some(7));
        assert_eq!(Repo::<Users>::find_many(&[1, 8]).await, [1]);
        assert_eq!(Repo::<Orders>::find(8).await, Some(8));
        assert_eq!(cache.stats().hits, 0);
        assert_eq!(Repo::<Users>::find(1).await, Some(1));
        assert_eq!(cache.stats().hits, 1);
    };
    cache.scope(test).await;
}

#[tokio::test]
async fn what_is_skipped_or_is_an_argument_s_type_is_shared() {
    #[cacheable(key = "count", ttl = 60, skip(T))]
    async fn count<T: Table>() -> u64 {
        T::ROWS
    }
    let test = async {
        assert_eq!([count::<Users>().await, count::<Orders>().await], [3, 3]);
        assert_eq!(
            [Users::count_any().await, Orders::count_any().await],
            [3, 3]
        );
        assert_eq!(Repo::<Users>::by_name("a", (|| 1) as fn() -> u64).await, 1);
        assert_eq!(Repo::<Users>::by_name('a', || 2).await, 1);
        assert_eq!(Repo::<Orders>::by_name('a', || 3).await, 3);
    };
    Cache::memory().scope(test).await;
}

#[tokio::test]
async fn two_impls_of_one_trait_share_a_key_function() {
    fn row_key() -> Key {
        key!("row")
    }
    trait Source {
        async fn row(&self) -> u8;
    }
    impl Source for Users {
        #[cacheable(key = row_key(), ttl = 60)]
        async fn row(&self) -> u8 {
            1
        }
    }
    impl Source for Orders {
        #[cacheable(key = row_key(), ttl = 60)]
        async fn row(&self) -> u8 {
            2
        }
    }
    let rows = async { [Users.row().await, Orders.row().await] };
    assert_eq!(Cache::memory().scope(rows).await, [1, 1]);
}
