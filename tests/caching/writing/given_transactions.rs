//! A function that is given a database transaction, outside `in_transaction`, stores nothing.

use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable, key};
use tokio::sync::Mutex;
use tokio::time::sleep;

/// The row as it sees it.
struct Transaction {
    row: u64,
}

type Work = Transaction;

trait Executor {
    async fn select(&self) -> u64;
}

impl Executor for Transaction {
    async fn select(&self) -> u64 {
        self.row
    }
}

struct Pool;

impl Executor for Pool {
    async fn select(&self) -> u64 {
        1
    }
}

struct Repo {
    tx: Option<Transaction>,
}

impl Repo {
    #[cacheable(key = key!("row"), ttl = "1h", skip(self))]
    async fn read(&self) -> u64 {
        self.tx.as_ref().map_or(1, |tx| tx.row)
    }
}

#[cacheable(key = key!("row"), ttl = "1h", local = true)]
async fn read(db: &impl Executor) -> u64 {
    db.select().await
}

async fn cached() -> Option<u64> {
    Cache::current().get(key!("row")).await.unwrap()
}

#[tokio::test]
async fn a_reader_neither_hits_nor_stores() {
    #[cacheable(key = key!("row"), ttl = "1h")]
    async fn plainly(tx: &mut Transaction) -> u64 {
        tx.row
    }
    #[cacheable(key = key!("row"), ttl = "1h", skip(work))]
    async fn by_alias(work: Arc<Mutex<Work>>) -> u64 {
        work.lock().await.row
    }
    #[cacheable(key = key!("row"), ttl = "1h", skip(tx))]
    async fn optionally(tx: Option<&Transaction>) -> u64 {
        tx.map_or(1, |tx| tx.row)
    }
    #[cacheable(key = "row:<id>", ttl = "1h", batch(id in ids))]
    async fn in_batch<E: Executor>(db: &E, ids: &[u64]) -> Vec<(u64, u64)> {
        vec![(ids[0], db.select().await)]
    }
    let read_uncommitted = async |row| {
        let tx = || Transaction { row };
        let rows = [
            plainly(&mut tx()).await,
            by_alias(Arc::new(tx().into())).await,
            optionally(Some(&tx())).await,
            read(&tx()).await,
            in_batch(&tx(), &[1]).await[0].1,
            Repo { tx: Some(tx()) }.read().await,
        ];
        assert_eq!(rows, [row; 6]);
    };

    let cache = Cache::memory();
    let test = async {
        read_uncommitted(98).await;
        assert_eq!(cached().await, None);
        assert_eq!(
            [
                read(&Pool).await,
                optionally(None).await,
                Repo { tx: None }.read().await
            ],
            [1; 3]
        );
        assert_eq!(in_batch(&Pool, &[1]).await, [(1, 1)]);
        read_uncommitted(99).await;
    };
    cache.scope(test).await;
    assert_eq!((cache.stats().loads, cache.stats().hits), (2, 2));
}

#[tokio::test]
async fn a_put_evicts() {
    #[cache_put(key = "row", ttl = "1h")]
    async fn write(tx: &mut Work) -> u64 {
        tx.row
    }
    let test = async {
        read(&Pool).await;
        write(&mut Transaction { row: 99 }).await;
        assert_eq!(cached().await, None);
    };
    Cache::memory().scope(test).await;
}

#[tokio::test(start_paused = true)]
async fn a_writers_key_stays_marked_until_the_commit_must_have_come() {
    #[cache_evict(key = "row")]
    async fn write(_tx: &mut Transaction) {}

    let test = async {
        write(&mut Transaction { row: 2 }).await;
        for (pause, is_kept) in [(25, false), (2, true)] {
            sleep(Duration::from_secs(pause)).await;
            Repo { tx: None }.read().await;
            sleep(Duration::from_secs(4)).await;
            assert_eq!(cached().await.is_some(), is_kept);
        }
    };
    Cache::memory().scope(test).await;
}

#[tokio::test]
async fn data_of_that_name_is_none() {
    #[derive(PartialEq)]
    struct Transaction(u64);
    struct CardTransaction {
        id: u64,
    }
    #[cache_put(key = "row", ttl = "1h")]
    async fn save(payment: &Transaction) -> u64 {
        payment.0
    }
    #[cacheable(key = "fee:<payment.id>", ttl = "1h")]
    async fn fee(payment: &CardTransaction) -> u64 {
        payment.id
    }
    let test = async {
        save(&Transaction(7)).await;
        fee(&CardTransaction { id: 1 }).await;
        assert_eq!(
            (cached().await, Cache::current().stats().loads),
            (Some(7), 1)
        );
    };
    Cache::memory().scope(test).await;
}
