//! Two readers, or two namespaces, whose keys meet.

use cacheable_runtime::{Cache, Policy, cache_put, cacheable, key};
use test_harness::{HOUR, Site, on_each_store, patient};
use test_support::{Logs, Server};

use super::assert_told_once;

on_each_store!(
    two_quoted_templates_never_share_a_value_an_empty_list_or_an_absence,
    every_other_way_in_shares_a_quoted_reader_s_entries,
);

#[cacheable(key = "files:all", ttl = "1h", skip(files))]
async fn every_file(files: Option<Vec<u8>>) -> Option<Vec<u8>> {
    files
}

#[cacheable(key = "files:<name>", ttl = "1h")]
async fn files_of(name: &str) -> Option<Vec<u8>> {
    Some(name.into())
}

async fn two_quoted_templates_never_share_a_value_an_empty_list_or_an_absence(site: Site) {
    let (near, far) = (site.near().cache, site.far().cache);
    for files in [Some(vec![7]), Some(vec![]), None] {
        assert_eq!(near.scope(every_file(files.clone())).await, files);
        assert_eq!(far.scope(files_of("all")).await.unwrap(), b"all");
    }
    assert_eq!(near.stats().hits + far.stats().hits, 0);
}

async fn every_other_way_in_shares_a_quoted_reader_s_entries(site: Site) {
    #[cacheable(key = key!("files:<name>"), ttl = "1h")]
    async fn by_key(name: &str) -> Vec<u8> {
        vec![1]
    }
    #[cacheable(key = "files:<name>", ttl = "1h", batch(name in names))]
    async fn batch(names: &[char]) -> Vec<(char, Vec<u8>)> {
        names.iter().map(|name| (*name, vec![2])).collect()
    }
    #[cache_put(key = "files:<name>", ttl = "1h")]
    async fn put(name: &str) -> Vec<u8> {
        vec![3]
    }
    let (near, far) = (site.near().cache, site.far().cache);

    near.scope(files_of("a")).await;
    assert_eq!(far.scope(by_key("a")).await, b"a");
    assert_eq!(far.scope(batch(&['a'])).await[0].1, b"a");
    assert_eq!(far.get(key!("files:a")).await.unwrap(), Some(b"a".to_vec()));

    far.scope(by_key("b")).await;
    far.scope(batch(&['c'])).await;
    far.scope(put("d")).await;
    far.put(key!("files:e"), &vec![4_u8], Policy::ttl(HOUR))
        .await;
    for (name, stored) in ["b", "c", "d", "e"].into_iter().zip(1..) {
        assert_eq!(near.scope(files_of(name)).await.unwrap(), [stored]);
    }
}

#[tokio::test]
async fn a_pasted_attribute_on_a_method_of_the_same_name_is_told() {
    struct Private;
    struct Public;
    impl Private {
        #[cacheable(key = "user:<id>", ttl = 60, local = true)]
        async fn text(&self, id: u8) -> String {
            "notes".to_owned()
        }
    }
    impl Public {
        #[cacheable(key = "user:<id>", ttl = 60, local = true)]
        async fn text(&self, id: u8) -> String {
            "bio".to_owned()
        }
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    assert_eq!(cache.scope(Private.text(1)).await, "notes");
    assert_eq!(cache.scope(Public.text(1)).await, "bio");
    assert_told_once(&logs, &["Public::text`", "a key of its own", "`Key`"]);
}

#[tokio::test]
async fn namespaces_whose_keys_overlap_share_nothing() {
    let (server, logs) = (Server::start(), Logs::capture());
    let cache = |namespace| patient(&server.url()).namespace(namespace).build().unwrap();
    let (staging, shop) = (cache("shop:staging"), cache("shop"));

    staging.put(key!("user:1"), &1, Policy::ttl(HOUR)).await;
    assert_eq!(server.keys(), ["shop:staging:user:1"]);
    assert_eq!(shop.get::<i32>(key!("staging:user:1")).await.unwrap(), None);
    assert_told_once(&logs, &["another namespace"]);
    let bare = cache("").get::<i32>(key!("shop:staging:user:1")).await;
    assert_eq!(bare.unwrap(), None);
    assert_eq!(staging.get(key!("user:1")).await.unwrap(), Some(1));
}
