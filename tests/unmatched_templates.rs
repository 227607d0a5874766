//! A program whose writers cannot all reach its readers. It is a test of its own, since the check is of the whole program.

#![expect(dead_code, reason = "a function counts although nothing calls it")]

use cacheable_runtime::{Cache, ErrorKind, Tuning, cache_evict, cache_put, cacheable, key};
use test_support::Logs;

#[cacheable(key = "member:<_id>", ttl = 60, tags = ["members", "team:<result>"])]
async fn member(_id: u64) -> u64 {
    1
}

#[cacheable(key = "search:<_words:hash>", ttl = 60)]
async fn search(_words: &str) {}

#[cache_evict(key = "members:<_id>")]
async fn misspelt(_id: u64) {}

#[cache_evict(tag = "member:<_id>")]
async fn tag_for_key(_id: u64) {}

#[cache_evict(key = "members")]
async fn key_for_tag() {}

struct Generic<T>(T);

impl<T> Generic<T> {
    #[cache_put(key = "search:<_words>", ttl = 60)]
    async fn display_for_hash(&self, _words: &str) {}
}

#[cache_evict(
    key = ["member:<result>", "member:me", "search:<_words:hash>", "read:7", "user:7", key!("elsewhere:<_words>")],
    tag = ["members", "team:<result>", "user:7", "of-a-put"],
)]
#[cache_put(key = "member:1", ttl = 60, tags = ["of-a-put"])]
async fn sound(_words: &str) -> u64 {
    1
}

#[test]
fn install_names_each_such_writer_and_the_nearest_template() {
    // That crate has a reader of `read:<gen>`, a `key!` of `user:<id>`, and two writers of keys that nothing reads.
    assert_eq!(renamed::user_key(1).to_string(), "user:1");
    let error = Cache::memory().install().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let text = error.to_string().replace("unmatched_templates::", "");
    let complaints = Vec::from_iter(text.split("; "));
    assert!(
        complaints[0].starts_with("`renamed::find` evicts the key `evict:<gen>`"),
        "{text}"
    );
    assert!(
        complaints[1].starts_with("`renamed::find` puts the key `put:<gen>`"),
        "{text}"
    );
    assert_eq!(
        complaints[2..],
        [
            "`display_for_hash` puts the key `search:<_words>`, which no reader has (the nearest is the key `search:<_words:hash>` in `search`)",
            "`key_for_tag` evicts the key `members`, which no reader has (the nearest is the tag `members` in `member`)",
            "`misspelt` evicts the key `members:<_id>`, which no reader has (the nearest is the key `member:<_id>` in `member`)",
            "`tag_for_key` evicts the tag `member:<_id>`, which no reader has (the nearest is the key `member:<_id>` in `member`)",
            "correct the template, or write it as `key!(\"…\")` if another program reads it",
        ]
    );
}

#[test]
fn tune_warns_of_a_template_that_no_entry_has() {
    let (cache, logs) = (Cache::memory(), Logs::capture());
    for template in ["member:<_id>", " user:<id> ", "member:<id>", "member:<id>"] {
        cache.tune(template, Tuning::default().enabled(false));
    }
    let warnings = logs.warnings("`tune`");
    assert!(
        matches!(&warnings[..], [only] if only.text.contains(r#"template="member:<id>" nearest="member:<_id>""#)),
        "{warnings:?}"
    );
}

#[test]
fn the_default_cache_logs_them_too() {
    let logs = Logs::capture();
    let _default = Cache::current();
    assert_eq!(logs.warnings("::misspelt` evicts").len(), 1);
}
