//! Decides what the silence of a connection means. It does no I/O.
//!
//! A reply that is late says little: it may be large, behind a large one, or waiting in a socket
//! that nobody reads. So only silence counts, and it has three causes:
//!
//! - The connection's task is not being polled. That is no fault of the server's.
//! - This connection is broken, and the server still answers on another.
//! - The server is down.

use std::time::{Duration, Instant};

use super::progress::Activity;
use crate::runtime::clock;

/// A reply cannot come before its command has arrived, and the last bytes of that travel unseen.
/// Each this many of them allow one more `timeout` of silence, as long as the server is known to be up.
const BYTES_PER_TIMEOUT: usize = 64 << 10;

/// A call fails after this many times `timeout`, however well the bytes flow.
const OVERDUE: u32 = 20;

/// A command that has not been sent waits longer, because giving it up loses a value or delays an eviction.
const OVERDUE_UNSENT_COMMAND: u32 = 120;

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// The builder's `timeout`.
    pub(crate) silence: Duration,
    /// The builder's `connect_timeout`. Without it, each step of connecting has `silence`.
    pub(crate) connect: Option<Duration>,
}

/// What was seen of a connection that had requests, over one tick.
#[derive(Clone, Copy, Default)]
pub(super) struct Observation {
    pub(super) activity: Activity,
    pub(super) was_polled: bool,
    pub(super) phase: Phase,
    pub(super) command_bytes_in_flight: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    Connecting,
    #[default]
    Connected,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Health {
    Working,
    /// The server should be asked on another connection.
    InDoubt,
    Stalled,
    Broken,
    ServerDown,
}

/// For how long each of these has lasted.
#[derive(Default)]
pub(super) struct Liveness {
    silence: Duration,
    /// The part of that silence in which no other connection has heard the server either.
    server_silence: Duration,
    unpolled: Duration,
    connecting: Duration,
    /// Whether any connection has heard the server since this one has had requests.
    has_heard_server: bool,
}

/// Tells the requests that have waited too long.
pub(super) struct Overdue {
    now: Instant,
    timeout: Duration,
}

impl Timeouts {
    /// Waits for the next look at the connections, and returns the time that counts as having passed.
    /// A pause of this whole process does not, since the server had no chance to be heard.
    pub(super) async fn tick(self) -> Duration {
        let tick = (self.silence / 50).clamp(Duration::from_millis(1), Duration::from_millis(10));
        let since = clock::now();
        clock::sleep(tick).await;
        clock::since(since).min(5 * tick)
    }

    /// How long a silence lasts before the server is asked on another connection, and asked again.
    pub(super) fn check_after(self) -> Duration {
        self.silence / 4
    }

    pub(super) fn longest_call(self) -> Duration {
        self.silence * OVERDUE
    }

    pub(super) fn overdue(self) -> Overdue {
        Overdue {
            now: clock::now(),
            timeout: self.silence,
        }
    }
}

impl Overdue {
    pub(super) fn all() -> Self {
        Self {
            now: clock::now(),
            timeout: Duration::ZERO,
        }
    }

    pub(super) fn includes(&self, since: Instant) -> bool {
        self.now - since >= self.timeout * OVERDUE
    }

