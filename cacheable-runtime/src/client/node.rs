//! One server: its connections, and the circuit breaker in front of them.
//!
//! While there are requests, a task on the library's thread watches the connections. It opens the
//! breaker when the server is silent on all of them. Requests then fail at once, until a probe gets an answer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

use super::address::Address;
use super::connection::ConnectionTask;
use super::dialer::Dialer;
use super::fault::Fault;
use super::pipeline::End;
use super::pool::{Opened, Pool};
use super::request::{Operation, Purpose, Request};
use super::socket;
use crate::error::{Cause, Error, ErrorKind};
use crate::runtime::tasks::{self, Spawner};
use crate::runtime::{Backoff, Worker, clock};

const PROBES: Backoff = Backoff::millis(25, 400);

/// How often the watching task fails overdue requests, or ends for want of any.
const SWEEP: Duration = Duration::from_millis(250);

pub(crate) struct Node {
    pub(crate) address: Address,
    pub(crate) dialer: Arc<Dialer>,
    state: RwLock<NodeState>,
    /// How many connections were opened and lost. After either, the address may lead to another server.
    pub(crate) opened: AtomicU32,
    pub(crate) lost: AtomicU32,
    /// Why a connection was last lost.
    last_loss: Mutex<Option<Error>>,
    warn_of_failed_call: Once,
}

struct NodeState {
    /// `Err` while the breaker is open.
    pool: Result<Pool, Error>,
    watcher: Worker,
    /// What the dialer's generation was when the connections were last replaced.
    generation: u32,
}

