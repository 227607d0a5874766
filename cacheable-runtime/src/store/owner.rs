//! Who takes a lock, and how a person finds that process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smol_str::SmolStr;
use uuid::{Builder, Uuid, Version};

/// How many leading hex digits all the owners of a process share with its client name.
const PROCESS_DIGITS: usize = 8;

static PROCESS: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

/// What this process's connections are called in `CLIENT LIST`.
pub(super) static CLIENT_NAME: LazyLock<String> = LazyLock::new(|| {
    let host = hostname::get().unwrap_or_default();
    let host = host
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_graphic(), "_");
    format!(
        "cacheable:{host}:{}:{}",
        std::process::id(),
        &Owner(*PROCESS).start_of_tokens()[..PROCESS_DIGITS]
    )
});

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writer {
    Load,
    /// A `refresh` or `Cache::put`. It evicts where it cannot store, and always tells other processes.
    Refresh,
    /// The same for `#[cache_put]`, whose body writes the row. It has a mark, which does not cut its own entry short.
    Put,
}

/// Names one try at a lock, or one writer. It is known before a command is sent, so a lost reply can be undone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner(pub(crate) Uuid);

impl Owner {
    /// The process's random number plus a count. The UUID's version tells waiters whether to expect a
    /// handover: 7 if so, and otherwise 4. 0.1.0 writes 8, and has another key for its handovers.
    pub(crate) fn new(writer: Writer) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let unique = PROCESS.as_u128() ^ u128::from(COUNT.fetch_add(1, Relaxed));
        let version = if writer == Writer::Load {
            Version::SortRand
        } else {
            Version::Random
        };
        Self(Builder::from_u128(unique).with_version(version).into_uuid())
    }

    /// Its 32 hex digits, with which every token starts that the store makes for it.
    pub(crate) fn start_of_tokens(self) -> SmolStr {
        self.0
            .simple()
            .encode_lower(&mut Uuid::encode_buffer())
            .into()
    }

    pub(crate) fn hands_over(self) -> bool {
        self.0.get_version() == Some(Version::SortRand)
    }
}

/// Whether a connection of this name belongs to the process of the owner with these digits.
pub(super) fn is_client_of(name: &str, owner: &str) -> bool {
    name.starts_with("cacheable:") && name.rsplit(':').next() == owner.get(..PROCESS_DIGITS)
}
