//! The keys that a read must load without the cache.

use std::sync::Arc;

use super::slots::Slot;
use crate::call::context::Frame;
use crate::call::context::transaction::is_in_transaction;
use crate::call::context::written::Written;
use crate::engine::{Engine, Query};
use crate::report::Problem;

/// Why the body may see a write that other callers do not, if it may.
#[inline]
pub(super) fn may_be_uncommitted(
    engine: &Engine,
    query: &Query,
    has_transaction: bool,
    written: Option<&Written>,
) -> Option<&'static str> {
    if is_in_transaction() {
        Some("the call is inside `in_transaction`")
    } else if has_transaction {
        let message = "a call is not cached, because it is given a transaction; if that type is data, derive `PartialEq` for it";
        engine
            .report
            .log_once(&query.key, Problem::ReaderInTransaction, message);
        Some("the call is given a transaction")
    } else if written.is_some_and(|written| written.has_any_of(query)) {
        Some("the call is inside a writer of this key, or of one of its tags")
    } else {
        None
    }
}

/// `uncommitted` is what [`may_be_uncommitted`] has said.
#[inline]
pub(super) fn first_state(
    engine: &Arc<Engine>,
    query: &Query,
    frame: Option<&Frame>,
    uncommitted: Option<&'static str>,
) -> Slot {
    let key = &query.key;
    if frame.is_some_and(|frame| frame.is_loading(engine, key)) {
        tracing::debug!(%key, "not cached: the call is inside the body that loads or puts this key");
        return Slot::Uncached;
    }
    let reason = match uncommitted {
        Some(reason) => reason,
        None if engine.tunings.of(key).is_off => "its template is switched off by `tune`",
        None if engine.accepts(query) => return Slot::Missing,
        None => return Slot::Uncached,
    };
    tracing::debug!(%key, "not cached: {reason}");
    if query.policy.is_refresh {
        Slot::ToEvict
    } else {
        Slot::Uncached
    }
}
