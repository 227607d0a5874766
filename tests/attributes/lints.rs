//! Attributes and lints. An `#[expect]` that is not met fails the build, as does any other warning.

use cacheable_runtime::{cache_evict, cache_put, cacheable};

use crate::checks::{User, check_all, isolated, ran};

mod annotated {
    use super::{cache_evict, cache_put, cacheable, ran};

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[must_use]
    #[deprecated]
    pub(super) async fn find(id: u64) -> u64 {
        ran(id)
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[cfg(any())]
    pub(super) async fn find(id: u64) -> u64 {
        does_not_exist(id)
    }
}

#[tokio::test]
async fn visibility_cfg_must_use_and_deprecated_survive() {
    #[expect(deprecated)]
    let find = annotated::find;
    check_all(7, 7, async || find(7).await).await;

    #[expect(deprecated, unused_must_use)]
    isolated(async {
        annotated::find(7).await;
    })
    .await;
}

#[tokio::test]
async fn the_function_still_gets_its_own_warnings() {
    #[cacheable(key = "read:<id>", ttl = 60, skip(users))]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[expect(unused_variables, unused_mut, clippy::ptr_arg)]
    #[expect(clippy::cast_possible_truncation, clippy::items_after_statements)]
    async fn sloppy(mut id: u64, unused: &User, users: &Vec<User>) -> usize {
        let length = users.len();
        const ONE: usize = 1;
        ran(id as usize + length + ONE)
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    #[expect(dead_code)]
    async fn never_called(id: u64) -> u64 {
        id
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn allowed_from_within(id: u64) -> u64 {
        #![allow(non_snake_case)]
        let Id = id;
        ran(Id)
    }

    check_all(7, 8, async || sloppy(7, &User { id: 1 }, &vec![]).await).await;
    check_all(7, 7, async || allowed_from_within(7).await).await;
}
