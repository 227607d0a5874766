//! One function for each way to read and to write. All of them share the same entries.

use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::{Key, cache_evict, cache_put, cacheable, in_transaction, key};

use crate::luck::{Failed, Luck};
use crate::table::{HOT_ID, Row, Table, group};

/// Where a call's query goes, and what happens to it on the way.
#[derive(Clone)]
pub struct Db {
    pub table: Arc<Table>,
    pub luck: Luck,
}

impl Db {
    async fn select(&self, id: usize) -> Result<Row, Failed> {
        self.luck.query(|| self.table.select(id)).await
    }

    async fn update(&self, id: usize) -> Result<Row, Failed> {
        self.luck.query(|| self.table.update(id)).await
    }

    async fn select_many(&self, ids: &[usize]) -> Result<Vec<Row>, Failed> {
        self.luck
            .query(|| ids.iter().map(|id| self.table.select(*id)).collect())
            .await
    }

    async fn update_many(&self, ids: &[usize]) -> Result<Vec<Row>, Failed> {
        self.luck
            .query(|| ids.iter().map(|id| self.table.update(*id)).collect())
            .await
    }
}

fn tag(id: usize) -> Key {
    let group = group(id);
    key!("group:<group>")
}

/// Some versions expire at once, so that stale values are served and refreshed.
fn life(version: u64) -> Duration {
    match version % 4 {
        0 => Duration::from_millis(20),
        _ => Duration::from_secs(3600),
    }
}

#[cacheable(key = "row:<id>", ttl = "1h", tags = [tag(id)])]
pub async fn read(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], lock = false)]
pub async fn read_unlocked(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], wait = "2ms")]
pub async fn read_impatiently(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], local = true)]
pub async fn read_local(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], spawn = true)]
pub async fn read_spawned(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = |row| life(row.version), tags = [tag(id)], stale = "1h")]
pub async fn read_stale(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = key!("row:<id>"), ttl = |row| life(row.version), tags = [tag(id)], stale = "1h", spawn = true)]
pub async fn read_stale_spawned(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

#[cacheable(key = "row:<id>", ttl = "1h", tags = [tag(*id)], batch(id in ids, by = |row| row.id))]
pub async fn read_batch(db: Db, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
    db.select_many(&ids).await
}

#[cacheable(key = "row:<id>", ttl = |row| life(row.version), tags = [tag(*id)], stale = "1h",
    batch(id in ids, by = |row| row.id))]
pub async fn read_stale_batch(db: Db, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
    db.select_many(&ids).await
}

#[cacheable(key = "row:<id>", ttl = "1h", tags = [tag(*id)], local = true, batch(id in ids, by = |row| row.id))]
pub async fn read_local_batch(db: Db, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
    db.select_many(&ids).await
}

#[cacheable(key = key!("row:<id>"), ttl = |row| life(row.version), tags = [tag(id)], stale = "1h", local = "only")]
pub async fn read_local_only(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}

/// The row comes with so much padding that it is never stored, and only shared within a process.
#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], version = 1, skip(db.table))]
pub async fn read_large(db: Db, id: usize) -> Result<(Row, String), Failed> {
    Ok((db.select(id).await?, " ".repeat(db.table.max_value_size())))
}

#[cache_evict(key = "row:<id>")]
pub async fn write(db: Db, id: usize) -> Result<Row, Failed> {
    db.update(id).await
}

#[cache_evict(tag = tag(id))]
pub async fn write_by_tag(db: Db, id: usize) -> Result<Row, Failed> {
    db.update(id).await
}

#[cache_put(key = "row:<id>", ttl = "1h", tags = [tag(id)])]
pub async fn write_through(db: Db, id: usize) -> Result<Row, Failed> {
    db.update(id).await
}

#[cache_evict(key = "row:<id>", batch(id in ids))]
pub async fn write_batch(db: Db, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
    db.update_many(&ids).await
}

#[cache_put(key = "row:<id>", ttl = "1h", tags = [tag(*id)], batch(id in ids, by = |row| row.id))]
pub async fn write_batch_through(db: Db, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
    db.update_many(&ids).await
}

#[cache_evict(key = "row:<id>")]
async fn stage_write(id: usize) {}

/// The evicting function returns before the row changes, as it does before a `COMMIT`.
pub async fn write_in_transaction(db: Db, id: usize) -> Result<Row, Failed> {
    in_transaction(async {
        stage_write(id).await;
        db.update(id).await
    })
    .await
}

/// Three tracked entries around two rows. No write names any of them.
#[cacheable(key = key!("page:<id>"), ttl = "1h", track = true)]
pub async fn read_page(db: Db, id: usize) -> Result<Vec<Row>, Failed> {
    read_section(db, id).await
}

#[cacheable(
    key = key!("page:<id>"),
    ttl = "1h",
    track = true,
    local = true,
    spawn = true
)]
pub async fn read_local_page(db: Db, id: usize) -> Result<Vec<Row>, Failed> {
    read_section(db, id).await
}

#[cacheable(key = "section:<id>", ttl = "1h", track = true, stale = "1h")]
async fn read_section(db: Db, id: usize) -> Result<Vec<Row>, Failed> {
    let [own, next] = ids_of_page(id);
    let (own, next) = tokio::try_join!(
        read_card(db.clone(), own),
        read_batch(db.clone(), vec![next])
    )?;
    // The pauses let a write land after the parts were read.
    db.luck.query(|| vec![own, next[0]]).await
}

#[cacheable(key = "card:<id>", ttl = "1h", track = true)]
async fn read_card(db: Db, id: usize) -> Result<Row, Failed> {
    read_stale(db, id).await
}

pub fn ids_of_page(id: usize) -> [usize; 2] {
    [id, (id + 4) % HOT_ID]
}

#[cacheable(key = key!("row:<id>"), ttl = "1h", tags = [tag(id)], refresh = true)]
pub async fn refresh(db: Db, id: usize) -> Result<Row, Failed> {
    db.select(id).await
}
