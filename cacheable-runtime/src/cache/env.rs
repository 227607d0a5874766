//! The settings that come from environment variables.

use std::env::{self, VarError};
use std::num::NonZeroUsize;
use std::time::Duration;

use super::builder::{CacheBuilder, unwrapped};
use super::handle::Cache;
use crate::error::Error;

const URL: &str = "CACHEABLE_URL";
const NAMESPACE: &str = "CACHEABLE_NAMESPACE";
const MAX_LOADS: &str = "CACHEABLE_MAX_LOADS";
const LEASE: &str = "CACHEABLE_LEASE";
const VERIFY: &str = "CACHEABLE_VERIFY";
const ENCRYPTION_KEYS: &str = "CACHEABLE_ENCRYPTION_KEYS";

impl Cache {
    /// Builds a cache from `CACHEABLE_URL`, and from the [other variables](CacheBuilder::with_env) that are set.
    ///
    /// [`CacheBuilder::url`] lists the URLs.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if the URL is missing, or a variable is wrong.
    pub fn from_env() -> Result<Self, Error> {
        Self::builder().build_from_env()
    }
}

impl CacheBuilder {
    /// Takes each setting whose variable is set, and leaves the others as they are.
    ///
    /// | Variable | Setting |
    /// |---|---|
    /// | `CACHEABLE_URL` | [`url`](Self::url) |
    /// | `CACHEABLE_NAMESPACE` | [`namespace`](Self::namespace) |
    /// | `CACHEABLE_MAX_LOADS` | [`max_loads`](Self::max_loads) |
    /// | `CACHEABLE_LEASE` | [`lease`](Self::lease), in seconds or as `500ms` |
    /// | `CACHEABLE_VERIFY` | [`verify`](Self::verify), as `1%` or `0.01` |
    /// | `CACHEABLE_ENCRYPTION_KEYS` | `encryption_keys`, each as 64 hex digits, separated by commas |
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if
    ///
    /// - there is no URL, from the variable or from an earlier call of [`url`](Self::url);
    /// - a variable cannot be read as its setting, or the namespace or the keys are blank;
    /// - a variable's name is a near miss of one of these, such as `CACHEABLE_URI`;
    /// - there are encryption keys, and the cargo feature `encryption` is off.
    pub fn with_env(mut self) -> Result<Self, Error> {
        check_spelling()?;
        match filled(URL)? {
            Some(url) => self = self.url(url),
            None if self.has_url() => {}
            None => return Err(Error::config(missing_url())),
        }
        if let Some(namespace) = never_blank(NAMESPACE, "no namespace")? {
            self = self.namespace(&namespace);
        }
        if let Some(count) = filled(MAX_LOADS)? {
            self = self.max_loads(parse_count(&count)?);
        }
        if let Some(lease) = filled(LEASE)? {
            self = self.lease(parse_lease(&lease)?);
        }
        if let Some(share) = filled(VERIFY)? {
            self = self.verify(parse_share(&share)?);
        }
        match never_blank(ENCRYPTION_KEYS, "no encryption")? {
            Some(keys) => self.with_keys(&keys),
            None => Ok(self),
        }
    }

    pub(super) fn build_from_env(self) -> Result<Cache, Error> {
        self.with_env()?.build().map_err(|error| {
            Error::config(format_args!("{error} (read from {URL} and {NAMESPACE})"))
        })
    }

    /// No message quotes a key, however wrong it is.
    #[cfg(feature = "encryption")]
    fn with_keys(self, list: &str) -> Result<Self, Error> {
        let parse = |(text, number): (&str, usize)| {
            hex::FromHex::from_hex(text.trim()).map_err(|_| {
                Error::config(format_args!("key {number} of {ENCRYPTION_KEYS} is not 64 hex digits; make one with `openssl rand -hex 32`"))
            })
        };
        let keys: Result<Vec<_>, _> = list
            .trim_end_matches(',')
            .split(',')
            .zip(1..)
            .map(parse)
            .collect();
        Ok(self.encryption_keys(keys?))
    }

