//! The queries for users, and the attributes that cache them.

use cacheable_runtime::{
    cache_evict, cache_put, cacheable, in_transaction, key, will_evict, will_evict_tag,
};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AnyPool, FromRow, QueryBuilder, Result, query, query_as};

use crate::database;

#[derive(PartialEq, Serialize, Deserialize, FromRow)]
pub struct User {
    pub id: i64,
    pub name: String,
    pub email: String,
}

/// What a client may set.
#[derive(Deserialize)]
pub struct Profile {
    pub name: String,
    pub email: String,
}

#[derive(Clone)]
pub struct Users {
    pub pool: AnyPool,
}

impl Users {
    pub fn new(pool: AnyPool) -> Self {
        Self { pool }
    }

    /// Every write evicts the tag, and with it any list that carries it. The query is costly, so
    /// however often that happens, no more than two run at once.
    #[cacheable(key = "users:all", ttl = "1m", tags = ["users"], max_loads = 2)]
    pub async fn list(&self) -> Result<Vec<User>> {
        query_as("SELECT id, name, email FROM users ORDER BY id")
            .fetch_all(&self.pool)
            .await
    }

    /// `None` is cached too, so requests for a missing user do not reach the database.
    #[cacheable(key = "user:<id>", ttl = "5m")]
    pub async fn find(&self, id: i64) -> Result<Option<User>> {
        query_as("SELECT id, name, email FROM users WHERE id = ?")
            .bind(id)
            .fetch_optional(&self.pool)
            .await
    }

    /// Shares its entries with `find`. The body sees only the ids that are not cached.
    #[cacheable(key = "user:<id>", ttl = "5m", batch(id in ids, by = |user| user.id))]
    pub async fn find_many(&self, ids: &[i64]) -> Result<Vec<User>> {
        let mut select = QueryBuilder::new("SELECT id, name, email FROM users WHERE id IN (");
        let mut list = select.separated(", ");
        for id in ids {
            list.push_bind(id);
        }
        select
            .push(")")
            .build_query_as()
            .fetch_all(&self.pool)
            .await
    }

    /// The column ignores case, so one user can have many entries. The tag from the result reaches them all, and
    /// `names` reaches those that say that there is nobody.
    #[cacheable(key = "named:<name>", ttl = "5m", tags = ["names", "user:<result.id>"])]
    pub async fn find_by_name(&self, name: &str) -> Result<Option<User>> {
        query_as("SELECT id, name, email FROM users WHERE name = ?")
            .bind(name)
            .fetch_optional(&self.pool)
            .await
    }

    /// No write names this page. It follows the users that it is built from, present or not.
    #[cacheable(key = "contacts:<ids:hash>", ttl = "5m")]
    pub async fn contacts(&self, ids: &[i64]) -> Result<String> {
        let users = self.find_many(ids).await?;
        Ok(users
            .iter()
            .map(|user| format!("{} <{}>\n", user.name, user.email))
            .collect())
    }

    /// Someone may have asked for this id too early. It is named before the commit, in case the client hangs up.
    #[cache_evict(tags = ["users", "names"])]
    pub async fn create(&self, profile: Profile) -> Result<User> {
        let Profile { name, email } = profile;
        let mut transaction = database::begin(&self.pool).await?;
        let inserted = query("INSERT INTO users (name, email) VALUES (?, ?)")
            .bind(&name)
            .bind(&email)
            .execute(&mut *transaction)
            .await?;
        let id = inserted.last_insert_id().ok_or(sqlx::Error::RowNotFound)?;
        will_evict(key!("user:<id>")).await;
        transaction.commit().await?;
        Ok(User { id, name, email })
    }

    #[cache_put(key = "user:<id>", ttl = "5m")]
    #[cache_evict(tags = ["users", "names", "user:<id>"])]
    pub async fn update(&self, id: i64, profile: Profile) -> Result<Option<User>> {
        let Profile { name, email } = profile;
        let updated = query("UPDATE users SET name = ?, email = ? WHERE id = ?")
            .bind(&name)
            .bind(&email)
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok((updated.rows_affected() > 0).then_some(User { id, name, email }))
    }

    /// Tells whether there is such a user. It learns the id while it runs, and names it before the write.
    #[cache_evict(tag = "users")]
    pub async fn set_email(&self, name: &str, email: &str) -> Result<bool> {
        let Some(User { id, .. }) = self.find_by_name(name).await? else {
            return Ok(false);
        };
        will_evict(key!("user:<id>")).await;
        will_evict_tag(key!("user:<id>")).await;
        let updated = query("UPDATE users SET email = ? WHERE id = ? AND name = ?")
            .bind(email)
            .bind(id)
            .bind(name)
            .execute(&self.pool)
            .await?;
        Ok(updated.rows_affected() > 0)
    }

    /// Moves a user to the archive, and tells whether there was one.
    ///
    /// `in_transaction` holds the evictions back until after the commit. Any sooner, and a reader
    /// could cache the row again while the database still shows it.
    pub async fn delete(&self, id: i64) -> Result<bool> {
        in_transaction(async {
            let mut transaction = database::begin(&self.pool).await?;
            archive(&mut transaction, id).await?;
            let existed = remove(&mut transaction, id).await?;
            transaction.commit().await?;
            Ok(existed)
        })
        .await
    }

    pub async fn ping(&self) -> Result<()> {
        query("SELECT 1").execute(&self.pool).await.map(drop)
    }
}

async fn archive(connection: &mut AnyConnection, id: i64) -> Result<()> {
    query("INSERT INTO former_users SELECT id, name, email FROM users WHERE id = ?")
        .bind(id)
        .execute(connection)
        .await
        .map(drop)
}

#[cache_evict(key = "user:<id>", tags = ["users", "user:<id>"])]
async fn remove(connection: &mut AnyConnection, id: i64) -> Result<bool> {
    let deleted = query("DELETE FROM users WHERE id = ?")
        .bind(id)
        .execute(connection)
        .await?;
    Ok(deleted.rows_affected() > 0)
}
