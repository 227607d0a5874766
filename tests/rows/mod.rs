//! Two processes in front of one table of versioned rows, and calls that a test can park.
#![allow(
    dead_code,
    unused_imports,
    reason = "each test binary uses a part of this"
)]

mod caller;
mod site;

use cacheable_runtime::{cache_evict, cache_put, cacheable};

pub use self::caller::{Answer, Caller, Failed};
pub use self::site::{Network, Site};

/// Makes one test for each store from each `async fn(Site)`.
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        on_each_store!(@store memory: $($test)+);
        on_each_store!(@store redis: $($test)+);
        #[cfg(feature = "cluster")]
        on_each_store!(@store cluster: $($test)+);
    };
    (@store $store:ident: $($test:ident)+) => {
        mod $store {
            $(
                #[tokio::test]
                async fn $test() {
                    let site = crate::rows::Site::$store();
                    test_support::soon("the test ends", super::$test(site)).await;
                }
            )+
        }
    };
}
pub(crate) use on_each_store;

#[cacheable(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
pub async fn read(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = "row:<caller.id>", ttl = "1h", tags = ["rows"], cache = caller.cache)]
pub async fn read_tagged(caller: Caller) -> Answer {
    caller.select().await
}

#[cache_evict(key = "row:<caller.id>", cache = caller.cache)]
pub async fn write(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_evict(tag = "rows", cache = caller.cache)]
pub async fn write_by_tag(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_put(key = "row:<caller.id>", ttl = "1h", cache = caller.cache)]
pub async fn put(caller: Caller) -> Answer {
    caller.update().await
}

#[cache_put(key = "row:<caller.id>", ttl = "1h", tags = ["rows"], cache = caller.cache)]
pub async fn put_tagged(caller: Caller) -> Answer {
    caller.update().await
}
