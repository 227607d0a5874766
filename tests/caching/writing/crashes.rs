//! Real processes that end while their writers run, and real servers that forget evictions. All settings are the defaults.

use std::env;
use std::future::pending;

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable};
use futures_util::future::join_all;
use test_support::{Child, Gate, Server, child, eventually};

const ROWS: std::ops::Range<u64> = 0..32;

/// The database is a Redis of its own, which every process can reach.
#[derive(Clone)]
struct Service {
    cache: Cache,
    db: redis::Client,
}

impl Service {
    fn new(cache: &str, database: &str) -> Self {
        Self {
            cache: Cache::builder().url(cache).build().unwrap(),
            db: redis::Client::open(database).unwrap(),
        }
    }

    fn of_parent() -> Self {
        Self::new(
            &env::var("CACHEABLE_URL").unwrap(),
            &env::var("DATABASE_URL").unwrap(),
        )
    }

    fn add(&self, id: u64, amount: u64) -> u64 {
        let mut connection = self.db.get_connection().unwrap();
        redis::cmd("INCRBY")
            .arg(id)
            .arg(amount)
            .query(&mut connection)
            .unwrap()
    }

    #[cacheable(key = "row:<id>", ttl = "1h", tags = ["group:<id>"], cache = self.cache, skip(self))]
    async fn read(&self, id: u64) -> u64 {
        self.add(id, 0)
    }

    async fn read_all(&self) -> Vec<u64> {
        join_all(ROWS.map(|id| self.read(id))).await
    }

    /// Each row has one of the three kinds of writer. `after` passes between its commit and its eviction.
    async fn write(&self, id: u64, after: &Gate) {
        let update = async {
            let version = self.add(id, 1);
            after.pass().await;
            version
        };
        match id % 3 {
            0 => self.evicting_key(id, update).await,
            1 => self.evicting_tag(id, update).await,
            _ => self.putting(id, update).await,
        };
    }

    async fn write_all(&self) {
        let gate = Gate::opened();
        join_all(ROWS.map(|id| self.write(id, &gate))).await;
    }

    #[cache_evict(key = "row:<id>", cache = self.cache)]
    async fn evicting_key(&self, id: u64, update: impl Future<Output = u64>) -> u64 {
        update.await
    }

    #[cache_evict(tag = "group:<id>", cache = self.cache)]
    async fn evicting_tag(&self, id: u64, update: impl Future<Output = u64>) -> u64 {
        update.await
    }

    #[cache_put(key = "row:<id>", ttl = "1h", tags = ["group:<id>"], cache = self.cache)]
    async fn putting(&self, id: u64, update: impl Future<Output = u64>) -> u64 {
        update.await
    }

    async fn until_all_are(&self, version: u64) {
        eventually("no old row is left", async || {
            self.read_all().await == [version; 32]
        })
        .await;
    }
}

fn spawn(cache: &str, database: &Server) -> Child {
    Child::spawn(&[("CACHEABLE_URL", cache), ("DATABASE_URL", &database.url())])
}

/// The child's part: starts 32 writers, and returns when it is told to, with all of them past their commits.
async fn write_and_hang() {
    let service = Service::of_parent();
    let gate = Gate::new();
    for id in ROWS {
        let (service, gate) = (service.clone(), gate.clone());
        tokio::spawn(async move { service.write(id, &gate).await });
    }
    gate.reached_by(32).await;
    child::send("committed");
    child::receive().await;
    service.cache.flush().await.unwrap();
}

async fn end_writers_by(end: fn(&mut Child)) {
    if child::is_child() {
        return write_and_hang().await;
    }
    let [redis, database] = [(); 2].map(|()| Server::start());
    let service = Service::new(&redis.url(), &database.url());
    assert_eq!(service.read_all().await, [0; 32]);
    let mut writers = spawn(&redis.url(), &database);
    assert_eq!(writers.receive().await, "committed");
    end(&mut writers);
    writers.until_gone().await;

    for id in ROWS {
        let name = if id % 3 == 1 {
            format!("{{group:{id}}}:tag")
        } else {
            format!("row:{id}")
        };
        assert!(
            redis.query::<i64>(&["PTTL", &name]) <= 3000,
            "{name} outlasts the lease"
        );
    }
    service.until_all_are(1).await;
}

#[tokio::test]
async fn sigkill() {
    end_writers_by(Child::kill).await;
}

#[tokio::test]
async fn sigterm() {
    end_writers_by(Child::terminate).await;
}

#[tokio::test]
async fn a_return_from_main() {
    end_writers_by(|child| child.send("return")).await;
}

/// The child's part: writes every row when it is told to, and then makes no call at all.
async fn write_and_idle() {
    let service = Service::of_parent();
    service.cache.ping().await.unwrap();
    child::send("connected");
    child::receive().await;
    service.write_all().await;
    child::send("written");
    pending().await
}

