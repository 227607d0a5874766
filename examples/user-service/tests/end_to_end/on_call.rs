//! The runbook's four questions, with the command as a user would install it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::eventually;

use crate::Deployment;

#[tokio::test]
async fn what_is_in_a_key_why_it_is_old_who_holds_its_lock_and_clearing_it() {
    let root = TempDir::new().unwrap();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../scripts/install-packaged-cli"
    );
    let install = Command::new(script).arg(root.path()).output().unwrap();
    assert!(
        install.status.success(),
        "{}",
        String::from_utf8_lossy(&install.stderr)
    );

    let Deployment {
        first,
        second,
        database,
        redis,
    } = &mut Deployment::start().await;
    let cacheable = |arguments: &[&str]| -> Value {
        let mut command = Command::new(root.path().join("bin/cacheable"));
        command
            .env_clear()
            .env("CACHEABLE_URL", redis.url())
            .args(arguments)
            .arg("--json");
        serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
    };

    first.name(1).await;
    assert_eq!(
        cacheable(&["inspect", "user:1"])["value"],
        json!({ "id": 1, "name": "Ada", "email": "a@example.com" })
    );

    // Nothing evicts after a write by hand, so the entry still counts as fresh.
    database
        .run("UPDATE users SET name = 'Augusta' WHERE id = 1")
        .await;
    let found = cacheable(&["inspect", "user:1"]);
    assert!(
        found["state"] == "fresh"
            && found["value"]["name"] == "Ada"
            && found["life_ms"].as_u64() > Some(200_000),
        "{found}"
    );

    database.run("LOCK TABLES users WRITE").await;
    let find_the_holder = async {
        let holder = || {
            cacheable(&["inspect", "user:2"])["lock"]["holder"]
                .as_str()
                .map(str::to_owned)
        };
        eventually("the lock is taken", async || holder().is_some()).await;
        assert!(
            holder()
                .unwrap()
                .contains(&format!(":{}:", second.process.borrow().id()))
        );
        database.run("UNLOCK TABLES").await;
    };
    assert_eq!(
        tokio::join!(second.name(2), find_the_holder).0.unwrap(),
        "Grace"
    );

    assert_eq!(cacheable(&["evict", "user:1"])["keys"], json!(["user:1"]));
    assert_eq!(second.name(1).await.unwrap(), "Augusta");
}
