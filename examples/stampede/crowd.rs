//! Callers that wait for a signal and then all ask for the same product.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::shop::{Shop, Strategy};

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub loads: usize,
    pub latencies: Vec<Duration>,
}

pub struct Crowd {
    shop: Arc<Shop>,
    start: Arc<Barrier>,
    /// Each returns the time at which it got its answer.
    callers: JoinSet<Result<SystemTime>>,
}

impl Crowd {
    /// Returns once every caller is running.
    pub async fn gather(shop: &Arc<Shop>, strategy: Strategy, id: Uuid, size: usize) -> Self {
        let start = Arc::new(Barrier::new(size + 1));
        let mut callers = JoinSet::new();
        for _ in 0..size {
            let (shop, start) = (shop.clone(), start.clone());
            callers.spawn(async move {
                start.wait().await; // present
                start.wait().await; // released
                let product = shop.product(strategy, id).await?;
                ensure!(product.id == id, "a caller got the wrong product");
                Ok(SystemTime::now())
            });
        }
        start.wait().await;
        Self {
            shop: shop.clone(),
            start,
            callers,
        }
    }

    /// Latencies count from `signalled`, so they include each caller's wait for a processor.
    pub async fn release(self, signalled: SystemTime) -> Result<Outcome> {
        self.start.wait().await;
        let mut latencies = Vec::new();
        for answered in self.callers.join_all().await {
            latencies.push(answered?.duration_since(signalled)?);
        }
        Ok(Outcome {
            loads: self.shop.database.take_query_count(),
            latencies,
        })
    }
}
