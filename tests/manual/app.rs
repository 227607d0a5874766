//! What the manual's examples take from their reader's own program.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

pub type DbError = std::io::Error;

#[derive(PartialEq)]
pub enum ApiError {
    TryLater,
    Status(u16),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct User;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Article;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Post {
    pub id: u64,
    pub author: u64,
}

#[derive(Clone)]
pub struct Regex;

/// It has one article and one post, each with the id 1.
#[derive(Default)]
pub struct Db {
    names: Mutex<HashMap<u64, String>>,
    slug: Mutex<String>,
}

impl Db {
    pub async fn name_of(&self, id: u64) -> Result<Option<String>, DbError> {
        Ok(self.names.lock().unwrap().get(&id).cloned())
    }

    pub async fn rename(&self, id: u64, name: &str) -> Result<(), DbError> {
        self.names.lock().unwrap().insert(id, name.to_owned());
        Ok(())
    }

    pub async fn member(&self, _org: u64, _id: u64) -> Result<User, DbError> {
        Ok(User)
    }

    pub async fn rename_member(&self, _org: u64, _id: u64, _name: &str) -> Result<User, DbError> {
        Ok(User)
    }

    pub async fn count_orders(&self, _id: u64) -> Result<u64, DbError> {
        Ok(3)
    }

    pub async fn article(&self, id: u64) -> Result<Option<Article>, DbError> {
        Ok((id == 1).then_some(Article))
    }

    pub async fn id_of(&self, slug: &str) -> Result<Option<u64>, DbError> {
        let is_ours = self.slug.lock().unwrap().eq_ignore_ascii_case(slug);
        Ok(is_ours.then_some(1))
    }

    pub async fn set_slug(&self, _id: u64, slug: &str) -> Result<(), DbError> {
        *self.slug.lock().unwrap() = slug.to_owned();
        Ok(())
    }

    pub async fn set_title(&self, _id: u64, _title: &str) -> Result<(), DbError> {
        Ok(())
    }

    pub async fn posts_with_authors(&self, _page: u32) -> Result<Vec<Post>, DbError> {
        Ok(vec![Post { id: 1, author: 2 }])
    }

    pub async fn likes(&self, _viewer: u64) -> Result<HashSet<u64>, DbError> {
        Ok([1].into())
    }

    pub async fn like(&self, _viewer: u64, _post: u64) -> Result<(), DbError> {
        Ok(())
    }

    pub async fn begin(&self) -> Result<Tx, DbError> {
        Ok(Tx)
    }
}

pub struct Tx;

impl Tx {
    pub async fn suspend(&mut self, _org: u64) -> Result<(), DbError> {
        Ok(())
    }

    pub async fn commit(self) -> Result<(), DbError> {
        Ok(())
    }
}

pub fn next_midnight() -> std::time::SystemTime {
    std::time::SystemTime::now()
}

pub async fn token_from_your_sdk() -> std::io::Result<(String, std::time::Duration)> {
    Ok(Default::default())
}

/// The `main` that tests the recipe for slugs, which is too long to stand on its page.
#[macro_export]
macro_rules! test_this_recipe {
    () => {
        #[tokio::main]
        async fn main() -> Result<(), DbError> {
            let lease = std::time::Duration::from_millis(100);
            let builder = cacheable_runtime::Cache::builder().verify(1.0).lease(lease);
            let cache = builder.build().unwrap();
            cache.install().unwrap();
            let db = Db::default();
            db.set_slug(1, "old").await?;
            assert!(by_slug(&db, "OLD").await?.is_some() && by_slug(&db, "New").await?.is_none());
            set_slug(&db, 1, "new").await?;
            set_title(&db, "NEW", "Title").await?;
            for _ in 0..2 {
                assert!(by_slug(&db, "OLD").await?.is_none());
                assert!(by_slug(&db, "New").await?.is_some());
            }
            cache.flush().await.unwrap();
            assert_eq!(cache.stats().mismatches, 0);
            Ok(())
        }
    };
}
