//! `Cache::clear`.

use cacheable_runtime::{Policy, cache_put, cacheable, key};
use test_harness::{Answer, Caller, HOUR, Site, on_each_store, put, read, read_tagged};
use test_support::{Command, Server, eventually};

on_each_store!(every_backend: every_entry_is_a_miss_in_every_process);
on_each_store!(no_value_from_before_is_stored_or_shared);

#[cacheable(key = "copy:<caller.id>", ttl = "1h", local = true, cache = caller.cache)]
async fn read_local(caller: Caller) -> Answer {
    caller.select().await
}

#[cacheable(key = "own:<caller.id>", ttl = "1h", local = "only", cache = caller.cache)]
async fn read_local_only(caller: Caller) -> Answer {
    caller.select().await
}

async fn every_entry_is_a_miss_in_every_process(site: Site) {
    let read_all = async |caller: Caller| {
        let answers = [
            read_local(caller.clone()).await,
            read_local_only(caller.clone()).await,
            read(caller.clone()).await,
            read_tagged(caller.on_row(2)).await,
        ];
        answers.map(Result::unwrap)
    };
    let neighbour = site.in_namespace(&format!("{}-next", site.namespace));
    read(neighbour.near()).await.unwrap();
    assert_eq!(read_all(site.far()).await, [1; 4]);
    site.table.update(1);
    site.table.update(2);

    site.near().cache.clear().await.unwrap();
    assert_eq!(read_all(site.far()).await, [2; 4]);
    for process in site.processes(1) {
        assert_eq!(read(process.must_not_load()).await, Ok(2));
    }
    assert_eq!(read(neighbour.near().must_not_load()).await, Ok(1));

    // A process that has only put has never looked anything up.
    let [writer, reader] = site.processes(2).try_into().ok().unwrap();
    put(writer.on_row(3)).await.unwrap();
    assert_eq!(reader.on_row(3).cached().await, Some(2));
}

async fn no_value_from_before_is_stored_or_shared(site: Site) {
    #[cache_put(key = { let _ = result; key!("row:2") }, ttl = "1h", cache = caller.cache)]
    async fn save(caller: Caller) -> Answer {
        caller.update().await
    }
    let load = site.far().park(read).await;
    let saving = site.far().on_row(2).park(save).await;
    site.table.update(1);
    site.near().cache.clear().await.unwrap();
    let late = [site.near().queue(read).await, site.far().queue(read).await];

    assert_eq!((load.finish().await, saving.finish().await), (Ok(1), Ok(2)));
    for caller in late {
        assert_eq!(caller.await.unwrap(), Ok(2));
    }
    assert_eq!(site.near().on_row(2).cached().await, None);
}

#[tokio::test]
async fn its_cost_does_not_grow_with_the_entries() {
    let (site, net) = Site::proxied();
    let cache = site.near().cache;
    cache.clear().await.unwrap();
    let mut costs = Vec::new();
    for entries in [1, 500] {
        for id in 0..entries {
            cache.put(key!("row:<id>"), &id, Policy::ttl(HOUR)).await;
        }
        net.proxy.reset_counts();
        cache.clear().await.unwrap();
        costs.push(net.proxy.commands().len());
    }
    assert_eq!(costs, [1, 1]);
}

#[tokio::test]
async fn hits_read_it_at_most_once_a_second() {
    let (site, net) = Site::proxied();
    let began = std::time::Instant::now();
    let readings = || net.proxy.count(Command::reads_last_clear) as u64;
    eventually("it is read again", async || {
        read(site.near()).await.is_ok() && readings() == 3
    })
    .await;
    assert!(began.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn a_number_that_redis_has_lost_is_put_back() {
    let server = Server::start();
    let site = Site::at(&server.url());
    read(site.far()).await.unwrap();
    site.near().cache.clear().await.unwrap();
    server.run(&["DEL", "{%clear:0}:tag"]);
    let is_back =
        async || site.near().cached().await.is_none() && server.get("{%clear:0}:tag").is_some();
    eventually("it is put back", is_back).await;
    assert_eq!(site.process(|cache| cache).cached().await, None);
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn a_dead_node_neither_hides_it_nor_stops_the_other_nodes_hits() {
    let cluster = test_support::Cluster::start();
    let site = Site::at(&cluster.url());
    let dead = cluster.owner("{%clear:0}:tag");
    let mut elsewhere =
        (1..).filter(|id| cluster.owner(&format!("row:{id}")).port() != dead.port());
    let [before, after] = [(); 2].map(|()| elsewhere.next().unwrap());
    read(site.far().on_row(before)).await.unwrap();
    site.near().cache.clear().await.unwrap();
    read(site.far().on_row(after)).await.unwrap();
    dead.kill();

    let new = site.process(|cache| cache);
    assert_eq!(new.clone().on_row(after).cached().await, Some(1));
    assert_eq!(new.on_row(before).cached().await, None);
    assert!(site.near().cache.clear().await.is_err());
}
