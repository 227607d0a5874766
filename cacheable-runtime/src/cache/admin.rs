//! The methods of a cache that are for whoever runs the service.

use super::handle::Cache;
use crate::admin::diagnose::Doctor;
use crate::admin::diagnosis::Diagnosis;
use crate::admin::inspect::inspect;
use crate::admin::scan::Scan;
use crate::admin::watch::Watch;
use crate::error::Error;
use crate::inspection::Inspection;
use crate::key::{IntoKey, Key};
use crate::stats::Stats;
use crate::templates;
use crate::tuning::Tuning;

impl Cache {
    /// Asks the store whether it can be used; on a cluster, every master.
    ///
    /// # Errors
    ///
    /// With the reason, if it is down or could never cache, as with scripts disabled.
    pub async fn ping(&self) -> Result<(), Error> {
        match &self.engine {
            Some(engine) => engine.ping().await,
            None => Ok(()),
        }
    }

    /// Tries all that the library needs of its server, and names the fix for what does not work.
    ///
    /// It writes a few hundred small keys of its own, and deletes them again or lets them expire within a minute. Run it when you move to a
    /// new server or proxy. A disabled cache has nothing to check.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// # let cache = cacheable_runtime::Cache::memory();
    /// let diagnosis = cache.diagnose().await;
    /// assert!(diagnosis.is_ok(), "{diagnosis}");
    /// # }
    /// ```
    pub async fn diagnose(&self) -> Diagnosis {
        match &self.engine {
            Some(engine) => Box::pin(Doctor { engine }.diagnose()).await,
            None => Diagnosis::default(),
        }
    }

    /// The counters so far.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.engine
            .as_ref()
            .map(|engine| engine.report.counters.snapshot())
            .unwrap_or_default()
    }

    /// Changes how the keys of one template are cached, in this cache and its clones, from now on. It
    /// replaces that template's last tuning.
    ///
    /// `template` is written as in the attribute; [`Stats::templates`] lists those in use. One that the program
    /// does not have is logged as a warning, with the nearest that it has.
    ///
    /// ```
    /// # use cacheable_runtime::{Cache, Tuning};
    /// # let cache = Cache::memory();
    /// cache.tune("user:<id>", Tuning::default().enabled(false));
    /// cache.tune("user:<id>", Tuning::default()); // as the attribute says again
    /// ```
    pub fn tune(&self, template: &str, tuning: Tuning) {
        let template = template.trim();
        if self
            .engine
            .as_ref()
            .is_some_and(|engine| engine.tunings.set(template, tuning))
        {
            let nearest = templates::nearest_key(template);
            if nearest == Some(template) || template == Key::PARSED {
                tracing::info!(?template, ?tuning, "tuned");
            } else {
                tracing::warn!(
                    ?template,
                    nearest,
                    "`tune` changes nothing, as no entry has this template; write it exactly as its attribute does"
                );
            }
        }
    }

    /// What the store has under `key`, whatever its type, and who holds its lock. It changes nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use cacheable_runtime::{Cache, EntryState, Key, Policy};
    /// # #[tokio::main] async fn main() -> Result<(), cacheable_runtime::Error> {
    /// # let cache = Cache::memory();
    /// let key: Key = "user:42".parse()?;
    /// cache.put(&key, &7, Policy::ttl(Duration::from_secs(60))).await;
    /// assert_eq!(cache.inspect(&key).await?.state, EntryState::Fresh);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or refuses.
    pub async fn inspect(&self, key: impl IntoKey) -> Result<Inspection, Error> {
        let key = key.into();
        match &self.engine {
            Some(engine) if key.is_rendered() => Box::pin(inspect(engine, &key)).await,
            _ => Ok(Inspection::default()),
        }
    }

    /// Finds the keys that start with `prefix` and have an entry or a running load. It is the one thing
    /// that runs `SCAN`, and takes as long as Redis has keys, so where you can, evict a tag instead.
    ///
    /// Keys that this library did not write are left out, and so are values of `local = "only"`.
    ///
    /// ```
    /// # async fn clear(cache: &cacheable_runtime::Cache) -> Result<(), cacheable_runtime::Error> {
    /// let mut scan = cache.scan("user:");
    /// while let Some(keys) = scan.next().await? {
    ///     cache.evict_all(keys).await;
    /// }
    /// cache.flush().await
    /// # }
    /// ```
    pub fn scan<'a>(&'a self, prefix: &'a str) -> Scan<'a> {
        Scan::new(self.engine.as_deref(), prefix)
    }

    /// Follows the evictions and puts of every process, from when this returns.
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or does not let this user subscribe, or the cache is disabled.
    pub async fn watch(&self) -> Result<Watch, Error> {
        match &self.engine {
            Some(engine) => Watch::start(engine).await,
            None => Err(Error::config("a disabled cache has nothing to watch")),
        }
    }
}
