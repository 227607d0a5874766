//! The connection pool and the schema, for SQLite, MySQL or MariaDB.

use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyPool, AssertSqlSafe, Transaction};

const CONNECTIONS: u32 = 10;

pub async fn open(url: &str) -> sqlx::Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let pool = AnyPoolOptions::new()
        .max_connections(CONNECTIONS)
        .connect(url)
        .await?;
    // MySQL ignores case unless it is told not to.
    let (id, ignore_case) = match pool.acquire().await?.backend_name() {
        "SQLite" => ("id INTEGER PRIMARY KEY AUTOINCREMENT", "COLLATE NOCASE"),
        _ => ("id BIGINT PRIMARY KEY AUTO_INCREMENT", ""),
    };
    let text = "VARCHAR(255) NOT NULL";
    let schema = format!(
        "CREATE TABLE IF NOT EXISTS users ({id}, name {text} {ignore_case} UNIQUE, email {text});
         CREATE TABLE IF NOT EXISTS former_users (id BIGINT NOT NULL, name {text}, email {text});
         CREATE TABLE IF NOT EXISTS posts ({id}, author BIGINT NOT NULL, title {text});"
    );
    sqlx::raw_sql(AssertSqlSafe(schema)).execute(&pool).await?;
    Ok(pool)
}

/// In a task of its own. If a client hangs up during sqlx's `BEGIN`, the connection goes back to the pool inside a
/// transaction, and from then on reads old rows and commits nothing.
pub async fn begin(pool: &AnyPool) -> sqlx::Result<Transaction<'static, Any>> {
    let pool = pool.clone();
    let task = tokio::spawn(async move { pool.begin().await });
    task.await.unwrap_or(Err(sqlx::Error::WorkerCrashed))
}
