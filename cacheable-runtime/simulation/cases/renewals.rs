//! Locks are renewed although replies, rounds of renewals or callers are late.

use std::pin::pin;

use super::{Answer, Db, cached, millis, on_each_seed, patient, read, read_tagged, read_unlocked};
use crate::runtime::clock::timeout;
use crate::simulation::executor::sleep;
use crate::{Cache, cacheable, key};

#[test]
fn a_lock_is_renewed_while_the_reply_that_grants_it_is_on_its_way() {
    on_each_seed(async |redis| {
        redis.delay_reply("acquire", millis(1500));
        let process = patient(&redis, millis(600));
        assert_eq!(process.call(read(Db::default(), 1)).await, Ok(1));
        assert!(redis.count("extend") > 5);
        assert_eq!(cached(&redis, 1).await, Some(1));
    });
}

/// As when a round has the locks of a huge batch.
#[test]
fn a_slow_round_of_renewals_does_not_put_the_next_off() {
    on_each_seed(async |redis| {
        redis.delay_reply("extend", millis(5000));
        let process = patient(&redis, millis(600));
        let slow = Db::default().taking(millis(1500));
        assert_eq!(process.call(read(slow, 1)).await, Ok(1));
        assert!(redis.count("extend") > 2);
        assert_eq!(cached(&redis, 1).await, Some(1));
    });
}

#[test]
fn a_late_renewal_does_not_lengthen_a_cool_down() {
    on_each_seed(async |redis| {
        redis.delay_command("extend", millis(500));
        let slow = Db::default().taking(millis(60_000));
        let _holder = patient(&redis, millis(3000)).call(read(slow, 1));
        sleep(millis(1200)).await;
        assert_eq!(redis.count("extend"), 1);
        let (name, lock) = redis.snapshot().entries().remove(0);
        let token = lock.split(|&byte| byte == b' ').next().unwrap();
        let cooling = [token, b" ~ 0 1 0"].concat();
        redis.run(&[b"SET", name.as_bytes(), &cooling, b"PX", b"1000"]);

        sleep(millis(1010)).await;
        assert_eq!(redis.snapshot().entries(), []);
    });
}

#[test]
fn a_load_beside_a_refresh_that_fails_outlasts_the_cool_down() {
    #[cacheable(key = key!("row:1"), ttl = "1ms", stale = "1h")]
    async fn read_stale(db: Db) -> Answer {
        db.select().await
    }

    on_each_seed(async |redis| {
        let [near, far] = [(); 2].map(|()| patient(&redis, millis(3000)));
        let db = Db::default();
        far.call(read_stale(db.clone())).await.unwrap();
        sleep(millis(10)).await;
        db.update();
        // A cool-down lasts as long as the time between two rounds, so it must begin just before one.
        let refresh = far.call(read_stale(db.failing().taking(millis(900))));
        sleep(millis(10)).await;
        let beside = near.call(read_unlocked(db.taking(millis(5000)), 1));

        assert_eq!(refresh.await, Ok(1));
        assert_eq!(beside.await, Ok(2));
        assert_eq!(cached(&redis, 1).await, Some(2));
    });
}

#[test]
fn a_caller_that_is_not_polled_for_the_reply_to_its_lock_still_stores() {
    stores_after_a_lease_unpolled(read);
}

#[test]
fn a_caller_whose_tag_expires_while_it_is_not_polled_still_stores() {
    stores_after_a_lease_unpolled(read_tagged);
}

/// As when a burst puts a task far back in its runtime's queue.
fn stores_after_a_lease_unpolled(read: impl AsyncFn(Db, u64) -> Answer + Copy + 'static) {
    on_each_seed(async move |redis| {
        let process = patient(&redis, millis(1500));
        let server = redis.clone();
        let calls = process.call(async move {
            read(Db::default(), 0).await.unwrap();
            Cache::current().evict_tag(key!("rows")).await;
            server.delay_reply("acquire", millis(20));
            let mut call = pin!(read(Db::default(), 1));
            assert_eq!(timeout(millis(10), &mut call).await, None);
            sleep(millis(3600)).await;
            call.await
        });
        assert_eq!(calls.await, Ok(1));
        assert!(redis.count("extend") > 6);
        assert_eq!(cached(&redis, 1).await, Some(1));
    });
}

/// Its first stall comes before the lock is taken, and so has nothing to give up.
#[test]
fn a_caller_that_stalls_twice_while_it_asks_for_its_lock_holds_nobody_up() {
    on_each_seed(async |redis| {
        let [near, far] = [(); 2].map(|()| patient(&redis, millis(60_000)));
        // The first script that a process sends waits for a survey of the server, and the call is woken by that.
        redis.delay_reply("mark", millis(20));
        let _stalled = near.call(async {
            let mut call = pin!(read(Db::default(), 1));
            timeout(millis(10), &mut call).await;
            sleep(millis(5000)).await;
            // Long enough to be told that the server lacks the script, and to send it.
            timeout(millis(10), &mut call).await;
            std::future::pending::<()>().await;
        });
        sleep(millis(4000)).await;
        redis.delay_reply("acquire", millis(20));
        sleep(millis(1100)).await;
        assert_eq!(redis.snapshot().entries().len(), 1);

        let answer = timeout(millis(1000), far.call(read(Db::default(), 1))).await;
        assert_eq!(answer, Some(Ok(1)));
    });
}
