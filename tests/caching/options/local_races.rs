//! Each test tries to leave a process with a copy of version 1 after a write of version 2.

use cacheable_runtime::{cache_evict, cacheable, key};
use futures_util::FutureExt;
use test_harness::{Answer, Caller, Site, on_each_store, write, write_by_tag};
use test_support::{Command, eventually};

use super::local::{Way, copy, is_local_hit, read_local};

on_each_store!(subscribed: a_load_that_an_eviction_overtook_fills_nothing);

/// A copy in `near` whose end shows that the process has heard every earlier message.
struct Marker(Caller);

impl Marker {
    async fn place(site: &Site) -> Self {
        let marker = Self(site.near().on_row(99));
        eventually("the marker is copied", async || {
            let is_copied = marker.is_copied().await;
            marker.0.clone().on_another_runtime(read_marker).await;
            is_copied
        })
        .await;
        marker
    }

    /// Polls once, so that a held connection cannot delay the answer.
    async fn is_copied(&self) -> bool {
        is_local_hit(&self.0, async {
            read_marker(self.0.clone()).now_or_never()
        })
        .await
    }

    async fn hear_all_from(&self, far: Caller) {
        far.cache.evict(self.0.key()).await;
        eventually("the messages arrive", async || !self.is_copied().await).await;
    }
}

#[cacheable(key = key!("row:<caller.id>"), ttl = "1h", local = true, cache = caller.cache)]
async fn read_marker(caller: Caller) {}

#[tokio::test]
async fn a_reply_that_arrives_after_a_write_fills_nothing() {
    let (site, net) = Site::proxied();
    for way in Way::ALL {
        let row = way as u64;
        read_local(site.far().on_row(row)).await.unwrap();
        let marker = Marker::place(&site).await;
        let key = site.stored(&format!("row:{row}"));
        let reply = net
            .proxy
            .hold_reply(move |sent: &Command| sent.is_lookup() && sent.mentions(&key));
        let slow = tokio::spawn(read_local(site.near().on_row(row)));
        reply.reached().await;
        way.write(site.far().on_row(row)).await.unwrap();
        marker.hear_all_from(site.far()).await;
        reply.release();
        assert_eq!(slow.await.unwrap(), Ok(1));
        assert_eq!(read_local(site.near().on_row(row)).await, Ok(2), "{way:?}");
    }
}

/// After a tag eviction the commit succeeds, so only the guard on the fill stands in the way.
async fn a_load_that_an_eviction_overtook_fills_nothing(site: Site) {
    let marker = Marker::place(&site).await;
    let slow = site.near().park(read_local).await;
    write_by_tag(site.near()).await.unwrap();
    marker.hear_all_from(site.near()).await;
    assert_eq!(slow.finish().await, Ok(1));
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_commit_whose_reply_arrives_after_an_eviction_fills_nothing() {
    let (site, net) = Site::proxied();
    let marker = Marker::place(&site).await;
    let slow = site.near().park(read_local).await;
    let reply = net.proxy.hold_reply("commit");
    let slow = slow.resume();
    reply.reached().await;
    write(site.far()).await.unwrap();
    marker.hear_all_from(site.far()).await;
    reply.release();
    assert_eq!(slow.await.unwrap(), Ok(1));
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_writer_does_not_wait_for_its_own_message() {
    let (site, net) = Site::proxied();
    for way in Way::ALL {
        copy(site.near()).await;
        net.proxy.silence_subscriptions();
        let written = way.write(site.near()).await;
        assert_eq!(read_local(site.near()).await, written, "{way:?}");
        net.proxy.resume();
    }
}

#[tokio::test]
async fn a_copy_made_while_an_eviction_is_on_its_way_goes_too() {
    let (site, net) = Site::proxied();
    copy(site.near()).await;
    let request = net.proxy.hold_command("evict");
    let writer = tokio::spawn(write(site.near()));
    request.reached().await;
    site.near().on_another_runtime(read_local).await.unwrap();
    net.proxy.silence_subscriptions();
    request.release();
    writer.await.unwrap().unwrap();
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_lookup_from_before_the_subscription_fills_nothing() {
    let (site, net) = Site::proxied();
    read_local(site.far()).await.unwrap();
    // A call waits for the first try at subscribing, so that one fails, with its repeat.
    for _ in 0..2 {
        net.proxy.hold_command("SUBSCRIBE").lose();
    }
    let subscribe = net.proxy.hold_command("SUBSCRIBE");
    let reply = net.proxy.hold_reply(Command::is_lookup);
    let slow = tokio::spawn(read_local(site.near()));
    reply.reached().await;
    write(site.far()).await.unwrap();
    subscribe.release();
    Marker::place(&site).await;
    reply.release();
    assert_eq!(slow.await.unwrap(), Ok(1));
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_lookup_that_spans_a_break_in_the_subscription_fills_nothing() {
    let (site, net) = Site::proxied();
    read_local(site.far()).await.unwrap();
    let marker = Marker::place(&site).await;
    let key = site.stored("row:1");
    let reply = net
        .proxy
        .hold_reply(move |sent: &Command| sent.is_lookup() && sent.mentions(&key));
    let slow = tokio::spawn(read_local(site.near()));
    reply.reached().await;

    net.proxy.silence_subscriptions();
    write(site.far()).await.unwrap();
    net.proxy.cut_subscriptions();
    eventually("the break is noticed", async || !marker.is_copied().await).await;
    net.proxy.resume();
    Marker::place(&site).await;

    reply.release();
    assert_eq!(slow.await.unwrap(), Ok(1));
    assert_eq!(read_local(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_cached_body_does_not_build_on_a_copy() {
    #[cacheable(key = "page", ttl = "1h", cache = caller.cache)]
    async fn read_page(caller: Caller) -> Answer {
        read_local(caller).await
    }
    #[cache_evict(key = ["row:1", "page"], cache = caller.cache)]
    async fn write_both(caller: Caller) -> Answer {
        caller.update().await
    }
    let (site, net) = Site::proxied();
    copy(site.near()).await;
    net.proxy.silence_subscriptions();
    write_both(site.far()).await.unwrap();
    assert_eq!(read_page(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_queued_eviction_hides_the_copy() {
    let (site, net) = Site::proxied();
    copy(site.near()).await;
    net.server
        .run(&["ACL", "SETUSER", "default", "-@scripting"]);
    write(site.near()).await.unwrap();
    assert_eq!(read_local(site.near()).await, Ok(2));
}
