//! The stand-in for a database, which every contender's function body calls.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::database::Database;

/// The size of the pool in the cases that have one, and the limit that contenders are given.
pub const CONNECTIONS: usize = 20;

/// Six fields, about 224 bytes when encoded.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: u64,
    name: String,
    email: String,
    biography: String,
    created_at: i64,
    active: bool,
}

/// How a load behaves. Until one is set, loads succeed at once.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Body {
    pub takes: Duration,
    pub fails: bool,
}

static BODY: OnceLock<Body> = OnceLock::new();
static DATABASE: OnceLock<Database> = OnceLock::new();
static LOADS: AtomicU64 = AtomicU64::new(0);

impl Body {
    /// Applies to every later load in this process.
    pub fn set(self) {
        assert!(BODY.set(self).is_ok(), "a process has one body");
    }
}

/// Sends every later load in this process to `database`.
pub fn use_database(database: Database) -> &'static Database {
    DATABASE.get_or_init(|| database)
}

/// How many loads this process has started.
pub fn loads() -> u64 {
    LOADS.load(Relaxed)
}

pub async fn load(id: u64) -> Result<User> {
    LOADS.fetch_add(1, Relaxed);
    if let Some(body) = BODY.get() {
        tokio::time::sleep(body.takes).await;
        ensure!(!body.fails, "the database is down");
    }
    if let Some(database) = DATABASE.get() {
        database.query().await;
    }
    Ok(User {
        id,
        name: format!("Customer number {id:06}"),
        email: format!("customer.{id:06}@mail.example.com"),
        biography: "Orders on weekdays, pays by invoice, and likes parcels left at reception."
            .into(),
        created_at: 1_700_000_000,
        active: true,
    })
}
