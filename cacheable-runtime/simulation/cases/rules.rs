//! The rules in `docs/architecture.md` that random runs seldom or never show the need for. Each case fails without its rule.

use std::time::Duration;

use futures_util::future::join_all;

use super::{
    Answer, Db, assert_no_fault, cached, millis, on_each_seed, process, read, read_many,
    read_unlocked,
};
use crate::runtime::clock::timeout;
use crate::simulation::executor::sleep;
use crate::simulation::process::Process;
use crate::simulation::redis::Redis;
use crate::{Cache, cacheable, key};

/// Time for a few round trips, and far less than a lease.
const AT_ONCE: Duration = Duration::from_millis(200);

fn processes<const N: usize>(redis: &Redis) -> [Process; N] {
    [(); N].map(|()| process(redis, Cache::builder()))
}

fn slow() -> Db {
    Db::default().taking(Duration::from_secs(10))
}

async fn assert_reads_at_once(process: &Process, id: u64) {
    let answer = timeout(AT_ONCE, process.call(read(Db::default(), id))).await;
    assert_eq!(answer, Some(Ok(1)));
}

async fn write(process: &Process, db: &Db) {
    db.update();
    process
        .call(async { Cache::current().evict(key!("row:1")).await })
        .await;
}

#[test]
fn a_lock_counts_as_taken_from_before_it_is_asked_for() {
    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        redis.delay_reply("acquire", millis(50));
        assert_eq!(timeout(millis(20), near.call(read(slow(), 1))).await, None);
        assert_eq!(redis.count("acquire"), 1);
        assert_reads_at_once(&far, 1).await;
    });
}

#[test]
fn a_try_that_is_sent_twice_does_not_wait_for_its_own_lock() {
    on_each_seed(async |redis| {
        let [near] = processes(&redis);
        redis.delay_reply("acquire", millis(50));
        near.machine.link.reset_after(millis(20));
        assert_reads_at_once(&near, 1).await;
        assert_eq!(redis.count("acquire"), 2);
    });
}

#[test]
fn a_try_that_is_sent_twice_does_not_revive_a_voided_token() {
    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        let db = Db::default();
        redis.delay_reply("acquire", millis(100));
        let _holder = near.call(read(slow(), 1));
        sleep(millis(10)).await;
        let beside = far.call(read_unlocked(db.taking(millis(100)), 1));
        sleep(millis(10)).await;
        write(&far, &db).await;
        near.machine.link.reset();

        assert_eq!(beside.await, Ok(1));
        assert_eq!(redis.count("acquire"), 3);
        assert_eq!(cached(&redis, 1).await, None);
    });
}

#[test]
fn a_batch_holds_no_lock_while_it_waits() {
    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        let _holder = far.call(read(slow(), 2));
        sleep(millis(10)).await;
        let _batch = near.call(read_many(vec![1, 2, 3]));
        sleep(millis(10)).await;
        assert_reads_at_once(&far, 1).await;
        assert_reads_at_once(&near, 3).await;
    });
}

#[test]
fn a_queued_key_holds_no_lock() {
    on_each_seed(async |redis| {
        let near = process(&redis, Cache::builder().max_loads(1));
        let _running = near.call(read(slow(), 1));
        sleep(millis(10)).await;
        let _queued = near.call(read(slow(), 2));
        sleep(millis(10)).await;
        assert_reads_at_once(&process(&redis, Cache::builder()), 2).await;
    });
}

#[test]
fn a_waiter_holds_no_permit() {
    on_each_seed(async |redis| {
        let _holder = process(&redis, Cache::builder()).call(read(slow(), 1));
        sleep(millis(10)).await;
        let near = process(&redis, Cache::builder().max_loads(1));
        let _waiter = near.call(read(slow(), 1));
        sleep(millis(10)).await;
        assert_reads_at_once(&near, 2).await;
    });
}

#[test]
fn a_nested_call_does_not_follow_a_leader_that_waits_for_its_permit() {
    #[cacheable(key = "page", ttl = "1h")]
    async fn page() -> Answer {
        sleep(millis(20)).await;
        read(Db::default(), 1).await
    }

    on_each_seed(async |redis| {
        let near = process(&redis, Cache::builder().max_loads(1));
        let page = near.call(page());
        sleep(millis(10)).await;
        let _queued = near.call(read(Db::default(), 1));
        assert_eq!(timeout(AT_ONCE, page).await, Some(Ok(1)));
    });
}

