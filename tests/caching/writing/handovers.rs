//! A key that is written while it loads: the voided load's value reaches those who may have it.

use cacheable_runtime::{cacheable, key};
use test_harness::{
    Answer, Caller, Failed, Network, Parked, Site, put, read, read_tagged, write, write_by_tag,
};
use test_support::{Gate, Server, eventually, soon};

const HANDOVER: &str = "{row:1}:handover:{row:1}:lock";

/// `near` has the waiters, and reaches Redis through the proxy. `far` does all the loading.
async fn start() -> (Site, Network) {
    let (site, net) = Site::proxied();
    let site = site.in_namespace("");
    read(site.near().on_row(99)).await.unwrap();
    site.near().stay_subscribed().await;
    (site, net)
}

/// Keeps `near` from hearing of `event` until `far` has the lock again, and then lets it look.
async fn next_load<F>(
    (site, net): (&Site, &Network),
    event: impl Future,
    load: impl FnOnce(Caller) -> F,
) -> Parked<Answer>
where
    F: Future<Output = Answer> + Send + 'static,
{
    let message = net.proxy.hold_reply("MESSAGE");
    event.await;
    let successor = site.far().park(load).await;
    message.release();
    until_watched(&net.server).await;
    successor
}

async fn until_watched(server: &Server) {
    let is_watched = async || {
        server
            .get("{row:1}:lock")
            .is_some_and(|lock| lock.split(|&byte| byte == b' ').nth(4) == Some(b"1"))
    };
    eventually("a waiter has seen the lock", is_watched).await;
}

#[tokio::test]
async fn a_voided_load_answers_its_waiters_but_no_later_caller() {
    let (site, net) = start().await;
    let voided = site.far().park(read).await;
    let early = site.near().must_not_load().queue_crowd(1, read).await;
    let successor = next_load((&site, &net), write(site.far()), read).await;
    let late = site.near().must_not_load().queue_crowd(5, read).await;

    assert_eq!(voided.finish().await, Ok(1));
    early.all_get(Ok(1)).await;
    assert_eq!(site.far().cached().await, None);
    assert_eq!(successor.finish().await, Ok(2));
    late.all_get(Ok(2)).await;
}

#[tokio::test]
async fn a_part_that_is_handed_over_and_stored_is_tracked() {
    #[cacheable(key = "page", ttl = "1h", track = true, cache = caller.cache, skip(caller))]
    async fn page(caller: Caller) -> Answer {
        read(caller).await
    }

    let (site, net) = start().await;
    let _voided = site.far().park(read).await;
    let waiter = site.near().must_not_load().queue(page).await;
    let successor = next_load((&site, &net), write(site.far()), read).await;
    assert_eq!(successor.finish().await, Ok(2));
    assert_eq!(waiter.await.unwrap(), Ok(2));

    assert!(net.server.get(HANDOVER).is_some());
    assert!(net.server.query::<i64>(&["TTL", "page"]) > 3000);
    write(site.far()).await.unwrap();
    assert_eq!(page(site.near()).await, Ok(3));
}

/// The later caller is there when the voided token is last seen, but only in a reply from before it came.
#[tokio::test]
async fn a_caller_that_never_saw_the_token_does_not_get_its_value() {
    let (site, net) = start().await;
    let voided = site.far().park(read).await;
    let early = site.near().must_not_load().queue_crowd(1, read).await;
    let mut late = None;
    let write_and_read = async {
        write(site.far()).await.unwrap();
        late = Some(site.near().must_not_load().queue_crowd(1, read).await);
    };
    let successor = next_load((&site, &net), write_and_read, read).await;

    voided.finish().await.unwrap();
    early.all_get(Ok(1)).await;
    successor.finish().await.unwrap();
    late.unwrap().all_get(Ok(2)).await;
}

