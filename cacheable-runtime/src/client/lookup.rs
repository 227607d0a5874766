//! The commands that read strings, with or without their remaining lives, and their replies.

use std::time::Duration;

use bytes::Bytes;

use super::words;

/// The most keys or items that one command carries, so that Redis stays responsive.
pub(crate) const CHUNK: usize = 1000;

/// Reads the remaining lives atomically with the bytes, and returns them as one last string. It is short
/// enough to send whole.
const TIMED: &str = include_str!("lookup.lua");

/// Whether a lookup reads each key's remaining life too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Life {
    Unread,
    /// Just before its bytes, so it may be that of the entry which they have just replaced. That will do
    /// to tell fresh from stale: such new bytes are fresh, and if they are taken for stale, the try at
    /// their lock brings them again.
    Before,
    /// In one step with its bytes, for whatever is kept by it.
    Exact,
}

/// What a key holds.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) bytes: Bytes,
    pub(crate) life: Option<Duration>,
}

pub(super) fn pack(keys: &[&str], life: Life) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(keys.iter().map(|key| key.len() + 8).sum::<usize>() + 16);
    if life == Life::Before {
        keys.iter()
            .for_each(|key| words::put_command(&mut bytes, &[&["PTTL", key]]));
    }
    match (life, keys) {
        (Life::Exact, _) => words::put_command(
            &mut bytes,
            &[
                &["EVAL", TIMED, itoa::Buffer::new().format(keys.len())],
                keys,
                &["lookup"],
            ],
        ),
        (_, [_]) => words::put_command(&mut bytes, &[&["GET"], keys]),
        _ => words::put_command(&mut bytes, &[&["MGET"], keys]),
    }
    bytes
}

/// The reply to a timed lookup: the values, then their remaining lives as one string.
pub(super) fn timed_records(mut strings: Vec<Option<Bytes>>) -> Option<Vec<Option<Record>>> {
    let lives = strings.pop()??;
    let lives = str::from_utf8(&lives).ok()?.split(' ');
    let record = |(bytes, pttl): (Option<Bytes>, &str)| match bytes {
        Some(bytes) => Some(Some(Record {
            bytes,
            life: life(pttl.parse().ok()?),
        })),
        None => Some(None),
    };
    strings.into_iter().zip(lives).map(record).collect()
}

/// -1 is a key that somebody has stripped of its expiry, and -2 one that was not there yet.
pub(crate) fn life(pttl: i64) -> Option<Duration> {
    (pttl > -2).then(|| u64::try_from(pttl).map_or(Duration::MAX, Duration::from_millis))
}
