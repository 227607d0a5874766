//! A web service with cached users and posts. `users.rs` and `posts.rs` have all of the caching.

mod database;
mod http;
mod posts;
mod tuning;
mod users;

use std::env;
use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::{Context, Result};
use cacheable_runtime::Cache;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::users::Users;

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(setting("RUST_LOG", "info"))?)
        .with_ansi(stdout().is_terminal())
        .init();
    let metrics = record_metrics()?;

    let cache = Cache::builder()
        .with_env()?
        // Without Redis, another instance's write can go unseen for this long.
        .outage_ttl(Duration::from_secs(2))
        .build()?;
    cache.install()?;
    tokio::spawn(tuning::follow(
        setting("TUNING_FILE", "tuning.json"),
        cache.clone(),
    ));

    let database = database::open(&setting("DATABASE_URL", "sqlite:users.db?mode=rwc"))
        .await
        .context("cannot open DATABASE_URL")?;
    let address = setting("LISTEN", "127.0.0.1:3000");
    let listener = TcpListener::bind(&address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);

    axum::serve(listener, http::routes(Users::new(database), metrics))
        .with_graceful_shutdown(stop_signal()?)
        .await?;

    // Evictions that Redis has not yet taken would end with this process.
    cache
        .flush()
        .await
        .context("other instances may serve old values until they expire")
}

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.to_owned())
}

fn record_metrics() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0])?
        .install_recorder()?;
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
