//! The three ways to look up a product.

use std::sync::Arc;

use anyhow::{Context, Result};
use cacheable_runtime::cacheable;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::database::{Database, Product};
use crate::recipe::Recipe;

#[cacheable(key = "stampede:product:<id>", ttl = 10, lock = true)]
async fn find_product(database: &Database, id: Uuid) -> Result<Product> {
    database.product(id).await
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Strategy {
    Uncached,
    Recipe,
    Attribute,
}

pub struct Shop {
    pub database: Database,
    recipe: Option<Recipe>,
}

impl Shop {
    pub fn open(database: Database, recipe: Option<Recipe>) -> Arc<Self> {
        Arc::new(Self { database, recipe })
    }

    pub async fn product(&self, strategy: Strategy, id: Uuid) -> Result<Product> {
        match strategy {
            Strategy::Uncached => self.database.product(id).await,
            Strategy::Attribute => find_product(&self.database, id).await,
            Strategy::Recipe => {
                let recipe = self
                    .recipe
                    .as_ref()
                    .context("the recipe has no connection")?;
                recipe.find_product(&self.database, id).await
            }
        }
    }
}
