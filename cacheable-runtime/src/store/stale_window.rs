//! The one thing that a store changes in an entry. `writes.lua` does the same.
//!
//! Readers take the last part of an entry's life for its stale window. So when a mark cuts that life short, a
//! byte of the entry tells them that the window is gone. The checksum leaves that byte out.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::{IDENTITY_LEN, MAGIC};

/// The first format that has the byte.
pub(crate) const FORMAT: u8 = 3;

/// Where it is. It is 0 as the entry is written.
pub(crate) const IS_CUT_OFF: usize = IDENTITY_LEN;

/// After that byte, the kind and the version.
const MILLIS: usize = IS_CUT_OFF + 1 + 1 + 4;

/// If the entry has a stale window, and is still fresh with so much `life`, cuts that off and returns what is left.
pub(super) fn cut_off(entry: &mut Bytes, life: Duration) -> Option<Duration> {
    let stale = Duration::from_millis(entry.get(MILLIS..)?.try_get_u64().ok()?);
    if entry[MAGIC.len()] != FORMAT || entry[IS_CUT_OFF] != 0 || stale.is_zero() || life <= stale {
        return None;
    }
    let mut bytes = entry.to_vec();
    bytes[IS_CUT_OFF] = 1;
    *entry = bytes.into();
    Some(life - stale)
}
