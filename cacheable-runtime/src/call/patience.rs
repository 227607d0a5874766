//! The two errands that must be run while holding the body's error: the eviction of
//! `always = true`, and the second look of `stale`.
//!
//! They are awaited if the error is `Send`. If it is not, awaiting would take `Send` from the
//! caller's future, so the library's thread runs the errand while the caller's blocks for that one
//! round trip.

use std::convert::Infallible;

use super::form::Returns;
use crate::background;

pub trait Patience<R> {
    type Parked;

    fn park(result: R) -> Result<Self::Parked, R>;
    fn resume(parked: Self::Parked) -> R;
}

pub struct Await;

impl<R> Patience<R> for Await {
    type Parked = R;

    fn park(result: R) -> Result<R, R> {
        Ok(result)
    }

    fn resume(parked: R) -> R {
        parked
    }
}

pub struct Block;

impl<R> Patience<R> for Block {
    type Parked = Infallible;

    fn park(result: R) -> Result<Infallible, R> {
        Err(result)
    }

    fn resume(parked: Infallible) -> R {
        match parked {}
    }
}

pub trait SendResult {
    fn patience(&self) -> Await {
        Await
    }
}

pub trait OtherResult {
    fn patience(&self) -> Block {
        Block
    }
}

impl<R: Send> SendResult for &Returns<R> {}
impl<R> OtherResult for Returns<R> {}

pub(super) fn block_on<T: Send + 'static>(
    errand: impl Future<Output = T> + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    background::spawn(async move { _ = sender.send(errand.await) });
    receiver.recv().ok()
}
