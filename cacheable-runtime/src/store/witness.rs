//! Witnesses, by which an entry depends on a name that its load could not fence in the usual way.
//!
//! A witness is something under that name which any eviction deletes, and any mark cuts short:
//!
//! - For a tag from the loaded value, it is the tag's version. That is read after the body, so the store also tells for how
//!   long the tag has been left alone. It knows from the version's age, or from the *trace* that each write of a tag leaves.
//! - For a part with `local = "only"`, it is the entry under its key. If there is none, a *stand-in* is stored.

use std::time::Duration;

use super::{IDENTITY_LEN, MAGIC, Name, Record};

/// How long a trace outlasts its tag's marks. It is a stored format, since all processes must agree on it.
pub(crate) const TRACE: Duration = Duration::from_secs(30);

/// A stand-in is only an identity, with this in place of an entry's format.
pub(super) const STAND_IN: u8 = 0;

pub(crate) struct WantedWitness {
    pub(crate) name: Name,
    /// The least life that it is to have.
    pub(crate) life: Duration,
}

pub(crate) struct Witness {
    /// What a reader will find there, with less life than was wanted if the name is marked.
    pub(crate) head: Record,
    /// A tag has had no eviction for at least so long.
    pub(crate) unevicted_for: Duration,
    /// And no mark, apart from any that has cut this witness short.
    pub(crate) unmarked_for: Duration,
}

pub(crate) fn is_stand_in(bytes: &[u8]) -> bool {
    bytes.len() == IDENTITY_LEN && bytes[MAGIC.len()] == STAND_IN
}
