use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::handle::Cache;
use crate::client::credentials::Credentials;
use crate::client::liveness::Timeouts;
use crate::client::provider::CredentialsFn;
use crate::client::url::Location;
use crate::engine::{Engine, Limits};
use crate::entry::Packing;
use crate::error::Error;
use crate::runtime::clock::FOREVER;
use crate::store::{MemoryStore, RedisStore, Store};

/// Settings for a [`Cache`]. Start with [`Cache::builder`].
#[derive(Clone)]
#[must_use]
pub struct CacheBuilder {
    url: Option<String>,
    credentials: Option<CredentialsFn>,
    /// An empty one was given as something blank, which is a mistake.
    namespace: Option<String>,
    timeouts: Timeouts,
    limits: Limits,
    packing: Packing,
}

impl Cache {
    /// Starts the settings for a cache.
    ///
    /// ```
    /// # use cacheable_runtime::Cache;
    /// let cache = Cache::builder().url("redis://127.0.0.1/").namespace("shop").build()?;
    /// # Ok::<_, cacheable_runtime::Error>(())
    /// ```
    pub fn builder() -> CacheBuilder {
        CacheBuilder::new()
    }

    /// A new embedded store, private to this cache and its clones.
    #[must_use]
    pub fn memory() -> Self {
        Self::builder().in_memory()
    }
}

impl CacheBuilder {
    fn new() -> Self {
        Self {
            url: None,
            credentials: None,
            namespace: None,
            timeouts: Timeouts {
                silence: Duration::from_millis(500),
                connect: None,
            },
            packing: Packing::default(),
            limits: Limits::default(),
        }
    }

    /// Where entries are kept. The default is `memory://`, but [`with_env`](Self::with_env) insists on a URL.
    ///
    /// | URL | Store | Cargo feature |
    /// |---|---|---|
    /// | `memory://` | embedded in this process | |
    /// | `none://` | none: every call runs its body | |
    /// | `redis://user:password@host:6379/0` | Redis 6.2 or later, Valkey or Kvrocks, or a proxy in front of shards | |
    /// | `redis+unix:///run/redis.sock?db=0&user=…&pass=…` | the same, over a Unix socket | |
    /// | `redis+sentinel://user:password@host:26379,host:26379/master-name/0` | the master that Sentinel names | `sentinel` |
    /// | `redis+cluster://user:password@host:6379,host:6379` | Redis Cluster | `cluster` |
    /// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://` | the same over TLS | `tls` |
    ///
    /// `valkey` and `valkeys` stand for `redis` and `rediss`, and `unix` for `redis+unix`.
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `db=2` | the database, in place of the path |
    /// | `ca=/path` | trust only the authorities or self-signed certificates in this file, not the system's |
    /// | `cert=/path&key=/path` | a client certificate; without `key`, that is read from the same file |
    /// | `server_name=host` | the name that certificates must have, whatever address is dialled |
    /// | `ssl_cert_reqs=none`, or `#insecure` at the end | verify no certificate, with one warning |
    /// | `sentinel_user=…&sentinel_pass=…` | the Sentinels' login, if it is not the master's |
    /// | `protocol`, `family`, `ssl_cert_reqs=required` | none; other clients need them |
    pub fn url(mut self, url: impl AsRef<str>) -> Self {
        self.url = Some(unwrapped(url.as_ref()).to_owned());
        self
    }

    pub(super) fn has_url(&self) -> bool {
        self.url.is_some()
    }

    /// Where to get a password that changes, such as a cloud's token. It replaces the URL's login.
    ///
    /// `ask` is called on connecting, once for all connections that open together, and before the login
    /// [expires](Credentials::expires_in). It runs on a thread of its own, in a tokio runtime that lasts
    /// for that call. If it fails or hangs, the last login is used while Redis takes it. After that it is
    /// an outage, with the error's text in the log. If its first call can take longer than
    /// [`timeout`](Self::timeout), allow for that with [`connect_timeout`](Self::connect_timeout).
    ///
    /// ```
    /// # use cacheable_runtime::{Cache, Credentials};
    /// let cache = Cache::builder()
    ///     .url("redis://127.0.0.1/")
    ///     .credentials(|| async {
    ///         let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///         Ok::<_, std::io::Error>(Credentials::new("shop", password))
    ///     })
    ///     .build()?;
    /// # Ok::<_, cacheable_runtime::Error>(())
    /// ```
    pub fn credentials<E, F>(mut self, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        E: fmt::Display,
        F: Future<Output = Result<Credentials, E>>,
    {
        self.credentials = Some(CredentialsFn::new(ask));
        self
    }

    /// Starts every key and channel, so that `user:42` becomes `shop:user:42`. The default, `""`, is none.
    pub fn namespace(mut self, namespace: &str) -> Self {
        let name = unwrapped(namespace).trim_end_matches(':');
        self.namespace = (!namespace.is_empty()).then(|| name.to_owned());
        self
    }

    /// How long Redis may be silent while it owes a reply, before it counts as down. The default is 500 ms.
    ///
    /// Time in which bytes flow does not count, so large values and a narrow link need no more. A
    /// call that Redis has not answered after 20 times as long runs uncached, and the others go on.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.silence = timeout.min(FOREVER);
        self
    }

