//! No load waits for ever for a permit that is held by one which waits for it. The simulation checks how soon that ends.

use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::cacheable;
use futures_util::future::join_all;
use test_harness::{Answer, Caller, Parked, Site, on_each_store, read};
use test_support::{Logs, eventually};
use tokio::sync::Semaphore;

use super::max_loads::{enqueue, read_limited, with_one_load};

on_each_store!(
    a_function_can_call_itself,
    a_nested_call_does_not_wait_behind_a_queued_caller_of_its_key,
    two_limited_functions_can_call_each_other,
    a_functions_limit_holds_inside_a_permit_of_the_caches,
    a_permit_does_not_wait_for_a_lock_whose_holder_waits_for_it,
    a_function_can_call_itself_through_a_task,
    bodies_can_wait_for_the_connections_of_queued_callers,
);

#[cacheable(key = "page:<caller.id>", ttl = "1h", cache = caller.cache)]
async fn page(caller: Caller, inner: fn(Caller) -> Inner) -> Answer {
    caller.query(|_| ()).await?;
    inner(Caller::new(caller.cache, caller.table).on_row(caller.id)).await
}

/// It suspects a deadlock within a test, but takes no load for hung.
fn impatient(site: &Site) -> Site {
    site.configured(|cache| cache.takeover_after(Duration::from_secs(60)))
}

type Inner = futures_util::future::BoxFuture<'static, Answer>;

async fn a_function_can_call_itself(site: Site) {
    #[cacheable(key = "depth:<depth>", ttl = "1h", max_loads = 1, spawn = true, cache = caller.cache)]
    async fn descend(caller: Caller, depth: u64) -> u64 {
        if depth == 0 {
            0
        } else {
            1 + deeper(caller, depth - 1).await
        }
    }
    fn deeper(caller: Caller, depth: u64) -> futures_util::future::BoxFuture<'static, u64> {
        Box::pin(descend(caller, depth))
    }
    assert_eq!(descend(with_one_load(&site).near(), 5).await, 5);
}

async fn a_nested_call_does_not_wait_behind_a_queued_caller_of_its_key(site: Site) {
    let site = with_one_load(&site);
    let outer = site
        .near()
        .park(|caller| page(caller, |caller| Box::pin(read(caller))))
        .await;
    let queued = enqueue(site.near(), 3, read).await;
    assert_eq!(outer.finish().await, Ok(1));
    queued.all_get(Ok(1)).await;
    assert_eq!(site.loads(), 1);
}

async fn two_limited_functions_can_call_each_other(site: Site) {
    #[cacheable(key = "ping:<caller.id>", ttl = "1h", max_loads = 1, cache = caller.cache)]
    async fn ping(caller: Caller) -> Answer {
        let version = caller.select().await;
        if caller.id == 1 {
            pong_at(caller.on_row(2)).await
        } else {
            version
        }
    }
    #[cacheable(key = "pong:<caller.id>", ttl = "1h", max_loads = 1, cache = caller.cache)]
    async fn pong(caller: Caller) -> Answer {
        let version = caller.select().await;
        if caller.id == 1 {
            ping(caller.on_row(2)).await
        } else {
            version
        }
    }
    fn pong_at(caller: Caller) -> Inner {
        Box::pin(pong(caller))
    }
    let (first, second) = (site.near().park(ping).await, site.near().park(pong).await);
    assert_eq!(
        tokio::join!(first.finish(), second.finish()),
        (Ok(1), Ok(1))
    );
}

async fn a_functions_limit_holds_inside_a_permit_of_the_caches(site: Site) {
    let site = site.configured(|cache| cache.max_loads(2));
    let running = site.near().on_row(0).park(read_limited).await;
    let nested = enqueue(site.near(), 1, |caller| {
        page(caller, |caller| Box::pin(read_limited(caller)))
    })
    .await;
    running.finish().await.unwrap();
    nested.all_get(Ok(1)).await;
}

