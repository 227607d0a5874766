//! The lock that people write by hand: `SETNX`, and on failure sleep and try again.

use std::env;
use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncTypedCommands, ExistenceCheck, SetExpiry, SetOptions};
use uuid::Uuid;

use crate::database::{Database, Product};

const RETRY_AFTER: Duration = Duration::from_millis(100);
const TTL_SECONDS: u64 = 10;

pub struct Recipe {
    redis: MultiplexedConnection,
    prefix: String,
}

impl Recipe {
    pub async fn connect(url: &str) -> Result<Self> {
        let redis = redis::Client::open(url.trim())?
            .get_multiplexed_async_connection()
            .await?;
        let namespace = env::var("CACHEABLE_NAMESPACE")
            .ok()
            .filter(|name| !name.is_empty());
        let prefix = namespace.map(|name| name + ":").unwrap_or_default();
        Ok(Self { redis, prefix })
    }

    pub async fn find_product(&self, database: &Database, id: Uuid) -> Result<Product> {
        let mut redis = self.redis.clone();
        let key = format!("{}stampede:recipe:{id}", self.prefix);
        let lock = format!("{key}:lock");
        loop {
            if let Some(json) = redis.get(&key).await? {
                return Ok(serde_json::from_str(&json)?);
            }
            if redis.set_options(&lock, 1, if_absent()).await?.is_some() {
                let product = database.product(id).await?;
                redis
                    .set_ex(&key, serde_json::to_string(&product)?, TTL_SECONDS)
                    .await?;
                redis.del(&lock).await?;
                return Ok(product);
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

fn if_absent() -> SetOptions {
    SetOptions::default()
        .conditional_set(ExistenceCheck::NX)
        .with_expiration(SetExpiry::EX(TTL_SECONDS))
}