    /// The limit on connecting as a whole: DNS, TCP, TLS and the login. By default there is none, and
    /// each of those steps may take as long as [`timeout`](Self::timeout).
    ///
    /// Set it where one step is slower than that, such as a DNS lookup or a server that wakes on demand.
    /// Calls wait this long for a server that does not answer its first connection.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.connect = Some(limit.min(FOREVER));
        self
    }

    /// The life of a lock between renewals, which is the longest that a dead process blocks a key. It is also the longest
    /// that an old value outlives a write whose writer did not finish. The default is 3 s.
    ///
    /// A process that holds more than 10,000 locks at once gives them one lease
    /// for each 10,000, or more if renewing them is seen to be slow, so that this does not take all of
    /// its time or Redis's.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.limits.lease = lease.min(FOREVER);
        self
    }

    /// A load this old is presumed hung, and one caller per process loads beside it. The default is
    /// 30 s.
    ///
    /// It is also how long the commit of a dead or dropped writer is allowed for, and how long a process keeps its
    /// evictions, to send them again after a failover. Above 30 s, `max_loads` is as much slower to suspect a deadlock.
    pub fn takeover_after(mut self, age: Duration) -> Self {
        self.limits.takeover_after = age.min(FOREVER);
        self
    }

    /// The `wait` of every function that gives none: how long a caller waits for another's load
    /// before it runs the body too. The default is no limit.
    ///
    /// It bounds the stall when a load waits for its own waiters, as when they hold the last
    /// connections of a pool that it needs. Choose more than your slowest body takes.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.limits.wait = Some(wait.min(FOREVER));
        self
    }

    /// At most this many bodies run at once, over all functions and besides each one's own `max_loads`. It takes the place
    /// of the [adaptive limit](Self::adaptive_limit).
    ///
    /// The rest queue, and the next to load is the key that most callers wait for. Start a little below the size of this process's pool.
    /// `docs/how-it-works.md` in the repository has the details.
    pub fn max_loads(mut self, max_loads: usize) -> Self {
        self.limits.max_loads = Some(max_loads);
        self
    }

    /// Whether loads are limited while they are being lost: to their callers' deadlines, or to a pool's timeout. The default is `true`.
    ///
    /// Until then nothing is held back. The limit finds its own number, covers only the functions whose loads were lost, and lets go when
    /// nothing queues or it does not help. [`Stats::adaptive_limit`](crate::Stats::adaptive_limit) shows it.
    pub fn adaptive_limit(mut self, is_on: bool) -> Self {
        self.limits.is_adaptive = is_on;
        self
    }

    /// While Redis is down, keeps what this process loads for this long, or for its `ttl` if that is
    /// shorter. The default is zero, which keeps nothing.
    ///
    /// This process's own evictions and puts still apply at once, but **another process's write can be
    /// missed for this long**. The values stay within `memory_limit`, and are dropped when Redis is back.
    pub fn outage_ttl(mut self, outage_ttl: Duration) -> Self {
        self.limits.outage_ttl = outage_ttl.min(FOREVER);
        self
    }

    /// Whether entries from before a restart of Redis are served. The default is `false`, since a snapshot brings back
    /// all that was evicted after it.
    ///
    /// Turn it on only for a Redis that loses no write, as with `appendfsync always`.
    pub fn keep_across_restarts(mut self, keep: bool) -> Self {
        self.limits.keep_across_restarts = keep;
        self
    }

    /// A value that encodes to more bytes is not stored, with a warning. It is returned, also to the
    /// callers in this process that waited for it. The default is
    /// 16 MiB. The embedded store also takes no more than half of its `memory_limit`.
    pub fn max_value_size(mut self, bytes: usize) -> Self {
        self.limits.max_value_size = bytes;
        self
    }

    /// The bound on each of the embedded store, local copies and the values of `outage_ttl`. The default is 64 MiB.
    /// Copies take up to 2 MiB more, for a log of the last evictions.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.limits.memory_limit = bytes;
        self
    }

    /// This share of hits, from 0 to 1, also runs the body and compares, to find writes that evict
    /// nothing and keys that lack an argument. The default is 0.
    ///
    /// The caller gets the body's value, or the cached one if the body fails. If the two differ, and the
    /// entry is still there one [`lease`](Self::lease) later, that is a mismatch: it is evicted, counted in
    /// [`Stats::mismatches`](crate::Stats::mismatches), and logged with its key and the first field that
    /// differs. A check needs room under the limits on loads, and is skipped if there is none.
    pub fn verify(mut self, share: f64) -> Self {
        self.limits.verify = share;
        self
    }

    /// Compresses each value that encodes to more than this many bytes, with LZ4, if that makes it
    /// smaller. By default none is. Needs the cargo feature `compression`; 1024 is a usual choice.
    ///
    /// Any build with the feature reads such entries, and to any other they are misses. `max_value_size`
    /// limits a value as it is before compression.
    #[cfg(feature = "compression")]
    pub fn compress_above(mut self, bytes: usize) -> Self {
        self.packing.compress_above = Some(bytes);
        self
    }

    /// Encrypts every entry with the first of these keys, using XChaCha20-Poly1305. Each of them reads.
    /// Needs the cargo feature `encryption`.
    ///
    /// An entry that is in plaintext, was altered or was copied from another key is then a miss. Names of
    /// keys and tags, sizes, and whether an entry is an absence stay visible. To rotate, deploy
    /// `[old, new]`, then `[new, old]`, and `[new]` once the longest `ttl` and `stale` have passed.
    #[cfg(feature = "encryption")]
    pub fn encryption_keys(mut self, keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.packing.keyring = Some(crate::entry::Keyring::new(keys));
        self
    }

    /// Builds the cache. This needs no runtime, and connects to nothing yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if a setting is wrong.
    pub fn build(self) -> Result<Cache, Error> {
        self.validate()?;
        let url = self.url.as_deref().unwrap_or("memory://");
        Ok(match Location::parse(url)? {
            Location::Nowhere => Cache::disabled(),
            Location::Memory => self.in_memory(),
            Location::Redis(url) => self.on(RedisStore::new(
                *url,
                self.credentials.clone(),
                self.key_prefix(),
                self.timeouts,
                self.limits.lease,
            )?),
        })
    }

    fn in_memory(mut self) -> Cache {
        // The store would drop a value that crowds out all else, without a word.
        self.limits.max_value_size = self.limits.max_value_size.min(self.limits.memory_limit / 2);
        self.on(MemoryStore::new(
            self.limits.memory_limit,
            self.limits.lease,
        ))
    }

    fn on(&self, store: impl Store + 'static) -> Cache {
        let packing = self
            .packing
            .clone()
            .within(self.key_prefix(), self.limits.max_value_size);
        Cache {
            engine: Some(Arc::new(Engine::new(
                Arc::new(store),
                self.limits,
                packing,
                self.key_prefix(),
            ))),
        }
    }

    fn key_prefix(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    fn validate(&self) -> Result<(), Error> {
        if let Some(fault) = self.namespace.as_deref().and_then(namespace_fault) {
            return Err(Error::config(format_args!(
                "invalid cache namespace: {fault}"
            )));
        }
        if self.limits.max_loads == Some(0) {
            return Err(Error::config(
                "invalid cache setting: `max_loads` must be at least 1; leave it out for the adaptive limit",
            ));
        }
        if !(0.0..=1.0).contains(&self.limits.verify) {
            return Err(Error::config(
                "invalid cache setting: `verify` is a share from 0 to 1, such as 0.01",
            ));
        }
        #[cfg(feature = "encryption")]
        if self
            .packing
            .keyring
            .as_ref()
            .is_some_and(|keyring| keyring.is_empty())
        {
            return Err(Error::config(
                "invalid cache setting: `encryption_keys` is empty; give it a key, or leave it out",
            ));
        }
        let durations = [
            ("timeout", self.timeouts.silence),
            ("connect_timeout", self.timeouts.connect.unwrap_or(FOREVER)),
            ("lease", self.limits.lease),
            ("takeover_after", self.limits.takeover_after),
        ];
        match durations
            .iter()
            .find(|(_, duration)| duration.as_millis() == 0)
        {
            Some((name, _)) => Err(Error::config(format_args!(
                "invalid cache setting: `{name}` must be at least 1 ms"
            ))),
            None => Ok(()),
        }
    }
}

