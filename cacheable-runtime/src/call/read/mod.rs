//! The read path: `#[cacheable]`, `Cache::get_or_load` and `Cache::get`, for one key or a batch.
//!
//! This is compiled for each function, so it only awaits the body between the steps of a `reader`.

mod bypass;
mod load;
mod reader;
mod slots;
mod spawn;

use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll};

use self::reader::Reader;
use self::spawn::SpawnedLoad;
use super::codegen::error_holding::{CannotHold, ErrorHolding};
use super::context::transaction::is_in_transaction;
use super::context::{self, boxed};
use super::target::Target;
use super::typed::layout::{Answer, Layout, Single};
use super::typed::returns::ReturnKind;
use super::typed::rules::{Rules, Value};
use crate::error::Error;
use crate::runtime::tasks::Spawner;

/// Runs `body` in the caller's task, for the keys that the cache has no answer to.
#[inline(always)]
pub fn read<
    R,
    T,
    L: Layout<R, T, AnswerList = S>,
    S: AsMut<[Answer<T>]>,
    H: ErrorHolding<R>,
    F: Future<Output = R>,
>(
    target: Option<Target>,
    rules: Rules<'_, R, T, L>,
    holding: H,
    body: impl FnOnce(L::Argument) -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    run(Reader::new(target, rules), holding, body)
}

fn run<
    R,
    T,
    L: Layout<R, T, AnswerList = S>,
    S: AsMut<[Answer<T>]>,
    H: ErrorHolding<R>,
    F: Future<Output = R>,
>(
    mut reader: Reader<'_, R, T, L, S>,
    _: H,
    body: impl FnOnce(L::Argument) -> F,
) -> Pin<Box<impl Future<Output = R>>> {
    Box::pin(async move {
        if let Some(result) = reader.find().await {
            return result;
        }
        reader.begin().await;
        let future = boxed(|| body(reader.argument()));
        let result = Body {
            reader: &mut reader,
            future,
        }
        .await;
        let error = match reader.end_body::<H>(result) {
            Break(result) => return result,
            Continue(error) => error,
        };
        reader.finish::<H>(error).await
    })
}

struct Body<'r, Reader, F> {
    reader: &'r mut Reader,
    future: Pin<Box<F>>,
}

impl<R, T, L: Layout<R, T>, F: Future<Output = R>> Future
    for Body<'_, Reader<'_, R, T, L, L::AnswerList>, F>
{
    type Output = R;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<R> {
        let Self { reader, future } = self.get_mut();
        reader.poll_body(future.as_mut(), context)
    }
}

/// Runs `body` as a task of its own, unless the cache has its answer.
pub fn spawn<R, T, F>(
    target: Option<Target>,
    rules: Rules<'static, R, T>,
    body: impl FnOnce(()) -> F + Send + 'static,
) -> Pin<Box<impl Future<Output = R>>>
where
    R: Send + 'static,
    T: Send + 'static,
    F: Future<Output = R> + Send + 'static,
{
    let mut reader = Reader::new(target, rules);
    Box::pin(async move {
        if let Some(result) = reader.find().await {
            return result;
        }
        // The library's own thread runs no user code, which could block its renewals.
        let runtime = Spawner::of_caller().filter(|_| reader.is_cached() && !is_in_transaction());
        let Some(runtime) = runtime else {
            return run(reader, CannotHold, body).await;
        };
        let old = reader.take_stale_result();
        let task = SpawnedLoad::start(&runtime, context::carry(run(reader, CannotHold, body)));
        match old {
            Some(old) => old,
            None => Box::pin(task.join()).await,
        }
    })
}

/// A fresh value, if there is one.
pub(crate) async fn get<T: Value>(target: Target) -> Result<Option<T>, Error> {
    let rules = Rules::new(Single::<T, T>::new(ReturnKind::plain()));
    Reader::new(Some(target), rules).get().await
}
