//! What a value depends on that its key does not show, such as a tenant in `self`.
//!
//! A key must render as it is written, or evictions would miss it. So the entry records these things
//! instead, each as a [`Fact`]: a question and its answer. A reader misses an entry that has another
//! answer to one of the reader's own questions. Whoever asks fewer, as `get` does, conflicts with fewer.
//!
//! Type names and `Hash` can differ between compilers. Here that costs a miss, and never an eviction.

mod function;
mod question;

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use self::function::Names;
pub use self::function::{Called, Function};
pub use self::question::Question;
pub(crate) use self::question::Subject;

/// Both are hashes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fact {
    pub(crate) question: u64,
    pub(crate) answer: u64,
}

/// The facts of one call.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// A function that reads one key under a quoted template has its entries to itself.
    reader: Option<&'static Names>,
    /// What can differ between the calls of one function.
    inputs: SmallVec<[Input; 1]>,
}

#[derive(Clone, Copy, Debug)]
struct Input {
    fact: Fact,
    subject: &'static Subject,
}

/// Hashes a value, if its type is one that is recorded.
pub type Digester<T> = Option<fn(&T) -> u64>;

/// For generated code.
impl Origin {
    /// Starts with the function's `Self`, and with which reader it is, where those count.
    #[inline]
    #[must_use]
    pub fn of(function: Called, is_reader: bool, has_self_type: bool) -> Self {
        let mut origin = Self {
            reader: is_reader.then_some(function.names),
            inputs: SmallVec::new(),
        };
        if has_self_type && let Some(fact) = function.self_type() {
            let subject = &Subject::Type("Self");
            origin.inputs.push(Input { fact, subject });
        }
        origin
    }

    #[inline]
    pub fn type_parameter<T: ?Sized>(&mut self, question: &'static Question) {
        self.add(question, 0, question.hash_of_type::<T>());
    }

    #[inline]
    pub fn field<T: ?Sized>(
        &mut self,
        question: &'static Question,
        value: &T,
        digest: Digester<T>,
    ) {
        if let Some(digest) = digest {
            self.add(question, 0, digest(value));
        }
    }

    /// Values of two types are not compared, since a `UserId` and a `u32` may well name one entry.
    #[inline]
    pub fn typed<T: ?Sized>(
        &mut self,
        question: &'static Question,
        value: &T,
        digest: Digester<T>,
    ) {
        if let Some(digest) = digest {
            self.add(question, question.hash_of_type::<T>(), digest(value));
        }
    }

    #[inline]
    fn add(&mut self, question: &'static Question, of_type: u64, answer: u64) {
        self.inputs.push(Input {
            fact: Fact {
                question: question.hash ^ of_type,
                answer,
            },
            subject: &question.subject,
        });
    }
}

impl Origin {
    pub(crate) fn facts(&self) -> impl Iterator<Item = Fact> {
        let reader = self.reader.map(|reader| reader.fact);
        reader
            .into_iter()
            .chain(self.inputs.iter().map(|input| input.fact))
    }

    /// The first thing to which an entry has `recorded` another answer.
    #[inline]
    pub(crate) fn conflict(
        &self,
        recorded: impl Iterator<Item = Fact>,
    ) -> Option<&'static Subject> {
        for theirs in recorded {
            let differs =
                |ours: Fact| ours.question == theirs.question && ours.answer != theirs.answer;
            if let Some(reader) = self.reader.filter(|reader| differs(reader.fact)) {
                return Some(&reader.subject);
            }
            if let Some(input) = self.inputs.iter().find(|input| differs(input.fact)) {
                return Some(input.subject);
            }
        }
        None
    }

    /// The same for callers whose inputs are the same, and who can therefore share a load.
    pub(crate) fn digest_of_inputs(&self) -> u64 {
        let answers = self.inputs.iter().map(|input| input.fact.answer);
        answers.fold(0, |digest, answer| digest.rotate_left(7) ^ answer)
    }
}

/// SipHash, because whoever chooses a tenant's name must not be able to match another's hash.
/// A value whose `Hash` panics is like no other.
#[inline]
pub(crate) fn digest<T: Hash + ?Sized>(value: &T) -> u64 {
    let mut hasher = SipHasher13::new();
    match catch_unwind(AssertUnwindSafe(|| value.hash(&mut hasher))) {
        Ok(()) => hasher.finish(),
        Err(_) => fastrand::u64(..),
    }
}
