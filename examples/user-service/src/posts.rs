//! A list that joins two tables.

use cacheable_runtime::{cache_evict, cacheable, key};
use serde::{Deserialize, Serialize};
use sqlx::{AnyPool, FromRow, Result, query, query_as};

#[derive(PartialEq, Serialize, Deserialize, FromRow)]
pub struct Post {
    pub id: i64,
    pub title: String,
    pub author: i64,
    pub author_name: String,
}

/// Each row gives the list its author's tag, which every write of that user evicts.
#[cacheable(key = "posts:all", ttl = "5m", tags = [result.iter().map(|post| key!("user:<post.author>"))])]
pub async fn list(pool: &AnyPool) -> Result<Vec<Post>> {
    query_as(
        "SELECT posts.id, title, author, name AS author_name
         FROM posts JOIN users ON users.id = author ORDER BY posts.id",
    )
    .fetch_all(pool)
    .await
}

/// Tells whether there is such an author.
#[cache_evict(key = "posts:all")]
pub async fn create(pool: &AnyPool, author: i64, title: &str) -> Result<bool> {
    let inserted = query("INSERT INTO posts (author, title) SELECT id, ? FROM users WHERE id = ?")
        .bind(title)
        .bind(author)
        .execute(pool)
        .await?;
    Ok(inserted.rows_affected() > 0)
}
