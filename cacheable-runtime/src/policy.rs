use std::num::NonZeroU32;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use crate::key::{IntoKey, Key};
use crate::origin::Origin;
use crate::runtime::clock::{self, FOREVER};

/// From 2020 to 2065 or, as durations, from just over 50 years to 95.
const UNIX_TIMES: Range<u64> = 1_600_000_000..3_000_000_000;

const DEFAULT_NULL_TTL: Duration = Duration::from_secs(60);

/// How a value is cached by [`Cache::get_or_load`](crate::Cache::get_or_load) and
/// [`Cache::put`](crate::Cache::put).
///
/// Each method is the option of the same name on [`cacheable`](macro@crate::cacheable), with the
/// same default.
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(crate) ttl: Expiry,
    null_ttl: Option<Duration>,
    pub(crate) jitter: Jitter,
    lock: bool,
    pub(crate) wait: Option<Duration>,
    pub(crate) tags: Vec<Key>,
    pub(crate) stale: Duration,
    pub(crate) codec: Codec,
    pub(crate) version: u32,
    pub(crate) local: Duration,
    pub(crate) home: Home,
    pub(crate) is_lossy: bool,
    pub(crate) tracking: Tracking,
    pub(crate) is_refresh: bool,
    pub(crate) max_loads: Option<NonZeroU32>,
    /// A static of the annotated function's own, if there is one.
    pub(crate) function: Option<&'static u8>,
    pub(crate) origin: Origin,
}

/// How a value becomes bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with field names. It carries nearly every serde type.
    #[default]
    MessagePack,
    /// bincode 2: smaller, but without `flatten`, tagged enums or `serde_json::Value`.
    #[cfg(feature = "bincode")]
    Bincode,
    /// JSON, for types that need it, such as `serde_json::value::RawValue`. It has no NaN, and its maps
    /// need keys that are text or numbers.
    #[cfg(feature = "json")]
    Json,
}

impl Codec {
    /// In the order in which they are advised.
    pub(crate) const ALL: &[Self] = &[
        Self::MessagePack,
        #[cfg(feature = "json")]
        Self::Json,
        #[cfg(feature = "bincode")]
        Self::Bincode,
    ];

    /// As the attribute spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MessagePack => "msgpack",
            #[cfg(feature = "json")]
            Self::Json => "json",
            #[cfg(feature = "bincode")]
            Self::Bincode => "bincode",
        }
    }

    /// Whether it writes no field names, and the compact forms of types.
    #[inline]
    pub(crate) fn is_positional(self) -> bool {
        #[cfg(feature = "bincode")]
        if self == Self::Bincode {
            return true;
        }
        false
    }
}

/// When an entry stops being fresh.
#[derive(Clone, Copy, Debug)]
pub enum Expiry {
    After(Duration),
    At(SystemTime),
    /// A deadline was given as a duration, by mistake. Nothing is stored.
    UnixTime,
}

impl Expiry {
    /// For a duration that the program has computed. A Unix time may count in any unit down to nanoseconds.
    #[inline]
    pub(crate) fn computed(life: Duration) -> Self {
        let seconds = life.as_secs();
        let is_in_unit = |per_second| UNIX_TIMES.contains(&(seconds / per_second));
        // That largest `i32` is how people write "for ever".
        if seconds >= UNIX_TIMES.start
            && seconds != i32::MAX as u64
            && [1, 1_000, 1_000_000, 1_000_000_000]
                .into_iter()
                .any(is_in_unit)
        {
            Self::UnixTime
        } else {
            Self::After(life)
        }
    }

    /// The life of an entry that is stored now.
    pub(crate) fn life(self) -> Duration {
        let life = match self {
            Self::After(life) => life,
            Self::At(deadline) => deadline.duration_since(clock::wall()).unwrap_or_default(),
            Self::UnixTime => Duration::ZERO,
        };
        life.min(FOREVER)
    }

    pub(crate) fn deadline(self) -> Option<SystemTime> {
        match self {
            Self::After(_) | Self::UnixTime => None,
            Self::At(deadline) => Some(deadline),
        }
    }
}

/// Whose `max_loads` a load counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(u64);

impl FunctionId {
    pub(crate) fn of(function: &'static u8) -> Self {
        Self(std::ptr::from_ref(function).addr() as u64)
    }

    pub(crate) fn of_template(template: &str) -> Self {
        Self(xxh3_64(template.as_bytes()))
    }
}

/// Where a function's entries are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Home {
    Store,
    /// With `local = "only"`, they are local copies and nothing else.
    Process,
}

/// Whether a function's entries follow the cached calls that its body makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tracking {
    Off,
    /// Counts as `Required` once an entry of its template has had parts.
    IfNested,
    /// An entry that may not list all its parts is a miss.
    Required,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Jitter {
    Share(f64),
    UpTo(Duration),
}

impl Policy {
    /// A policy whose entries are fresh for at most `ttl`. Zero stores nothing.
    ///
    /// Nor does one that can only be a Unix time, which is logged: use [`until`](Self::until) for a deadline.
    #[inline]
    pub fn ttl(ttl: Duration) -> Self {
        Self::expiring(Expiry::computed(ttl))
    }

