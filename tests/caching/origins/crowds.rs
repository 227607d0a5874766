//! Many callers of one key at once, for several tenants.

use cacheable_runtime::{Cache, cacheable, key};
use futures_util::future::join_all;
use test_harness::{Site, on_each_store};
use test_support::{Gate, eventually};
use tokio::task::JoinHandle;

on_each_store!(
    each_tenant_s_crowd_shares_one_load,
    many_tenants_do_not_load_one_after_another,
    nor_do_they_while_each_load_is_voided,
);

#[derive(Clone)]
struct Service {
    cache: Cache,
    tenant: usize,
}

impl Service {
    #[cacheable(key = "plan", ttl = "1h", cache = self.cache)]
    async fn plan(&self, gate: &Gate) -> usize {
        gate.pass().await;
        self.tenant
    }
}

fn call(cache: &Cache, tenant: usize, gate: &Gate) -> JoinHandle<()> {
    let (cache, gate) = (cache.clone(), gate.clone());
    tokio::spawn(async move { assert_eq!(Service { cache, tenant }.plan(&gate).await, tenant) })
}

async fn finish(calls: Vec<JoinHandle<()>>) {
    join_all(calls).await.into_iter().for_each(Result::unwrap);
}

async fn each_tenant_s_crowd_shares_one_load(site: Site) {
    let (cache, gate) = (site.near().cache, Gate::new());
    let calls = Vec::from_iter((0..90).map(|caller| call(&cache, caller % 3, &gate)));
    eventually("all but one wait", async || cache.stats().waits == 89).await;
    gate.open();
    finish(calls).await;
    assert_eq!(cache.stats().loads, 3);
}

/// The second gate opens only once all the other bodies are running.
async fn many_tenants_do_not_load_one_after_another(site: Site) {
    let (cache, first, rest) = (site.near().cache, Gate::new(), Gate::new());
    let mut calls = vec![call(&cache, 0, &first)];
    first.reached().await;
    calls.extend((1..=50).map(|tenant| call(&cache, tenant, &rest)));
    eventually("they wait", async || cache.stats().waits == 50).await;
    first.open();
    rest.reached_by(50).await;
    rest.open();
    finish(calls).await;
}

/// No entry is ever stored, so none shows that the loads are for other tenants.
async fn nor_do_they_while_each_load_is_voided(site: Site) {
    const TENANTS: usize = 30;
    let (cache, gate) = (site.near().cache, Gate::new());
    let calls = Vec::from_iter((0..TENANTS).map(|tenant| call(&cache, tenant, &gate)));
    eventually("they wait", async || {
        cache.stats().waits == TENANTS as u64 - 1
    })
    .await;
    for load in 1..=4 {
        gate.reached_by(load).await;
        cache.evict(key!("plan")).await;
        gate.reached_by(load + 1).await;
        gate.admit_one();
    }
    gate.reached_by(TENANTS).await;
    gate.open();
    finish(calls).await;
}