async fn a_permit_does_not_wait_for_a_lock_whose_holder_waits_for_it(site: Site) {
    /// Every user shows the team, apart from its owner, user 0, whom the team shows.
    #[cacheable(key = "user:<caller.id>", ttl = "1h", max_loads = 1, cache = caller.cache)]
    async fn user(caller: Caller) -> Answer {
        let version = caller.select().await;
        if caller.id == 0 {
            version
        } else {
            boxed_team(caller).await
        }
    }
    #[cacheable(key = "team", ttl = "1h", cache = caller.cache)]
    async fn team(caller: Caller) -> Answer {
        caller.query(|_| ()).await?;
        user(caller.on_row(0)).await
    }
    fn boxed_team(caller: Caller) -> Inner {
        Box::pin(team(caller))
    }
    let site = impatient(&site);
    let (team, user) = (site.near().park(team).await, site.near().park(user).await);
    assert_eq!(tokio::join!(team.finish(), user.finish()), (Ok(1), Ok(1)));
}

async fn a_function_can_call_itself_through_a_task(site: Site) {
    #[cacheable(key = "node:<caller.id>:<depth>", ttl = "1h", max_loads = 4, cache = caller.cache)]
    async fn node(caller: Caller, depth: u64) -> Answer {
        match depth {
            0 => caller.select().await,
            _ => child(caller, depth - 1).await,
        }
    }
    fn child(caller: Caller, depth: u64) -> Inner {
        Box::pin(async move { tokio::spawn(node(caller, depth)).await.unwrap() })
    }
    let site = impatient(&site);
    let answers = join_all((0..20).map(|id| child(site.near().on_row(id), 3))).await;
    assert!(answers.iter().all(|answer| *answer == Ok(1)));
    assert_eq!(site.loads(), 20);
}

async fn bodies_can_wait_for_the_connections_of_queued_callers(site: Site) {
    #[cacheable(key = "pooled:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn pooled(caller: Caller, pool: Arc<Semaphore>) -> Answer {
        let _connection = pool.acquire().await;
        caller.select().await
    }
    let site = impatient(&site).configured(|cache| cache.max_loads(18));
    let pool = Arc::new(Semaphore::new(20));
    let connections = [(); 20].map(|()| pool.clone().try_acquire_owned().unwrap());
    let bodies = Vec::from_iter(
        (0..30).map(|id| tokio::spawn(pooled(site.near().on_row(id), pool.clone()))),
    );
    eventually("every permit is taken", async || {
        site.near().cache.stats().loads_in_flight >= 18
    })
    .await;
    let holders = (100..)
        .zip(connections)
        .map(async |(id, _connection)| read(site.near().on_row(id)).await);
    assert!(
        join_all(holders)
            .await
            .iter()
            .all(|answer| *answer == Ok(1))
    );
    for body in bodies {
        assert_eq!(body.await.unwrap(), Ok(1));
    }
}

#[tokio::test]
async fn one_warning_names_the_functions_of_a_spawned_part() {
    #[cacheable(key = "spawning:<caller.id>", ttl = "1h", cache = caller.cache)]
    async fn spawning(caller: Caller) -> Answer {
        caller.query(|_| ()).await?;
        tokio::spawn(read(
            Caller::new(caller.cache, caller.table).on_row(caller.id),
        ))
        .await
        .unwrap()
    }
    let (site, logs) = (
        impatient(&Site::redis()).configured(|cache| cache.max_loads(18)),
        Logs::capture(),
    );
    let pages = join_all((0..18).map(|id| site.near().on_row(id).park(spawning))).await;
    let answers = join_all(pages.into_iter().map(Parked::finish)).await;
    assert!(answers.iter().all(|answer| *answer == Ok(1)));
    let warnings = logs.warnings("`spawning:<caller.id>` had every permit");
    assert!(
        matches!(&warnings[..], [only] if only.text.contains("`row:<caller.id>` queued")),
        "{warnings:?}"
    );
}
