//! What a key may leave out, with no `skip` or with one. What it may not is in `tests/ui/left_out`.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheable_runtime::{Key, cacheable, key};
use redis::RedisResult;
use redis::aio::MultiplexedConnection;
use test_support::Server;
use tokio::sync::mpsc;

use crate::checks::{User, isolated, ran, runs};

/// Makes the calls twice, and asserts that each of the `bodies` ran once.
async fn assert_cached(bodies: usize, mut calls: impl AsyncFnMut()) {
    isolated(async {
        calls().await;
        calls().await;
        assert_eq!(runs(), bodies);
    })
    .await;
}

/// A newcomer's fake database, with no derives.
#[derive(Default)]
struct Fake {
    rows: Mutex<HashMap<u64, u64>>,
    queries: AtomicU32,
    latency: Duration,
}

impl Fake {
    fn row(&self, id: u64) -> Option<u64> {
        self.queries.fetch_add(1, Relaxed);
        ran(self.rows.lock().unwrap().get(&id).copied())
    }

    async fn select(&self, id: u64) -> Option<u64> {
        tokio::time::sleep(self.latency).await;
        self.row(id)
    }

    #[cacheable(key = "method:<id>", ttl = 300, lock = true)]
    async fn find(&self, id: u64) -> Option<u64> {
        tokio::time::sleep(self.latency).await;
        self.queries.fetch_add(1, Relaxed);
        self.select(id).await
    }
}

#[tokio::test]
async fn a_fake_database_is_a_handle_however_it_is_used() {
    #[cacheable(key = "fields:<id>", ttl = 300, lock = true)]
    async fn by_fields(fake: &Fake, id: u64) -> Option<u64> {
        tokio::time::sleep(fake.latency).await;
        fake.queries.fetch_add(1, Relaxed);
        ran(fake.rows.lock().unwrap().get(&id).copied())
    }
    #[cacheable(key = "awaited:<id>", ttl = 300, lock = true)]
    async fn awaited(fake: Arc<Fake>, id: u64) -> Option<u64> {
        fake.select(id).await
    }
    #[cacheable(key = "named:<id>", ttl = 300, lock = true)]
    async fn by_name(db: &Fake, id: u64) -> Option<u64> {
        db.row(id)
    }
    #[cacheable(key = "joined:<id>", ttl = 300, lock = true)]
    async fn joined(fake: &Fake, id: u64) -> Option<u64> {
        tokio::join!(fake.select(id), async {}).0
    }
    #[cacheable(key = "timed:<id>", ttl = 300, lock = true)]
    async fn timed(fake: &Fake, id: u64) -> Option<u64> {
        let outcome = tokio::time::timeout(Duration::MAX, fake.select(id)).await;
        outcome.ok()?
    }
    #[cacheable(key = "selected:<id>", ttl = 300, lock = true)]
    async fn selected(fake: &Fake, id: u64) -> Option<u64> {
        tokio::select! {
            row = fake.select(id) => row,
            () = std::future::pending() => None,
        }
    }

    // A new one each time, since callers with two handles share their entries.
    assert_cached(7, async || {
        let fake = Arc::new(Fake::default());
        by_fields(&fake, 1).await;
        awaited(fake.clone(), 1).await;
        by_name(&fake, 1).await;
        joined(&fake, 1).await;
        timed(&fake, 1).await;
        selected(&fake, 1).await;
        fake.find(1).await;
    })
    .await;
}

#[tokio::test]
async fn locks_atomics_channels_trait_objects_and_code_are_handles() {
    trait Source {
        fn row(&self) -> u64;
    }
    impl Source for u64 {
        fn row(&self) -> u64 {
            *self
        }
    }

    #[cacheable(key = "shared", ttl = 60)]
    async fn shared(rows: Arc<Mutex<Vec<u64>>>, calls: &AtomicU32, log: Option<mpsc::Sender<()>>) {
        calls.fetch_add(1, Relaxed);
        drop(ran((rows, log)));
    }
    #[cacheable(key = "sources", ttl = 60)]
    async fn sources<S: Source>(object: &dyn Source, generic: S, opaque: &impl Source) -> u64 {
        ran(object.row() + generic.row() + opaque.row())
    }
    #[cacheable(key = "code", ttl = 60)]
    async fn code<F: Future<Output = u64>>(
        pointer: fn(u64) -> u64,
        load: impl FnOnce() -> F,
    ) -> u64 {
        ran(Some(load().await).map_or(0, pointer))
    }

    isolated(async {
        for row in [1, 2] {
            shared(Arc::default(), &AtomicU32::new(0), None).await;
            assert_eq!(sources(&row, row, &row).await, 3);
        }
        assert_eq!(code(|row| row, || async { 1 }).await, 1);
        assert_eq!(code(|row| row + 1, || async { 2 }).await, 1);
        assert_eq!(runs(), 3);
    })
    .await;
}

