//! What a fact is about, and what to tell a user whose callers disagree on it.

use std::any::type_name;
use std::fmt;
use std::sync::OnceLock;

use xxhash_rust::const_xxh3::xxh3_64;

/// A static of the code that asks it.
pub struct Question {
    pub(super) hash: u64,
    pub(super) subject: Subject,
    /// The name of the first type that it was asked of, and its hash, so that a hit reads no name.
    first_type: OnceLock<(&'static str, u64)>,
}

/// Each is named as the user wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Reader(&'static str),
    /// `Self`, or a type parameter.
    Type(&'static str),
    Placeholder(&'static str),
    /// A field, a variable or a const parameter.
    Value(&'static str),
}

/// Functions that give one `wording` ask the same question. `docs/format.md` lists the wordings.
impl Question {
    #[must_use]
    pub const fn of_type(wording: &str, name: &'static str) -> Self {
        Self::new(wording, Subject::Type(name))
    }

    #[must_use]
    pub const fn of_placeholder(wording: &str, name: &'static str) -> Self {
        Self::new(wording, Subject::Placeholder(name))
    }

    #[must_use]
    pub const fn of_value(wording: &str, name: &'static str) -> Self {
        Self::new(wording, Subject::Value(name))
    }

    const fn new(wording: &str, subject: Subject) -> Self {
        Self {
            hash: xxh3_64(wording.as_bytes()),
            subject,
            first_type: OnceLock::new(),
        }
    }

    /// A reference counts as what it refers to.
    #[inline]
    pub(super) fn hash_of_type<T: ?Sized>(&self) -> u64 {
        let name = type_name::<T>();
        match *self.first_type.get_or_init(|| (name, hash_of_name(name))) {
            (first, hash) if first == name => hash,
            _ => hash_of_name(name),
        }
    }
}

fn hash_of_name(type_name: &str) -> u64 {
    let referent = type_name.trim_start_matches('&');
    let referent = referent.strip_prefix("mut ").unwrap_or(referent);
    xxh3_64(referent.as_bytes())
}

/// What the entry was stored for, and the fix. It never quotes an answer.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reader(name) => write!(
                f,
                "by another function than `{name}`; give each a key of its own or, if they are to share entries, one \
                 function that returns their `Key`"
            ),
            Self::Type(name) => write!(
                f,
                "for another `{name}`; put a name for the type in the key, through an expression that gives a `Key`, or \
                 add `skip({name})` if the value does not depend on it"
            ),
            Self::Placeholder(name) => write!(
                f,
                "for another `{name}`, whose `Display` or `Serialize` hides the difference; put the hidden field in the \
                 key, as in `<{name}.field:hash>`, or pass a `Key` expression if they are to share entries"
            ),
            Self::Value(name) => write!(
                f,
                "for another `{name}`; put `<{name}>` or `<{name}:hash>` in the key, or add `skip({name})` if the value \
                 does not depend on it"
            ),
        }
    }
}
