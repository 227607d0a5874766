//! Copies of this program, each with a share of the crowd.
//!
//! A round is four lines of JSON: an [`Order`], the worker's `null` once its crowd has gathered,
//! the time of the start signal, and the worker's [`Outcome`].

use std::env;
use std::process::Stdio;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use uuid::Uuid;

use crate::crowd::{Crowd, Outcome};
use crate::shop::{Shop, Strategy};

const WORKER_FLAG: &str = "--worker";

#[derive(Serialize, Deserialize)]
struct Order {
    strategy: Strategy,
    id: Uuid,
    callers: usize,
}

pub fn is_worker() -> bool {
    env::args_os().any(|arg| arg == WORKER_FLAG)
}

/// A worker's life: rounds, until its input closes.
pub async fn serve(shop: Arc<Shop>) -> Result<()> {
    let mut parent = Channel::new(io::stdin(), io::stdout());
    while let Some(order) = parent.next::<Order>().await? {
        let crowd = Crowd::gather(&shop, order.strategy, order.id, order.callers).await;
        parent.send(&()).await?;
        let outcome = crowd.release(parent.receive().await?).await?;
        parent.send(&outcome).await?;
    }
    Ok(())
}

pub struct Workers(Vec<Worker>);

struct Worker {
    process: Child,
    channel: Channel<ChildStdout, ChildStdin>,
}

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        (0..count)
            .map(|_| Worker::start())
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Sends `callers` from each process at a new key.
    pub async fn stampede(&mut self, strategy: Strategy, callers: usize) -> Result<Outcome> {
        self.tell_all(&Order {
            strategy,
            id: Uuid::new_v4(),
            callers,
        })
        .await?;
        self.hear_all::<()>().await?;
        self.tell_all(&SystemTime::now()).await?;
        let mut total = Outcome::default();
        for outcome in self.hear_all::<Outcome>().await? {
            total.loads += outcome.loads;
            total.latencies.extend(outcome.latencies);
        }
        Ok(total)
    }

    pub async fn stop(self) -> Result<()> {
        for Worker {
            mut process,
            channel,
        } in self.0
        {
            drop(channel);
            ensure!(process.wait().await?.success(), "a worker failed");
        }
        Ok(())
    }

    async fn tell_all(&mut self, message: &impl Serialize) -> Result<()> {
        for worker in &mut self.0 {
            worker.channel.send(message).await?;
        }
        Ok(())
    }

    async fn hear_all<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let mut messages = Vec::new();
        for worker in &mut self.0 {
            messages.push(worker.channel.receive().await?);
        }
        Ok(messages)
    }
}

impl Worker {
    fn start() -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg(WORKER_FLAG)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = process.stdout.take().zip(process.stdin.take());
        let (incoming, outgoing) = pipes.context("the worker has no pipes")?;
        Ok(Self {
            process,
            channel: Channel::new(incoming, outgoing),
        })
    }
}

struct Channel<R, W> {
    incoming: Lines<BufReader<R>>,
    outgoing: W,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Channel<R, W> {
    fn new(incoming: R, outgoing: W) -> Self {
        Self {
            incoming: BufReader::new(incoming).lines(),
            outgoing,
        }
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.outgoing.write_all(line.as_bytes()).await?;
        Ok(self.outgoing.flush().await?)
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = self.incoming.next_line().await?;
        Ok(line.as_deref().map(serde_json::from_str).transpose()?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.context("the other process ended early")
    }
}