impl Node {
    pub(crate) fn new(address: Address, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            address,
            dialer,
            state: RwLock::new(NodeState {
                pool: Ok(Pool::default()),
                watcher: Worker::default(),
                generation: 0,
            }),
            opened: AtomicU32::new(0),
            lost: AtomicU32::new(0),
            last_loss: Mutex::default(),
            warn_of_failed_call: Once::new(),
        })
    }

    pub(crate) async fn run<O: Operation>(
        self: &Arc<Self>,
        operation: &O,
        asking: bool,
    ) -> Result<O::Output, Fault> {
        // A connection that was closed, idle or not, says nothing about the server.
        for is_repeat in [false, true] {
            let (reply, answer) = oneshot::channel();
            match self.submit(operation.request(asking, reply), operation.purpose()) {
                Err(error) if is_repeat => return Err(Fault::Outage(error.in_doubt())),
                submitted => submitted.map_err(Fault::Outage)?,
            }
            // Unconstrained, or this would stay pending under another executor's `block_on`, which never refills tokio's budget.
            if let Ok(result) = unconstrained(answer).await {
                return result;
            }
        }
        Err(Fault::Outage(
            Box::pin(self.explain_two_closes()).await.in_doubt(),
        ))
    }

    pub(crate) fn status(&self) -> Result<(), Error> {
        self.state
            .read()
            .pool
            .as_ref()
            .map(drop)
            .map_err(Error::clone)
    }

    pub(crate) async fn ping(self: &Arc<Self>) -> Result<(), Error> {
        if self.status().is_ok() {
            return match self.run(&self.dialer.probe(), false).await {
                // Some proxies take no command for keys on several shards.
                Ok(_) | Err(Fault::CrossSlot(_)) => Ok(()),
                Err(fault) => Err(fault.into()),
            };
        }
        // The caller may be on an executor that has no sockets.
        let node = self.clone();
        let (done, result) = oneshot::channel();
        tasks::spawn(async move { _ = done.send(node.probe().await) });
        unconstrained(result)
            .await
            .unwrap_or_else(|_| self.status())
    }

    /// Replaces the connections of this age or more, once they have finished what they have.
    pub(crate) fn reconnect(&self, age: Duration) {
        if let Ok(pool) = &mut self.state.write().pool {
            pool.retire(age);
        }
    }

    fn submit(self: &Arc<Self>, mut request: Request, purpose: Purpose) -> Result<(), Error> {
        let runtime = match purpose {
            Purpose::Check => Spawner::of_library(),
            Purpose::SmallValues | Purpose::LargeValues => self.dialer.runtimes.for_caller(),
        };
        let runtime = runtime.ok_or_else(|| Error::unavailable("there is no tokio runtime"))?;
        let generation = self.dialer.generation();
        {
            let state = self.state.read();
            let pool = state.pool.as_ref().map_err(Error::clone)?;
            if state.watcher.is_running() && state.generation == generation {
                let Some(unsent) = pool.send(runtime.id(), purpose, request) else {
                    return Ok(());
                };
                request = unsent;
            }
        }
        let mut state = self.state.write();
        let is_outdated = std::mem::replace(&mut state.generation, generation) != generation;
        let pool = state.pool.as_mut().map_err(|error| error.clone())?;
        if is_outdated {
            pool.retire(Duration::ZERO);
        }
        let unsent = pool.send(runtime.id(), purpose, request);
        let opened = unsent.map(|request| pool.open(runtime, purpose, Some(request), &self.dialer));
        state
            .watcher
            .start(|| watch_until_idle(Arc::downgrade(self)));
        drop(state);
        if let Some(opened) = opened {
            // A large upload ends in silence, and over a slow link a check could not connect in time.
            if opened.purpose == Purpose::LargeValues {
                drop(self.check());
            }
            self.spawn(opened);
        }
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        Opened {
            runtime,
            purpose,
            connection,
            is_replacement,
        }: Opened,
    ) {
        let address = self.address.clone();
        // What becomes of a check is judged by whoever sent it.
        let node = if purpose == Purpose::Check {
            Weak::new()
        } else {
            self.opened.fetch_add(1, Relaxed);
            Arc::downgrade(self)
        };
        let lost = (purpose != Purpose::Check).then(|| self.lost.load(Relaxed));
        let mut task = ConnectionTask::new(connection, self.dialer.clone(), runtime.id());
        runtime.spawn(async move {
            match (task.run(&address, lost).await, node.upgrade()) {
                (End::Outage(_), Some(node)) if purpose == Purpose::LargeValues => {
                    node.state
                        .write()
                        .pool
                        .iter_mut()
                        .for_each(Pool::do_without_large);
                }
                // It may only have come before the old one had gone. The callers' next try decides.
                (End::Outage(_), Some(node)) if is_replacement => {
                    _ = node.lost.fetch_add(1, Relaxed)
                }
                (End::Outage(error), Some(node)) => _ = node.trip(error),
                (End::Lost(error), Some(node)) => {
                    *node.last_loss.lock() = Some(error);
                    node.lost.fetch_add(1, Relaxed);
                }
                _ => {}
            }
            // Only now do its callers learn of it, so that they find the breaker open.
            drop(task);
        });
    }

    fn check(self: &Arc<Self>) -> oneshot::Receiver<Result<redis::Value, Fault>> {
        let (reply, answer) = oneshot::channel();
        _ = self.submit(self.dialer.probe().request(false, reply), Purpose::Check);
        answer
    }

    /// The server may be down, or may only close the connection on this request.
    async fn explain_two_closes(self: &Arc<Self>) -> Error {
        if let Err(error) = self.status() {
            return error;
        }
        if unconstrained(self.check()).await.is_err() {
            let loss = self.last_loss.lock().take();
            return self.trip(
                self.dialer
                    .closed_at_once(loss.unwrap_or_else(|| socket::closed(&self.address))),
            );
        }
        let error = Error::unavailable(format_args!(
            "Redis at {} answers, but a request lost its connection twice; check that its `proto-max-bulk-len` and \
             `client-output-buffer-limit`, and any proxy's limits, allow for your largest value",
            self.address
        ));
        self.report_failed_call(&error);
        error
    }

    /// Returns whether to go on watching.
    fn sweep(&self) -> bool {
        let timeouts = self.dialer.timeouts;
        let error = Error::unavailable(format_args!(
            "Redis at {} answers, but a request took more than {:?}, as the link is too narrow for the traffic; \
             cache smaller values, keep `local` copies or raise `timeout`",
            self.address,
            timeouts.longest_call()
        ));
        let mut state = self.state.write();
        let pool = state.pool.as_ref();
        let has_failed = pool.is_ok_and(|pool| pool.fail_overdue(&timeouts.overdue(), &error));
        let has_work = pool.is_ok_and(|pool| !pool.is_idle());
        let goes_on = state.watcher.goes_on_if(has_work);
        drop(state);
        if has_failed {
            self.report_failed_call(&error);
        }
        goes_on
    }

    fn report_failed_call(&self, error: &Error) {
        self.warn_of_failed_call
            .call_once(|| tracing::warn!(%error, "such calls run uncached, and the others go on"));
    }

    /// Opens the breaker, and returns the error that opened it.
    fn trip(self: &Arc<Self>, error: Error) -> Error {
        let connections = match &mut self.state.write().pool {
            Err(first) => return first.clone(),
            pool => std::mem::replace(pool, Err(error.clone())),
        };
        self.lost.fetch_add(1, Relaxed);
        tracing::warn!(%error, "{}", self.dialer.loss);
        drop(connections);
        tasks::spawn(probe_until_up(Arc::downgrade(self)));
        error
    }

    async fn probe(&self) -> Result<(), Error> {
        let progress = Arc::default();
        let call = async |probe| {
            self.dialer
                .open_and_call(&self.address, &progress, &[probe])
                .await
                .map(drop)
        };
        let mut result = call(self.dialer.probe()).await;
        // Only for a read does Envoy say whether the server is dead or hung.
        if matches!(&result, Err(error) if error.cause() == Cause::BackendDown) {
            result = call(redis::cmd("MGET").arg(&self.dialer.keys_of_backends).take()).await;
        }
        let mut state = self.state.write();
        match (&state.pool, &result) {
            (Ok(_), _) => {}
            (Err(_), Err(error))
                if error.kind() == ErrorKind::Unavailable
                    && error.cause() != Cause::BackendDown =>
            {
                state.pool = Err(error.clone())
            }
            // A server that refuses the probe's write may still serve hits, and so may a proxy's other servers.
            (Err(_), _) => {
                state.pool = Ok(Pool::default());
                drop(state);
                self.dialer.recovered();
                tracing::info!(address = %self.address, "Redis is available again");
            }
        }
        result
    }
}

