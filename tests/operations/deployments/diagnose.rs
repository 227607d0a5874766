//! `Cache::diagnose`.

use cacheable_runtime::{Cache, Diagnosis};
use test_harness::{Network, Site, cache_at, unreachable_url};
use test_support::{Server, Twemproxy, rules};

/// The checks that did not pass.
fn problems(diagnosis: &Diagnosis) -> Vec<&'static str> {
    diagnosis
        .checks()
        .iter()
        .filter(|check| check.problem.is_some())
        .map(|check| check.name)
        .collect()
}

#[track_caller]
fn assert_finds(diagnosis: &Diagnosis, is_ok: bool, names: &[&str], fix: &str) {
    assert_eq!(
        (diagnosis.is_ok(), &*problems(diagnosis)),
        (is_ok, names),
        "{diagnosis}"
    );
    assert!(diagnosis.to_string().contains(fix), "{diagnosis}");
}

#[tokio::test]
async fn every_backend_passes_and_is_left_empty() {
    Site::all_at_once(async |site| {
        let diagnosis = site.near().cache.diagnose().await;
        match (site.shows_restarts(), site.can_subscribe()) {
            (_, false) => assert_finds(
                &diagnosis,
                true,
                &["publish and subscribe"],
                "leave `local` off",
            ),
            (false, true) => assert_finds(&diagnosis, true, &["restarts"], "allow `+info`"),
            (true, true) => assert_finds(&diagnosis, true, &[], "ok       fence"),
        }
        assert_eq!(diagnosis.checks().len(), 15);
        site.assert_is_empty();
    })
    .await;
    assert!(
        tokio::spawn(async { Cache::disabled().diagnose().await })
            .await
            .unwrap()
            .is_ok()
    );
}

#[tokio::test]
async fn a_server_that_cannot_be_used_at_all() {
    let (net, proxy) = (Network::start(), Twemproxy::without_hash_tag());
    net.proxy.enforce(rules::literal_script_keys);
    for (url, check, fix) in [
        (unreachable_url(), "connection", "cannot reach"),
        (net.proxy.url(), "scripts", "script_check_enable"),
        (proxy.url(), "scripts", "hash_tag"),
    ] {
        assert_finds(&cache_at(&url).diagnose().await, false, &[check], fix);
    }
    let full = Server::with_args(["--maxmemory", "1"]);
    assert_finds(
        &cache_at(&full.url()).diagnose().await,
        false,
        &["lock"],
        "maxmemory-policy",
    );
}

#[tokio::test]
async fn a_user_who_lacks_a_right() {
    for (rule, is_ok, first) in [
        ("resetchannels", true, "publish and subscribe"),
        ("-ping", true, "publish and subscribe"),
        ("-@scripting", false, "scripts"),
        ("-time", false, "lock"),
    ] {
        let server =
            Server::with_config(&format!("user app on >secret ~* &* +@all {rule}"), [""; 0]);
        let diagnosis = cache_at(&server.url().replace("://", "://app:secret@"))
            .diagnose()
            .await;
        assert_finds(
            &diagnosis,
            is_ok,
            &[first, "ACL"],
            "+@all -@dangerous +info",
        );
    }
}

#[tokio::test]
async fn messages_that_do_not_arrive() {
    let net = Network::start();
    let _held = net
        .proxy
        .hold_reply(|command: &test_support::Command| command.is("MESSAGE"));
    let diagnosis = cache_at(&net.proxy.url()).diagnose().await;
    assert_finds(
        &diagnosis,
        true,
        &["publish and subscribe"],
        "did not arrive",
    );
}

#[tokio::test]
async fn lookups_that_fail_while_scripts_work() {
    let net = Network::start();
    net.proxy.enforce(|command| {
        command
            .is_lookup()
            .then_some("ERR the replica is not ready")
    });
    let diagnosis = cache_at(&net.proxy.url()).diagnose().await;
    assert!(
        !diagnosis.is_ok() && problems(&diagnosis).contains(&"reading its own write"),
        "{diagnosis}"
    );
}
