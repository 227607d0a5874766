//! Control flow and return types.

use std::error::Error;
use std::fmt::Debug;
use std::num::ParseIntError;
use std::rc::Rc;

use cacheable_runtime::{cache_evict, cache_put, cacheable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::checks::{check_all, isolated, ran, runs};

/// Checks a function that parses a number: "7" is cached, and the error for "x" is not.
async fn check_parser<E: Debug>(parse: impl AsyncFn(&str) -> Result<u64, E>) {
    check_all(7, 7, async || parse("7").await.unwrap()).await;
    isolated(async {
        parse("x").await.unwrap_err();
        parse("x").await.unwrap_err();
        assert_eq!(runs(), 2);
    })
    .await;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Invalid;

impl From<ParseIntError> for Invalid {
    fn from(_: ParseIntError) -> Self {
        Self
    }
}

#[tokio::test]
async fn question_mark_converts_and_a_serializable_error_is_not_stored() {
    #[cacheable(key = "read:<text>", ttl = 60)]
    #[cache_put(key = "put:<text>", ttl = 60)]
    #[cache_evict(key = "evict:<text>")]
    async fn parse(text: &str) -> Result<u64, Invalid> {
        let number = ran(text).parse()?;
        Ok(number)
    }

    check_parser(parse).await;
}

#[tokio::test]
async fn boxed_errors() {
    #[cacheable(key = "read:<text>", ttl = 60)]
    #[cache_put(key = "put:<text>", ttl = 60)]
    #[cache_evict(key = "evict:<text>")]
    async fn parse(text: &str) -> Result<u64, Box<dyn Error>> {
        if ran(text).is_empty() {
            return Err(Box::new(std::fmt::Error));
        }
        Ok(text.parse()?)
    }

    check_parser(parse).await;
}

#[tokio::test]
async fn aliases_of_result() {
    type Parsed = Result<u64, Invalid>;

    #[cacheable(key = "read:<text>", ttl = 60)]
    #[cache_put(key = "put:<text>", ttl = 60)]
    #[cache_evict(key = "evict:<text>")]
    async fn with_anyhow(text: &str) -> anyhow::Result<u64> {
        anyhow::ensure!(!ran(text).is_empty(), "empty");
        Ok(text.parse()?)
    }

    #[cacheable(key = "read:<text>", ttl = 60)]
    #[cache_put(key = "put:<text>", ttl = 60)]
    #[cache_evict(key = "evict:<text>")]
    async fn with_alias(text: &str) -> Parsed {
        Ok(ran(text).parse()?)
    }

    check_parser(with_anyhow).await;
    check_parser(with_alias).await;
}

#[tokio::test]
async fn an_error_behind_a_type_parameter_is_not_stored() {
    #[cacheable(key = "read:<text>", ttl = 60)]
    #[cache_put(key = "put:<text>", ttl = 60)]
    #[cache_evict(key = "evict:<text>")]
    async fn apply<T: PartialEq + Serialize + DeserializeOwned>(
        text: &str,
        parse: fn(&str) -> T,
    ) -> T {
        parse(ran(text))
    }

    let parse = async |text| apply(text, |text| text.parse::<u64>().or(Err(Invalid))).await;
    check_all(7, Ok(7), async || parse("7").await).await;
    isolated(async {
        assert_eq!(
            [parse("x").await, parse("x").await],
            [Err(Invalid), Err(Invalid)]
        );
        assert_eq!(runs(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_type_that_is_only_called_result_is_a_value() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Result(u64);

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn score(id: u64) -> Result {
        ran(Result(id))
    }

    check_all(7, Result(7), async || score(7).await).await;
}

#[tokio::test]
async fn an_early_return_is_cached() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn first_multiple(id: u64) -> u64 {
        let mut candidate = ran(10_u64);
        loop {
            if candidate.is_multiple_of(id) {
                return candidate;
            }
            candidate += 1;
        }
    }

    check_all(7, 14, async || first_multiple(7).await).await;
}

#[tokio::test]
async fn the_tail_is_coerced() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn twice(id: u64) -> Box<[u64]> {
        Box::new(ran([id, id]))
    }

    check_all(7, Box::from([7, 7]), async || twice(7).await).await;
}

#[tokio::test]
async fn no_return_type() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn warm(id: u64) {
        ran(id);
    }

    check_all(7, (), async || warm(7).await).await;
}

#[tokio::test]
async fn recursion() {
    #[cacheable(key = "fibonacci:<n>", ttl = 60)]
    async fn fibonacci(n: u64) -> u64 {
        if ran(n) < 2 {
            return n;
        }
        Box::pin(fibonacci(n - 1)).await + Box::pin(fibonacci(n - 2)).await
    }

    assert_eq!(tokio::spawn(isolated(fibonacci(20))).await.unwrap(), 6765);
    assert_eq!(runs(), 21);
}

#[tokio::test]
async fn a_body_that_is_not_send() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn counted(id: u64) -> u64 {
        let held = Rc::new(id);
        tokio::task::yield_now().await;
        ran(*held)
    }

    check_all(7, 7, async || counted(7).await).await;
}
