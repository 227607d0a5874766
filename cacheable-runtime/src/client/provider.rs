//! Gets logins from the builder's `credentials`, and renews them before they expire.
//!
//! That function is the user's and may block, so each call of it has a thread of its own. A login that
//! Redis has not rejected is used meanwhile, which keeps connections and renewals going if the call hangs.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::sync::Notify;

use super::address::Login;
use super::credentials::Credentials;
use crate::error::Error;
use crate::runtime::clock::{self, sleep, timeout};
use crate::runtime::tasks::Task;

/// Connections that open within this time of an answer cause no new call.
const BURST: Duration = Duration::from_secs(1);

/// The least time between calls. It doubles while they give nothing that works.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(2);

/// A call that has taken this long gets another beside it, and later is dropped.
const SLOW: Duration = Duration::from_secs(5);
const HUNG: Duration = Duration::from_secs(15);

/// A call that blocks its thread cannot be dropped.
const MOST_THREADS: usize = 64;

/// The user's function, run to its end.
#[derive(Clone)]
pub(crate) struct CredentialsFn(Arc<AssertUnwindSafe<Box<Call>>>);

type Call = dyn Fn() -> Result<Credentials, String> + Send + Sync;

pub(crate) struct Provider {
    ask: CredentialsFn,
    state: Mutex<ProviderState>,
    answered: Notify,
    /// How many logins have replaced one that expires. Older connections must go.
    renewals: AtomicU32,
}

#[derive(Default)]
struct ProviderState {
    last: Option<Issued>,
    /// Of the last call, if it failed.
    failure: Option<Error>,
    threads: usize,
    /// The numbers of the last call, and of the last that has ended.
    started: u64,
    answered: u64,
    called: Option<Instant>,
    pause: Duration,
    _renewal: Option<Task>,
}

struct Issued {
    login: Login,
    at: Instant,
    life: Option<Duration>,
    is_rejected: bool,
}

impl CredentialsFn {
    pub(crate) fn new<E: Display, F: Future<Output = Result<Credentials, E>>>(
        ask: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        let call = move || {
            let runtime = Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(|cause| cause.to_string())?;
            let answer = runtime.block_on(async { timeout(HUNG, ask()).await });
            runtime.shutdown_background();
            answer
                .ok_or_else(|| format!("no answer within {HUNG:?}"))?
                .map_err(|cause| format!("{cause:#}"))
        };
        Self(Arc::new(AssertUnwindSafe(Box::new(call))))
    }
}

impl Provider {
    pub(crate) fn new(ask: CredentialsFn) -> Arc<Self> {
        Arc::new(Self {
            ask,
            state: Mutex::default(),
            answered: Notify::new(),
            renewals: AtomicU32::new(0),
        })
    }

    /// It has no time limit, so the caller must have one.
    pub(super) async fn login(self: &Arc<Self>) -> Result<Login, Error> {
        let answered = self.answered.notified();
        let is_waiting = {
            let mut state = self.state.lock();
            if !state.last.as_ref().is_some_and(Issued::is_current) {
                self.ask(&mut state);
            }
            state.is_awaited()
        };
        if is_waiting {
            answered.await;
        }
        let state = self.state.lock();
        match (&state.last, &state.failure) {
            (Some(issued), failure) if !issued.is_rejected || failure.is_none() => {
                Ok(issued.login.clone())
            }
            (_, failure) => Err(failure.clone().unwrap_or_else(|| failed("it gave nothing"))),
        }
    }

    pub(super) fn note_outcome(&self, login: &Login, is_accepted: bool) {
        let state = &mut *self.state.lock();
        if let Some(issued) = state.last.as_mut().filter(|issued| issued.login == *login) {
            issued.is_rejected = !is_accepted;
            if issued.is_current() && state.failure.is_none() {
                state.pause = Duration::ZERO;
            }
        }
    }

    /// Whether connections are waiting for it.
    pub(super) fn is_awaited(&self) -> bool {
        self.state.lock().is_awaited()
    }

