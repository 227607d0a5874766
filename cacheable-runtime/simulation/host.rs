//! What `runtime/host.rs` gives the library in a program, from the simulated machine whose thread is running.

use std::cell::RefCell;
use std::io;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant, SystemTime};

use super::executor::{self, Thread};
use super::network::{Link, Socket};

pub(crate) type Hasher = foldhash::fast::FixedState;
pub(crate) type SpawnerId = Thread;

/// Only the standard library can make an `Instant`. Nothing depends on which one this is.
#[expect(clippy::disallowed_methods)]
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

const UNIX_TIME_AT_START: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    static MACHINES: RefCell<Vec<Machine>> = RefCell::default();
}

/// The threads of one process, and its way to Redis.
#[derive(Clone)]
pub(super) struct Machine {
    pub(super) callers: Thread,
    pub(super) library: Thread,
    pub(super) link: Link,
}

impl Machine {
    pub(super) fn start(link: Link) -> Self {
        let machine = Self {
            callers: Thread::start(),
            library: Thread::start(),
            link,
        };
        MACHINES.with_borrow_mut(|machines| machines.push(machine.clone()));
        machine
    }

    pub(super) fn forget_all() {
        MACHINES.take();
    }

    fn with_current<T>(read: impl FnOnce(&Self) -> T) -> Option<T> {
        let is_current =
            |machine: &&Self| [machine.callers, machine.library].contains(&Thread::current());
        MACHINES.with_borrow(|machines| machines.iter().find(is_current).map(read))
    }
}

#[derive(Clone)]
pub(crate) struct Spawner(Thread);

impl Spawner {
    pub(crate) fn of_library() -> Option<Self> {
        Machine::with_current(|machine| Self(machine.library))
    }

    pub(crate) fn of_caller() -> Option<Self> {
        Some(Self(Thread::current()))
    }

    pub(crate) fn id(&self) -> SpawnerId {
        self.0
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }
}

/// No value here has a `Drop` that must be kept from that thread.
pub(crate) fn is_library_thread() -> bool {
    false
}

pub(crate) fn now() -> Instant {
    *START + executor::now()
}

pub(crate) fn wall() -> SystemTime {
    SystemTime::UNIX_EPOCH + UNIX_TIME_AT_START + executor::now()
}

pub(crate) fn entry_now() -> tokio::time::Instant {
    now().into()
}

pub(crate) fn sleep_until(end: Instant) -> impl Future<Output = ()> {
    executor::sleep_until(end - *START)
}

pub(crate) struct Hold {
    _ends_on_drop: mpsc::Sender<()>,
}

/// Simulated time is never paused, so there is nothing to hold.
pub(crate) fn hold() -> Option<Hold> {
    None
}

pub(crate) async fn connect(_host: &str, _port: u16, on_step: impl Fn()) -> io::Result<Socket> {
    let link = Machine::with_current(|machine| machine.link.clone());
    let socket = link.expect("only a process connects").connect().await?;
    on_step();
    Ok(socket)
}
