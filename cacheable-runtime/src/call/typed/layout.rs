//! How a function's result holds the values of its keys. This is all that sets a batch apart.

use smallvec::{SmallVec, smallvec};

use super::returns::ReturnKind;
use crate::entry::Absence;

/// A value, or `None` for an absence.
pub(crate) type Answer<T> = Option<T>;

/// Answers, each with the position of its key among the call's keys.
pub(crate) type Answers<T> = SmallVec<[(usize, Answer<T>); 1]>;

/// Whether two values are the same.
pub(crate) type AreSame<'a, T> = &'a dyn Fn(&T, &T) -> bool;

/// Why a batch's answer for one id must not be stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// The body returned rows for it that differ.
    SeveralRows,
    /// The body returned a row for an id that it was not given, and which may be this one respelt.
    UnaskedRow,
    /// The body returned `None` in place of a collection, which may mean a failure or no rows.
    NoCollection,
}

/// For a result `R` around values of type `T`. An `Err` from a split is a result that is not cached.
pub trait Layout<R, T> {
    /// What a reader's body is called with.
    type Argument;

    /// Where a reader keeps the answer of each key.
    type AnswerList: AsMut<[Answer<T>]>;

    fn empty_answers(&self) -> Self::AnswerList;

    fn absence(&self) -> Absence;

    /// The argument that makes the body load the keys at `positions`.
    fn argument(&self, positions: &[usize]) -> Self::Argument;

    /// Sets the answers at the `positions` that a reader's body was to load.
    fn split_loaded(
        &mut self,
        result: R,
        positions: &[usize],
        answers: &mut Self::AnswerList,
        are_same: AreSame<'_, T>,
    ) -> Result<(), R>;

    /// Why the answer at this position, of the last split, must not be stored.
    fn flaw(&self, _at: usize) -> Option<Flaw> {
        None
    }

    /// All that a put's body returned, in its order. A position can occur twice, or belong to no key.
    fn split_written(&mut self, result: R) -> Result<Answers<T>, R>;

    fn join(&mut self, answers: impl Iterator<Item = (usize, Answer<T>)>) -> R;

    /// Takes a reader's answers out of their list.
    fn join_answers(&mut self, answers: &mut Self::AnswerList) -> R {
        self.join(answers.as_mut().iter_mut().map(Option::take).enumerate())
    }

    /// What a reader returns when its body has loaded every key without a cache.
    fn uncached(
        &mut self,
        result: R,
        answers: &mut Self::AnswerList,
        are_same: AreSame<'_, T>,
    ) -> R {
        let all = Vec::from_iter(0..answers.as_mut().len());
        match self.split_loaded(result, &all, answers, are_same) {
            Ok(()) => self.join_answers(answers),
            Err(result) => result,
        }
    }
}

/// The layout of a function with one key.
pub struct Single<'a, R, T> {
    pub(crate) kind: ReturnKind<R, T>,
    pub(super) not_found: Option<Box<dyn NotFound<R> + Send + 'a>>,
}

/// The error that counts as an absence.
pub(crate) trait NotFound<R> {
    fn is(&self, result: &R) -> bool;
    fn make(&self) -> R;
}

impl<R, Is: Fn(&R) -> bool, Make: Fn() -> R> NotFound<R> for (Is, Make) {
    fn is(&self, result: &R) -> bool {
        self.0(result)
    }

    fn make(&self) -> R {
        self.1()
    }
}

impl<R, T> Single<'_, R, T> {
    #[inline]
    #[must_use]
    pub fn new(kind: ReturnKind<R, T>) -> Self {
        Self {
            kind,
            not_found: None,
        }
    }

    fn answer(&self, result: R) -> Result<Answer<T>, R> {
        match &self.not_found {
            Some(not_found) if not_found.is(&result) => Ok(None),
            _ => (self.kind.split)(result),
        }
    }

    #[inline]
    pub(crate) fn result(&self, answer: Answer<T>) -> R {
        match (answer, &self.not_found) {
            (None, Some(not_found)) => not_found.make(),
            (answer, _) => self.kind.join(answer),
        }
    }
}

impl<R, T> Layout<R, T> for Single<'_, R, T> {
    type Argument = ();

    type AnswerList = [Answer<T>; 1];

    #[inline]
    fn empty_answers(&self) -> Self::AnswerList {
        [None]
    }

    #[inline]
    fn absence(&self) -> Absence {
        if self.kind.absent.is_some() {
            Absence::Outside
        } else {
            Absence::Hidden
        }
    }

    fn argument(&self, _: &[usize]) {}

    fn split_loaded(
        &mut self,
        result: R,
        _: &[usize],
        [answer]: &mut Self::AnswerList,
        _: AreSame<'_, T>,
    ) -> Result<(), R> {
        match self.answer(result) {
            Ok(loaded) => *answer = loaded,
            Err(result) => return Err(result),
        }
        Ok(())
    }

    fn split_written(&mut self, result: R) -> Result<Answers<T>, R> {
        Ok(smallvec![(0, self.answer(result)?)])
    }

    #[inline]
    fn join(&mut self, mut answers: impl Iterator<Item = (usize, Answer<T>)>) -> R {
        self.result(answers.next().and_then(|(_, answer)| answer))
    }

    #[inline]
    fn join_answers(&mut self, [answer]: &mut Self::AnswerList) -> R {
        self.result(answer.take())
    }

    fn uncached(&mut self, result: R, _: &mut Self::AnswerList, _: AreSame<'_, T>) -> R {
        result
    }
}
