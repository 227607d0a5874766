//! A simulated database: every query is slow, and only so many run at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use uuid::Uuid;

pub const QUERY_TIME: Duration = Duration::from_millis(50);

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub id: Uuid,
    pub name: String,
    pub price_in_cents: u32,
}

pub struct Database {
    connections: Semaphore,
    queries: AtomicUsize,
}

impl Database {
    pub fn new(connections: usize) -> Self {
        Self {
            connections: Semaphore::new(connections),
            queries: AtomicUsize::new(0),
        }
    }

    pub async fn product(&self, id: Uuid) -> Result<Product> {
        let _connection = self.connections.acquire().await?;
        self.queries.fetch_add(1, Relaxed);
        tokio::time::sleep(QUERY_TIME).await;
        Ok(Product {
            id,
            name: "Front-row ticket".to_owned(),
            price_in_cents: 12_500,
        })
    }

    /// How many queries ran since this was last asked.
    pub fn take_query_count(&self) -> usize {
        self.queries.swap(0, Relaxed)
    }
}
