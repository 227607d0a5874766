//! The built service, over HTTP, with a real MariaDB and a real Redis.

mod instance;
mod mariadb;
mod monitoring;
mod on_call;
mod random;

use futures_util::future::join_all;
use reqwest::StatusCode;
use test_support::{Server, eventually};

use crate::instance::Instance;
use crate::mariadb::MariaDb;

struct Deployment {
    first: Instance,
    second: Instance,
    database: MariaDb,
    redis: Server,
}

impl Deployment {
    /// Ada has the id 1 and Grace 2. Neither is cached.
    async fn start() -> Self {
        let (mut database, redis) = (MariaDb::start().await, Server::start());
        let (database_url, redis_url) = (database.url(), redis.url());
        let settings = [
            ("DATABASE_URL", &*database_url),
            ("CACHEABLE_URL", &*redis_url),
        ];
        let first = Instance::start(&settings).await;
        let second = Instance::start(&settings).await;
        database.run("INSERT INTO users VALUES (1, 'Ada', 'a@example.com'), (2, 'Grace', 'g@example.com')").await;
        database.take_selects().await;
        Self {
            first,
            second,
            database,
            redis,
        }
    }

    /// Asks for one user 200 times at once. The table stays locked until all but one of the
    /// requests wait, so none of them can be a plain hit.
    async fn rush(&mut self, id: u64) -> Vec<Option<String>> {
        const WAITS: &str = r#"cacheable_waits_total{template="user:<id>"}"#;
        let Self {
            first,
            second,
            database,
            ..
        } = self;
        let waits = async || first.metric(WAITS).await + second.metric(WAITS).await;
        let waits_before = waits().await;

        database.run("LOCK TABLES users WRITE").await;
        let requests = join_all((0..100).flat_map(|_| [first.name(id), second.name(id)]));
        let unlock = async {
            eventually("199 requests wait", async || {
                waits().await - waits_before >= 199
            })
            .await;
            database.run("UNLOCK TABLES").await;
        };
        tokio::join!(requests, unlock).0
    }
}

#[tokio::test]
async fn a_rush_on_two_instances_makes_one_query() {
    let mut deployment = Deployment::start().await;

    assert_eq!(deployment.rush(1).await, vec![Some("Ada".to_owned()); 200]);
    assert_eq!(deployment.database.take_selects().await, 1);

    assert_eq!(deployment.rush(404).await, vec![None; 200]);
    assert_eq!(deployment.first.name(404).await, None);
    assert_eq!(deployment.second.name(404).await, None);
    assert_eq!(deployment.database.take_selects().await, 1);
}

#[tokio::test]
async fn writes_through_one_instance_are_read_through_the_other() {
    let Deployment {
        first,
        second,
        database,
        ..
    } = &mut Deployment::start().await;
    assert_eq!(second.names("/users?ids=2,3,1").await, ["Grace", "Ada"]);
    assert_eq!(second.names("/users").await, ["Ada", "Grace"]);
    assert_eq!(first.names("/users").await, ["Ada", "Grace"]);
    assert_eq!(first.name(1).await.unwrap(), "Ada");
    assert_eq!(first.name(3).await, None);
    assert_eq!(database.take_selects().await, 2, "the batch and the list");

    assert_eq!(first.rename(1, "Ada 洛夫莱斯").await, StatusCode::OK);
    assert_eq!(second.name(1).await.unwrap(), "Ada 洛夫莱斯");
    assert_eq!(database.take_selects().await, 0, "the put has stored it");
    assert_eq!(second.names("/users").await, ["Ada 洛夫莱斯", "Grace"]);

    assert_eq!(first.create("Edsger").await, 3);
    assert_eq!(second.name(3).await.unwrap(), "Edsger");
    assert_eq!(second.names("/users").await.len(), 3);

    assert_eq!(first.delete(1).await, StatusCode::NO_CONTENT);
    assert_eq!(second.name(1).await, None);
    assert_eq!(second.names("/users").await, ["Grace", "Edsger"]);
}