#[tokio::test]
async fn what_the_body_does_not_use_or_the_user_accounts_for() {
    #[cacheable(key = "life", ttl = life, condition = viewer.id > 0)]
    async fn settings(life: Duration, viewer: &User) {
        ran(());
    }
    #[cacheable(key = "skipped", ttl = 60, skip(request_id, viewer.id))]
    async fn skipped(request_id: u64, viewer: &User, _attempt: u8) -> u64 {
        #[expect(clippy::used_underscore_binding)]
        ran(request_id + viewer.id + u64::from(_attempt))
    }
    #[cacheable(key = "refreshed", ttl = 60, refresh = force)]
    async fn refreshed(force: bool) -> bool {
        ran(force)
    }

    let mut id = 0;
    assert_cached(3, async || {
        id += 1;
        settings(Duration::from_secs(60 + id), &User { id }).await;
        assert_eq!(skipped(id, &User { id }, 0).await, 2);
        refreshed(false).await;
    })
    .await;
}

#[tokio::test]
async fn a_key_expression_accounts_for_what_it_is_made_from() {
    fn named(name: &str) -> Key {
        key!("name:<name>")
    }
    #[cacheable(key = named(&format!("{org}/{id:04}")), ttl = 60)]
    async fn formatted(org: u32, id: u32) -> u32 {
        ran(org + id)
    }
    #[cacheable(key = named(&(0..end).len().to_string()), ttl = 60)]
    async fn by_range(end: u32) -> u32 {
        ran(end)
    }
    #[cacheable(key = key!("name:<user.id>"), ttl = 60)]
    async fn by_macro(user: &User) -> u32 {
        ran(user.id.try_into().unwrap())
    }

    assert_cached(3, async || {
        assert_eq!((formatted(1, 2).await, formatted(1, 3).await), (3, 4));
        assert_eq!((by_range(2).await, by_macro(&User { id: 2 }).await), (2, 2));
    })
    .await;
}

/// Each `user.rank` below is another variable's, and would not compile as a field of the argument.
#[tokio::test]
async fn a_variable_that_shadows_an_argument_is_not_that_argument() {
    #[derive(Clone, Copy)]
    struct Row {
        rank: u64,
    }

    #[cacheable(key = "shadowed:<user.id>", ttl = 60)]
    async fn shadowed(user: &User) -> u64 {
        let (rows, mut sum) = ([Row { rank: user.id }], 0);
        sum += rows.iter().map(|user| user.rank).sum::<u64>();
        for user in rows {
            sum += user.rank;
        }
        if let Some(user) = rows.first() {
            sum += user.rank;
        }
        sum += match rows {
            [user] if user.rank > 0 => user.rank,
            _ => 0,
        };
        sum += tokio::select! { user = async { rows[0] } => user.rank };
        sum += tokio::select! { user = async { rows[0] }, if sum > 0 => user.rank, else => 0 };
        sum += u64::from(matches!(rows.first(), Some(user) if user.rank > 0));
        sum += [
            0,
            #[cfg(any())]
            user.only_with_a_feature,
        ][0];
        #[cfg(any())]
        let _ = user.only_with_a_feature;
        let user = rows[0];
        ran(sum + user.rank)
    }

    assert_cached(1, async || assert_eq!(shadowed(&User { id: 1 }).await, 8)).await;
}

#[tokio::test]
async fn what_is_only_written_to_self_is_no_input() {
    struct Service {
        queries: u32,
        log: Vec<&'static str>,
    }
    impl Service {
        #[cacheable(key = "counted", ttl = 60)]
        async fn find(&mut self) {
            self.queries += 1;
            self.log.push("find");
            ran(());
        }
    }

    let mut service = Service {
        queries: 0,
        log: Vec::new(),
    };
    assert_cached(1, async || service.find().await).await;
    assert_eq!(service.queries, 1);
}

/// Unlike other connections, this one is `RefUnwindSafe`.
#[tokio::test]
async fn a_multiplexed_connection_is_a_handle() {
    #[cacheable(key = "pong", ttl = 300, lock = true)]
    async fn ping(redis: &mut MultiplexedConnection) -> RedisResult<String> {
        ran(redis::cmd("PING").query_async(redis).await)
    }

    let server = Server::start();
    let client = redis::Client::open(server.url()).unwrap();
    let mut redis = client.get_multiplexed_async_connection().await.unwrap();
    assert_cached(1, async || {
        assert_eq!(ping(&mut redis).await.unwrap(), "PONG");
    })
    .await;
}

#[tokio::test]
async fn what_is_only_logged_or_named_is_no_input() {
    #[derive(Clone, Debug)]
    struct Query {
        page: u32,
        trace: u32,
    }

    #[tracing::instrument]
    #[cacheable(key = "logged:<query.page>", ttl = 60)]
    async fn logged(query: &Query, request_id: u32) -> u32 {
        tracing::debug!(query.text=%query.trace, request_id, "loading");
        ran(query.page)
    }
    #[cacheable(key = "named:<query.page>", ttl = 60)]
    async fn named(query: &Query) -> serde_json::Value {
        let query = query.clone();
        let Query { page, trace: _ } = query;
        ran(serde_json::json!({ "is_first": query.page == 0 || page == 1 }))
    }

    let mut trace = 0;
    assert_cached(2, async || {
        trace += 1;
        logged(&Query { page: 1, trace }, trace).await;
        named(&Query { page: 1, trace }).await;
    })
    .await;
}
