//! The built command, against real servers.

use std::collections::BTreeMap;
use std::process::Stdio;

use cacheable_runtime::{Cache, Codec, Policy, cacheable, key};
use serde_json::{Value, json};
use test_harness::{
    Answer, Caller, HOUR, Site, read, read_tagged, unreachable_url, write, write_by_tag,
};
use test_support::{Server, eventually, soon};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

fn command(site: &Site, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cacheable"));
    command
        .env_clear()
        .env("CACHEABLE_URL", site.url())
        .envs((!site.namespace.is_empty()).then_some(("CACHEABLE_NAMESPACE", &site.namespace)));
    command.args(arguments).kill_on_drop(true);
    command
}

async fn run(site: &Site, arguments: &[&str]) -> Ran {
    let output = soon("the command ends", command(site, arguments).output())
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

async fn json_of(site: &Site, arguments: &[&str], code: i32) -> Value {
    let ran = run(site, &[arguments, &["--json"]].concat()).await;
    assert_eq!(
        ran.code, code,
        "{arguments:?} on {site:?}: {}{}",
        ran.stdout, ran.stderr
    );
    serde_json::from_str(&ran.stdout).unwrap()
}

fn servers() -> impl Iterator<Item = Site> {
    Site::all()
        .into_iter()
        .filter(|site| site.url() != "memory://")
}

#[cacheable(key = "page:<caller.id>", ttl = "1h", track = true, tags = ["pages"], version = 3, local = true, cache = caller.cache)]
async fn page(caller: Caller) -> Answer {
    read_tagged(caller).await
}

#[tokio::test]
async fn every_kind_of_url_is_checked_inspected_and_evicted() {
    for site in servers() {
        assert_eq!(json_of(&site, &["doctor"], 0).await["ok"], true);
        assert_eq!(
            json_of(&site, &["inspect", "page:1"], 1).await["state"],
            "absent"
        );

        page(site.near()).await.unwrap();
        let found = json_of(&site, &["inspect", " page:1\n"], 0).await;
        assert_eq!(
            (&found["value"], &found["version"], &found["lock"]),
            (&json!(1), &json!(3), &Value::Null)
        );
        assert_eq!(
            found["tags"],
            json!([{ "kind": "tag", "name": "pages", "valid": true }])
        );
        assert!((3_000_000..=3_600_000).contains(&found["life_ms"].as_u64().unwrap()));

        site.table.update(1);
        json_of(&site, &["evict", "--tag", "rows"], 0).await;
        let found = json_of(&site, &["inspect", "page:1"], 1).await;
        assert_eq!(found["state"], "outdated");
        assert_eq!(
            found["parts"],
            json!([{ "kind": "key", "name": "row:1", "valid": true }, { "kind": "tag", "name": "rows", "valid": false }])
        );
        eventually("the local copy goes", async || {
            page(site.near()).await == Ok(2)
        })
        .await;
    }
}

#[tokio::test]
async fn all_is_cleared_and_a_key_that_was_not_cached_is_called_so() {
    let site = Site::redis();
    read(site.near()).await.unwrap();
    site.table.update(1);
    assert_eq!(
        json_of(&site, &["evict", "--all", "--dry-run"], 0).await["all"],
        true
    );
    assert_eq!(
        run(&site, &["evict", "row:2"]).await.stdout,
        "row:2 was not cached in Redis\n"
    );
    assert_eq!(run(&site, &["evict", "--all", "row:1"]).await.code, 2);
    assert_eq!(read(site.near()).await, Ok(1));
    assert_eq!(
        run(&site, &["evict", "--all"]).await.stdout,
        "evicted every entry of the namespace\n"
    );
    assert_eq!(read(site.near()).await, Ok(2));
}

#[tokio::test]
async fn a_lock_names_its_holder_and_an_eviction_voids_its_load() {
    let site = Site::cluster();
    let load = site.near().park(read).await;
    let waiter = site.far().queue(read).await;
    let lock = &json_of(&site, &["inspect", "row:1"], 1).await["lock"];
    assert!(
        lock["holder"]
            .as_str()
            .unwrap()
            .contains(&format!(":{}:", std::process::id())),
        "{lock}"
    );
    assert_eq!(
        (&lock["failures"], &lock["waiters"]),
        (&json!(0), &json!(true))
    );
    assert!(
        run(&site, &["inspect", "row:1"])
            .await
            .stdout
            .contains("\nholder   cacheable:")
    );

    site.table.update(1);
    assert_eq!(
        run(&site, &["evict", "row:1"]).await.stdout,
        "evicted row:1\n"
    );
    assert_eq!((waiter.await.unwrap(), load.finish().await), (Ok(2), Ok(1)));
    assert_eq!(site.near().cached().await, Some(2));
}

#[tokio::test]
async fn a_prefix_reaches_every_master_and_running_loads() {
    for site in [Site::redis(), Site::cluster()] {
        let cache = site.near().cache;
        for id in 10..1210_u64 {
            cache.put(key!("row:<id>"), &id, Policy::ttl(HOUR)).await;
        }
        let star = '*';
        cache
            .put(key!("r[o]w<star>:1"), &1, Policy::ttl(HOUR))
            .await;
        cache.put(key!("rows"), &1, Policy::ttl(HOUR)).await;
        let load = site.near().park(read).await;

        assert_eq!(
            json_of(&site, &["evict", "--prefix", "r[o]w*", "--dry-run"], 0).await["found_keys"],
            json!(["r[o]w*:1"])
        );
        assert_eq!(
            json_of(&site, &["evict", "--prefix", "row:", "--dry-run"], 0).await["found"],
            1201
        );
        assert_eq!(site.near().on_row(10).cached().await, Some(10));
        assert_eq!(
            json_of(&site, &["evict", "--prefix", "row:"], 0).await["found"],
            1201
        );
        load.finish().await.unwrap();
        site.assert_holds_only(&["r[o]w*:1", "rows"]);
    }
    let refused = run(
        &Site::on(test_harness::Backend::Twemproxy),
        &["evict", "--prefix", "row:"],
    )
    .await;
    assert!(
        refused.code == 3 && refused.stderr.contains("evict a tag"),
        "{}",
        refused.stderr
    );
}

#[tokio::test]
async fn foreign_damaged_and_encrypted_entries_are_called_so() {
    let server = Server::start();
    let site = Site::at(&server.url());
    server.set("row:text", "theirs");
    server.set("{row:text}:lock", "theirs");
    server.run(&["LPUSH", "row:list", "theirs"]);
    server.set("row:cut", b"\xC1CBL\x01cut short");
    let secret = Cache::builder()
        .url(server.url())
        .encryption_keys([[7; 32]])
        .compress_above(0)
        .build()
        .unwrap();
    secret
        .try_put(key!("row:secret"), &"x".repeat(500), Policy::ttl(HOUR))
        .await
        .unwrap();

    for (key, state) in [
        ("row:text", "foreign"),
        ("row:list", "foreign"),
        ("row:cut", "damaged"),
        ("row:secret", "other-key"),
    ] {
        assert_eq!(json_of(&site, &["inspect", key], 1).await["state"], state);
    }
    let found = json_of(
        &site,
        &[
            "inspect",
            "row:secret",
            "--encryption-keys",
            &"07".repeat(32),
        ],
        0,
    )
    .await;
    assert_eq!(
        (&found["value"], &found["compressed"]),
        (&json!("x".repeat(500)), &json!(true))
    );

    assert_eq!(
        json_of(&site, &["evict", "row:text"], 1).await["foreign"],
        json!(["row:text"])
    );
    assert_eq!(
        json_of(&site, &["evict", "--prefix", "row:"], 0).await["found"],
        2
    );
    assert_eq!(server.keys(), ["row:list", "row:text", "{row:text}:lock"]);
}

#[tokio::test]
async fn any_value_is_shown_and_cannot_drive_the_terminal() {
    let (site, policy) = (Site::redis(), Policy::ttl(HOUR));
    let (cache, text) = (site.near().cache, "\u{1b}[2J\u{9b}31m\u{202e}\u{7f}\né");
    cache
        .put(
            key!("odd"),
            &(
                text.to_owned(),
                BTreeMap::from([((1, 'a'), f64::NAN)]),
                [(); 0],
                -1,
            ),
            policy.clone().lossy(true),
        )
        .await;
    cache
        .put(
            key!("json"),
            &text.to_owned(),
            policy.clone().codec(Codec::Json),
        )
        .await;
    cache
        .put(
            key!("bincode"),
            &text.to_owned(),
            policy.clone().codec(Codec::Bincode),
        )
        .await;
    cache.put(key!("none"), &None::<u8>, policy).await;

    assert_eq!(
        json_of(&site, &["inspect", "odd"], 0).await["value"],
        json!([text, { "[1,'a']": "NaN" }, [], -1])
    );
    assert_eq!(json_of(&site, &["inspect", "json"], 0).await["value"], text);
    assert!(
        json_of(&site, &["inspect", "bincode"], 0).await["value_hex"]
            .as_str()
            .unwrap()
            .ends_with("c3a9")
    );
    assert!(
        run(&site, &["inspect", "none"])
            .await
            .stdout
            .contains("a cached absence")
    );
    for arguments in [
        &["inspect", "odd"][..],
        &["inspect", "json", "--json"],
        &["inspect", text],
        &["evict", "a\u{202e}"],
    ] {
        let Ran { stdout, stderr, .. } = run(&site, arguments).await;
        assert!(
            (stdout + &stderr)
                .chars()
                .all(|c| matches!(c, ' '..='~' | '\n' | 'é')),
            "{arguments:?}"
        );
    }
}

#[tokio::test]
async fn watch_prints_changes_as_they_happen() {
    let site = Site::redis();
    let mut child = command(&site, &["watch", "--json", "--prefix", "row"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(
        soon("it subscribes", notes.next_line())
            .await
            .unwrap()
            .unwrap()
            .starts_with("watching")
    );

    site.near().cache.evict(key!("other")).await;
    write(site.near()).await.unwrap();
    write_by_tag(site.near()).await.unwrap();
    for (kind, name) in [("key", "row:1"), ("tag", "rows")] {
        let line = soon("a line is printed", lines.next_line())
            .await
            .unwrap()
            .unwrap();
        let event: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(
            (&event["kind"], &event["name"]),
            (&json!(kind), &json!(name))
        );
    }
}

#[tokio::test]
async fn failures_have_their_codes_and_print_no_password() {
    let url = unreachable_url().replace("//", "//app:hunter2@");
    let site = Site::at(&url);
    let (secret, first) = ("5e".repeat(32), "00".repeat(32));
    let cases: [(&[&str], _); 18] = [
        (&["doctor", "host:6380,password=hunter2,ssl=True"], 2),
        (&["doctor", "--encryption-keys", &first, &secret], 2),
        (&["evict", "a", "--encryption-keys", &first, &secret], 2),
        (&["inspect", "--encryption-keys", &first, &secret], 2),
        (&["doctor"], 1),
        (&["inspect", "a"], 3),
        (&["evict", "a"], 3),
        (&["evict", "--tag", "a"], 3),
        (&["evict", "--prefix", "a"], 3),
        (&["watch"], 3),
        (&["evict"], 2),
        (&["evict", "--prefix", ""], 2),
        (&["inspect", "{a}:lock"], 2),
        (&["doctor", &url], 2),
        (&["doctor", "--url", "ftp://app:hunter2@host"], 2),
        (&["doctor", "--url", "memory://"], 2),
        (&["doctor", "--encryption-keys", "hunter2"], 2),
        (&["--help"], 0),
    ];
    for (arguments, code) in cases {
        let ran = run(&site, arguments).await;
        let text = ran.stdout + &ran.stderr;
        assert!(
            ran.code == code
                && !text.is_empty()
                && !text.contains("hunter2")
                && !text.contains(&secret),
            "{arguments:?}: {} {text}",
            ran.code
        );
    }
    assert!(
        json_of(&site, &["inspect", "a"], 3).await["error"]
            .as_str()
            .unwrap()
            .contains("cannot reach")
    );
    for name in ["doctor", "inspect", "evict", "watch"] {
        assert!(
            run(&site, &[name, "--help"])
                .await
                .stdout
                .contains(&format!("Example:\n  cacheable {name}"))
        );
    }
}