    #[cfg(not(feature = "encryption"))]
    fn with_keys(self, _: &str) -> Result<Self, Error> {
        Err(Error::config(format_args!(
            "{ENCRYPTION_KEYS} is set, but this build cannot encrypt; turn on the cargo feature `encryption` of cacheable-runtime"
        )))
    }
}

pub(super) fn has_url() -> bool {
    !matches!(filled(URL), Ok(None))
}

pub(super) fn missing_url() -> String {
    // That Redis may hold queues or sessions, so it is not used unasked.
    let hint = match filled("REDIS_URL") {
        Ok(Some(_)) => r#"; to use the Redis in REDIS_URL, set CACHEABLE_URL="$REDIS_URL""#,
        _ => "",
    };
    format!(
        "{URL} is not set; set it to a Redis URL such as redis://127.0.0.1/, or to memory://{hint}"
    )
}

fn variable(name: &str) -> Result<Option<String>, Error> {
    match env::var(name) {
        Ok(value) => Ok(Some(unwrapped(&value).to_owned())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => {
            Err(Error::config(format_args!("{name} is not valid UTF-8")))
        }
    }
}

/// A blank variable is one that a template left unfilled, and counts as unset.
fn filled(name: &str) -> Result<Option<String>, Error> {
    Ok(variable(name)?.filter(|value| !value.is_empty()))
}

/// For a setting whose loss would go unnoticed. `when_unset` is what leaving it out means.
fn never_blank(name: &str, when_unset: &str) -> Result<Option<String>, Error> {
    match variable(name)? {
        Some(value) if value.is_empty() => Err(Error::config(format_args!(
            "{name} is set, but blank; fill it in, or unset it for {when_unset}"
        ))),
        value => Ok(value),
    }
}

/// A misspelt variable would leave its setting out in silence. Other names that start like ours pass:
/// Kubernetes sets `CACHEABLE_PORT` and more for a service that is called `cacheable`.
fn check_spelling() -> Result<(), Error> {
    const OURS: [&str; 6] = [URL, NAMESPACE, MAX_LOADS, LEASE, VERIFY, ENCRYPTION_KEYS];
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        let meant = OURS.into_iter().find(|ours| is_near(&name, ours));
        if let Some(meant) = meant.filter(|meant| *meant != name) {
            return Err(Error::config(format_args!(
                "{name:?} is not a variable of this library; rename it to {meant}, or unset it"
            )));
        }
    }
    Ok(())
}

/// Letter case and separators aside, a short name may have one typo and a long one two.
fn is_near(name: &str, ours: &str) -> bool {
    let letters = |name: &str| {
        name.to_ascii_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "")
    };
    let typos = if ours.len() > VERIFY.len() { 2 } else { 1 };
    strsim::osa_distance(&letters(name), &letters(ours)) <= typos
}

fn parse_count(text: &str) -> Result<usize, Error> {
    text.parse().map(NonZeroUsize::get).map_err(|_| {
        Error::config(format_args!("{MAX_LOADS} is {text:?}; write a whole number from 1, such as 18, or unset it for the adaptive limit"))
    })
}

/// Case is ignored, since nobody means months by `M`.
fn parse_lease(text: &str) -> Result<Duration, Error> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) {
        "s"
    } else {
        ""
    };
    let lease = humantime::parse_duration(&(text.to_ascii_lowercase() + unit)).ok();
    lease.filter(|lease| *lease >= Duration::from_millis(1)).ok_or_else(|| {
        Error::config(format_args!("{LEASE} is {text:?}; write seconds or a duration of at least 1 ms, such as 3 or 500ms"))
    })
}

fn parse_share(text: &str) -> Result<f64, Error> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| {
            Error::config(format_args!(
                "{VERIFY} is {text:?}; write a share up to 100% or 1, such as 1% or 0.01"
            ))
        })
}