#[tokio::test]
async fn a_handover_has_its_tags_checked() {
    let (site, net) = start().await;
    let voided = site.far().park(read_tagged).await;
    write_by_tag(site.far()).await.unwrap();
    let waiter = site
        .near()
        .must_not_load()
        .queue_crowd(1, read_tagged)
        .await;
    let successor = next_load((&site, &net), write(site.far()), read_tagged).await;

    let handover = net.proxy.hold_reply("acquire");
    assert_eq!(voided.finish().await, Ok(1));
    handover.reached().await;
    handover.release();
    // The handover is read, found wanting, and the lock is asked for once more.
    net.proxy.hold_reply("acquire").reached().await;
    assert_eq!(successor.finish().await, Ok(3));
    waiter.all_get(Ok(3)).await;
}

#[tokio::test]
async fn a_load_that_began_after_a_caller_arrived_answers_it_whatever_its_tags() {
    let (site, net) = start().await;
    let first = site.far().park(read_tagged).await;
    write_by_tag(site.far()).await.unwrap();
    // The second of these comes after the only look that its process has had at the first lock.
    let leader = site
        .near()
        .must_not_load()
        .queue_crowd(1, read_tagged)
        .await;
    let follower = site
        .near()
        .must_not_load()
        .queue_crowd(1, read_tagged)
        .await;
    let second = next_load((&site, &net), first.finish(), read_tagged).await;
    write_by_tag(site.far()).await.unwrap();
    let late = site.near().queue_crowd(1, read_tagged).await;

    assert_eq!(second.finish().await, Ok(2));
    leader.all_get(Ok(2)).await;
    follower.all_get(Ok(2)).await;
    late.all_get(Ok(3)).await;
}

/// This caller joins before the look at the second lock, but its lookup found the first load's entry.
#[tokio::test]
async fn a_caller_that_came_during_a_load_does_not_get_it_with_an_evicted_tag() {
    let (site, net) = start().await;
    let first = site.far().park(read_tagged).await;
    write_by_tag(site.far()).await.unwrap();
    let early = site
        .near()
        .must_not_load()
        .queue_crowd(1, read_tagged)
        .await;
    let message = net.proxy.hold_reply("MESSAGE");
    first.finish().await.unwrap();
    let second = site.far().park(read_tagged).await;
    write_by_tag(site.far()).await.unwrap();
    let late = site.near().queue_crowd(1, read_tagged).await;
    message.release();
    until_watched(&net.server).await;

    assert_eq!(second.finish().await, Ok(2));
    early.all_get(Ok(2)).await;
    late.all_get(Ok(3)).await;
}

/// By the time that this process looks again, the value under every token that it saw is overwritten.
#[tokio::test]
async fn a_process_that_misses_tokens_takes_a_load_that_began_after_its_look() {
    let (site, net) = start().await;
    let first = site.far().park(read).await;
    let early = site.near().must_not_load().queue_crowd(1, read).await;
    let second = next_load((&site, &net), write(site.far()), read).await;
    let third = next_load((&site, &net), write(site.far()), read).await;

    let message = net.proxy.hold_reply("MESSAGE");
    for voided in [first, second] {
        voided.finish().await.unwrap();
    }
    write(site.far()).await.unwrap();
    let unseen = site.far().park(read).await;
    write(site.far()).await.unwrap();
    let last = site.far().park(read).await;
    let late = site.near().must_not_load().queue_crowd(1, read).await;
    third.finish().await.unwrap();
    assert_eq!(unseen.finish().await, Ok(4));
    message.release();

    early.all_get(Ok(4)).await;
    last.finish().await.unwrap();
    late.all_get(Ok(5)).await;
}

#[tokio::test]
async fn voided_loads_that_fail_do_not_keep_a_waiter_for_ever() {
    let (site, net) = start().await;
    let failing = |caller: Caller| read(caller.failing());
    let mut voided = site.far().park(failing).await;
    let waiter = site.near().queue(read).await;
    for _ in 0..2 {
        let successor = next_load((&site, &net), write(site.far()), failing).await;
        let looks = net.proxy.count("acquire");
        assert_eq!(
            std::mem::replace(&mut voided, successor).finish().await,
            Err(Failed)
        );
        // One look reads the failure, and the next finds the successor. The ping follows that one.
        eventually("the waiter looks", async || {
            net.proxy.count("acquire") >= looks + 2
        })
        .await;
        site.near().cache.ping().await.unwrap();
    }
    let message = net.proxy.hold_reply("MESSAGE");
    write(site.far()).await.unwrap();
    let _holder = site.far().park(failing).await;
    message.release();
    assert!(
        soon("the waiter loads beside the holder", waiter)
            .await
            .unwrap()
            .is_ok()
    );
}

