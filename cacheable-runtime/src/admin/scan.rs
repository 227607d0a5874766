use std::fmt;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::engine::Engine;
use crate::error::Error;
use crate::key::Key;
use crate::store::ScanStep;

/// A search for the keys with one prefix, from [`Cache::scan`](crate::Cache::scan).
#[must_use]
pub struct Scan<'a> {
    steps: BoxStream<'a, Result<ScanStep, Error>>,
    progress: f64,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(engine: Option<&'a Engine>, prefix: &'a str) -> Self {
        Self {
            steps: engine.map_or(stream::empty().boxed(), |engine| engine.store.scan(prefix)),
            progress: 0.0,
        }
    }

    /// The keys that one short step finds, which may be none. `None` at the end. A key can come twice.
    ///
    /// # Errors
    ///
    /// If Redis is unavailable or refuses `SCAN`, or keys may have been missed because a cluster's slot has moved or a server
    /// was replaced. The scan has then ended.
    pub async fn next(&mut self) -> Result<Option<Vec<Key>>, Error> {
        let Some(ScanStep { keys, progress }) = self.steps.try_next().await? else {
            self.steps = stream::empty().boxed();
            self.progress = 1.0;
            return Ok(None);
        };
        self.progress = progress;
        Ok(Some(keys.into_iter().map(Key::parsed).collect()))
    }

    /// About how much of it is done, from 0 to 1.
    #[must_use]
    pub fn progress(&self) -> f64 {
        self.progress
    }
}

impl fmt::Debug for Scan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan")
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}
