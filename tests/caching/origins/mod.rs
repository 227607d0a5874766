//! Callers under one key who must not share a value, because of what the key does not show.

mod crowds;
mod inputs;
mod readers;
mod types;

use test_support::Logs;
use tracing::Level;

/// Asserts that this thread has logged one error, which has these words, and no warning.
#[track_caller]
fn assert_told_once(logs: &Logs, words: &[&str]) {
    let mut lines = logs.on_this_thread();
    lines.retain(|line| line.level <= Level::WARN);
    assert!(
        matches!(&lines[..], [only] if only.level == Level::ERROR && words.iter().all(|word| only.text.contains(word))),
        "{lines:#?}"
    );
}
