//! What a call inherits from the code around it: the default cache, and the bodies that it is in.
//!
//! `tracker` collects the parts of such a body, which is then `tracked`. A writer's body has a `guard` for its evictions, which a `transaction`
//! holds back, and `written` tells the calls inside it what they must not read. The body may have `declared` more.

pub(crate) mod declared;
pub(crate) mod guard;
pub(super) mod tracked;
pub(super) mod tracker;
pub(crate) mod transaction;
pub(crate) mod written;

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;

use self::tracker::Tracker;
use self::written::{WRITTEN, Written};
use crate::engine::{Covered, Engine, LoadPermit};
use crate::key::Key;
use crate::list::PerKey;

/// Borrowed for the process's default, so that its hits share no reference count.
pub(crate) type Active = Cow<'static, Arc<Engine>>;

/// The cache of one call. `None` is a disabled one.
#[derive(Clone)]
pub struct Handle(pub(crate) Option<Active>);

/// One running body, and those around it.
pub(crate) struct Frame {
    engine: Arc<Engine>,
    /// Sorted by their text.
    keys: PerKey<Key>,
    /// Shared, so that it lasts as long as a nested load that was spawned under it.
    pub(crate) permit: Option<Arc<LoadPermit>>,
    pub(super) tracker: Option<Arc<Tracker>>,
    /// The template whose hits it runs to verify.
    pub(crate) verifies: Option<&'static str>,
    outer: Option<Arc<Frame>>,
}

tokio::task_local! {
    pub(crate) static SCOPE: Option<Handle>;
    static LOADING: Option<Arc<Frame>>;
}

#[inline]
pub(crate) fn scoped() -> Option<Handle> {
    SCOPE.try_with(Clone::clone).ok().flatten()
}

/// The body that this call is in.
#[inline]
pub(crate) fn frame() -> Option<Arc<Frame>> {
    LOADING.try_with(Clone::clone).ok().flatten()
}

impl Frame {
    /// For a body that is about to run. A call inside it which reaches one of `keys` does not wait for it.
    pub(crate) fn new(engine: &Arc<Engine>, mut keys: PerKey<Key>) -> Self {
        keys.sort_unstable_by(|a, b| a.text().cmp(b.text()));
        Self {
            engine: engine.clone(),
            keys,
            permit: None,
            tracker: None,
            verifies: None,
            outer: frame(),
        }
    }

    /// A put's body has no entry that a reader around it could follow, so its calls count as that reader's too.
    pub(super) fn of_put(engine: &Arc<Engine>, keys: PerKey<Key>) -> (Self, Arc<Tracker>) {
        let mut frame = Self::new(engine, keys);
        let tracker = Tracker::new(
            engine,
            frame.outer.as_ref().and_then(|outer| outer.tracker.clone()),
        );
        frame.tracker = Some(tracker.clone());
        (frame, tracker)
    }

    pub(crate) fn run<F: Future>(self, body: F) -> impl Future<Output = F::Output> {
        LOADING.scope(Some(Arc::new(self)), body)
    }

    pub(crate) fn enter(self: &Arc<Self>, poll: impl FnOnce()) {
        LOADING.sync_scope(Some(self.clone()), poll);
    }

    /// Whether its own body is for `key`.
    pub(super) fn is_for(&self, engine: &Arc<Engine>, key: &Key) -> bool {
        Arc::ptr_eq(&self.engine, engine)
            && self
                .keys
                .binary_search_by_key(&key.text(), Key::text)
                .is_ok()
    }

    pub(crate) fn is_loading(&self, engine: &Arc<Engine>, key: &Key) -> bool {
        self.outwards(engine).any(|frame| frame.is_for(engine, key))
    }

    pub(super) fn is_verifying(&self, engine: &Arc<Engine>, key: &Key) -> bool {
        self.outwards(engine)
            .any(|frame| frame.verifies == Some(key.template()))
    }

    /// This frame and those around it, as far as they are of `engine`.
    fn outwards(&self, engine: &Arc<Engine>) -> impl Iterator<Item = &Self> {
        let frames = std::iter::successors(Some(self), |frame| frame.outer.as_deref());
        frames.filter(|frame| Arc::ptr_eq(&frame.engine, engine))
    }
}

/// What the bodies around this call hold under `max_loads`.
pub(super) fn covered_limits(engine: &Arc<Engine>) -> Covered {
    let covers = |frame: &Frame| {
        frame
            .permit
            .as_ref()
            .map_or(Covered::Nothing, |permit| permit.covers)
    };
    frame()
        .and_then(|frame| frame.outwards(engine).map(covers).max())
        .unwrap_or_default()
}

/// Whether this call's value may be built into another entry. A local copy or a stale value must
/// not be: its age would be stored for a whole new `ttl`.
#[inline]
pub(crate) fn is_nested() -> bool {
    LOADING.try_with(Option::is_some).unwrap_or(false)
}

/// Takes all this along to a spawned task, which inherits none of it.
pub(crate) fn carry<F: Future>(task: F) -> impl Future<Output = F::Output> {
    let task = WRITTEN.scope(
        Written::current(),
        tracing::Instrument::in_current_span(task),
    );
    SCOPE.scope(scoped(), LOADING.scope(frame(), task))
}

/// Keeps the body's future, however large, out of the caller's future and stack frame.
#[inline(never)]
pub(crate) fn boxed<F>(body: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(body())
}
