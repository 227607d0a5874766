//! Tells the four kinds of return type apart by type, so that aliases work.
//!
//! `(&&&&Probe::<R>::new()).kind()` finds the impl with the most references that fits `R`. The
//! impls carry no bounds, or a value without serde would fall through to the wrong one in silence.
//! `R` only chooses the kind, whose types are inferred afresh: an `impl Trait` has no name to ask with.

use crate::probe::Probe;

/// How a function that returns `R` wraps its value `T`.
pub struct ReturnKind<R, T> {
    /// `Ok(None)` is an absence, and `Err` a result that is not cached.
    pub(crate) split: fn(R) -> Result<Option<T>, R>,
    pub(super) present: fn(T) -> R,
    pub(crate) absent: Option<fn() -> R>,
}

impl<R, T> Clone for ReturnKind<R, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, T> Copy for ReturnKind<R, T> {}

impl<R, T> ReturnKind<R, T> {
    /// The reverse of a successful split. Only a kind that has an absence ever splits into one.
    pub(crate) fn join(self, answer: Option<T>) -> R {
        match (answer, self.absent) {
            (Some(value), _) => (self.present)(value),
            (None, Some(absent)) => absent(),
            (None, None) => unreachable!("an absence for a return type that has none"),
        }
    }
}

impl<T> ReturnKind<T, T> {
    pub(crate) fn plain() -> Self {
        Self {
            split: |value| Ok(Some(value)),
            present: |value| value,
            absent: None,
        }
    }
}

impl<T, E> ReturnKind<Result<T, E>, T> {
    pub(crate) fn fallible() -> Self {
        Self {
            split: |result| result.map(Some).map_err(Err),
            present: Ok,
            absent: None,
        }
    }
}

#[diagnostic::on_unimplemented(
    message = "`not_found` needs a function that returns `Result<{T}, _>`, and this one returns `{Self}`",
    label = "names the error that counts as an absence",
    note = "`None` and `Ok(None)` are absences already: remove `not_found`"
)]
pub trait ResultOf<T, E> {
    fn error(&self) -> Option<&E>;
    fn from_error(error: E) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> ResultOf<T, E> for Result<T, E> {
    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }

    fn from_error(error: E) -> Self {
        Err(error)
    }
}

pub trait FallibleOptional {
    fn kind<T, E>(&self) -> ReturnKind<Result<Option<T>, E>, T> {
        ReturnKind {
            split: |result| result.map_err(Err),
            present: |value| Ok(Some(value)),
            absent: Some(|| Ok(None)),
        }
    }
}

pub trait Fallible {
    fn kind<T, E>(&self) -> ReturnKind<Result<T, E>, T> {
        ReturnKind::fallible()
    }
}

pub trait Optional {
    fn kind<T>(&self) -> ReturnKind<Option<T>, T> {
        ReturnKind {
            split: Ok,
            present: Some,
            absent: Some(|| None),
        }
    }
}

pub trait Plain {
    fn kind<T>(&self) -> ReturnKind<T, T> {
        ReturnKind::plain()
    }
}

impl<T, E> FallibleOptional for &&&Probe<Result<Option<T>, E>> {}
impl<T, E> Fallible for &&Probe<Result<T, E>> {}
impl<T> Optional for &Probe<Option<T>> {}
impl<T> Plain for Probe<T> {}
