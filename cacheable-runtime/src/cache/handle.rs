use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::codegen::error_holding::CanHold;
use crate::call::context::Handle;
use crate::call::context::guard::WriteGuard;
use crate::call::read;
use crate::call::span::{CallSpan, Operation, Outcome};
use crate::call::target::Target;
use crate::call::typed::batch::layout::Batch;
use crate::call::typed::batch::rows::pairs;
use crate::call::typed::layout::Single;
use crate::call::typed::returns::ReturnKind;
use crate::call::typed::rules::Rules;
use crate::call::write::put;
use crate::engine::{Engine, EvictionTarget};
use crate::entry::Traits;
use crate::error::Error;
use crate::key::{IntoKey, Key};
use crate::policy::Policy;

/// With an `async fn`, a key of the wrong type would get the same error three times.
pub(super) type Evicting<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

/// A cheap, cloneable handle to a store.
///
/// Clones are the same cache. Two that were built apart share nothing but their Redis, just as two
/// processes do.
///
/// ```
/// use std::time::Duration;
/// use cacheable_runtime::{Cache, Policy, key};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = Cache::memory();
/// let (id, policy) = (42, Policy::ttl(Duration::from_secs(300)));
///
/// let load = || async { Ok::<_, std::io::Error>("Ada".to_owned()) };
/// assert_eq!(cache.get_or_load(key!("name:<id>"), policy, load).await?, "Ada");
/// assert_eq!(cache.get::<String>(key!("name:<id>")).await?.as_deref(), Some("Ada"));
///
/// cache.evict(key!("name:<id>")).await;
/// assert_eq!(cache.get::<String>(key!("name:<id>")).await?, None);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    /// `None` when caching is off.
    pub(crate) engine: Option<Arc<Engine>>,
}

impl Cache {
    /// A cache that stores nothing: every call runs its body.
    #[must_use]
    pub fn disabled() -> Self {
        Self { engine: None }
    }

    /// Does what [`cacheable`](macro@crate::cacheable) does, for one call, on the same entries.
    ///
    /// If `T` is an `Option`, `None` is cached as an absence. The future is `Send` if `load`, `T`
    /// and `E` are.
    ///
    /// A value that is not equal to its stored copy is returned and not stored, unless the policy is [lossy](Policy::lossy).
    ///
    /// # Errors
    ///
    /// Only those of `load`. They are never stored.
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl IntoKey,
        policy: Policy,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + PartialEq,
        F: Future<Output = Result<T, E>>,
    {
        read::read(
            Some(self.target(key, policy)),
            Rules::new(Single::new(ReturnKind::fallible())).traits(Traits::by_equality),
            CanHold,
            |()| load(),
        )
        .await
    }

    /// Does what `batch` does on [`cacheable`](macro@crate::cacheable#batches): each id has its own
    /// entry, under the key that `key` gives, and `load` runs at most once, for the ids that are missing.
    ///
    /// `load` returns `(id, value)` pairs in any collection. An id that it leaves out is an absence.
    ///
    /// ```
    /// # use std::{collections::HashMap, time::Duration};
    /// # use cacheable_runtime::{Cache, Policy, key};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let (cache, policy) = (Cache::memory(), Policy::ttl(Duration::from_secs(60)));
    /// async fn select_names(ids: Vec<u64>) -> std::io::Result<HashMap<u64, String>> {
    ///     // SELECT id, name FROM users WHERE id IN …
    /// #   Ok(ids.into_iter().map(|id| (id, "Ada".to_owned())).collect())
    /// }
    ///
    /// let names = cache.get_or_load_many(&[1, 2], |id| key!("name:<id>"), policy, select_names).await?;
    /// assert_eq!(names[&2], "Ada");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `load`. They are never stored.
    pub async fn get_or_load_many<Id, T, C, E, F>(
        &self,
        ids: &[Id],
        key: impl Fn(&Id) -> Key,
        policy: Policy,
        load: impl FnOnce(Vec<Id>) -> F,
    ) -> Result<C, E>
    where
        Id: Clone + Eq + Hash,
        T: Serialize + DeserializeOwned + PartialEq,
        C: IntoIterator<Item = (Id, T)> + FromIterator<(Id, T)>,
        F: Future<Output = Result<C, E>>,
    {
        let batch = Batch::new(Id::clone, pairs(ReturnKind::fallible()), ids);
        let target = batch.target(self.handle(), |id| (key(id), policy.clone()));
        let rules = Rules::new(batch).traits(Traits::by_equality);
        read::read(Some(target), rules, CanHold, load).await
    }

