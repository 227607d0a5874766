//! Concurrent misses and evictions share their scripts, and none is harmed by another in the same command.

use futures_util::future::join_all;
use test_harness::{Network, Site, read};
use test_support::{Command, rules};

fn start() -> (Site, Network) {
    let net = Network::start();
    (Site::at(&net.proxy.url()).with_default_settings(), net)
}

async fn read_at_once(site: &Site, ids: std::ops::Range<u64>) {
    let answers = join_all(ids.map(|id| read(site.near().on_row(id)))).await;
    assert!(answers.iter().all(|answer| *answer == Ok(1)));
}

#[tokio::test]
async fn cold_keys_at_once_share_their_scripts() {
    let (site, net) = start();
    read_at_once(&site, 0..1).await;
    net.proxy.reset_counts();
    read_at_once(&site, 1..26).await;

    assert_eq!(net.server.keys().len(), 26);
    let scripts = net.proxy.count("acquire") + net.proxy.count("commit");
    assert!(scripts < 25, "{:#?}", net.proxy.commands());
}

#[tokio::test]
async fn evictions_at_once_share_their_scripts() {
    let (site, net) = start();
    let evict = async |id| site.near().cache.evict(site.near().on_row(id).key()).await;
    read_at_once(&site, 0..26).await;
    evict(0).await;
    net.proxy.reset_counts();
    join_all((1..26).map(evict)).await;

    assert!(net.proxy.count("evict") < 13, "{:#?}", net.proxy.commands());
    read_at_once(&site, 0..26).await;
    assert_eq!(site.loads(), 52);
}

#[tokio::test]
async fn a_refused_lock_fails_no_other_in_its_script() {
    let (site, net) = start();
    net.proxy.enforce(|command| {
        (command.is("acquire") && command.mentions("row:7")).then_some("OOM command not allowed")
    });
    read_at_once(&site, 0..16).await;
    read_at_once(&site, 0..16).await;
    assert_eq!(site.table.selects()[16..], [[7]]);
}

#[tokio::test]
async fn scripts_are_no_longer_shared_once_one_is_refused_for_its_slots() {
    let (site, net) = start();
    net.proxy.enforce(|command| {
        let is_survey = command.is("mark");
        is_survey
            .then_some("NOPERM no permissions to access a key")
            .or(rules::scripts_in_one_slot(command))
    });
    let is_refused = |command: &Command| rules::scripts_in_one_slot(command).is_some();
    read_at_once(&site, 0..16).await;
    net.proxy.reset_counts();
    read_at_once(&site, 16..32).await;

    assert_eq!(net.server.keys().len(), 32);
    assert_eq!(net.proxy.count(is_refused), 0);
}
