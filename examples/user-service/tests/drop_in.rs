//! The README's line, with no `skip`, on the pools, connections, clients and extractors of real crates.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use cacheable_runtime::{Cache, cacheable};
use sqlx::{Connection, Executor, Sqlite, SqliteConnection, SqlitePool, query_scalar};
use tokio::net::TcpListener;

/// Each run gives another number, so equal answers show a hit.
const SELECT: &str = "SELECT random() + ?";

async fn pool() -> SqlitePool {
    SqlitePool::connect("sqlite::memory:").await.unwrap()
}

#[cacheable(key = "user:<id>", ttl = 300, lock = true)]
async fn with_executor<'e, E: Executor<'e, Database = Sqlite>>(
    executor: E,
    id: i64,
) -> sqlx::Result<i64> {
    query_scalar(SELECT).bind(id).fetch_one(executor).await
}

#[tokio::test]
async fn a_pool_and_a_connection_share_the_entries_of_a_generic_executor() {
    let (pool, cache) = (pool().await, Cache::memory());
    let mut connection = SqliteConnection::connect("sqlite::memory:").await.unwrap();
    let first = cache.scope(with_executor(&pool, 0)).await.unwrap();
    let second = cache.scope(with_executor(&mut connection, 0)).await;
    assert_eq!(second.unwrap(), first);
}

/// No argument here has a name that gives it away.
#[tokio::test]
async fn a_pool_a_connection_and_an_opaque_executor() {
    type Source = SqlitePool;
    type Link = SqliteConnection;

    #[cacheable(key = "pool:<id>", ttl = 300, lock = true)]
    async fn with_pool(source: &Source, id: i64) -> sqlx::Result<i64> {
        query_scalar(SELECT).bind(id).fetch_one(source).await
    }
    #[cacheable(key = "connection:<id>", ttl = 300, lock = true)]
    async fn with_connection(link: &mut Link, id: i64) -> sqlx::Result<i64> {
        query_scalar(SELECT).bind(id).fetch_one(&mut *link).await
    }
    #[cacheable(key = "opaque:<id>", ttl = 300, lock = true)]
    async fn with_opaque(
        executor: impl Executor<'_, Database = Sqlite>,
        id: i64,
    ) -> sqlx::Result<i64> {
        query_scalar(SELECT).bind(id).fetch_one(executor).await
    }

    let cache = Cache::memory();
    for _ in 0..2 {
        let pool = pool().await;
        let mut link = Link::connect("sqlite::memory:").await.unwrap();
        cache.scope(with_pool(&pool, 0)).await.unwrap();
        cache.scope(with_connection(&mut link, 0)).await.unwrap();
        cache.scope(with_opaque(&pool, 0)).await.unwrap();
    }
    assert_eq!((cache.stats().loads, cache.stats().hits), (3, 3));
}

struct App {
    source: SqlitePool,
    tenant: &'static str,
    cache: Cache,
}

#[cacheable(key = "user:<id>", ttl = 300, lock = true, cache = app.cache)]
async fn handler(State(app): State<Arc<App>>, Path(id): Path<i64>) -> String {
    let row = query_scalar::<_, i64>(SELECT)
        .bind(id)
        .fetch_one(&app.source);
    format!("{} {}", app.tenant, row.await.unwrap())
}

async fn serve(tenant: &'static str, cache: &Cache) -> String {
    let app = App {
        source: pool().await,
        tenant,
        cache: cache.clone(),
    };
    let router = Router::new()
        .route("/{id}", get(handler))
        .with_state(Arc::new(app));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

struct Api {
    http: reqwest::Client,
    base_url: String,
}

impl Api {
    fn at(base_url: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { http, base_url }
    }

    #[cacheable(key = "user:<id>", ttl = 300, lock = true)]
    async fn user(&self, id: i64) -> reqwest::Result<String> {
        let request = self.http.get(format!("{}/{id}", self.base_url));
        request.send().await?.text().await
    }
}

#[tokio::test]
async fn a_handler_with_state_and_a_client_with_a_base_url() {
    #[cacheable(key = "page:<url:hash>", ttl = 300, lock = true)]
    async fn fetch(client: &reqwest::Client, url: &str) -> reqwest::Result<String> {
        let request = client.get(url);
        request.send().await?.text().await
    }

    let (of_servers, of_clients) = (Cache::memory(), Cache::memory());
    for tenant in ["north", "south"] {
        let api = Api::at(serve(tenant, &of_servers).await);
        let url = format!("{}/0", api.base_url);
        for _ in 0..2 {
            let by_method = of_clients.scope(api.user(0)).await.unwrap();
            let by_function = of_clients.scope(fetch(&api.http, &url)).await.unwrap();
            assert!(by_method.starts_with(tenant), "{by_method}");
            assert_eq!(by_function, by_method);
        }
    }
    assert_eq!((of_servers.stats().hits, of_clients.stats().hits), (2, 4));
}
