//! Which attribute takes which option, and what to say about any other word.

use syn::{Ident, Result};

use crate::attribute::Attribute::{self, Cacheable, Evict, Put};
use crate::syntax::{closest, listed, refuse};

const ALL: &[Attribute] = &[Cacheable, Put, Evict];
const STORING: &[Attribute] = &[Cacheable, Put];

/// Each option's name, the attributes that take it, and an example for error messages.
const OPTIONS: &[(&str, &[Attribute], &str)] = &[
    ("key", ALL, r#"key = "user:<id>""#),
    ("keys", &[Evict], r#"keys = ["user:<id>", "users"]"#),
    ("tag", &[Evict], r#"tag = "org:<org>""#),
    ("tags", ALL, r#"tags = ["users", "org:<org>"]"#),
    ("ttl", STORING, r#"ttl = "5m""#),
    ("lock", &[Cacheable], "lock = false"),
    ("null_ttl", STORING, r#"null_ttl = "10s""#),
    ("not_found", STORING, "not_found = Error::NotFound"),
    ("jitter", STORING, r#"jitter = "10%""#),
    ("wait", &[Cacheable], r#"wait = "2s""#),
    (
        "on_timeout",
        &[Cacheable],
        "on_timeout = |error| Err(error.into())",
    ),
    (
        "on_unavailable",
        &[Cacheable],
        "on_unavailable = |error| Err(error.into())",
    ),
    ("max_loads", &[Cacheable], "max_loads = 20"),
    ("condition", ALL, "condition = id > 0"),
    ("unless", STORING, "unless = |value| value.is_empty()"),
    ("stale", STORING, r#"stale = "1m""#),
    ("track", &[Cacheable], "track = true"),
    ("refresh", &[Cacheable], "refresh = force"),
    ("spawn", &[Cacheable], "spawn = true"),
    ("local", &[Cacheable], "local = true"),
    ("batch", ALL, "batch(id in ids)"),
    ("codec", STORING, r#"codec = "msgpack""#),
    ("lossy", STORING, "lossy = true"),
    ("version", STORING, "version = 2"),
    ("skip", &[Cacheable], "skip(request_id)"),
    ("always", &[Evict], "always = false"),
    ("again_after", &[Evict], r#"again_after = "2s""#),
    ("cache", ALL, "cache = self.cache"),
    ("crate", ALL, "crate = my_cache"),
];

impl Attribute {
    /// An example of the option `name`, or an error if this attribute has no such option.
    pub fn example(self, name: &Ident) -> Result<&'static str> {
        match OPTIONS.iter().find(|(known, ..)| name == known) {
            Some((_, takers, example)) if takers.contains(&self) => Ok(example),
            Some(_) if name == "tag" => {
                refuse(name, r#"an entry takes a list: `tags = ["users"]`"#)
            }
            Some((_, takers, _)) => {
                let takers = listed(takers.iter());
                let advice = self.takes();
                refuse(name, format!("`{name}` is an option of {takers}; {advice}"))
            }
            None => {
                let advice = self.advice(&name.to_string());
                refuse(name, format!("unknown option `{name}`: {advice}"))
            }
        }
    }

    fn options(self) -> impl Iterator<Item = &'static str> {
        let taken = OPTIONS
            .iter()
            .filter(move |(_, takers, _)| takers.contains(&self));
        taken.map(|(name, ..)| *name)
    }

    fn takes(self) -> String {
        format!("`{self}` takes {}", listed(self.options()))
    }

    fn advice(self, unknown: &str) -> String {
        if let Some(advice) = self.translation(unknown) {
            return advice.to_owned();
        }
        match closest(unknown, self.options()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => self.takes(),
        }
    }

    /// Our way to say what Spring and the `cached` crate call `foreign`.
    fn translation(self, foreign: &str) -> Option<&'static str> {
        Some(match (foreign, self) {
            ("value" | "cacheNames" | "cache_names" | "name", _) => {
                r#"the name of a cache is the start of its keys, as in `key = "user:<id>"`"#
            }
            ("keyGenerator" | "convert", _) => {
                "`key` also takes an expression, as in `key = user_key(id)`"
            }
            ("cacheManager" | "cacheResolver", _) => "choose a cache with `cache = self.cache`",
            ("sync" | "sync_writes", Cacheable) => "write `lock = true`, which is also the default",
            ("force_refresh", Cacheable) => {
                "write `refresh = force`, with any expression that gives a `bool`"
            }
            ("time" | "expire", Cacheable | Put) => r#"write `ttl = "5m"`"#,
            ("allEntries" | "all_entries", Evict) => {
                r#"give the readers `tags = ["users"]`, and evict them all with `tag = "users"`"#
            }
            ("beforeInvocation" | "before_invocation", Evict) => {
                "a writer marks its keys before the body and evicts them after it, so it needs no such option"
            }
            _ => return None,
        })
    }
}
