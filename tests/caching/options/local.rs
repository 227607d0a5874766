//! `local`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use cacheable_runtime::{Policy, cacheable, key};
use serde::{Deserialize, Deserializer, Serialize};
use test_harness::{
    Answer, Caller, Failed, HOUR, Site, on_each_store, put_tagged, read_tagged, write, write_by_tag,
};
use test_support::{Server, eventually};

on_each_store!(subscribed:
    a_hit_decodes_nothing,
    an_absence_is_copied_too,
    copies_follow_their_own_process_at_once,
    copies_follow_other_processes,
    copies_follow_a_tag_that_only_the_entry_names,
    a_copy_serves_only_readers_that_accept_its_entry,
    a_copy_expires_with_its_entry,
    a_copy_lasts_no_longer_than_its_limit,
    a_stale_value_is_not_copied,
    copies_stay_within_the_memory_limit,
    two_types_under_one_key_never_mix,
);

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", tags = ["rows"], local = true, cache = caller.cache)]
pub async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

/// Whether `call` was answered by a local copy.
pub async fn is_local_hit(caller: &Caller, call: impl Future) -> bool {
    let hits = caller.cache.stats().local_hits;
    call.await;
    caller.cache.stats().local_hits > hits
}

/// Reads until the process serves a copy, which needs a confirmed subscription.
pub async fn copy(caller: Caller) {
    let is_copied = async || is_local_hit(&caller, read_local(caller.clone())).await;
    eventually("a copy is served", is_copied).await;
}

async fn a_hit_decodes_nothing(site: Site) {
    thread_local!(static DECODES: Cell<usize> = const { Cell::new(0) });
    #[derive(Clone, PartialEq, Serialize)]
    struct Counted;
    impl<'de> Deserialize<'de> for Counted {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            #[derive(Deserialize)]
            struct Counted;
            DECODES.set(DECODES.get() + 1);
            Counted::deserialize(deserializer).map(|_| Self)
        }
    }
    #[cacheable(key = "counted", ttl = "1h", local = true, cache = caller.cache)]
    async fn counted(caller: &Caller) -> Counted {
        Counted
    }
    let near = site.near();
    eventually("a hit decodes nothing", async || {
        DECODES.set(0);
        is_local_hit(&near, counted(&near)).await && DECODES.get() == 0
    })
    .await;
}

async fn an_absence_is_copied_too(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
    async fn find(caller: &Caller) -> Option<u64> {
        None
    }
    let near = site.near();
    eventually("a copy is served", async || {
        is_local_hit(&near, find(&near)).await
    })
    .await;
    assert_eq!(find(&near).await, None);
    assert_eq!(read_local(site.near()).await, Ok(1));
}

/// The ways to write a row.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Evict,
    EvictTag,
    Put,
    PutMethod,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::Evict, Self::EvictTag, Self::Put, Self::PutMethod];

    pub async fn write(self, caller: Caller) -> Answer {
        match self {
            Self::Evict => write(caller).await,
            Self::EvictTag => write_by_tag(caller).await,
            Self::Put => put_tagged(caller).await,
            Self::PutMethod => {
                let version = caller.update().await?;
                let policy = Policy::ttl(HOUR).tag(key!("rows"));
                caller.cache.put(caller.key(), &version, policy).await;
                Ok(version)
            }
        }
    }
}

async fn copies_follow_their_own_process_at_once(site: Site) {
    for way in Way::ALL {
        copy(site.near()).await;
        let written = way.write(site.near()).await;
        assert_eq!(read_local(site.near()).await, written, "{way:?}");
    }
    copy(site.near()).await;
    site.near().park(write).await.cancel().await;
    assert_eq!(read_local(site.near()).await, Ok(6));
}

/// Nobody waits for the key, and the writes must be published all the same.
async fn copies_follow_other_processes(site: Site) {
    for way in Way::ALL {
        copy(site.near()).await;
        let written = way.write(site.far()).await;
        eventually("the copy follows", async || {
            read_local(site.near()).await == written
        })
        .await;
    }
}

