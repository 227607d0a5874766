//! With the feature `log`, a program that has no `tracing` subscriber gets the library's errors.
#![cfg(feature = "log")]

use std::sync::Mutex;

use cacheable_runtime::cacheable;
use log::{LevelFilter, Log, Metadata, Record};
use test_harness::{cache_at, unreachable_url};

struct Lines(Mutex<Vec<String>>);

impl Log for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push(format!(
            "{} {} {}",
            record.level(),
            record.target(),
            record.args()
        ));
    }

    fn flush(&self) {}
}

#[tokio::test]
async fn a_fault_reaches_the_logger_and_a_call_by_itself_does_not() {
    #[cacheable(key = "user:<id>", ttl = 300)]
    async fn user(id: u64) {}

    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(LevelFilter::Info);
    cache_at(&unreachable_url()).scope(user(1)).await;
    let lines = LINES.0.lock().unwrap();
    assert!(
        matches!(&lines[..], [only] if only.starts_with("WARN cacheable_runtime") && only.contains("calls run uncached")),
        "{lines:#?}"
    );
}
