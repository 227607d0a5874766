//! The connections to one server: one for each runtime and purpose, opened when first needed.
//!
//! A connection stalls while its runtime idles, and dies with it, so runtimes do not share one.
//!
//! An address can move to a new server while the old one stays up. A runtime would then evict on one
//! and read from the other, so when it gets a new connection for values, its other one is replaced.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::connection::Connection;
use super::dialer::Dialer;
use super::liveness::{Health, Liveness, Overdue, Phase};
use super::progress::Activity;
use super::request::{Purpose, Request};
use crate::error::Error;
use crate::runtime::clock;
use crate::runtime::tasks::{Spawner, SpawnerId};

/// After a connection for large values has failed, they share the other one for this long.
const SHARE_FOR: Duration = Duration::from_secs(10);

/// Dropping it closes them all.
#[derive(Default)]
pub(super) struct Pool {
    members: Vec<Member>,
    shared_until: Option<Instant>,
}

struct Member {
    runtime: Spawner,
    purpose: Purpose,
    /// `None` once it is to finish what it has, and close.
    requests: Option<mpsc::UnboundedSender<Request>>,
    connection: Connection,
    opened: Instant,
    liveness: Liveness,
    /// Whether it may lead to another server than an older connection of its runtime.
    is_new: bool,
}

/// A connection whose task is yet to be spawned on its runtime.
pub(super) struct Opened {
    pub(super) runtime: Spawner,
    pub(super) purpose: Purpose,
    pub(super) connection: Connection,
    pub(super) is_replacement: bool,
}

/// What one look at the connections has found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) needs_check: bool,
    pub(super) has_broken_connection: bool,
    /// If the server is down, the phase in which that showed.
    pub(super) down: Option<Phase>,
    pub(super) replacements: Vec<Opened>,
}

impl Pool {
    /// Gives the request back if there is no connection for it.
    pub(super) fn send(
        &self,
        runtime: SpawnerId,
        purpose: Purpose,
        request: Request,
    ) -> Option<Request> {
        let purpose = self.actual(purpose);
        let mut senders = self
            .members
            .iter()
            .filter(|member| member.serves(runtime, purpose));
        match senders
            .next_back()
            .and_then(|member| member.requests.as_ref())
        {
            Some(requests) => requests.send(request).err().map(|unsent| unsent.0),
            None => Some(request),
        }
    }

    /// Adds a connection, with its first request. One without is a replacement.
    pub(super) fn open(
        &mut self,
        runtime: Spawner,
        purpose: Purpose,
        request: Option<Request>,
        dialer: &Dialer,
    ) -> Opened {
        self.members.retain(|member| !member.connection.is_closed());
        let purpose = self.actual(purpose);
        let is_new = request.is_some();
        let (sender, receiver) = mpsc::unbounded_channel();
        request
            .into_iter()
            .for_each(|request| _ = sender.send(request));
        let (connection, for_task) = Connection::pair(receiver, purpose, dialer.moves.clone());
        self.members.push(Member {
            runtime: runtime.clone(),
            purpose,
            requests: Some(sender),
            connection,
            opened: clock::now(),
            liveness: Liveness::default(),
            is_new,
        });
        Opened {
            runtime,
            purpose,
            connection: for_task,
            is_replacement: !is_new,
        }
    }

    /// The server may only be out of connections. If it is down, the one for small values finds out.
    pub(super) fn do_without_large(&mut self) {
        self.shared_until = Some(clock::now() + SHARE_FOR);
    }

    fn actual(&self, purpose: Purpose) -> Purpose {
        let is_shared = || self.shared_until.is_some_and(|until| clock::now() < until);
        if purpose == Purpose::LargeValues && is_shared() {
            Purpose::SmallValues
        } else {
            purpose
        }
    }

