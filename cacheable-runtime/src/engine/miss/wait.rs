//! The clock of a caller that waits for another's load: when it looks again, warns and gives up.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::engine::flight::admission::LockState;
use crate::engine::flight::waiter::Waiter;
use crate::engine::query::Query;
use crate::engine::upkeep::notifications::Subscription;
use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::report::Problem;
use crate::runtime::{Backoff, clock};
use crate::stats::{Event, Timing};

/// The pauses between looks at the lock, without a subscription.
const POLLS: Backoff = Backoff::millis(4, 250);

/// The longest sleep of a leader that no notification may come for.
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// A caller whose `wait` has ended in the queue of `max_loads` checks this often whether its key has left it.
const QUEUE_CHECK: Duration = Duration::from_secs(1);

const LONG_WAIT: Duration = Duration::from_secs(5);

/// Dropping it records how long the call has waited.
pub(super) struct WaitClock<'a> {
    engine: &'a Engine,
    /// When the caller's `wait` ends.
    end: Option<Instant>,
    /// When it began to wait, and for a key of which template.
    since: Option<(Instant, &'static str)>,
    polls: u8,
    has_warned: bool,
    has_timed_out: bool,
}

impl<'a> WaitClock<'a> {
    pub(crate) fn new(engine: &'a Engine, query: &Query) -> Self {
        Self {
            engine,
            end: wait(engine, query).map(|wait| clock::now() + wait),
            since: None,
            polls: 0,
            has_warned: false,
            has_timed_out: false,
        }
    }

    /// Counts the caller as waiting, the first time.
    pub(crate) fn start(&mut self, key: &Key) {
        if self.since.is_none() {
            self.since = Some((clock::now(), key.template()));
            self.engine.report.count(key, Event::Wait);
            tracing::debug!(%key, "waiting for another caller's load");
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.end.is_some_and(|end| end <= clock::now())
    }

    /// Ends when the caller's `wait` does.
    pub(crate) fn over(&self) -> impl Future<Output = ()> + use<> {
        boxed_or_pending(self.end.map(clock::sleep_until))
    }

    pub(super) fn time_out(&mut self, query: &Query, is_queued: bool) -> Error {
        let key = &query.key;
        let wait = wait(self.engine, query).unwrap_or_default();
        self.end = is_queued.then(|| clock::now() + wait.max(QUEUE_CHECK));
        let message = match is_queued {
            true => format!(
                "the load of `{key}` was queued by `max_loads` or the adaptive limit for more than {wait:?}"
            ),
            false => format!("another caller's load of `{key}` took more than {wait:?}"),
        };
        if !std::mem::replace(&mut self.has_timed_out, true) {
            self.engine.report.count(key, Event::Timeout);
            tracing::debug!(%key, "the wait is over: {message}");
        }
        Error::new(ErrorKind::WaitTimeout, message)
    }

    /// How long a leader may sleep if it is not notified: until the lock would expire, or it may take over.
    pub(super) fn next_look_in(&mut self, waiter: &Waiter, lock: &LockState) -> Duration {
        let expiry = match lock {
            LockState::Busy(holder) => match self.engine.notifications.subscription() {
                Subscription::Up => holder.lease_left,
                // It is woken when the subscription has started, unless that takes long.
                Subscription::Idle => holder.lease_left.min(LONGEST_POLL),
                Subscription::Down => holder.lease_left.min(POLLS.next(&mut self.polls)),
            },
            LockState::Held(_) | LockState::Bypassed => LONGEST_POLL,
        };
        // Each look gives the handover key one lease, and its count of loads must not be lost in between.
        let handover = match lock.fence() {
            Some(fence) if waiter.has_changed_hands(&fence.token) => {
                self.engine.limits.lease * 2 / 3
            }
            _ => Duration::MAX,
        };
        let takeover = waiter.time_to_takeover(lock);
        let warning = self.time_to_warning().unwrap_or(Duration::MAX);
        // The store counts in whole milliseconds, and the lock must be gone when it is asked.
        expiry.min(handover).min(takeover).min(warning) + Duration::from_millis(1)
    }

    pub(super) fn warn_if_long(&mut self, key: &Key) {
        if self.time_to_warning() == Some(Duration::ZERO) {
            self.has_warned = true;
            let message = "a call has waited 5 s for another caller's load; unless the body is that slow, the load is \
                           waiting for its waiters: they may hold the last connections of a pool that it needs, or \
                           it may reach its own key through another task, such as a dataloader's; make the call \
                           before taking a connection, or set `wait` on the function or the builder";
            self.engine.report.log_once(key, Problem::LongWait, message);
        }
    }

    fn time_to_warning(&self) -> Option<Duration> {
        let (since, _) = self.since.filter(|_| !self.has_warned)?;
        Some(LONG_WAIT.saturating_sub(clock::since(since)))
    }
}

impl Drop for WaitClock<'_> {
    fn drop(&mut self) {
        if let Some((since, template)) = self.since {
            let counters = &self.engine.report.counters;
            counters.time(template, Timing::Wait, clock::since(since));
        }
    }
}

/// Ends when `event` does, or never if there is none. It is boxed, so that the many callers without one stay small.
fn boxed_or_pending(event: Option<impl Future<Output = ()>>) -> impl Future<Output = ()> {
    let mut event = event.map(Box::pin);
    poll_fn(move |context| {
        event
            .as_mut()
            .map_or(Poll::Pending, |event| event.as_mut().poll(context))
    })
}

fn wait(engine: &Engine, query: &Query) -> Option<Duration> {
    query.policy.wait.or(engine.limits.wait)
}
