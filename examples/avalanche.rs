//! Sends heavy traffic at an empty cache in front of a small database, with no limit on loads and with the default one.
//!
//! ```text
//! cargo run --release --example avalanche
//! ```
//!
//! It needs no server. The two runs go side by side, each with a cache and a database of its own.

use std::sync::Arc;
use std::time::Duration;

use cacheable_runtime::{Cache, cacheable};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const SECONDS: u32 = 8;
const CALLS_PER_SECOND: u32 = 8_000;
const DEADLINE: Duration = Duration::from_millis(250);
const PRODUCTS: usize = 100_000;
const CONNECTIONS: usize = 20;
const QUERY_TIME: Duration = Duration::from_millis(20);
const BAR_WIDTH: usize = 25;

struct Shop {
    cache: Cache,
    connections: Semaphore,
}

impl Shop {
    #[cacheable(key = "product:<id>", ttl = "5m", cache = self.cache)]
    async fn product(&self, id: usize) -> String {
        let _connection = self.connections.acquire().await;
        sleep(QUERY_TIME).await;
        format!("product {id}")
    }
}

#[tokio::main]
async fn main() -> Result<(), cacheable_runtime::Error> {
    println!(
        "The cache is empty. {CALLS_PER_SECOND} calls a second each give up after {DEADLINE:?}."
    );
    println!(
        "The simulated database has {CONNECTIONS} connections and takes {QUERY_TIME:?} per query.\n"
    );
    println!("Calls answered");
    println!("second  {:<32} the default", "no limit");

    let mut without = start_traffic(Cache::builder().adaptive_limit(false).build()?);
    let mut with = start_traffic(Cache::memory());
    let mut totals = [0.0; 2];
    for second in 1..=SECONDS {
        let shares = [
            next_second(&mut without).await,
            next_second(&mut with).await,
        ];
        println!("{second:>6}  {} {}", bar(shares[0]), bar(shares[1]));
        totals = [0, 1].map(|run| totals[run] + shares[run] / f64::from(SECONDS));
    }
    println!("{:>6}  {} {}", "in all", bar(totals[0]), bar(totals[1]));
    Ok(())
}

/// The calls in the order in which they start. Each ends with whether it was answered in time.
type Calls = mpsc::UnboundedReceiver<tokio::task::JoinHandle<bool>>;

/// Starts calls at a fixed rate, however long the earlier ones take.
fn start_traffic(cache: Cache) -> Calls {
    let connections = Semaphore::new(CONNECTIONS);
    let shop = Arc::new(Shop { cache, connections });
    let (started, calls) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let (ids, start) = (product_ids(), Instant::now());
        for (number, id) in (0..SECONDS * CALLS_PER_SECOND).zip(ids) {
            let due = start + Duration::from_secs(number.into()) / CALLS_PER_SECOND;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let shop = shop.clone();
            _ = started.send(tokio::spawn(async move {
                timeout(DEADLINE, shop.product(id)).await.is_ok()
            }));
        }
    });
    calls
}

/// By Zipf's law: the second most popular product gets half the calls of the first, and so on.
fn product_ids() -> impl Iterator<Item = usize> {
    let mut total = 0.0;
    let cumulative = Vec::from_iter((1..=PRODUCTS).map(|rank| {
        total += 1.0 / rank as f64;
        total
    }));
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(move || {
        let drawn = rng.f64() * total;
        cumulative.partition_point(|&sum| sum < drawn)
    })
}

/// The share of the next second's calls that were answered.
async fn next_second(calls: &mut Calls) -> f64 {
    let mut answered = 0;
    for _ in 0..CALLS_PER_SECOND {
        let call = calls.recv().await.expect("the traffic goes on");
        answered += u32::from(call.await.expect("no call panics"));
    }
    f64::from(answered) / f64::from(CALLS_PER_SECOND)
}

fn bar(share: f64) -> String {
    let filled = "█".repeat((share * BAR_WIDTH as f64).round() as usize);
    format!("{filled:░<BAR_WIDTH$} {:>3.0}%  ", share * 100.0)
}
