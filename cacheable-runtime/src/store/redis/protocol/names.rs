//! What things are called in Redis. These names are a stored format.
//!
//! The braces put a lock in its entry's cluster slot. No rendered key has braces, so no argument
//! can name a lock or a tag.

use smol_str::{SmolStr, format_smolstr};

use crate::store::Name;

/// A name in Redis, to be joined when it is written.
pub(crate) type Pieces<'a> = [&'a str; 6];

pub(crate) struct Names {
    /// Empty, or the namespace and a colon.
    prefix: String,
    channel: String,
}

impl Names {
    pub(crate) fn new(namespace: &str, database: u32) -> Self {
        let prefix = if namespace.is_empty() {
            String::new()
        } else {
            format!("{namespace}:")
        };
        // Channels ignore the database number.
        let channel = format!("{prefix}cacheable:{database}");
        Self { prefix, channel }
    }

    pub(crate) fn channel(&self) -> &str {
        &self.channel
    }

    pub(crate) fn entry<'a>(&'a self, key: &'a str) -> Pieces<'a> {
        [&self.prefix, key, "", "", "", ""]
    }

    pub(crate) fn lock<'a>(&'a self, key: &'a str) -> Pieces<'a> {
        self.beside(key, "lock")
    }

    pub(crate) fn tag<'a>(&'a self, tag: &'a str) -> Pieces<'a> {
        self.beside(tag, "tag")
    }

    /// Where a load leaves its value for waiters that the entry would not reach.
    pub(crate) fn handover<'a>(&'a self, key: &'a str) -> [&'a str; 8] {
        self.named_like(key, "}:handover:{", "}:lock")
    }

    /// The marks of an entry or a tag.
    pub(crate) fn marks<'a>(&'a self, name: &'a Name) -> [&'a str; 8] {
        match name {
            Name::Entry(key) => self.named_like(key, "}:marks:{", "}:lock"),
            Name::Tag(tag) => self.named_like(tag, "}:marks:{", "}:tag"),
        }
    }

    /// When a tag was last evicted and marked.
    pub(crate) fn trace<'a>(&'a self, tag: &'a str) -> [&'a str; 8] {
        self.named_like(tag, "}:trace:{", "}:tag")
    }

    /// A key that nobody has, to ask whether the server takes writes.
    pub(crate) fn probe(&self) -> SmolStr {
        SmolStr::from_iter(self.beside(&uuid::Uuid::new_v4().to_string(), "probe"))
    }

    /// The name of an entry that nobody has.
    pub(crate) fn unused() -> SmolStr {
        format_smolstr!("{}:probe", uuid::Uuid::new_v4().simple())
    }

    pub(crate) fn of(&self, name: &Name) -> SmolStr {
        match name {
            Name::Entry(key) if self.prefix.is_empty() => key.clone(),
            Name::Entry(key) => SmolStr::from_iter([self.prefix.as_str(), key]),
            Name::Tag(tag) => SmolStr::from_iter(self.tag(tag)),
        }
    }

    /// The reverse of [`Self::of`].
    pub(crate) fn parse(&self, key: &str) -> Option<Name> {
        let key = key.strip_prefix(&self.prefix)?;
        let Some(braced) = key.strip_prefix('{') else {
            return Some(Name::Entry(key.into()));
        };
        let tag = braced.strip_prefix(&self.prefix)?.strip_suffix("}:tag")?;
        Some(Name::Tag(tag.into()))
    }

    /// The reverse of [`Self::lock`].
    pub(crate) fn parse_lock<'k>(&self, lock: &'k str) -> Option<&'k str> {
        lock.strip_prefix(&self.prefix)?
            .strip_prefix('{')?
            .strip_prefix(&self.prefix)?
            .strip_suffix("}:lock")
    }

    /// The patterns for `SCAN` that match the locks, and the entries, of the keys that start like this.
    pub(crate) fn patterns(&self, start: &str) -> [String; 2] {
        let literal = |text: &str| {
            String::from_iter(
                text.chars()
                    .flat_map(|c| r"*?[]\".contains(c).then_some('\\').into_iter().chain([c])),
            )
        };
        let prefix = literal(&self.prefix);
        let start = literal(start);
        [
            format!("{prefix}{{{prefix}{start}*}}:lock"),
            format!("{prefix}{start}*"),
        ]
    }

    /// The slot of an entry and its lock, or of a tag.
    #[cfg(feature = "cluster")]
    pub(crate) fn slot(&self, key: &str) -> u16 {
        let mut crc = crc16::State::<crc16::XMODEM>::new();
        crc.update(self.prefix.as_bytes());
        crc.update(key.as_bytes());
        crc.get() % 16384
    }

    #[cfg(not(feature = "cluster"))]
    pub(crate) fn slot(&self, _: &str) -> u16 {
        0
    }

    fn beside<'a>(&'a self, key: &'a str, role: &'a str) -> Pieces<'a> {
        [&self.prefix, "{", &self.prefix, key, "}:", role]
    }

    /// It starts and ends like a lock or a tag, so that any ACL which allows that allows this too. Both pairs of braces
    /// hold the same, since some servers hash by the first and some by the last.
    fn named_like<'a>(&'a self, key: &'a str, role: &'a str, end: &'a str) -> [&'a str; 8] {
        let prefix = &self.prefix;
        [prefix, "{", prefix, key, role, prefix, key, end]
    }
}