/// Has a child write all rows after `before` has run, and checks that none is old after `fail_over`.
async fn lose_writes(url: &str, before: impl FnOnce(), fail_over: impl FnOnce()) {
    let database = Server::start();
    let service = Service::new(url, &database.url());
    assert_eq!(service.read_all().await, [0; 32]);
    let mut writer = spawn(url, &database);
    assert_eq!(writer.receive().await, "connected");
    before();
    writer.send("write");
    assert_eq!(writer.receive().await, "written");
    writer.freeze();
    fail_over();

    let new = Service::new(url, &database.url());
    let has_old_rows = async || new.read_all().await.contains(&0);
    eventually(
        "the new master serves what it was never told to evict",
        has_old_rows,
    )
    .await;
    writer.thaw();
    new.until_all_are(1).await;
    service.until_all_are(1).await;
}

#[cfg(feature = "sentinel")]
#[tokio::test]
async fn a_planned_failover_whose_old_master_goes_on_taking_writes() {
    if child::is_child() {
        return write_and_idle().await;
    }
    let (group, database) = (test_support::Sentinel::start(), Server::start());
    assert_eq!(
        Service::new(&group.url(), &database.url()).read_all().await,
        [0; 32]
    );
    let mut writer = spawn(&group.url(), &database);
    assert_eq!(writer.receive().await, "connected");
    group.begin_failover();
    writer.send("write");
    assert_eq!(writer.receive().await, "written");
    group.wait_for_failover();
    Service::new(&group.url(), &database.url())
        .until_all_are(1)
        .await;
}

#[cfg(feature = "sentinel")]
#[tokio::test]
async fn a_sentinel_that_promotes_a_replica_which_lags() {
    if child::is_child() {
        return write_and_idle().await;
    }
    let group = test_support::Sentinel::start();
    lose_writes(
        &group.url(),
        || group.cut_replica_off(),
        || group.fail_over(),
    )
    .await;
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn a_cluster_that_promotes_a_replica_which_lags() {
    if child::is_child() {
        return write_and_idle().await;
    }
    let cluster = test_support::Cluster::with_replicas();
    let master = cluster.owner("row:0");
    let replica = cluster.partner(master);
    let fail_over = || {
        master.kill();
        cluster.promote(replica);
    };
    lose_writes(&cluster.url(), || replica.stop_following(master), fail_over).await;
}

/// Without `INFO`, the writer cannot tell that the server is another.
#[tokio::test]
async fn an_address_that_moves_to_a_replica_which_lags() {
    if child::is_child() {
        return write_and_idle().await;
    }
    for rights in ["+@all", "+@all -info"] {
        let config = format!("repl-diskless-sync-delay 0\nuser app on >secret ~* &* {rights}\n");
        let master = Server::with_config(&config, [""; 0]);
        let replica = Server::with_config(
            &config,
            ["--replicaof", "127.0.0.1", &master.port().to_string()],
        );
        let proxy = test_support::Proxy::start(&master);
        let detach = || {
            test_support::eventually_blocking("the replica has every key", || {
                replica.keys() == master.keys()
            });
            replica.run(&["REPLICAOF", "NO", "ONE"]);
        };
        let fail_over = || {
            proxy.move_to(&replica);
            master.kill();
        };
        lose_writes(
            &proxy.url().replace("://", "://app:secret@"),
            detach,
            fail_over,
        )
        .await;
    }
}

#[tokio::test]
async fn a_restart_from_a_snapshot_when_every_client_is_new() {
    if child::is_child() {
        return write_and_idle().await;
    }
    for persistence in [["--appendonly", "no"], ["--appendonly", "yes"]] {
        let (redis, database) = (Server::with_args(persistence), Server::start());
        let new_process = || Service::new(&redis.url(), &database.url());
        let old_process = new_process();
        assert_eq!(old_process.read_all().await, [0; 32]);
        redis.run(&["SAVE"]);
        // So the log, too, ends here.
        redis.run(&["CONFIG", "SET", "appendonly", "no"]);
        let mut writer = spawn(&redis.url(), &database);
        assert_eq!(writer.receive().await, "connected");
        writer.send("write");
        assert_eq!(writer.receive().await, "written");
        writer.kill();
        redis.restart();

        let trusting = Service {
            cache: Cache::builder()
                .url(redis.url())
                .keep_across_restarts(true)
                .build()
                .unwrap(),
            ..new_process()
        };
        assert_eq!(trusting.read_all().await, [0; 32]);
        assert_eq!(old_process.read(0).await, 1);
        assert_eq!(new_process().read_all().await, [1; 32]);
        let next = new_process();
        assert_eq!(
            (next.read_all().await, next.cache.stats().loads),
            (vec![1; 32], 0)
        );
    }
}

#[tokio::test]
async fn a_restart_of_the_servers_behind_a_proxy() {
    let (proxy, database) = (test_support::Twemproxy::start(), Server::start());
    let new_process = || Service::new(&proxy.url(), &database.url());
    let old_process = new_process();
    assert_eq!(old_process.read_all().await, [0; 32]);
    proxy
        .backends()
        .iter()
        .for_each(|server| server.run(&["SAVE"]));
    new_process().write_all().await;
    proxy.backends().iter().for_each(Server::restart);

    let trusting = Cache::builder()
        .url(proxy.url())
        .keep_across_restarts(true)
        .build()
        .unwrap();
    let is_back = async || {
        matches!(
            trusting.get(cacheable_runtime::key!("row:0")).await,
            Ok(Some(0_u64))
        )
    };
    eventually("the proxy reaches the old entries", is_back).await;
    assert_eq!(new_process().read(0).await, 1);
    old_process.until_all_are(1).await;
}