async fn watch_until_idle(node: Weak<Node>) {
    let Some(timeouts) = node.upgrade().map(|node| node.dialer.timeouts) else {
        return;
    };
    let mut until_sweep = SWEEP;
    let mut until_check = Duration::ZERO;
    // A request is sent only while somebody awaits its reply.
    let mut _check;
    loop {
        let elapsed = timeouts.tick().await;
        let Some(node) = node.upgrade() else {
            return;
        };
        let findings = node
            .state
            .write()
            .pool
            .as_mut()
            .map(|pool| pool.inspect(elapsed, &node.dialer))
            .unwrap_or_default();
        node.lost
            .fetch_add(findings.has_broken_connection.into(), Relaxed);
        until_sweep = until_sweep.saturating_sub(elapsed);
        until_check = until_check.saturating_sub(elapsed);
        findings
            .replacements
            .into_iter()
            .for_each(|opened| node.spawn(opened));
        if let Some(phase) = findings.down {
            node.trip(node.dialer.timed_out(&node.address, phase));
        } else if findings.needs_check && until_check.is_zero() {
            _check = node.check();
            until_check = timeouts.check_after();
        }
        if until_sweep.is_zero() {
            until_sweep = SWEEP;
            if !node.sweep() {
                return;
            }
        }
    }
}

async fn probe_until_up(node: Weak<Node>) {
    let mut pauses = 0;
    loop {
        clock::sleep(PROBES.next(&mut pauses)).await;
        match node.upgrade() {
            Some(node) if node.status().is_err() => _ = node.probe().await,
            _ => return,
        }
    }
}
