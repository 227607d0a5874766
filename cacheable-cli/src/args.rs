//! The command line, and the cache that it names.

use std::env;
use std::time::Duration;

use cacheable_runtime::{Cache, Key};
use clap::{Parser, Subcommand};

use crate::exit::{CODES, Failure};
use crate::output::harmless;

/// Longer than a service's, since a person may be far from the server.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The largest string in Redis.
const MAX_VALUE_SIZE: usize = 512 << 20;

/// Looks inside a Redis cache of cacheable-runtime.
#[derive(Parser)]
#[command(name = "cacheable", version, after_help = help("CACHEABLE_URL=redis://127.0.0.1/ cacheable inspect user:42"))]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    /// Print JSON, one object on each line
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check that this server can do the job, and name the fix if not
    #[command(after_help = help("cacheable doctor --url rediss://cache.example.com/"))]
    Doctor,

    /// Show an entry's value, life, tags and parts, and its lock
    #[command(after_help = help("cacheable inspect user:42 --json"))]
    Inspect {
        /// As it is rendered, without the namespace
        key: Key,
    },

    /// Evict entries, with their running loads and every process's local copies
    #[command(after_help = help("cacheable evict user:42 user:43 --tag users\n  cacheable evict --prefix user: --dry-run\n  cacheable evict --all"))]
    Evict(Targets),

    /// Print evictions and puts as they happen, until Ctrl-C
    #[command(after_help = help("cacheable watch --prefix user:"))]
    Watch {
        /// Only the keys and tags that start like this
        #[arg(long)]
        prefix: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Targets {
    /// As they are rendered, without the namespace
    #[arg(value_name = "KEY", required_unless_present_any = ["tags", "prefixes", "all"])]
    pub keys: Vec<Key>,

    /// Every entry that has this tag
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<Key>,

    /// Every entry whose key starts like this; it scans all of Redis, in small steps
    #[arg(long = "prefix", value_name = "PREFIX")]
    pub prefixes: Vec<Key>,

    /// Every entry of the namespace, in 1.5 s however many there are
    #[arg(long, conflicts_with_all = ["keys", "tags", "prefixes"])]
    pub all: bool,

    /// List what would be evicted, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// Each is read from its variable by the runtime, as in a service, unless its flag is given.
#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// The service's Redis, in any form that the library takes
    #[arg(long, global = true, env = "CACHEABLE_URL", hide_env_values = true)]
    url: Option<String>,

    /// The service's namespace [env: CACHEABLE_NAMESPACE]
    #[arg(long, global = true)]
    namespace: Option<String>,

    /// Hex keys, separated by commas; other users can see a flag, so prefer the variable [env: CACHEABLE_ENCRYPTION_KEYS]
    #[arg(long, global = true, value_name = "KEYS", value_delimiter = ',')]
    encryption_keys: Vec<String>,
}

impl Args {
    /// Exits on a mistake. Clap quotes the argument at fault, which may hold a password.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let mut message = error.to_string();
            for argument in env::args_os().skip(1) {
                let argument = argument.to_string_lossy();
                if may_be_secret(&argument) {
                    message = message.replace(&*argument, "<hidden>");
                }
            }
            message
                .lines()
                .for_each(|line| eprintln!("{}", harmless(line)));
            std::process::exit(error.exit_code())
        })
    }

    /// In `--encryption-keys A B`, `B` would be taken for a cache key, and so printed and published.
    pub fn refuse_misplaced_encryption_key(&self) -> Result<(), Failure> {
        let keys = match &self.command {
            Command::Inspect { key } => std::slice::from_ref(key),
            Command::Evict(targets) => &targets.keys,
            Command::Doctor | Command::Watch { .. } => &[],
        };
        if !self.settings.encryption_keys.is_empty()
            && keys.iter().any(|key| has_encryption_key(&key.to_string()))
        {
            return Err(usage(
                "a cache key looks like an encryption key; separate --encryption-keys by commas with no space, \
                 or set CACHEABLE_ENCRYPTION_KEYS instead",
            ));
        }
        Ok(())
    }
}

impl Settings {
    pub fn cache(&self) -> Result<Cache, Failure> {
        let url = self.url.as_deref().filter(|url| !url.trim().is_empty());
        let url = url.ok_or_else(|| {
            usage("there is no URL; set CACHEABLE_URL or give --url, as in redis://127.0.0.1/")
        })?;
        let scheme = url.split(':').next().unwrap_or_default().to_lowercase();
        if scheme.ends_with("memory") || scheme.ends_with("none") {
            return Err(usage(
                "that URL names no server, so there is nothing that another process could look at; give the service's Redis",
            ));
        }
        let mut builder = Cache::builder()
            .url(url)
            .with_env()?
            // Again, since the flag wins over the variable.
            .url(url)
            .timeout(TIMEOUT)
            .max_value_size(MAX_VALUE_SIZE);
        if let Some(namespace) = &self.namespace {
            builder = builder.namespace(namespace);
        }
        if !self.encryption_keys.is_empty() {
            let keys: Option<Vec<_>> = self
                .encryption_keys
                .iter()
                .map(|key| encryption_key(key))
                .collect();
            builder = builder.encryption_keys(
                keys.ok_or_else(|| usage("each of --encryption-keys must be 64 hex digits"))?,
            );
        }
        Ok(builder.build()?)
    }
}

fn may_be_secret(argument: &str) -> bool {
    let lower = argument.to_ascii_lowercase();
    ["://", "@", "password="]
        .iter()
        .any(|sign| lower.contains(sign))
        || has_encryption_key(argument)
}

fn has_encryption_key(list: &str) -> bool {
    list.split(',').any(|text| encryption_key(text).is_some())
}

fn encryption_key(text: &str) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(text.trim()).ok()
}

fn usage(message: &str) -> Failure {
    Failure::Usage(message.to_owned())
}

fn help(example: &str) -> String {
    format!("Example:\n  {example}\n\n{CODES}")
}