#[tokio::test]
async fn each_eviction_costs_one_load_however_many_processes_wait() {
    #[cacheable(key = key!("row:1"), ttl = "1h", skip(gate), cache = caller.cache)]
    async fn read_slowly(caller: Caller, gate: Gate) -> Answer {
        let version = caller.select().await;
        gate.pass().await;
        version
    }
    let (server, gate) = (Server::start(), Gate::new());
    let site = Site::at(&server.url());
    let first = site.far().park(read).await;
    let mut crowds = Vec::new();
    for process in site.processes(10) {
        crowds.push(
            process
                .queue_crowd(20, |caller| {
                    let call = read_slowly(caller, gate.clone());
                    async { call.await.is_ok() }
                })
                .await,
        );
    }
    for evictions in 1..=12 {
        write(site.far()).await.unwrap();
        gate.reached_by(evictions).await;
        until_watched(&server).await;
    }
    gate.open();
    first.finish().await.unwrap();
    for crowd in crowds {
        crowd.all_get(true).await;
    }
    assert_eq!(site.loads(), 13);
}

#[tokio::test]
async fn a_handover_expires_and_is_stored_as_documented() {
    let (site, net) = start().await;
    let voided = site.far().park(read).await;
    let lock = net.server.get("{row:1}:lock").unwrap();
    let waiter = site.near().queue(read).await;
    let _successor = next_load((&site, &net), write(site.far()), read).await;
    let empty = net.server.get(HANDOVER).unwrap();
    let (magic_and_series, rest) = empty.split_at(4 + 45);
    assert!(magic_and_series.starts_with(b"\xC1CBL") && rest == b" 0 - 0 ");

    voided.finish().await.unwrap();
    waiter.await.unwrap().unwrap();
    let handover = net.server.get(HANDOVER).unwrap();
    let words = [magic_and_series, b" 1 ", &lock[4..4 + 45], b" 0 "].concat();
    net.server
        .set("row:2", handover.strip_prefix(&words[..]).unwrap());
    assert_eq!(site.far().on_row(2).cached().await, Some(1));
    assert!((1..=3600).contains(&net.server.query::<i64>(&["TTL", HANDOVER])));
}

#[tokio::test]
async fn foreign_data_under_a_handovers_name_is_left_alone() {
    let (site, net) = start().await;
    net.server.set(HANDOVER, "someone else's");
    let voided = site.far().park(read).await;
    let waiter = site.near().must_not_load().queue_crowd(1, read).await;
    let successor = next_load((&site, &net), write(site.far()), read).await;
    voided.finish().await.unwrap();
    successor.finish().await.unwrap();

    waiter.all_get(Ok(2)).await;
    assert_eq!(net.server.get(HANDOVER).unwrap(), b"someone else's");
    assert_eq!(net.server.query::<i64>(&["TTL", HANDOVER]), -1);
}

#[tokio::test]
async fn an_acl_that_names_only_entries_and_locks_still_caches() {
    let user = "user app on >secret ~row:* ~{row:*}:lock allchannels +@all";
    let server = Server::with_config(user, ["--requirepass", "other"]);
    let site = Site::at(&format!("redis://app:secret@{}/", server.address()));
    assert_eq!(read(site.near()).await, Ok(1));
    assert_eq!(read(site.far().must_not_load()).await, Ok(1));
}

/// A put hands nothing over, and neither does a load of the first release.
#[tokio::test]
async fn a_waiter_loads_beside_holders_that_hand_nothing_over() {
    let (site, net) = start().await;
    let mut holders = vec![site.far().park(put).await];
    let waiter = site.near().queue(read).await;
    holders.push(next_load((&site, &net), write(site.far()), put).await);
    let message = net.proxy.hold_reply("MESSAGE");
    write(site.far()).await.unwrap();
    holders.push(site.far().park(put).await);
    message.release();
    assert_eq!(soon("the waiter loads", waiter).await.unwrap(), Ok(6));
}