    /// Sends nothing more to the connections of this age or more.
    pub(super) fn retire(&mut self, age: Duration) {
        for member in self
            .members
            .iter_mut()
            .filter(|member| clock::since(member.opened) >= age)
        {
            member.requests = None;
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.members
            .iter()
            .all(|member| member.connection.is_idle())
    }

    /// Closes the connections that are stalled or broken. Their callers try again, on the library's thread.
    pub(super) fn inspect(&mut self, elapsed: Duration, dialer: &Dialer) -> Findings {
        let activities = Vec::from_iter(
            self.members
                .iter()
                .map(|member| member.connection.take_activity()),
        );
        let is_server_heard = activities.contains(&Activity::Heard);
        let outdated = self.retire_outdated(&activities);
        let mut activities = activities.into_iter();
        let mut findings = Findings::default();
        self.members.retain_mut(|member| {
            let activity = activities.next().unwrap_or_default();
            let Some(sample) = member.connection.sample(activity) else {
                if activity != Activity::None || member.connection.is_idle() {
                    member.liveness = Liveness::default();
                }
                return true;
            };
            let verdict = member
                .liveness
                .judge(sample, is_server_heard, elapsed, dialer.timeouts);
            let keeps = matches!(verdict, Health::Working | Health::InDoubt);
            match verdict {
                // The server is heard elsewhere, which answers whoever sent the check.
                Health::Broken if member.purpose == Purpose::Check => {
                    let error = Error::unavailable("the connection is silent");
                    member.connection.fail_overdue(&Overdue::all(), &error);
                }
                // A check only speaks for the server. The connection that it was sent for decides.
                _ if member.purpose == Purpose::Check => return keeps,
                Health::Working => {}
                Health::InDoubt => findings.needs_check = true,
                Health::Stalled | Health::Broken => {
                    tracing::debug!(
                        ?verdict,
                        "closing a silent connection to Redis, to try again on another"
                    );
                    findings.has_broken_connection |= verdict == Health::Broken;
                    dialer.runtimes.avoid_for_a_while(member.runtime.id());
                }
                // It is closed only once the breaker is open, so that its callers do not try again.
                Health::ServerDown => {
                    findings.down = Some(sample.phase);
                    return true;
                }
            }
            keeps
        });
        for (runtime, purpose) in outdated {
            findings
                .replacements
                .push(self.open(runtime, purpose, None, dialer));
        }
        findings
    }

    /// Retires the older connection of each runtime whose new one has had its first answer.
    fn retire_outdated(&mut self, activities: &[Activity]) -> Vec<(Spawner, Purpose)> {
        let mut outdated = Vec::new();
        let has_large = self.actual(Purpose::LargeValues) == Purpose::LargeValues;
        for (at, _) in activities
            .iter()
            .enumerate()
            .filter(|(_, activity)| **activity == Activity::Heard)
        {
            let (older, rest) = self.members.split_at_mut(at);
            let new = &mut rest[0];
            let other = match new.purpose {
                Purpose::SmallValues if has_large => Purpose::LargeValues,
                Purpose::LargeValues => Purpose::SmallValues,
                Purpose::SmallValues | Purpose::Check => continue,
            };
            if !new.connection.is_closed()
                && std::mem::take(&mut new.is_new)
                && let Some(old) = older
                    .iter_mut()
                    .rfind(|old| old.serves(new.runtime.id(), other) && !old.connection.is_closed())
            {
                old.requests = None;
                outdated.push((old.runtime.clone(), other));
            }
        }
        outdated
    }

    /// Returns whether any request was overdue.
    pub(super) fn fail_overdue(&self, overdue: &Overdue, error: &Error) -> bool {
        let failed = self
            .members
            .iter()
            .filter(|member| member.connection.fail_overdue(overdue, error));
        failed.count() > 0
    }
}

impl Member {
    fn serves(&self, runtime: SpawnerId, purpose: Purpose) -> bool {
        self.purpose == purpose && self.runtime.id() == runtime && self.requests.is_some()
    }
}
