//! Lets a body name what it is about to write.

use super::ambient::current;
use super::handle::Evicting;
use crate::call::codegen::keys::Keys;
use crate::call::context::declared::declare;
use crate::engine::EvictionTarget;
use crate::key::Key;

/// Names keys that the code around it is about to write, for a writer that learns them only while it runs.
///
/// It takes a [`Key`], an `Option` of one, or any number of them. Await it *before* the write. The keys are marked at once, and
/// evicted when the writer ends, however it ends: also if it is dropped, which a key that needs `result` does not survive.
///
/// ```
/// use cacheable_runtime::{cache_evict, key, will_evict};
/// # struct Db; type Error = std::io::Error;
/// # impl Db {
/// #     async fn post_id(&self, _: &str) -> Result<u64, Error> { Ok(1) }
/// #     async fn retitle(&self, _: u64, _: &str) -> Result<(), Error> { Ok(()) }
/// # }
///
/// #[cache_evict]
/// async fn retitle(db: &Db, slug: &str, title: &str) -> Result<(), Error> {
///     let id = db.post_id(slug).await?;
///     will_evict(key!("post:<id>")).await;
///     db.retitle(id, title).await
/// }
/// ```
///
/// | Where it is called | When the keys are evicted |
/// |---|---|
/// | In the body of a [`cache_evict`](macro@crate::cache_evict) or a [`cache_put`](macro@crate::cache_put) | When that ends, from its cache, also with `always = false`. A false `condition` changes nothing, unless its `cache` is computed by a call: the last row then applies. |
/// | In [`in_transaction`](crate::in_transaction) | When the outermost one ends |
/// | Anywhere else, as in a task that those spawn | At once, from the default cache. They then stay marked for `takeover_after`, so a write within that time is seen within one `lease`. |
pub fn will_evict<Count>(keys: impl Keys<Count>) -> Evicting<'static> {
    will_evict_as(keys.into_keys(), EvictionTarget::Entry)
}

/// Does for tags what [`will_evict`] does for keys.
pub fn will_evict_tag<Count>(tags: impl Keys<Count>) -> Evicting<'static> {
    will_evict_as(tags.into_keys(), EvictionTarget::Tag)
}

fn will_evict_as(keys: Vec<Key>, target: fn(Key) -> EvictionTarget) -> Evicting<'static> {
    Box::pin(declare(keys.into_iter().map(target).collect(), current))
}
