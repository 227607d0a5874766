//! The half of a read that knows the caller's types.
//!
//! The other half sees it only as a `dyn Values`, and so is compiled once for all functions. It never
//! holds one across an `await`, because whether a call is `Send` must depend on those types.

use std::any::type_name;
use std::sync::Arc;

use super::draft::Unstored;
use super::layout::{Flaw, Layout};
use super::rules::Rules;
use crate::engine::CopyValue;
use crate::engine::{Draft, Engine, Query};
use crate::entry::{AnyValue, Comparison, Entry};
use crate::policy::Policy;

/// The answer of each key of a call, by its position.
pub(crate) trait Values {
    fn type_name(&self) -> &'static str;

    /// Returns whether `entry` is of this type, with each tag that its value gives. If not, the answer stays as it was.
    fn decode(&mut self, at: usize, entry: &Entry) -> bool;

    /// The same for a local copy.
    fn read_copy(&mut self, at: usize, copy: &CopyValue) -> bool;

    /// A clone to keep as a local copy, with its footprint. `None` if the entry itself is to be kept.
    fn to_copy(&mut self, at: usize) -> Option<(Arc<AnyValue>, usize)>;

    fn flaw(&self, at: usize) -> Option<Flaw>;

    fn draft(&mut self, at: usize, engine: &Engine, query: &Query) -> Result<Draft, Unstored>;

    fn has_equality(&self) -> bool;

    fn has_result_tags(&self) -> bool;

    /// Compares the body's answer with the one in `cached`. `None` if that cannot be done.
    fn compare(&mut self, at: usize, cached: &Entry, policy: &Policy) -> Option<Comparison>;
}

/// `S` is the layout's answers. Written as `L::AnswerList`, the compiler could not prove a call `Send` whose
/// error has a lifetime, as `Box<dyn Error>` does.
pub(crate) struct Typed<'a, R, T, L, S> {
    pub(crate) rules: Rules<'a, R, T, L>,
    pub(crate) answers: S,
}

impl<R, T, L: Layout<R, T>> Values for Typed<'_, R, T, L, L::AnswerList> {
    fn type_name(&self) -> &'static str {
        type_name::<T>()
    }

    fn decode(&mut self, at: usize, entry: &Entry) -> bool {
        self.rules.decode(entry, &mut self.answers.as_mut()[at])
    }

    fn read_copy(&mut self, at: usize, copy: &CopyValue) -> bool {
        self.rules.read_copy(copy, &mut self.answers.as_mut()[at])
    }

    fn to_copy(&mut self, at: usize) -> Option<(Arc<AnyValue>, usize)> {
        self.rules.to_copy(&self.answers.as_mut()[at])
    }

    fn flaw(&self, at: usize) -> Option<Flaw> {
        self.rules.layout.flaw(at)
    }

    fn draft(&mut self, at: usize, engine: &Engine, query: &Query) -> Result<Draft, Unstored> {
        self.rules
            .draft(engine, query, &mut self.answers.as_mut()[at])
    }

    fn has_equality(&self) -> bool {
        self.rules.coder.has_equality()
    }

    fn has_result_tags(&self) -> bool {
        self.rules.has_result_tags()
    }

    fn compare(&mut self, at: usize, cached: &Entry, policy: &Policy) -> Option<Comparison> {
        self.rules.coder.compare(
            &mut self.answers.as_mut()[at],
            cached,
            policy.codec,
            policy.is_lossy,
        )
    }
}
