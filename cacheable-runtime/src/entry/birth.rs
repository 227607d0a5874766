//! When an entry's load began, as far as that decides whether a clear or a restart of Redis has ended it.

use std::time::{Duration, UNIX_EPOCH};

use bytes::{Buf, BufMut};

use crate::runtime::clock;
use crate::store::Restart;

/// The last digits of a token are the store's time: 8 of seconds, and 5 of microseconds.
const TIME_DIGITS: usize = 13;
const BITS_BELOW_SECONDS: u32 = 20;

/// An entry of format 1 or 2 has the default.
#[derive(Clone, Copy, Default)]
pub(crate) struct Birth {
    /// The number of the last clear that its loader knew of, before the body.
    pub(crate) clear: u64,
    /// The run of the last restart that it knew of.
    run: u64,
    /// When its token was made. 0 if it had none.
    time: u64,
}

impl Birth {
    pub(super) const LEN: usize = 24;

    pub(crate) fn after(clear: u64, restart: Restart) -> Self {
        Self {
            clear,
            run: restart.run,
            time: 0,
        }
    }

    pub(crate) fn under(self, token: &str) -> Self {
        let digits = token.get(token.len().saturating_sub(TIME_DIGITS)..);
        let time = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Self {
            time: time.unwrap_or(0),
            ..self
        }
    }

    #[inline]
    pub(crate) fn precedes(self, restart: Restart) -> bool {
        self.time >> BITS_BELOW_SECONDS < restart.before
            && self.run != restart.run
            && self.time != 0
    }

    /// As far as this machine's clock agrees with the store's. One without a time is as old as can be.
    pub(crate) fn age(self) -> Duration {
        let micros = self.time & ((1 << BITS_BELOW_SECONDS) - 1);
        let time =
            Duration::from_secs(self.time >> BITS_BELOW_SECONDS) + Duration::from_micros(micros);
        let now = clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.saturating_sub(time)
    }

    pub(super) fn put(self, bytes: &mut Vec<u8>) {
        [self.clear, self.run, self.time]
            .into_iter()
            .for_each(|number| bytes.put_u64(number));
    }

    #[inline]
    pub(super) fn read(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            clear: bytes.try_get_u64().ok()?,
            run: bytes.try_get_u64().ok()?,
            time: bytes.try_get_u64().ok()?,
        })
    }
}