#[tokio::test]
async fn a_page_follows_the_users_on_it() {
    const LOADS: &str = r#"cacheable_loads_total{template="contacts:<ids:hash>"}"#;
    let Deployment { first, second, .. } = &Deployment::start().await;
    let page = async || second.get("/contacts/1,3").await.1;
    assert_eq!(page().await, "Ada <a@example.com>\n");
    first.rename(2, "Amazing Grace").await;
    assert_eq!(
        (page().await, second.metric(LOADS).await),
        ("Ada <a@example.com>\n".into(), 1)
    );
    first.create("Edsger").await;
    first.delete(1).await;
    assert_eq!(page().await, "Edsger <someone@example.com>\n");
}

#[tokio::test]
async fn a_changed_file_switches_a_template_off_and_on() {
    let Deployment {
        first, database, ..
    } = &mut Deployment::start().await;
    let file = first.directory.path().join("tuning.json");
    first.name(1).await;
    for (settings, selects) in [(r#"{"user:<id>": {"enabled": false}}"#, 1), ("{}", 0)] {
        std::fs::write(&file, settings).unwrap();
        eventually("the file is followed", async || {
            database.take_selects().await;
            first.name(1).await;
            database.take_selects().await == selects
        })
        .await;
    }
}

#[tokio::test]
async fn the_service_answers_while_redis_is_down() {
    let Deployment {
        first,
        second,
        mut database,
        redis,
    } = Deployment::start().await;
    assert_eq!(second.name(1).await.unwrap(), "Ada");

    redis.kill();
    assert_eq!(first.rename(1, "Augusta").await, StatusCode::OK);
    assert_eq!(second.name(1).await.unwrap(), "Augusta");
    assert_eq!(second.names("/users").await, ["Augusta", "Grace"]);
    assert_eq!(second.names("/users?ids=2").await, ["Grace"]);
    let (status, text) = second.get("/ready").await;
    assert_eq!(status, StatusCode::OK);
    assert!(text.as_str().unwrap().contains("without a cache"), "{text}");
    assert!(
        !first.terminate().await.success(),
        "its evictions were not delivered"
    );

    redis.restart();
    eventually("the cache is in use again", async || {
        assert_eq!(second.name(1).await.unwrap(), "Augusta");
        database.take_selects().await == 0
    })
    .await;
    assert!(second.terminate().await.success());
}

#[tokio::test]
async fn it_runs_on_sqlite_and_the_embedded_store() {
    let service = Instance::start(&[("CACHEABLE_URL", "memory://")]).await;
    assert_eq!(service.name(1).await, None);
    assert_eq!(
        [service.create("Ada").await, service.create("Grace").await],
        [1, 2]
    );
    assert_eq!(
        [
            service.name(1).await.unwrap(),
            service.name(1).await.unwrap()
        ],
        ["Ada"; 2]
    );
    assert_eq!(service.get("/names/aDA").await.1["name"], "Ada");
    let hits = r#"cacheable_hits_total{template="user:<id>",source="shared"}"#;
    assert_eq!(service.metric(hits).await, 1);

    assert_eq!(service.rename(2, "Amazing Grace").await, StatusCode::OK);
    assert_eq!(service.delete(1).await, StatusCode::NO_CONTENT);
    assert_eq!(service.names("/users").await, ["Amazing Grace"]);
    assert_eq!(service.names("/users?ids=1,2").await, ["Amazing Grace"]);

    assert_eq!(service.delete(1).await, StatusCode::NOT_FOUND);
    assert_eq!(service.rename(1, "Ada").await, StatusCode::NOT_FOUND);
    assert_eq!(service.rename(2, "").await, StatusCode::BAD_REQUEST);
    assert_eq!(
        service.get("/users?ids=1,x").await.0,
        StatusCode::BAD_REQUEST
    );
    assert!(service.terminate().await.success());
}
