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
    /// Its module, `impl` or trait.
    defined_in: &'static str,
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
            closure,
        }
    }
}

/// A function, for the generic arguments of one call.
#[derive(Clone, Copy)]
pub struct Called {
    pub(super) names: &'static Names,
    closure: &'static str,
}

impl Called {
    /// `None` unless the function is in a generic `impl`, or is a trait's default method.
    #[inline]
    pub(super) fn self_type(self) -> Option<Fact> {
        // By their text, since each codegen unit can have a copy of the name.
        match self.names.first_called_as == self.closure {
            true => self.names.first_self,
            false => self_type(self.names.defined_in, self.closure),
        }
    }
}

impl Names {
    fn read(item: &'static str, closure: &'static str) -> Self {
        let defined_in = parent(defined(item));
        Self {
            defined_in,
            fact: Fact {
                question: WHICH_READER,
                answer: xxh3_64(defined(item).as_bytes()),
            },
            subject: Subject::Reader(defined(item)),
            first_called_as: closure,
            first_self: self_type(defined_in, closure),
        }
    }
}

/// All functions of one `impl` or trait ask the same question, so a batch and a single reader agree.
fn self_type(defined_in: &str, closure: &str) -> Option<Fact> {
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
fn function(mut path: &str) -> &str {
    while let Some(outer) = path.strip_suffix("::{{closure}}") {
        path = outer;
    }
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

/// A hit can come here, and a search for a `char` is far quicker to set up than one for a `&str`.
fn parent(path: &str) -> &str {
    let before = path.rsplit_once(':').map(|(before, _)| before);
    before
        .and_then(|before| before.strip_suffix(':'))
        .unwrap_or_default()
}