    pub(super) fn includes_unsent_command(&self, since: Instant) -> bool {
        self.now - since >= self.timeout * OVERDUE_UNSENT_COMMAND
    }
}

impl Liveness {
    /// `is_server_heard` is whether any connection has heard the server in the `elapsed` time.
    pub(super) fn judge(
        &mut self,
        sample: Observation,
        is_server_heard: bool,
        elapsed: Duration,
        timeouts: Timeouts,
    ) -> Health {
        // What ended in this tick may have ended at its start, and `timeout` is a promise not to wait longer.
        let count =
            |time: &mut Duration, goes_on: bool| *time = *time * u32::from(goes_on) + elapsed;
        let is_silent = sample.activity == Activity::None;
        let is_connecting = sample.phase == Phase::Connecting;
        count(&mut self.silence, is_silent);
        count(&mut self.server_silence, is_silent && !is_server_heard);
        count(&mut self.unpolled, is_silent && !sample.was_polled);
        count(&mut self.connecting, is_connecting);

        self.has_heard_server |= is_server_heard;

        let timeout = timeouts.silence;
        if is_silent && !sample.was_polled && self.unpolled >= timeout / 2 {
            return Health::Stalled;
        }
        if let Some(limit) = timeouts.connect.filter(|_| is_connecting) {
            return match self.connecting < limit {
                true => Health::Working,
                false if self.has_heard_server => Health::Broken,
                false => Health::ServerDown,
            };
        }
        if !is_silent {
            return Health::Working;
        }
        let uploads =
            u32::try_from(sample.command_bytes_in_flight / BYTES_PER_TIMEOUT).unwrap_or(u32::MAX);
        let allowed_silence = timeout * (1 + uploads.min(OVERDUE));
        if !is_server_heard && self.server_silence >= timeout {
            Health::ServerDown
        } else if self.silence >= allowed_silence
            && (is_server_heard || self.server_silence < timeout / 2)
        {
            Health::Broken
        } else if self.server_silence >= timeouts.check_after() {
            Health::InDoubt
        } else {
            Health::Working
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    const TICK: u64 = 25;
    const DEFAULT: Timeouts = Timeouts {
        silence: Duration::from_millis(500),
        connect: None,
    };

    fn polled(activity: Activity) -> Observation {
        Observation {
            activity,
            was_polled: true,
            ..Observation::default()
        }
    }

    fn every(period: u64, millis: u64, activity: Activity) -> Observation {
        polled(if millis.is_multiple_of(period) {
            activity
        } else {
            Activity::None
        })
    }

    /// When and how a connection ends within a minute, given each millisecond's sample and whether the server is heard.
    fn end(timeouts: Timeouts, at: impl Fn(u64) -> (Observation, bool)) -> Option<(u64, Health)> {
        let mut liveness = Liveness::default();
        let judge = |millis| {
            let (sample, is_heard) = at(millis);
            (
                millis,
                liveness.judge(sample, is_heard, Duration::from_millis(TICK), timeouts),
            )
        };
        let mut verdicts = (TICK..60_000).step_by(TICK as usize).map(judge);
        verdicts.find(|(_, verdict)| !matches!(verdict, Working | InDoubt))
    }

    #[test]
    fn a_silent_server_is_down_after_the_timeout_whatever_was_sent() {
        for command_bytes_in_flight in [0, 16 << 20] {
            let silent = Observation {
                command_bytes_in_flight,
                ..polled(Activity::None)
            };
            assert_eq!(end(DEFAULT, |_| (silent, false)), Some((500, ServerDown)));
        }
    }

    #[test]
    fn a_trickle_of_bytes_is_no_outage() {
        assert_eq!(
            end(DEFAULT, |millis| (
                every(475, millis, Activity::Heard),
                false
            )),
            None
        );
    }

    #[test]
    fn a_task_that_is_not_polled_is_stalled_before_the_server_is_blamed() {
        assert_eq!(
            end(DEFAULT, |_| (Observation::default(), false)),
            Some((250, Stalled))
        );
    }

    #[test]
    fn a_silent_connection_to_a_server_that_answers_is_broken() {
        let checked = |sample| end(DEFAULT, |millis| (sample, millis % 150 == 0));
        assert_eq!(checked(polled(Activity::None)), Some((500, Broken)));
        let uploading = Observation {
            command_bytes_in_flight: 4 * BYTES_PER_TIMEOUT,
            ..polled(Activity::None)
        };
        assert_eq!(checked(uploading), Some((2500, Broken)));
    }

    #[test]
    fn a_server_that_was_last_heard_just_after_the_request_is_still_down() {
        assert_eq!(
            end(DEFAULT, |millis| (polled(Activity::None), millis == TICK)),
            Some((500, ServerDown))
        );
    }

    #[test]
    fn a_timeout_shorter_than_a_tick_still_tells_silence_from_work() {
        let tiny = Timeouts {
            silence: Duration::from_millis(1),
            ..DEFAULT
        };
        assert_eq!(end(tiny, |_| (polled(Activity::Heard), true)), None);
        assert_eq!(
            end(tiny, |_| (polled(Activity::None), false)),
            Some((TICK, ServerDown))
        );
    }

    #[test]
    fn connecting_is_limited_by_step_or_as_a_whole() {
        let connecting = |period| {
            move |millis| {
                let sample = Observation {
                    phase: Phase::Connecting,
                    ..every(period, millis, Activity::Step)
                };
                (sample, false)
            }
        };
        let limited = Timeouts {
            connect: Some(Duration::from_secs(2)),
            ..DEFAULT
        };
        assert_eq!(end(DEFAULT, connecting(150)), None);
        assert_eq!(end(DEFAULT, connecting(900)), Some((500, ServerDown)));
        assert_eq!(end(limited, connecting(900)), Some((2000, ServerDown)));
        assert_eq!(
            end(limited, |millis| (connecting(900)(millis).0, true)),
            Some((2000, Broken))
        );
    }
}
