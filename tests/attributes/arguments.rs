//! Every way of declaring an argument.

use std::cell::RefCell;
use std::sync::Arc;

use cacheable_runtime::{cache_evict, cache_put, cacheable};

use crate::checks::{User, check_all, isolated, ran};

#[tokio::test]
async fn borrowed_and_not_clone() {
    struct Ticket(u64);

    #[cacheable(key = "read:<user.id>", ttl = 60, skip(ticket, spent))]
    #[cache_put(key = "put:<user.id>", ttl = 60)]
    #[cache_evict(key = "evict:<user.id>")]
    async fn redeem(user: &User, ticket: Ticket, spent: &mut Vec<Ticket>) -> u64 {
        let total = user.id + ticket.0;
        spent.push(ticket);
        ran(total)
    }

    let mut spent = Vec::new();
    check_all(7, 8, async || {
        redeem(&User { id: 7 }, Ticket(1), &mut spent).await
    })
    .await;
    assert_eq!(spent.len(), 1);
}

#[tokio::test]
async fn the_key_uses_a_mut_argument_as_it_was_passed() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn double(mut id: u64) -> u64 {
        id *= 2;
        ran(id)
    }

    check_all(7, 14, async || double(7).await).await;
}

#[tokio::test]
async fn destructured() {
    struct Path<T>(T);

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn extractor(Path(id): Path<u64>) -> u64 {
        ran(id)
    }

    #[cacheable(key = "read:<id>", ttl = 60, skip(other))]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn nested((User { id }, [_, mut other]): (User, [u64; 2])) -> u64 {
        other += id;
        ran(other)
    }

    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn dereferenced(&id: &u64) -> u64 {
        ran(id)
    }

    check_all(7, 7, async || extractor(Path(7)).await).await;
    check_all(7, 9, async || nested((User { id: 7 }, [1, 2])).await).await;
    check_all(7, 7, async || dereferenced(&7).await).await;
}

#[tokio::test]
async fn raw_identifiers() {
    struct Query {
        r#in: u64,
    }

    #[cacheable(key = "read:<type.in>", ttl = 60)]
    #[cache_put(key = "put:<r#type.r#in>", ttl = 60)]
    #[cache_evict(key = "evict:<type.in>")]
    async fn r#match(r#type: Query) -> u64 {
        ran(r#type.r#in)
    }

    check_all(7, 7, async || r#match(Query { r#in: 7 }).await).await;
}

#[tokio::test]
async fn compiled_out() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn find(id: u64, #[cfg(any())] trace_id: u64) -> u64 {
        ran(id)
    }

    check_all(7, 7, async || find(7).await).await;
}

type Events = RefCell<Vec<&'static str>>;

struct Guard<'a>(&'a Events, &'static str);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().push(self.1);
    }
}

#[tokio::test]
async fn guards_live_through_the_body_and_drop_once() {
    #[cacheable(key = "read:<id>", ttl = 60)]
    #[cache_put(key = "put:<id>", ttl = 60)]
    #[cache_evict(key = "evict:<id>")]
    async fn guarded(id: u64, events: &Events, _: Guard<'_>, _guard: Guard<'_>) -> u64 {
        tokio::task::yield_now().await;
        events.borrow_mut().push("body");
        id
    }

    let events = Events::default();
    isolated(async {
        let call = || {
            guarded(
                7,
                &events,
                Guard(&events, "first"),
                Guard(&events, "second"),
            )
        };
        call().await;
        assert_eq!(events.take(), ["body", "second", "first"]);
        call().await;
        assert_eq!(events.take(), ["second", "first"]);
    })
    .await;
}

#[tokio::test]
async fn guards_go_with_a_detached_body() {
    use test_support::{Gate, eventually};

    #[cacheable(key = "guarded", ttl = 60, spawn = true)]
    async fn guarded(gate: Gate, _: Arc<()>, _guard: Arc<()>, (_, _part): (Arc<()>, Arc<()>)) {
        gate.pass().await;
    }

    let (gate, guard) = (Gate::new(), Arc::new(()));
    let call = guarded(
        gate.clone(),
        guard.clone(),
        guard.clone(),
        (guard.clone(), guard.clone()),
    );
    tokio::select! {
        () = isolated(call) => unreachable!("the gate is closed"),
        () = gate.reached() => {}
    }
    assert_eq!(Arc::strong_count(&guard), 5);
    gate.open();
    eventually("the guards are dropped", async || {
        Arc::strong_count(&guard) == 1
    })
    .await;
}
