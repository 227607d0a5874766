//! Every script, under each version of Lua that a server may have.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use cacheable_runtime::{Policy, key};
use test_harness::Network;
use test_support::{Lua54, rules};

use crate::shop::Shop;

/// Those that have a file, apart from the two that only start others.
fn all_scripts() -> BTreeSet<String> {
    let files = std::fs::read_dir("cacheable-runtime/src/store/redis/protocol/scripts").unwrap();
    let names = files.map(|file| {
        file.unwrap()
            .path()
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    });
    names
        .filter(|name| name != "prelude" && name != "writes")
        .chain(["lookup".to_owned()])
        .collect()
}

/// The server has no `INFO` of its own and takes no `PUBLISH`, so that the scripts for those cases are needed too.
#[tokio::test]
async fn diagnose_runs_every_script_under_lua_5_1_and_5_4() {
    for is_5_4 in [false, true] {
        let net = Network::start();
        let lua = Lua54::before(&net.server);
        if is_5_4 {
            net.proxy.move_to_port(lua.port());
        }
        net.server
            .run(&["ACL", "SETUSER", "default", "resetchannels"]);
        net.proxy
            .enforce(|command| command.is("INFO").then_some("ERR unknown command"));
        let diagnosis = Shop::patient(&net.proxy.url()).cache.diagnose().await;
        let failed = diagnosis
            .checks()
            .iter()
            .filter(|check| check.problem.is_some());
        assert_eq!(
            Vec::from_iter(failed.map(|check| check.name)),
            ["publish and subscribe", "ACL"],
            "{diagnosis}"
        );
        let commands = net.proxy.commands();
        let run = commands
            .iter()
            .filter_map(|command| command.script().map(str::to_owned));
        assert_eq!(BTreeSet::from_iter(run), all_scripts());
    }
}

#[tokio::test]
async fn calls_work_under_lua_5_4() {
    let net = Network::start();
    let lua = Lua54::before(&net.server);
    net.proxy.move_to_port(lua.port());
    net.proxy.enforce(rules::scripts_in_one_slot);
    let shop = Shop::patient(&net.proxy.url());
    shop.assert_survives(|| (), || ()).await;

    let until = Policy::until(SystemTime::now() + Duration::from_secs(600));
    shop.cache.try_put(key!("link"), &7, until).await.unwrap();
    assert_eq!(shop.cache.get(key!("link")).await.unwrap(), Some(7));
    assert_eq!(shop.cache.stats().errors, 0);
}