    #[inline]
    pub(super) fn renewals(&self) -> u32 {
        self.renewals.load(Relaxed)
    }

    /// Starts a call, unless the last began too recently.
    fn ask(self: &Arc<Self>, state: &mut ProviderState) {
        let pause = if state.is_calling() {
            SLOW
        } else {
            state.pause
        };
        if state.threads == MOST_THREADS
            || state
                .called
                .is_some_and(|called| clock::since(called) < pause)
        {
            return;
        }
        state.called = Some(clock::now());
        state.pause = (2 * state.pause).clamp(FIRST_PAUSE, LAST_PAUSE);
        match self.spawn_call(state.started + 1) {
            Ok(()) => (state.threads, state.started) = (state.threads + 1, state.started + 1),
            Err(cause) => state.failure = Some(failed(cause)),
        }
    }

    fn spawn_call(self: &Arc<Self>, number: u64) -> io::Result<()> {
        let provider = Arc::downgrade(self);
        let CredentialsFn(call) = self.ask.clone();
        let run = move || {
            let answer = catch_unwind(AssertUnwindSafe(&*call.0))
                .unwrap_or_else(|_| Err("it panicked".into()));
            if let Some(provider) = provider.upgrade() {
                provider.take_answer(number, answer.map_err(failed));
            }
        };
        thread::Builder::new()
            .name("cacheable-login".into())
            .spawn(run)
            .map(drop)
    }

    fn take_answer(self: &Arc<Self>, number: u64, answer: Result<Credentials, Error>) {
        let mut state = self.state.lock();
        state.threads -= 1;
        let has_login = state.has_login();
        if number < state.answered && (has_login || answer.is_err()) {
            return;
        }
        state.answered = state.answered.max(number);
        let had_failed =
            std::mem::replace(&mut state.failure, answer.as_ref().err().cloned()).is_some();
        if let Ok(Credentials {
            user,
            password,
            life,
        }) = answer.clone()
        {
            let login = Login::new(user.into(), password.into());
            if state
                .last
                .as_ref()
                .is_some_and(|old| old.is_due() && old.login != login)
            {
                self.renewals.fetch_add(1, Relaxed);
            }
            state.last = Some(Issued {
                login,
                at: clock::now(),
                life,
                is_rejected: false,
            });
            state._renewal =
                life.map(|life| Task::spawn(renew(Arc::downgrade(self), due_after(life))));
        }
        drop(state);
        self.answered.notify_waiters();
        // Without a login it is an outage, which the breaker reports.
        if let (Err(error), false, true) = (answer, had_failed, has_login) {
            tracing::warn!(%error, "the last login stays in use while Redis takes it");
        }
    }
}

impl ProviderState {
    fn is_calling(&self) -> bool {
        self.answered < self.started
    }

    fn has_login(&self) -> bool {
        self.last.as_ref().is_some_and(|issued| !issued.is_rejected)
    }

    fn is_awaited(&self) -> bool {
        self.is_calling() && !self.has_login()
    }
}

impl Issued {
    /// Whether a new connection has no reason to ask for another.
    fn is_current(&self) -> bool {
        !self.is_rejected && clock::since(self.at) < self.life.unwrap_or(BURST)
    }

    fn is_due(&self) -> bool {
        self.life
            .is_some_and(|life| clock::since(self.at) >= due_after(life))
    }
}

fn due_after(life: Duration) -> Duration {
    life * 2 / 3
}

/// The answer replaces this task.
async fn renew(provider: Weak<Provider>, after: Duration) {
    sleep(after).await;
    while let Some(provider) = provider.upgrade() {
        provider.ask(&mut provider.state.lock());
        drop(provider);
        sleep(FIRST_PAUSE).await;
    }
}

fn failed(cause: impl Display) -> Error {
    Error::unavailable(format_args!(
        "cannot log in to Redis, because `credentials` failed: {cause}"
    ))
}
