//! A value of `local = "only"`, which an entry holds in place of bytes.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::runtime::tasks;

pub(crate) type AnyValue = dyn Any + Send + Sync;

pub(super) struct Held {
    value: Box<AnyValue>,
    pub(super) footprint: usize,
}

impl Held {
    pub(super) fn new(value: impl Any + Send + Sync, footprint: usize) -> Self {
        Self {
            value: Box::new(value),
            footprint,
        }
    }

    pub(super) fn value<T: 'static>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }
}

/// Its last owner may be the library's thread, or a call of another function.
impl Drop for Held {
    fn drop(&mut self) {
        let value = std::mem::replace(&mut self.value, Box::new(()));
        _ = catch_unwind(AssertUnwindSafe(|| tasks::drop_elsewhere(value)));
    }
}