#[test]
fn tenants_under_one_key_do_not_load_one_after_another() {
    struct Tenant {
        id: u64,
    }
    impl Tenant {
        #[cacheable(key = key!("row:1"), ttl = "1h")]
        async fn read(&self) -> u64 {
            sleep(millis(20)).await;
            self.id
        }
    }

    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        // Each load is voided, so no entry shows whose it was.
        let _writer = far.call(async {
            loop {
                Cache::current().evict(key!("row:1")).await;
                sleep(millis(5)).await;
            }
        });
        let calls = (0..100).map(|id| near.call(async move { Tenant { id }.read().await }));
        let answers = timeout(AT_ONCE, join_all(calls)).await;
        assert_eq!(answers, Some((0..100).collect()));
    });
}

#[test]
fn a_blocked_runtime_neither_loses_its_lock_nor_passes_for_an_outage() {
    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        let holder = near.call(read(slow(), 1));
        sleep(millis(10)).await;
        redis.delay_reply("GET", millis(10));
        let lookup = near.call(read(Db::default(), 2));
        sleep(millis(5)).await;
        near.machine.callers.freeze(millis(5000));

        let waiter = far.call(read(Db::default().failing(), 1));
        for _ in 0..500 {
            sleep(millis(10)).await;
            assert!(!near.cache.engine.as_ref().unwrap().store.is_down());
        }
        assert_eq!(waiter.await, Ok(1));
        assert_eq!([holder.await, lookup.await], [Ok(1), Ok(1)]);
        assert_no_fault(&near);
    });
}

#[test]
fn a_local_copy_is_never_built_into_another_entry() {
    #[cacheable(key = key!("row:1"), ttl = "1h", local = true)]
    async fn read_local(db: Db) -> Answer {
        db.select().await
    }
    #[cacheable(key = "page", ttl = "1h")]
    async fn page(db: Db) -> Answer {
        read_local(db).await
    }

    on_each_seed(async |redis| {
        let [near, far] = processes(&redis);
        let db = Db::default();
        near.call(read_local(db.clone())).await.unwrap();
        // The eviction's message is then behind the pong.
        redis.delay_reply("PING", millis(500));
        sleep(millis(450)).await;
        write(&far, &db).await;

        assert_eq!(near.call(read_local(db.clone())).await, Ok(1));
        assert_eq!(near.call(page(db)).await, Ok(2));
    });
}

#[test]
fn a_value_that_stays_in_its_process_does_not_wait_for_a_stored_one() {
    #[cacheable(key = key!("row:1"), ttl = "1h", local = "only")]
    async fn read_here(db: Db) -> Answer {
        db.select().await
    }

    on_each_seed(async |redis| {
        let [near] = processes(&redis);
        let _holder = near.call(read(slow(), 1));
        sleep(millis(10)).await;
        let answer = timeout(AT_ONCE, near.call(read_here(Db::default()))).await;
        assert_eq!(answer, Some(Ok(1)));
    });
}

#[test]
fn a_load_from_before_a_failover_does_not_pass_for_one_after_it() {
    on_each_seed(async |redis| {
        let [early, holder, waiter] = processes(&redis);
        let db = Db::default();
        let count_handovers = |count: &[u8]| {
            let header = [b"\xC1CBLseries ", count, b" - 0 "].concat();
            redis.run(&[
                b"SET",
                b"{row:1}:handover:{row:1}:lock",
                &header,
                b"PX",
                b"9000",
            ]);
        };
        count_handovers(b"10");
        let replica = redis.snapshot();
        count_handovers(b"50");
        let old = early.call(read(db.taking(millis(300)), 1));
        sleep(millis(10)).await;
        redis.fail_over(replica, Duration::ZERO);
        sleep(millis(10)).await;
        write(&holder, &db).await;
        let _new = holder.call(read(db.taking(millis(1000)), 1));
        sleep(millis(10)).await;

        assert_eq!(waiter.call(read(db.failing(), 1)).await, Ok(2));
        assert_eq!(old.await, Ok(1));
    });
}
