//! Far more at once than usual. The benchmark has the same cases on a real server, with their times.

use futures_util::future::join_all;

use super::{Db, assert_no_fault, millis, on_each_seed, process, read, read_many};
use crate::Cache;
use crate::simulation::executor::sleep;
use crate::simulation::process::{Process, simulate};
use crate::simulation::redis::Redis;

#[test]
fn a_burst_of_cold_keys_is_stored_and_warm_hits_go_on() {
    const KEYS: u64 = 15_000;
    simulate(0, async {
        let redis = Redis::start();
        let process = process(&redis, Cache::builder());
        process.call(read(Db::default(), KEYS)).await.unwrap();
        let cold = (0..KEYS).map(|id| process.call(read(Db::default(), id)));
        let warm = async {
            loop {
                assert_eq!(
                    process.call(read(Db::default().failing(), KEYS)).await,
                    Ok(1)
                );
            }
        };
        tokio::select! {
            biased;
            answers = join_all(cold) => assert!(answers.iter().all(|answer| *answer == Ok(1))),
            () = warm => {}
        }
        assert_no_fault(&process);
        assert!(process.cache.stats().hits > 1);
        assert_eq!(redis.snapshot().entries().len() as u64, KEYS + 1);
    });
}

#[test]
fn a_huge_batch_over_a_slow_link_is_stored() {
    const IDS: usize = 100_000;
    simulate(0, async {
        let redis = Redis::start();
        let process = Process::start(&redis, millis(50), Cache::builder());
        let rows = process.call(read_many((0..IDS as u64).collect())).await;
        assert_eq!(rows.len(), IDS);
        assert_no_fault(&process);
        assert_eq!(redis.snapshot().entries().len(), IDS);
    });
}

#[test]
fn the_unlocks_of_an_outage_go_in_few_commands() {
    on_each_seed(async |redis| {
        let process = process(&redis, Cache::builder());
        let slow = Db::default().taking(millis(60_000));
        let calls = Vec::from_iter((0..300).map(|id| process.call(read(slow.clone(), id))));
        sleep(millis(100)).await;
        process.machine.link.refuse(millis(500));
        let ping = process.call(async { Cache::current().ping().await });
        ping.await.unwrap_err();
        for call in calls {
            drop(call);
            sleep(millis(1)).await;
        }
        assert_eq!(
            (redis.snapshot().entries().len(), redis.count("release")),
            (300, 0)
        );

        // Before the locks would expire.
        sleep(millis(2000)).await;
        assert_eq!(redis.snapshot().entries(), []);
        assert!(redis.count("release") < 30, "{}", redis.count("release"));
    });
}
