//! Entries that record their origin: format 3. Running programs depend on it: never edit what is expected here.

use cacheable_runtime::{Cache, cacheable, key};
use test_harness::patient;
use test_support::Server;
use xxhash_rust::xxh3::xxh3_64;

use crate::damage::sealed;
use crate::golden::bytes;

struct Shop {
    cache: Cache,
    tenant: u8,
}

impl Shop {
    fn open(server: &Server, tenant: u8) -> Self {
        let cache = patient(&server.url()).namespace("shop").build().unwrap();
        Self { cache, tenant }
    }

    /// Under a quoted template the entry would have this function's name, which depends on the compiler.
    #[cacheable(key = key!("open"), ttl = 60, cache = self.cache)]
    async fn is_open(&self) -> bool {
        self.tenant == 7
    }

    #[cacheable(key = "open", ttl = 60, cache = self.cache)]
    async fn is_open_quoted(&self) -> bool {
        self.tenant == 7
    }
}

#[tokio::test]
async fn an_entry_with_a_namespace_and_a_field() {
    let expected =
        "c143424c 03 2d7e7f7bc6d71df6 00 01 00000000 0000000000000000 00000000 00 f3fbbc384d518cd9
                    0000000000000000 0000000000000000 0006b3654aaf1cce
                    00000010 4dfb5ae46bc5886d fff3eb0c707197bf 00000004 1026c774 c3";
    let server = Server::start();
    let shop = Shop::open(&server, 7);
    shop.is_open().await;
    let mut stored = server.get("shop:open").unwrap();
    let (now, _): (u64, u64) = server.query(&["TIME"]);
    let time = u64::from_be_bytes(*stored[56..].first_chunk().unwrap());
    assert!(now.abs_diff(time >> 20) < 60, "{time:x}");
    // The run of a server that does not tell that it began empty, and the time.
    stored[48..64].copy_from_slice(&bytes(expected)[48..64]);
    assert_eq!(sealed(stored.clone()), bytes(expected));
    assert_eq!(stored[32..40], xxh3_64(b"shop").to_be_bytes());
    assert_eq!(stored[68..76], xxh3_64(b"field .tenant").to_be_bytes());
}

#[tokio::test]
async fn an_entry_of_format_1_records_nothing_and_hits() {
    let server = Server::start();
    let entry =
        "c143424c 01 0000000000000000 01 00000000 0000000000000000 00000000 00000004 1026c774 c3";
    server.set("shop:open", sealed(bytes(entry)));
    assert!(Shop::open(&server, 8).is_open_quoted().await);
}

#[tokio::test]
async fn an_entry_that_is_cut_short_or_has_half_a_fact_is_a_miss() {
    let server = Server::start();
    let shop = Shop::open(&server, 7);
    shop.is_open().await;
    let whole = server.get("shop:open").unwrap();
    let half_a_fact = [&whole[..64], &[0, 0, 0, 8], &whole[76..]].concat();
    let cut_short = (15..whole.len()).map(|len| whole[..len].to_vec());
    for damaged in cut_short.chain([half_a_fact]) {
        server.set("shop:open", sealed(damaged));
        assert_eq!(shop.cache.get::<bool>(key!("open")).await.unwrap(), None);
    }
}

#[cfg(all(feature = "compression", feature = "encryption"))]
#[tokio::test]
async fn facts_are_encrypted_and_survive_packing() {
    #[cacheable(key = "text", ttl = 60, cache = shop.cache, track = true, tags = ["texts"])]
    async fn text(shop: &Shop) -> String {
        shop.tenant.to_string().repeat(100)
    }
    let server = Server::start();
    for is_encrypted in [false, true] {
        let mut builder = patient(&server.url()).compress_above(0);
        if is_encrypted {
            builder = builder.encryption_keys([[1; 32]]);
        }
        let cache = builder.build().unwrap();
        for tenant in [1, 1, 2] {
            let cache = cache.clone();
            assert!(
                text(&Shop { cache, tenant })
                    .await
                    .starts_with(&tenant.to_string())
            );
        }
        assert_eq!(cache.stats().hits, 1);
        let question = xxh3_64(b"field .tenant").to_be_bytes();
        let stored = server.get("text").unwrap();
        assert_eq!(
            stored.windows(8).any(|bytes| bytes == question),
            !is_encrypted
        );
    }
}
