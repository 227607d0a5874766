//! One process of a service, for `scripts/check-upgrade`, which builds it against two versions of the library.
//!
//! It takes a command on each line, and answers on one. The database is a file that holds a number.

use std::{env, fs, io};

use cacheable_runtime::{Cache, cache_evict, cache_put, cacheable};

async fn next_line() -> String {
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next());
    line.await
        .unwrap()
        .map_or_else(|| std::process::exit(0), Result::unwrap)
}

fn select() -> u64 {
    fs::read_to_string(env::var("ROW").unwrap())
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

fn update() -> u64 {
    let version = select() + 1;
    fs::write(env::var("ROW").unwrap(), version.to_string()).unwrap();
    version
}

/// A load says so, and goes on at the next line.
#[cacheable(key = "row", ttl = "1h", stale = "1h", tags = ["rows"])]
async fn read() -> u64 {
    let version = select();
    println!("loading");
    next_line().await;
    version
}

#[cache_evict(key = "row")]
async fn evict() -> u64 {
    update()
}

#[cache_evict(tag = "rows")]
async fn evict_tag() -> u64 {
    update()
}

#[cache_put(key = "row", ttl = "1h", tags = ["rows"])]
async fn put() -> u64 {
    update()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    Cache::from_env().unwrap().install().unwrap();
    loop {
        let version = match &*next_line().await {
            "read" => read().await,
            "evict" => evict().await,
            "evict-tag" => evict_tag().await,
            "put" => put().await,
            other => panic!("{other} is no command"),
        };
        println!("{version}");
    }
}
