use super::copies::LocalCopy;
use crate::entry::{Entry, Envelope};
use crate::key::Key;
use crate::origin::{Fact, Subject};
use crate::policy::{Policy, Tracking};
use crate::report::Reporter;
use crate::store::{Life, Name};
use crate::table::HashSet;

/// A key, and how its entry is cached.
#[derive(Clone)]
pub(crate) struct Query {
    pub(crate) key: Key,
    pub(crate) policy: Policy,
}

/// How an entry, or a local copy of one, was stored.
pub(crate) trait Terms {
    fn version(&self) -> u32;
    fn lists_all_parts(&self) -> bool;
    fn tags(&self) -> impl Iterator<Item = &str>;
    fn facts(&self) -> impl Iterator<Item = Fact>;

    /// Evicting a tag would not reach an entry that lacks it.
    #[inline]
    fn has_tags(&self, wanted: &[Key]) -> bool {
        let wanted = || wanted.iter().map(|tag| tag.text().as_str());
        // They are nearly always in the same order, which needs no set.
        let mut rest = self.tags();
        wanted().all(|wanted| rest.any(|tag| tag == wanted)) || {
            let all = HashSet::from_iter(self.tags());
            wanted().all(|wanted| all.contains(wanted))
        }
    }
}

/// Why an entry does not suit a reader.
#[derive(Clone, Copy)]
pub(crate) enum Unsuitable {
    Origin(&'static Subject),
    Other(&'static str),
}

impl Query {
    #[inline]
    pub(crate) fn check(&self, stored: &impl Terms) -> Result<(), Unsuitable> {
        if stored.version() != self.policy.version {
            return Err(Unsuitable::Other("the entry has another `version`"));
        }
        if let Some(subject) = self.policy.origin.conflict(stored.facts()) {
            return Err(Unsuitable::Origin(subject));
        }
        if self.policy.tracking == Tracking::Required && !stored.lists_all_parts() {
            return Err(Unsuitable::Other(
                "the entry does not list its parts, as after a put",
            ));
        }
        match stored.has_tags(&self.policy.tags) {
            true => Ok(()),
            false => Err(Unsuitable::Other(
                "the entry lacks one of this reader's tags",
            )),
        }
    }

    /// Whether its lookup reads nothing but its entry, and ends in no local copy.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        let policy = &self.policy;
        policy.tags.is_empty() && !policy.keeps_copies() && !policy.is_refresh
    }

    /// What a lookup must learn of how long the entry stays fresh.
    #[inline]
    pub(crate) fn life(&self) -> Life {
        if self.policy.keeps_copies() {
            Life::Exact
        } else if self.policy.stale.is_zero() {
            Life::Unread
        } else {
            Life::Before
        }
    }

    pub(crate) fn entry_name(&self) -> Name {
        Name::Entry(self.key.text().clone())
    }

    pub(crate) fn tag_names(&self) -> impl Iterator<Item = Name> {
        self.policy
            .tags
            .iter()
            .map(|tag| Name::Tag(tag.text().clone()))
    }
}

impl Unsuitable {
    /// To be called where a lookup ends, so that a miss is told once.
    pub(crate) fn report(self, report: &Reporter, key: &Key) {
        match self {
            Self::Origin(subject) => report.other_origin(key, *subject),
            Self::Other(reason) => tracing::debug!(%key, "miss: {reason}"),
        }
    }
}

impl Terms for Entry {
    #[inline]
    fn version(&self) -> u32 {
        Envelope::version(self)
    }

    #[inline]
    fn lists_all_parts(&self) -> bool {
        Envelope::lists_all_parts(self)
    }

    #[inline]
    fn tags(&self) -> impl Iterator<Item = &str> {
        Envelope::tags(self).map(|(tag, _)| tag)
    }

    #[inline]
    fn facts(&self) -> impl Iterator<Item = Fact> {
        Entry::facts(self)
    }
}

impl Terms for LocalCopy {
    #[inline]
    fn version(&self) -> u32 {
        self.version
    }

    #[inline]
    fn lists_all_parts(&self) -> bool {
        self.lists_all_parts
    }

    #[inline]
    fn tags(&self) -> impl Iterator<Item = &str> {
        LocalCopy::tags(self)
    }

    #[inline]
    fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts.iter().copied()
    }
}
