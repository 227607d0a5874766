//! Whether a call can await something while it holds the body's error.
//!
//! It cannot if the error is not `Send`, since the function's future would then stop being `Send`.
//! Generated code asks through a [`Probe`].

use std::convert::Infallible;

use crate::probe::Probe;

pub trait ErrorHolding<R> {
    type Held;

    /// Gives `result` back if it cannot be held across an `await`.
    fn hold(result: R) -> Result<Self::Held, R>;
    fn release(held: Self::Held) -> R;
}

pub struct CanHold;

impl<R> ErrorHolding<R> for CanHold {
    type Held = R;

    fn hold(result: R) -> Result<R, R> {
        Ok(result)
    }

    fn release(held: R) -> R {
        held
    }
}

pub struct CannotHold;

impl<R> ErrorHolding<R> for CannotHold {
    type Held = Infallible;

    fn hold(result: R) -> Result<Infallible, R> {
        Err(result)
    }

    fn release(held: Infallible) -> R {
        match held {}
    }
}

pub trait SendResult {
    fn error_holding(&self) -> CanHold {
        CanHold
    }
}

pub trait OtherResult {
    fn error_holding(&self) -> CannotHold {
        CannotHold
    }
}

impl<R: Send> SendResult for &Probe<R> {}
impl<R> OtherResult for Probe<R> {}
