//! Receivers, associated functions and generics.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use cacheable_runtime::{cache_evict, cache_put, cacheable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checks::{User, check_all, ran};

impl User {
    #[cacheable(key = "read:<self.id>", ttl = 60)]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn shared(&self) -> u64 {
        ran(self.id)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60)]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn exclusive(&mut self) -> u64 {
        self.id += 1;
        ran(self.id)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60, skip(self))]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn owned(mut self) -> Self {
        self.id += 1;
        ran(self)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60, skip(self))]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn boxed(self: Box<Self>) -> Self {
        ran(*self)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60)]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn counted(self: Rc<Self>) -> u64 {
        ran(self.id)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60)]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn atomic(self: &Arc<Self>) -> u64 {
        ran(self.id)
    }

    #[cacheable(key = "read:<self.id>", ttl = 60)]
    #[cache_put(key = "put:<self.id>", ttl = 60)]
    #[cache_evict(key = "evict:<self.id>")]
    async fn pinned(self: Pin<&mut Self>) -> u64 {
        ran(self.id)
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn find(id: u64) -> Option<Self> {
        ran(Some(Self { id }))
    }
}

#[tokio::test]
async fn every_receiver() {
    let user = || User { id: 7 };
    check_all(7, 7, async || user().shared().await).await;
    check_all(7, 8, async || user().exclusive().await).await;
    check_all(7, User { id: 8 }, async || user().owned().await).await;
    check_all(7, user(), async || Box::new(user()).boxed().await).await;
    check_all(7, 7, async || Rc::new(user()).counted().await).await;
    check_all(7, 7, async || Arc::new(user()).atomic().await).await;
    check_all(7, 7, async || Pin::new(&mut user()).pinned().await).await;
}

#[tokio::test]
async fn an_associated_function_that_returns_self() {
    check_all(7, User { id: 7 }, async || User::find(7).await.unwrap()).await;
}

#[tokio::test]
async fn a_generic_function_with_a_where_clause() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn convert<I, T, const TIMES: usize>(id: I) -> Vec<T>
    where
        I: Display + Copy,
        T: From<I> + PartialEq + Serialize + DeserializeOwned,
    {
        ran((0..TIMES).map(|_| T::from(id)).collect())
    }

    check_all(7, vec![7, 7], async || convert::<u8, u64, 2>(7).await).await;
}

#[tokio::test]
async fn a_generic_impl_with_lifetimes() {
    struct Table<'rows, T>(&'rows [T]);

    impl<'rows, T: Clone + PartialEq + Serialize + DeserializeOwned> Table<'rows, T> {
        #[cacheable(key = "read:<index>", ttl = 60, skip(self.0, fallback))]
        #[cache_put(key = "put:<index>", ttl = 60)]
        #[cache_evict(key = "evict:<index>")]
        async fn row_or<'call>(&'call self, index: usize, fallback: &'call T) -> T
        where
            'rows: 'call,
        {
            ran(self.0.get(index).unwrap_or(fallback).clone())
        }
    }

    let rows = ['a', 'b'];
    check_all(1, 'b', async || Table(&rows).row_or(1, &'z').await).await;
}

#[tokio::test]
async fn impl_trait_arguments() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn describe(id: impl Display, decorate: impl AsyncFnOnce(String) -> String) -> String {
        ran(decorate(id.to_string()).await)
    }

    let call = async || describe(7, async |text| format!("[{text}]")).await;
    check_all(7, "[7]".to_owned(), call).await;
}