    /// The value under `key`, if it is fresh. It never loads or waits. For an entry with a `version`, use
    /// [`get_versioned`](Self::get_versioned).
    ///
    /// A cached absence is `None` too, unless `T` is itself an `Option`. Inside
    /// [`in_transaction`](crate::in_transaction) there is never a value.
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or refuses the lookup.
    pub async fn get<T: Serialize + DeserializeOwned>(
        &self,
        key: impl IntoKey,
    ) -> Result<Option<T>, Error> {
        self.get_versioned(key, 0).await
    }

    /// Like [`get`](Self::get), for an entry that was stored with this `version`. Any other is `None`.
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or refuses the lookup.
    pub async fn get_versioned<T: Serialize + DeserializeOwned>(
        &self,
        key: impl IntoKey,
        version: u32,
    ) -> Result<Option<T>, Error> {
        let policy = Policy::ttl(Duration::ZERO).version(version).track(false);
        read::get(self.target(key, policy)).await
    }

    /// Stores `value`, and voids any load of `key` that is under way. If it cannot store, it evicts.
    ///
    /// If a writer of the key is running or has just ended, `value` may be from before its write, and is stored for
    /// one [`lease`](crate::CacheBuilder::lease) at most. But two of these can land in either order.
    /// [`cache_put`](macro@crate::cache_put) sees the write begin, and so has no such limit.
    pub async fn put<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        key: impl IntoKey,
        value: &T,
        policy: Policy,
    ) {
        _ = put::put_value(self.target(key, policy), value).await;
    }

    /// Like [`put`](Self::put), and tells whether it stored.
    ///
    /// A stored entry can still be lost at any time, so it is no place for a session or a one-time token.
    ///
    /// # Errors
    ///
    /// With the reason why it did not, in which case it has evicted the key, or queued that.
    pub async fn try_put<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        key: impl IntoKey,
        value: &T,
        policy: Policy,
    ) -> Result<(), Error> {
        put::put_value(self.target(key, policy), value).await
    }

    /// Deletes the entry under `key`, and voids any load of it that is under way. What is loaded within the next
    /// [`lease`](crate::CacheBuilder::lease) is stored only briefly, in case a replica lags or the commit is yet to come.
    ///
    /// It never fails. What Redis does not acknowledge is queued and sent again, and until then this
    /// process does not use the entry.
    pub fn evict(&self, key: impl IntoKey) -> Evicting<'_> {
        self.evict_now(vec![EvictionTarget::Entry(key.into())])
    }

    /// [Evicts](Self::evict) several keys together. List an entry before those that are built from it.
    pub fn evict_all(&self, keys: impl IntoIterator<Item = impl IntoKey>) -> Evicting<'_> {
        let targets = keys
            .into_iter()
            .map(|key| EvictionTarget::Entry(key.into()))
            .collect();
        self.evict_now(targets)
    }

    /// [Evicts](Self::evict) every entry that has `tag`, at the same cost however many there are.
    pub fn evict_tag(&self, tag: impl IntoKey) -> Evicting<'_> {
        self.evict_now(vec![EvictionTarget::Tag(tag.into())])
    }

    /// Makes every entry of the namespace a miss in every process, as after a migration. That includes local
    /// copies, and the values of loads that are under way.
    ///
    /// It takes 1.5 s on Redis, however many entries there are. They keep their memory until they expire or are
    /// replaced. The cache is cold afterwards.
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or refuses. The clear may then have reached only some processes, so call it again.
    pub async fn clear(&self) -> Result<(), Error> {
        match &self.engine {
            Some(engine) => Box::pin(engine.clears.clear()).await,
            None => Ok(()),
        }
    }

    /// Delivers every queued eviction and unlock. Call it before the process exits.
    ///
    /// It also waits, for up to one `lease`, until the differences that `verify` has found so far are judged.
    ///
    /// # Errors
    ///
    /// If Redis did not take them all. The rest stay queued.
    pub async fn flush(&self) -> Result<(), Error> {
        match &self.engine {
            Some(engine) => engine.flush().await,
            None => Ok(()),
        }
    }

    #[inline]
    pub(super) fn handle(&self) -> Handle {
        Handle(self.engine.clone().map(Cow::Owned))
    }

    fn target(&self, key: impl IntoKey, policy: Policy) -> Target {
        Target::new(self.handle(), key.into(), policy)
    }

    fn evict_now(&self, targets: Vec<EvictionTarget>) -> Evicting<'_> {
        Box::pin(async {
            if let Some(engine) = &self.engine {
                let mut span = CallSpan::open(Operation::Remove, || {
                    Some(targets.first()?.key().template())
                });
                WriteGuard::new(engine, targets).finish().await;
                span.set_outcome(Outcome::Evicted);
            }
        })
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = self.engine.as_ref().map(|engine| engine.limits);
        f.debug_struct("Cache")
            .field("limits", &limits)
            .finish_non_exhaustive()
    }
}