async fn copies_follow_a_tag_that_only_the_entry_names(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", local = true, cache = caller.cache)]
    async fn untagged(caller: &Caller) -> Answer {
        caller.select().await
    }
    let near = site.near();
    read_tagged(site.far()).await.unwrap();
    eventually("a copy is served", async || {
        is_local_hit(&near, untagged(&near)).await
    })
    .await;
    write_by_tag(site.near()).await.unwrap();
    assert_eq!(untagged(&near).await, Ok(2));
}

async fn a_copy_serves_only_readers_that_accept_its_entry(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", tags = ["other"], local = true, cache = caller.cache)]
    async fn other_tag(caller: Caller) -> Answer {
        Ok(7)
    }
    #[cacheable(key = "row:2", ttl = "1h", version = 2, local = true, cache = caller.cache)]
    async fn other_version(caller: Caller) -> Answer {
        Ok(7)
    }
    copy(site.near()).await;
    assert_eq!(other_tag(site.near()).await, Ok(7));
    copy(site.near().on_row(2)).await;
    assert_eq!(other_version(site.near()).await, Ok(7));
    copy(site.near().on_row(3)).await;
    assert!(!is_local_hit(&site.near(), read_tagged(site.near().on_row(3))).await);
}

/// The reader's own `ttl` is an hour, but the entry that it copies has far less to live.
async fn a_copy_expires_with_its_entry(site: Site) {
    #[cacheable(key = key!("row:<caller.id>"), ttl = life, stale = "1h", tags = ["rows"], cache = caller.cache)]
    async fn fill(caller: Caller, life: Duration) -> Answer {
        caller.select().await
    }
    copy(site.near().on_row(99)).await;
    let steps = async |row, window| {
        fill(site.far().on_row(row), 2 * window).await.unwrap();
        let expiry = Instant::now() + 2 * window;
        copy(site.near().on_row(row)).await;
        Some((row, expiry))
    };
    let (row, expiry) = site.within_window(steps).await;
    site.table.update(row);
    tokio::time::sleep_until((expiry + Duration::from_millis(2)).into()).await;
    assert_eq!(read_local(site.near().on_row(row)).await, Ok(2));
}

async fn a_copy_lasts_no_longer_than_its_limit(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = "1h", local = "50ms", cache = caller.cache)]
    async fn brief(caller: &Caller) -> Answer {
        caller.select().await
    }
    let near = site.near();
    eventually("a copy is served", async || {
        is_local_hit(&near, brief(&near)).await
    })
    .await;
    tokio::time::sleep(Duration::from_millis(51)).await;
    assert!(!is_local_hit(&near, brief(&near)).await);
    assert_eq!(site.loads(), 1);
}

async fn a_stale_value_is_not_copied(site: Site) {
    #[cacheable(key = key!("row:1"), ttl = |version| super::stale::life(*version), stale = "1h",
        local = true, cache = caller.cache)]
    async fn both(caller: Caller) -> Answer {
        caller.select().await
    }
    copy(site.near().on_row(99)).await;
    both(site.near()).await.unwrap();
    super::stale::outdate(&site).await;
    let refresh = site.far().park(both).await;
    assert_eq!(both(site.near()).await, Ok(1));
    assert_eq!(refresh.finish().await, Ok(2));
    assert_eq!(both(site.near()).await, Ok(2));
}

async fn copies_stay_within_the_memory_limit(site: Site) {
    #[cacheable(key = "page:<id>", ttl = "1h", local = true, cache = caller.cache)]
    async fn page(caller: &Caller, id: u32) -> String {
        "x".repeat(2_000)
    }
    let small = site.process(|cache| cache.memory_limit(100_000));
    eventually("a copy is served", async || {
        is_local_hit(&small, page(&small, 0)).await
    })
    .await;
    for id in 0..150 {
        page(&small, id).await;
    }
    // A call that is polled only once has no time to make a copy, except on the embedded store.
    let mut copies = 0;
    for id in 0..150 {
        let probe = async { futures_util::FutureExt::now_or_never(page(&small, id)) };
        copies += usize::from(is_local_hit(&small, probe).await);
    }
    assert!(copies <= 50, "{copies} copies of 2 kB are held in 100 kB");
}

