//! What counts as a value, as an absence and as an error.

use cacheable_runtime::{Cache, cacheable, key};
use serde::Serialize;
use serde::de::DeserializeOwned;
use test_harness::{Failed, Site, on_each_store};

on_each_store!(
    every_backend:
    all_four_return_forms_share_an_entry,
    empty_values_are_values,
    an_absence_is_cached,
    an_error_is_never_stored,
);

#[cacheable(key = key!("user:<id>"), ttl = 300, cache = cache)]
async fn plain(cache: &Cache, id: u64, _loaded: &str) -> String {
    _loaded.to_owned()
}

#[cacheable(key = key!("user:<id>"), ttl = 300, cache = cache)]
async fn optional(cache: &Cache, id: u64, _loaded: &str) -> Option<String> {
    Some(_loaded.to_owned())
}

#[cacheable(key = key!("user:<id>"), ttl = 300, cache = cache)]
async fn fallible(cache: &Cache, id: u64, _loaded: &str) -> anyhow::Result<String> {
    Ok(_loaded.to_owned())
}

type Row = Result<Option<String>, Failed>;

#[cacheable(key = key!("user:<id>"), ttl = 300, cache = cache)]
async fn both(cache: &Cache, id: u64, body: impl Future<Output = Row>) -> Row {
    body.await
}

fn row(name: &str) -> Row {
    Ok(Some(name.to_owned()))
}

/// Stores no absence, so whatever hits was stored as a value.
#[cacheable(key = "value:<name>", ttl = 300, null_ttl = 0, cache = cache, skip(loaded))]
async fn value<T: PartialEq + Serialize + DeserializeOwned>(
    cache: &Cache,
    name: &str,
    loaded: Option<T>,
) -> Option<T> {
    loaded
}

async fn all_four_return_forms_share_an_entry(site: Site) {
    let cache = site.near().cache;
    plain(&cache, 0, "plain").await;
    optional(&cache, 1, "optional").await;
    fallible(&cache, 2, "fallible").await.unwrap();
    both(&cache, 3, async { row("both") }).await.unwrap();

    for (id, stored) in (0..).zip(["plain", "optional", "fallible", "both"]) {
        assert_eq!(plain(&cache, id, "again").await, stored);
        assert_eq!(optional(&cache, id, "again").await.unwrap(), stored);
        assert_eq!(fallible(&cache, id, "again").await.unwrap(), stored);
        assert_eq!(
            both(&cache, id, async { panic!("the body ran") }).await,
            row(stored)
        );
    }
}

async fn empty_values_are_values(site: Site) {
    let cache = site.near().cache;
    value(&cache, "text", Some(String::new())).await;
    value(&cache, "list", Some(Vec::<u8>::new())).await;
    value(&cache, "unit", Some(())).await;
    value(&cache, "absence", None::<String>).await;

    assert_eq!(value(&cache, "text", None).await, Some(String::new()));
    assert_eq!(value(&cache, "list", None).await, Some(Vec::<u8>::new()));
    assert_eq!(value(&cache, "unit", None).await, Some(()));
    cache.flush().await.unwrap();
    site.assert_holds_only(&["value:text", "value:list", "value:unit"]);
}

async fn an_absence_is_cached(site: Site) {
    let cache = site.near().cache;
    assert_eq!(both(&cache, 1, async { Ok(None) }).await, Ok(None));

    assert_eq!(
        both(&cache, 1, async { panic!("the body ran") }).await,
        Ok(None)
    );
    assert_eq!(optional(&cache, 1, "Ada").await, None);
    assert_eq!(
        plain(&cache, 1, "Ada").await,
        "Ada",
        "it cannot return an absence"
    );
}

async fn an_error_is_never_stored(site: Site) {
    let cache = site.near().cache;
    assert_eq!(both(&cache, 1, async { Err(Failed) }).await, Err(Failed));
    assert_eq!(both(&cache, 1, async { row("Ada") }).await, row("Ada"));
}

#[tokio::test]
async fn the_embedded_store_stays_within_its_limit() {
    const LIMIT: usize = 1 << 20;
    const SIZE: usize = 4 << 10;
    let cache = Cache::builder().memory_limit(LIMIT).build().unwrap();
    let (ids, name) = (0..1000, "x".repeat(SIZE));
    for id in ids.clone() {
        plain(&cache, id, &name).await;
    }

    let mut kept = 0;
    for id in ids {
        kept += cache
            .get::<String>(key!("user:<id>"))
            .await
            .unwrap()
            .map_or(0, |name| name.len());
    }
    assert!(
        (LIMIT / 4..=LIMIT).contains(&kept),
        "{kept} bytes were kept"
    );
}
