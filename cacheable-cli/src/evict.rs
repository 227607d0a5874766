//! `cacheable evict`.

use std::collections::BTreeSet;

use cacheable_runtime::{Cache, EntryState, Error, Key};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::args::Targets;
use crate::exit::{Answer, Failure};
use crate::output::{Output, Report};

const BAR_LENGTH: u64 = 1000;

#[derive(Default, Serialize)]
struct Evicted {
    dry_run: bool,
    all: bool,
    /// Those that were named, whether or not they had an entry.
    keys: Vec<String>,
    /// Those of `keys` that had neither an entry nor a load.
    not_cached: Vec<String>,
    tags: Vec<String>,
    /// Those that were named, and left alone.
    foreign: Vec<String>,
    /// How many keys the prefixes found.
    found: usize,
    /// Only a dry run keeps their names.
    #[serde(skip_serializing_if = "Option::is_none")]
    found_keys: Option<BTreeSet<String>>,
}

pub async fn run(cache: &Cache, targets: Targets, output: Output) -> Result<Answer, Failure> {
    let Targets {
        keys,
        tags,
        prefixes,
        all,
        dry_run,
    } = targets;
    let mut evicted = Evicted {
        dry_run,
        all,
        tags: tags.iter().map(Key::to_string).collect(),
        found_keys: dry_run.then(BTreeSet::new),
        ..Evicted::default()
    };
    for key in &keys {
        let found = cache.inspect(key).await?;
        match found.state {
            EntryState::Foreign => evicted.foreign.push(key.to_string()),
            _ => evicted.keys.push(key.to_string()),
        }
        if found.state == EntryState::Absent && found.lock.is_none() {
            evicted.not_cached.push(key.to_string());
        }
    }
    if all && !dry_run {
        cache.clear().await?;
    }
    if !dry_run {
        cache.evict_all(keys).await;
        for tag in tags {
            cache.evict_tag(tag).await;
        }
        cache.flush().await?;
    }
    for prefix in prefixes {
        evict_prefix(cache, &prefix.to_string(), &mut evicted).await?;
    }
    output.print(&evicted)?;
    Ok(Answer::of(evicted.foreign.is_empty()))
}

async fn evict_prefix(cache: &Cache, prefix: &str, evicted: &mut Evicted) -> Result<(), Error> {
    // It is drawn only on a terminal, and cleared when it is dropped.
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {msg} found")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(BAR_LENGTH).with_style(style);
    let mut scan = cache.scan(prefix);
    while let Some(keys) = scan.next().await? {
        if let Some(names) = &mut evicted.found_keys {
            names.extend(keys.iter().map(Key::to_string));
            evicted.found = names.len();
        } else {
            evicted.found += keys.len();
            cache.evict_all(keys).await;
            // An eviction never fails, and one that is only queued would end with this process.
            cache.flush().await?;
        }
        bar.set_position((scan.progress() * BAR_LENGTH as f64) as u64);
        bar.set_message(evicted.found.to_string());
    }
    Ok(())
}

impl Report for Evicted {
    fn lines(&self) -> Vec<String> {
        let verb = if self.dry_run {
            "would evict"
        } else {
            "evicted"
        };
        let keys = self.keys.iter().chain(self.found_keys.iter().flatten());
        let not_cached = BTreeSet::from_iter(&self.not_cached);
        // Such a key is evicted all the same, since a value of `local = "only"` does not show in Redis.
        let line = |key| match not_cached.contains(key) {
            true => format!("{key} was not cached in Redis"),
            false => format!("{verb} {key}"),
        };
        let mut lines = Vec::from_iter(keys.map(line));
        lines.extend(
            self.all
                .then(|| format!("{verb} every entry of the namespace")),
        );
        lines.extend(self.tags.iter().map(|tag| format!("{verb} the tag {tag}")));
        lines.extend(
            self.foreign
                .iter()
                .map(|key| format!("left {key} alone: it is foreign, not written by this library")),
        );
        if self.found > 0 || lines.is_empty() {
            lines.push(format!("{verb} {} found by prefix", self.found));
        }
        lines
    }
}