#[tokio::test(start_paused = true)]
async fn expired_copies_make_room_for_new_ones() {
    #[cacheable(key = "page:<id>", ttl = 60, local = "only", cache = caller.cache)]
    async fn page(caller: &Caller, id: u32) -> String {
        "x".repeat(100)
    }
    let caller = Site::memory().process(|cache| cache.memory_limit(1 << 20));
    let loads_of = async |ids: std::ops::Range<u32>| {
        let before = caller.cache.stats().loads;
        for id in ids {
            page(&caller, id).await;
        }
        caller.cache.stats().loads - before
    };
    loads_of(0..4000).await;
    assert!(loads_of(0..4000).await > 2000, "the memory is full");
    tokio::time::sleep(std::time::Duration::from_secs(61)).await;
    assert_eq!(
        [loads_of(5000..5500).await, loads_of(5000..5500).await],
        [500, 0]
    );
}

async fn two_types_under_one_key_never_mix(site: Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Total(u64);
    #[cacheable(key = key!("row:1"), ttl = "1h", tags = ["rows"], local = true, cache = caller.cache)]
    async fn total(caller: Caller) -> Result<Total, Failed> {
        Ok(Total(7))
    }
    for _ in 0..2 {
        copy(site.near()).await;
        assert_eq!(total(site.near()).await, Ok(Total(7)));
        assert_eq!(read_local(site.near()).await, Ok(1));
    }
}

#[tokio::test]
async fn a_hit_makes_no_command() {
    let (site, net) = Site::proxied();
    // A busy machine can miss a heartbeat, which sends calls to Redis for a moment.
    eventually("100 calls make no command", async || {
        net.proxy.reset_counts();
        for _ in 0..100 {
            assert_eq!(read_local(site.near()).await, Ok(1));
        }
        net.proxy.commands().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_cut_subscription_drops_the_copies() {
    let (site, net) = Site::proxied();
    copy(site.near()).await;
    net.proxy.silence_subscriptions();
    write(site.far()).await.unwrap();
    net.proxy.cut_subscriptions();
    eventually("the copy goes", async || {
        read_local(site.near()).await == Ok(2)
    })
    .await;
    assert!(!is_local_hit(&site.near(), read_local(site.near())).await);

    net.proxy.resume();
    copy(site.near()).await;
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_frozen_subscription_stops_copies_within_two_seconds() {
    let (site, net) = Site::proxied();
    copy(site.near()).await;
    net.proxy.silence_subscriptions();
    write(site.far()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(read_local(site.near()).await, Ok(2));
    assert!(!is_local_hit(&site.near(), read_local(site.near())).await);
}

#[tokio::test]
async fn a_user_without_channels_gets_right_values_and_no_copies() {
    let server = Server::start();
    server.run(&[
        "ACL",
        "SETUSER",
        "app",
        "on",
        ">secret",
        "~*",
        "+@all",
        "resetchannels",
    ]);
    let url = format!("redis://app:secret@{}/", server.address());
    let site = Site::new(&url, &url);
    read_local(site.near()).await.unwrap();
    let is_refused = async || {
        !server
            .query::<Vec<redis::Value>>(&["ACL", "LOG"])
            .is_empty()
    };
    eventually("the subscription is refused", is_refused).await;
    for way in Way::ALL {
        let written = way.write(site.far()).await;
        for _ in 0..3 {
            assert_eq!(read_local(site.near()).await, written);
        }
    }
    let stats = site.near().cache.stats();
    assert_eq!((stats.local_hits, stats.shared_hits), (0, 10));
}
