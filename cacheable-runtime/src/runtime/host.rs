//! The machine: its clocks, its sockets, the caller's tokio runtime and the library's own thread.

#![expect(
    clippy::disallowed_methods,
    reason = "this is the one place that may call them"
)]

use std::cell::Cell;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{future, io, thread};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::{Builder, Handle};
use tokio::task::coop::unconstrained;

use super::addresses::connect_to_any;

pub(crate) type Hasher = foldhash::fast::RandomState;
pub(crate) type SpawnerId = tokio::runtime::Id;

/// Below the idle limits of common load balancers, which forget a connection without closing it.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// How long an address has to itself. It is well below any usual `timeout`.
const HEAD_START: Duration = Duration::from_millis(50);

/// A runtime cannot shut down while a [`Hold`] lasts, so one that is leaked must end by itself.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

static LIBRARY: LazyLock<Option<Handle>> = LazyLock::new(|| {
    start_library_thread()
        .inspect_err(|error| tracing::error!(%error, "cannot start the cache's background thread"))
        .ok()
});

thread_local! {
    static IS_LIBRARY_THREAD: Cell<bool> = const { Cell::new(false) };
}

fn start_library_thread() -> io::Result<Handle> {
    let (sender, receiver) = mpsc::channel();
    // Built on its thread, since dropping a runtime inside another one panics.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            IS_LIBRARY_THREAD.set(true);
            _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(future::pending())
        }
        Err(error) => _ = sender.send(Err(error)),
    };
    thread::Builder::new().name("cacheable".into()).spawn(run)?;
    receiver.recv().map_err(io::Error::other)?
}

pub(crate) fn is_library_thread() -> bool {
    IS_LIBRARY_THREAD.get()
}

/// A runtime that tasks can be spawned on.
#[derive(Clone)]
pub(crate) struct Spawner(Handle);

impl Spawner {
    /// `None` if its thread could not be started.
    pub(crate) fn of_library() -> Option<Self> {
        LIBRARY.clone().map(Self)
    }

    /// `None` if the caller is on another executor than tokio.
    #[inline]
    pub(crate) fn of_caller() -> Option<Self> {
        Handle::try_current().ok().map(Self)
    }

    #[inline]
    pub(crate) fn id(&self) -> SpawnerId {
        self.0.id()
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn wall() -> SystemTime {
    SystemTime::now()
}

#[inline]
pub(crate) fn entry_now() -> tokio::time::Instant {
    tokio::time::Instant::now()
}

/// A timer of the library's thread. It works on any executor, also on a runtime that is blocked or has no time driver.
pub(crate) async fn sleep_until(end: Instant) {
    let timer = LIBRARY.as_ref().map(|runtime| {
        let _context = runtime.enter();
        tokio::time::sleep_until(end.into())
    });
    match timer {
        // Unconstrained, or this would stay pending under another executor's `block_on`, which never refills tokio's budget.
        Some(timer) => unconstrained(timer).await,
        None => future::pending().await,
    }
}

/// Keeps a paused clock from leaping to its next timer, which it does whenever its runtime is idle.
pub(crate) struct Hold {
    _ends_on_drop: mpsc::Sender<()>,
}

/// For a wait on Redis or on the library's thread. `None` unless a test has paused the clock.
#[inline]
pub(crate) fn hold() -> Option<Hold> {
    let before = now();
    let entry_time = entry_now().into_std();
    let is_real = before <= entry_time
        && (entry_time - before < Duration::from_micros(1) || entry_time <= now());
    if is_real { None } else { hold_paused() }
}

/// Tokio documents that a running blocking task has that effect.
#[cold]
fn hold_paused() -> Option<Hold> {
    let (sender, dropped) = mpsc::channel();
    Handle::try_current()
        .ok()?
        .spawn_blocking(move || dropped.recv_timeout(LONGEST_HOLD));
    Some(Hold {
        _ends_on_drop: sender,
    })
}

/// Calls `on_step` when it tries an address, and when the connection is accepted.
pub(crate) async fn connect(host: &str, port: u16, on_step: impl Fn()) -> io::Result<TcpStream> {
    let connect = |address| {
        on_step();
        TcpStream::connect(address)
    };
    let addresses = lookup_host((host, port)).await?;
    let stream = connect_to_any(addresses, connect, || sleep_until(now() + HEAD_START)).await?;
    on_step();
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}