    /// A policy whose entries, absences too, are never fresh past `deadline`, however long their load
    /// took. It is the attribute's `ttl` with a `SystemTime`.
    pub fn until(deadline: SystemTime) -> Self {
        Self::expiring(Expiry::At(deadline))
    }

    #[inline]
    pub(crate) fn expiring(ttl: Expiry) -> Self {
        Self {
            ttl,
            null_ttl: None,
            jitter: Jitter::Share(0.1),
            lock: true,
            wait: None,
            tags: Vec::new(),
            stale: Duration::ZERO,
            codec: Codec::default(),
            version: 0,
            local: Duration::ZERO,
            home: Home::Store,
            is_lossy: false,
            tracking: Tracking::IfNested,
            is_refresh: false,
            max_loads: None,
            function: None,
            origin: Origin::default(),
        }
    }

    /// Whether one caller loads while the rest wait for it. The default is `true`.
    pub fn lock(mut self, lock: bool) -> Self {
        self.lock = lock;
        self
    }

    /// The life of a cached `None`. The default is 60 s, or `ttl` if shorter; zero turns it off.
    pub fn null_ttl(mut self, null_ttl: Duration) -> Self {
        self.null_ttl = Some(null_ttl.min(FOREVER));
        self
    }

    /// Each entry expires up to this much early. The default is a tenth of its life.
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.jitter = Jitter::UpTo(jitter);
        self
    }

    /// How long a caller waits for another's load before it loads too. The default is the
    /// [builder's](crate::CacheBuilder::wait), or else no limit.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait.min(FOREVER));
        self
    }

    /// Adds the entry to a group that [`Cache::evict_tag`](crate::Cache::evict_tag) clears.
    pub fn tag(mut self, tag: impl IntoKey) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// How long past `ttl` the old value is served while one caller refreshes it.
    pub fn stale(mut self, stale: Duration) -> Self {
        self.stale = stale.min(FOREVER);
        self
    }

    /// Also keeps a copy in this process, for at most `max_age`. `Duration::MAX` is as long as the
    /// entry is fresh, and zero, the default, keeps none.
    ///
    /// Here the copy is the encoded value, so the type need not be `Clone`. A hit saves the round
    /// trip, but still decodes.
    #[inline]
    pub fn local(mut self, max_age: Duration) -> Self {
        self.local = max_age;
        self
    }

    /// At most this many loads of keys with the same template run at once, and the rest queue. The
    /// default is no limit. Zero counts as one.
    pub fn max_loads(mut self, max_loads: usize) -> Self {
        self.max_loads = NonZeroU32::new(max_loads.try_into().unwrap_or(u32::MAX).max(1));
        self
    }

    /// How the value is stored. Readers follow the entry's own codec.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    /// Whether a value is stored although it comes back changed, or is not equal to itself. The call that loads it then gets
    /// the changed copy too. The default is `false`.
    pub fn lossy(mut self, lossy: bool) -> Self {
        self.is_lossy = lossy;
        self
    }

    /// Whether the entry lasts only while those that its load has read do. It does by default.
    ///
    /// With `true`, what a put has stored is a miss from the first call on, and not only once a load has been seen to read an entry.
    pub fn track(mut self, track: bool) -> Self {
        self.tracking = if track {
            Tracking::Required
        } else {
            Tracking::Off
        };
        self
    }

    /// Whether to load although there is an entry, and replace it as a put does. The default is `false`.
    pub fn refresh(mut self, refresh: bool) -> Self {
        self.is_refresh = refresh;
        self
    }

    /// Entries of another version are misses. The default is 0.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    pub(crate) fn absence_ttl(&self) -> Duration {
        match (self.null_ttl, self.ttl) {
            (Some(null_ttl), Expiry::After(_)) => null_ttl,
            (null_ttl, ttl) => null_ttl.unwrap_or(DEFAULT_NULL_TTL).min(ttl.life()),
        }
    }

    /// Whether its `ttl` says that the call is to pass the cache by. A deadline that has passed does not.
    pub(crate) fn has_zero_ttl(&self) -> bool {
        matches!(self.ttl, Expiry::After(Duration::ZERO))
    }

    /// Nobody is made to wait for a load that can store nothing.
    pub(crate) fn waits(&self) -> bool {
        self.lock && !(self.ttl.life().is_zero() && self.absence_ttl().is_zero())
    }

    #[inline]
    pub(crate) fn keeps_copies(&self) -> bool {
        !self.local.is_zero()
    }
}

impl Jitter {
    /// Takes a random part off `life`, and leaves the millisecond that Redis counts in.
    pub(crate) fn shorten(self, life: Duration) -> Duration {
        self.take_off(life, fastrand::f64())
    }

    /// The least that [`Self::shorten`] can leave.
    pub(crate) fn shortest(self, life: Duration) -> Duration {
        self.take_off(life, 1.0)
    }

    fn take_off(self, life: Duration, share_of_most: f64) -> Duration {
        let life = life.min(FOREVER);
        let most = match self {
            Self::Share(share) => life.mul_f64(share.clamp(0.0, 1.0)),
            Self::UpTo(most) if most < life => most,
            // Meant for a long `ttl`, it must not wipe out a short `null_ttl`.
            Self::UpTo(_) => life / 2,
        };
        life.saturating_sub(most.mul_f64(share_of_most))
            .max(Duration::from_millis(1))
    }
}
