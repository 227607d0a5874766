//! Turns stored bytes into an entry, and says why if that cannot be done.

use bytes::Bytes;

use crate::engine::Engine;
use crate::entry::{Entry, Envelope, Unreadable};
use crate::key::Key;
use crate::report::Problem;
use crate::store::is_stand_in;

#[inline]
pub(crate) fn open(engine: &Engine, key: &Key, bytes: Bytes) -> Option<Entry> {
    if is_stand_in(&bytes) {
        tracing::debug!(%key, "miss: the key only stands in for a value of `local = \"only\"`");
        return None;
    }
    let entry =
        Envelope::parse(bytes).and_then(|envelope| engine.packing.unpack(key.text(), envelope));
    let entry = entry
        .inspect_err(|reason| report_unreadable(engine, key, *reason))
        .ok()?;
    if entry.namespace().is_some_and(|its| its != engine.namespace) {
        let message = "miss: the entry belongs to another namespace, whose keys overlap with this cache's; give each \
                       cache on this Redis a namespace that is not the start of another's, such as `shop-staging`";
        engine.report.problem(key, Problem::OtherNamespace, message);
        return None;
    }
    Some(entry)
}

#[cold]
fn report_unreadable(engine: &Engine, key: &Key, reason: Unreadable) {
    let cause = match reason {
        Unreadable::Damaged => {
            return tracing::debug!(%key, "miss: the key holds a damaged entry");
        }
        Unreadable::UnknownFormat => {
            "it has a format, codec or compression that this build lacks; give every process the same cargo features"
        }
        Unreadable::OtherKey => {
            "it is encrypted with a key that this cache lacks; give every process all of the `encryption_keys`"
        }
        Unreadable::NotEncrypted => {
            "it is in plaintext, and this cache encrypts; give every process the `encryption_keys`"
        }
        Unreadable::Altered => {
            "it was altered, or copied from another key; find out who else writes to this Redis"
        }
        Unreadable::TooLarge => {
            "it would unpack to more than `max_value_size`; give every process the same limit"
        }
    };
    engine.report.problem(
        key,
        Problem::Unreadable(cause),
        format_args!("miss: an entry cannot be read and is replaced, because {cause}"),
    );
}
