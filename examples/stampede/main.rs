//! Sends a crowd at one cold key in front of a slow database, without and with `#[cacheable]`.
//!
//! ```text
//! cargo run --release --example stampede
//! CACHEABLE_URL=redis://127.0.0.1/ cargo run --release --example stampede
//! ```
//!
//! The first needs no server. The second spreads the crowd over four processes and adds the usual
//! hand-written lock. It touches only keys of its own, which expire within seconds.

mod crowd;
mod database;
mod recipe;
mod report;
mod shop;
mod workers;

use std::env;
use std::time::SystemTime;

use anyhow::{Context, Result};
use cacheable_runtime::Cache;
use uuid::Uuid;

use crate::crowd::Crowd;
use crate::database::{Database, QUERY_TIME};
use crate::recipe::Recipe;
use crate::shop::{Shop, Strategy};
use crate::workers::Workers;

const CALLERS: usize = 1000;
const CONNECTIONS: usize = 100;
const PROCESSES: usize = 4;

#[tokio::main]
async fn main() -> Result<()> {
    match env::var("CACHEABLE_URL") {
        Err(_) => in_one_process().await,
        Ok(url) if workers::is_worker() => as_worker(&url).await,
        Ok(url) => in_several_processes(&url).await,
    }
}

async fn in_one_process() -> Result<()> {
    Cache::memory().install()?;
    introduce("in one process, on the embedded store");
    let shop = Shop::open(Database::new(CONNECTIONS), None);
    for strategy in [Strategy::Uncached, Strategy::Attribute] {
        let crowd = Crowd::gather(&shop, strategy, Uuid::new_v4(), CALLERS).await;
        report::print(strategy, crowd.release(SystemTime::now()).await?);
    }
    println!(
        "\nSet CACHEABLE_URL=redis://127.0.0.1/ to spread the crowd over {PROCESSES} processes."
    );
    Ok(())
}

async fn in_several_processes(url: &str) -> Result<()> {
    Cache::from_env()?
        .ping()
        .await
        .context("CACHEABLE_URL does not answer")?;
    introduce(&format!(
        "in {PROCESSES} processes that share CACHEABLE_URL"
    ));
    let mut workers = Workers::start(PROCESSES)?;
    for strategy in [Strategy::Uncached, Strategy::Recipe, Strategy::Attribute] {
        if strategy == Strategy::Recipe && Recipe::connect(url).await.is_err() {
            println!("\nThe hand-written lock is left out: it needs one Redis server without TLS.");
            continue;
        }
        // A running service has its connections open, so a round on another key comes first.
        workers.stampede(strategy, 2).await?;
        report::print(
            strategy,
            workers.stampede(strategy, CALLERS / PROCESSES).await?,
        );
    }
    workers.stop().await
}

async fn as_worker(url: &str) -> Result<()> {
    Cache::from_env()?.install()?;
    let database = Database::new(CONNECTIONS / PROCESSES);
    workers::serve(Shop::open(database, Recipe::connect(url).await.ok())).await
}

fn introduce(place: &str) {
    println!("{CALLERS} callers ask for one cold key at once, {place}.");
    println!(
        "The simulated database has {CONNECTIONS} connections and takes {QUERY_TIME:?} per query."
    );
}