fn namespace_fault(namespace: &str) -> Option<String> {
    if namespace.is_empty() {
        return Some("it is blank; fill it in, or leave it out for no namespace".to_owned());
    }
    // Every deployment that fails to expand it would share one namespace.
    let is_variable =
        |rest: &str| rest.starts_with(|c: char| c.is_alphabetic() || "_{(".contains(c));
    if namespace.split('$').skip(1).any(is_variable) {
        return Some(format!(
            "{namespace:?} holds a variable that was not expanded; expand it where it is set, or write the name itself"
        ));
    }
    let is_forbidden = |c: &char| matches!(c, '{' | '}') || c.is_whitespace() || c.is_control();
    let forbidden = namespace.chars().find(is_forbidden)?;
    Some(format!(
        "it holds {forbidden:?}; leave out braces, white space and control characters"
    ))
}

/// A setting without what an environment file leaves around it: `docker run --env-file` keeps quotes.
pub(super) fn unwrapped(setting: &str) -> &str {
    let setting = setting.trim_start_matches('\u{feff}').trim();
    let within = |quote| setting.strip_prefix(quote)?.strip_suffix(quote);
    let inside = within('"').or_else(|| within('\''));
    inside.unwrap_or(setting).trim()
}

/// Leaves out the URL, which may hold a password, and the encryption keys.
impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("namespace", &self.key_prefix())
            .field("timeout", &self.timeouts.silence)
            .field("connect_timeout", &self.timeouts.connect)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
