//! Tells which function is running, and for which `Self`.
//!
//! An attribute does not see the `impl` around its function. But the type names of an item and of a
//! closure inside that function do:
//!
//! ```text
//! shop::Repo<_>::find::{{closure}}::item                  as it is defined
//! shop::Repo<shop::User>::find<Pool>::{{closure}}         as it is called
//! ```

use std::any::type_name_of_val;
use std::sync::OnceLock;

use xxhash_rust::const_xxh3;
use xxhash_rust::xxh3::xxh3_64;

use super::Fact;
use super::question::Subject;

const WHICH_READER: u64 = const_xxh3::xxh3_64(b"reader");

/// A static of each function's own, so that a hit reads no name.
pub struct Function(OnceLock<Names>);

#[derive(Debug)]
pub(super) struct Names {
    /// Which reader this is.
    pub(super) fact: Fact,
    pub(super) subject: Subject,
    /// The closure's name in the first call, and the `Self` of that.
    first_called_as: &'static str,
    first_self: Option<Fact>,
}

impl Function {
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    #[must_use]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `item` and `closure` are declared in the function.
    #[inline]
    pub fn called(&'static self, item: impl Sized, closure: impl Sized) -> Called {
        let item = type_name_of_val(&item);
        let closure = type_name_of_val(&closure);
        Called {
            names: self.0.get_or_init(|| Names::read(item, closure)),
            item,
            closure,
        }
    }
}

/// A function, for the generic arguments of one call.
#[derive(Clone, Copy)]
pub struct Called {
    pub(super) names: &'static Names,
    item: &'static str,
    closure: &'static str,
}

impl Called {
    /// `None` unless the function is in a generic `impl`, or is a trait's default method.
    #[inline]
    pub(super) fn self_type(self) -> Option<Fact> {
        match std::ptr::eq(self.names.first_called_as, self.closure) {
            true => self.names.first_self,
            false => self_type(self.item, self.closure),
        }
    }
}

impl Names {
    fn read(item: &'static str, closure: &'static str) -> Self {
        Self {
            fact: Fact {
                question: WHICH_READER,
                answer: xxh3_64(defined(item).as_bytes()),
            },
            subject: Subject::Reader(defined(item)),
            first_called_as: closure,
            first_self: self_type(item, closure),
        }
    }
}

/// All functions of one `impl` or trait ask the same question, so a batch and a single reader agree.
fn self_type(item: &str, closure: &str) -> Option<Fact> {
    let defined_in = parent(defined(item));
    let called_on = parent(function(closure));
    (defined_in != called_on).then(|| Fact {
        question: xxh3_64(defined_in.as_bytes()),
        answer: xxh3_64(called_on.as_bytes()),
    })
}

fn defined(item: &str) -> &str {
    function(parent(item))
}

/// Leaves out the closures after a function's name, and its own generic arguments.
fn function(path: &str) -> &str {
    let path = path.trim_end_matches("::{{closure}}");
    let mut depth = 0;
    for (at, c) in path.char_indices().rev() {
        match c {
            '>' if !path[..at].ends_with('-') => depth += 1,
            '<' if depth == 1 => return &path[..at],
            '<' => depth -= 1,
            _ if depth == 0 => break,
            _ => {}
        }
    }
    path
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}
