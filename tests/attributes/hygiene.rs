//! Names at the place of use cannot disturb the generated code, nor the other way round.

use cacheable_runtime::{Key, cache_evict, cache_put, cacheable, key};

use crate::checks::{check_all, isolated, ran, runs};

#[tokio::test]
async fn from_macro_rules_with_the_template_outside() {
    macro_rules! finder {
        ($name:ident, [$read:literal, $put:expr, $evict:tt], $ttl:expr, $output:ty) => {
            #[cacheable(key = $read, ttl = $ttl)]
            #[cache_put(key = $put, ttl = $ttl)]
            #[cache_evict(key = $evict)]
            async fn $name(id: u64) -> $output {
                ran(Some(id))
            }
        };
    }
    finder!(
        find,
        ["read:<id>", "put:<id>", "evict:<id>"],
        "5m",
        Option<u64>
    );

    check_all(7, 7, async || find(7).await.unwrap()).await;
}

#[tokio::test]
async fn from_macro_rules_with_the_function_outside() {
    macro_rules! cached {
        ($function:item) => {
            #[cacheable(key = "read:<self.id>", ttl = 60)]
            #[cache_put(key = "put:<self.id>", ttl = 60)]
            #[cache_evict(key = "evict:<self.id>")]
            $function
        };
    }
    macro_rules! finder {
        ($name:ident($argument:pat_param) $body:block) => {
            #[cacheable(key = "read:<id>", ttl = 60)]
            #[cache_put(key = "put:<id>", ttl = 60)]
            #[cache_evict(key = "evict:<id>")]
            async fn $name($argument: u64) -> u64 $body
        };
    }

    struct User {
        id: u64,
    }

    impl User {
        cached! {
            async fn own_id(&self) -> u64 {
                ran(self.id)
            }
        }
    }
    finder!(find(id) { ran(id) });

    check_all(7, 7, async || User { id: 7 }.own_id().await).await;
    check_all(7, 7, async || find(7).await).await;
}

#[test]
fn key_from_macro_rules() {
    macro_rules! render {
        ($template:literal) => {
            key!($template)
        };
    }

    let id = 7;
    let key: Key = render!("user:<id>");
    assert_eq!(key.to_string(), "user:7");
}

#[tokio::test]
async fn arguments_named_like_the_generated_variables() {
    #[cacheable(key = "read:<result>", ttl = 60)]
    #[cache_put(key = "put:<result>", ttl = 60)]
    #[cache_evict(key = "evict:<result>")]
    async fn sum(
        result: u64,
        (__form, __target, __rules, __call, __output): (u64, u64, u64, u64, u64),
    ) -> u64 {
        ran(result + __form + __target + __rules + __call + __output)
    }

    #[cacheable(key = "a:<id>:<__policy>", ttl = 60, batch(id in __missing))]
    async fn shifted(__missing: &[u64], __policy: u64, __batch: u64) -> Vec<(u64, u64)> {
        __missing
            .iter()
            .map(|&id| (id, id + __policy + __batch))
            .collect()
    }

    check_all(7, 12, async || sum(7, (1, 1, 1, 1, 1)).await).await;
    assert_eq!(isolated(shifted(&[1], 2, 3)).await, [(1, 6)]);
}

#[allow(dead_code, non_camel_case_types, unused_macros)]
#[no_implicit_prelude]
mod shadowed {
    use ::cacheable_runtime::{cache_evict, cache_put, cacheable};
    use ::std::option::Option as Maybe;
    use ::std::vec::Vec as List;

    use crate::checks::ran;

    struct Option;
    struct Some;
    struct None;
    struct Result;
    struct Ok;
    struct Err;
    struct Box;
    struct Vec;
    struct Duration;
    struct Policy;
    struct bool;
    trait Clone {}
    trait Send {}
    mod core {}
    mod std {}
    mod cacheable_runtime {}
    macro_rules! matches {
        () => {};
    }

    #[derive(::std::fmt::Debug)]
    pub struct Missing;

    #[cacheable(key = "read:<id>", ttl = 60, condition = id > 0, not_found = Missing, local = true, stale = 5)]
    #[cache_put(key = "put:<id>", ttl = 60, condition = id > 0, jitter = "5%")]
    #[cache_evict(key = "evict:<id>", always = true)]
    pub async fn find(id: u64) -> ::std::result::Result<u64, Missing> {
        Maybe::Some(ran(id)).ok_or(Missing)
    }

    #[cache_put(key = "put:<result>", ttl = 60)]
    pub async fn create(id: u64) -> u64 {
        id
    }

    #[cacheable(key = "read:<id>", ttl = 60, batch(id in ids, by = |id| *id))]
    #[cache_evict(key = "evict:<id>", batch(id in ids))]
    pub async fn find_all(ids: &[u64]) -> List<u64> {
        ran(ids.to_vec())
    }
}

#[tokio::test]
async fn a_module_that_shadows_the_prelude() {
    check_all(7, 7, async || shadowed::find(7).await.unwrap()).await;
    assert_eq!(isolated(shadowed::create(7)).await, 7);
    isolated(async {
        assert_eq!(shadowed::find_all(&[1, 2]).await, [1, 2]);
        assert_eq!(shadowed::find_all(&[2, 1]).await, [2, 1]);
        assert_eq!(runs(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_2021_crate_whose_only_dependency_is_this_one_renamed() {
    check_all(7, 7, async || renamed::find(7, ran).await.unwrap()).await;
    assert_eq!(renamed::user_key(7).to_string(), "user:7");
}

#[tokio::test]
async fn a_2021_body_keeps_its_drop_order() {
    assert_eq!(
        isolated(renamed::drop_order()).await,
        ["local", "temporary"]
    );
}
