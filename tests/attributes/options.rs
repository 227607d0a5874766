//! The everyday options of `#[cacheable]`.

use std::time::Duration;

use cacheable_runtime::{Cache, Key, cacheable, key};

use crate::checks::{User, assert_life, isolated, on_redis, ran, runs};

#[tokio::test]
async fn a_false_condition_neither_reads_nor_writes() {
    #[cacheable(key = "a", ttl = 60, condition = !fresh, skip(fresh, value))]
    async fn read(value: u64, fresh: bool) -> u64 {
        value
    }

    isolated(async {
        assert_eq!(read(1, true).await, 1);
        assert_eq!(read(2, false).await, 2);
        assert_eq!(read(3, true).await, 3);
        assert_eq!(read(4, false).await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_false_condition_guards_the_key_expression() {
    fn user_key(id: u64) -> Key {
        key!("user:<id>")
    }

    #[cacheable(key = user_key(id.unwrap()), ttl = 60, condition = id.is_some())]
    async fn read(id: Option<u64>) -> u64 {
        id.unwrap_or(0)
    }

    assert_eq!(isolated(read(None)).await, 0);
}

#[tokio::test]
async fn unless_returns_a_value_without_storing_it() {
    #[cacheable(key = "a:<id>", ttl = 60, unless = |user| user.id < least, skip(least))]
    async fn read(id: u64, least: u64) -> Option<User> {
        ran((id > 0).then_some(User { id }))
    }

    isolated(async {
        for (id, expected_runs) in [(1, 2), (9, 1), (0, 1)] {
            assert_eq!(read(id, 5).await, read(id, 5).await);
            assert_eq!(runs(), expected_runs, "id {id}");
        }
    })
    .await;
}

#[tokio::test]
async fn unless_takes_a_function_too() {
    #[cacheable(key = "a", ttl = 60, unless = Vec::is_empty)]
    async fn read() -> Vec<u8> {
        ran(Vec::new())
    }

    isolated(async { assert_eq!(read().await, read().await) }).await;
    assert_eq!(runs(), 2);
}

#[tokio::test]
async fn every_spelling_of_a_duration() {
    const LIFE: Duration = Duration::from_secs(700);

    macro_rules! lives {
        ($server:ident: $($ttl:expr => $seconds:literal),*) => {$({
            #[cacheable(key = "a:<seconds>", ttl = $ttl, jitter = 0)]
            async fn read(seconds: u64) {}

            read($seconds).await;
            assert_life($server, concat!("a:", $seconds), $seconds);
        })*};
    }

    on_redis(async |server| {
        lives!(server: 100 => 100, "200" => 200, "5m" => 300, " 6Min 40s " => 400, "500000ms" => 500);
        lives!(server: 10 * 60 => 600, LIFE => 700, LIFE.as_secs() + 100 => 800, "15M" => 900);
    })
    .await;
}

#[tokio::test]
async fn ttl_from_an_argument() {
    #[cacheable(key = "a", ttl = life, jitter = "0%")]
    async fn read(life: Duration) {
        ran(());
    }

    on_redis(async |server| {
        read(Duration::ZERO).await;
        read(Duration::from_secs(500)).await;
        assert_eq!(runs(), 2, "a ttl of zero stores nothing");
        assert_life(server, "a", 500);
    })
    .await;
}

#[tokio::test]
async fn ttl_from_the_value() {
    #[cacheable(key = "a:<id>", ttl = |user| user.id * factor, jitter = 0, skip(factor))]
    async fn read(id: u64, factor: u64) -> Result<Option<User>, ()> {
        Ok((id < 100).then_some(User { id }))
    }

    on_redis(async |server| {
        for id in [0, 5, 404] {
            read(id, 100).await.unwrap();
        }
        assert_eq!(server.get("a:0"), None);
        assert_life(server, "a:5", 500);
        assert_life(server, "a:404", 60);
    })
    .await;
}

#[tokio::test]
async fn jitter_only_shortens_and_spreads_out() {
    #[cacheable(key = "share:<id>", ttl = 10_000, jitter = "50%")]
    async fn by_share(id: u64) {}

    #[cacheable(key = "time:<id>", ttl = 10_000, jitter = "5000s")]
    async fn by_time(id: u64) {}

    on_redis(async |server| {
        for id in 0..40 {
            by_share(id).await;
            by_time(id).await;
        }
        for prefix in ["share", "time"] {
            let lives = (0..40).map(|id| server.query(&["TTL", &format!("{prefix}:{id}")]));
            let lives: Vec<u64> = lives.collect();
            assert!(
                lives.iter().all(|life| (4900..=10_000).contains(life)),
                "{lives:?}"
            );
            assert!(lives.iter().any(|&life| life < 8500), "{lives:?}");
        }
    })
    .await;
}

#[derive(Debug, PartialEq)]
enum Failure {
    NotFound,
    Status(u64),
}

#[tokio::test]
async fn not_found_as_a_variant_is_an_absence() {
    #[cacheable(key = "a:<id>", ttl = 900, null_ttl = 200, jitter = 0, not_found = Failure::NotFound)]
    async fn strict(id: u64) -> Result<User, Failure> {
        ran(Err(if id == 0 {
            Failure::NotFound
        } else {
            Failure::Status(id)
        }))
    }

    #[cacheable(key = key!("a:<id>"), ttl = 900)]
    async fn optional(id: u64) -> Option<User> {
        ran(Some(User { id }))
    }

    on_redis(async |server| {
        assert_eq!(strict(0).await, Err(Failure::NotFound));
        assert_eq!(strict(0).await, Err(Failure::NotFound));
        assert_eq!(optional(0).await, None);
        assert_eq!(runs(), 1);
        assert_life(server, "a:0", 200);

        assert_eq!(strict(500).await, Err(Failure::Status(500)));
        assert_eq!(strict(500).await, Err(Failure::Status(500)));
        assert_eq!(runs(), 2);
    })
    .await;
}

#[tokio::test]
async fn not_found_as_closures_is_an_absence() {
    #[cacheable(
        key = "a:<status>",
        ttl = 60,
        not_found(is = |error| *error == Failure::Status(404), make = || Failure::Status(status)),
    )]
    async fn read(status: u64) -> Result<User, Failure> {
        ran(Err(Failure::Status(status)))
    }

    isolated(async {
        for (status, expected_runs) in [(404, 1), (500, 2)] {
            assert_eq!(read(status).await, Err(Failure::Status(status)));
            assert_eq!(read(status).await, Err(Failure::Status(status)));
            assert_eq!(runs(), expected_runs);
        }
    })
    .await;
}

#[tokio::test]
async fn cache_chooses_a_cache_by_value_or_reference() {
    struct Service {
        cache: Cache,
    }

    impl Service {
        #[cacheable(key = "a", ttl = 60, cache = self.cache)]
        async fn by_field(&mut self) -> u64 {
            ran(1)
        }
    }

    #[cacheable(key = key!("a"), ttl = 60, cache = cache)]
    async fn by_reference(cache: &Cache) -> u64 {
        ran(2)
    }

    #[cacheable(key = key!("a"), ttl = 60, cache = Cache::current())]
    async fn by_value() -> u64 {
        ran(3)
    }

    isolated(async {
        let mut service = Service {
            cache: Cache::memory(),
        };
        assert_eq!(service.by_field().await, 1);
        assert_eq!(by_reference(&service.cache).await, 1);
        assert_eq!(by_value().await, 3);
    })
    .await;
}

#[tokio::test]
async fn another_version_is_a_miss() {
    #[cacheable(key = "a", ttl = 60, version = version, codec = "msgpack", skip(version))]
    async fn read(version: u32) -> u32 {
        ran(version)
    }

    isolated(async {
        assert_eq!([read(1).await, read(2).await, read(2).await], [1, 2, 2]);
        assert_eq!(runs(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_batch_takes_its_ids_in_any_shape() {
    #[cacheable(key = "a:<id>", ttl = 60, batch(id in ids, by = |id| *id))]
    async fn owned(mut ids: Vec<u64>) -> Vec<u64> {
        ids.sort_unstable();
        ids.into_iter().map(ran).collect()
    }

    #[cacheable(key = "a:<id>", ttl = 60, batch(id in ids), condition = ids.len() < 4)]
    #[expect(clippy::ptr_arg)]
    async fn borrowed(ids: &Vec<u64>) -> std::collections::BTreeMap<u64, u64> {
        ids.iter().map(|&id| (id, ran(id))).collect()
    }

    #[cacheable(key = key!("a:<name>"), ttl = 60, batch(name in names), tags = ["t:<name>"])]
    async fn named(names: &[String]) -> Vec<(String, usize)> {
        names
            .iter()
            .map(|name| (name.clone(), ran(name.len())))
            .collect()
    }

    isolated(async {
        assert_eq!(owned(vec![2, 1]).await, [2, 1]);
        assert_eq!(borrowed(&vec![1, 2, 3]).await.len(), 3);
        assert_eq!(runs(), 3);
        assert_eq!(borrowed(&vec![1, 2, 3, 4]).await.len(), 4);
        assert_eq!(runs(), 4);
        assert_eq!(named(&["x".into()]).await, named(&["x".into()]).await);
        assert_eq!(runs(), 1);
    })
    .await;
}
