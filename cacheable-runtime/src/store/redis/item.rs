//! What an operation is given a list of.

use crate::store::{Claim, Commit, ExpectedSize, Extension, Mark, Name, Release, WantedWitness};

pub(super) trait Item: Sync {
    /// The rendered key or tag, which decides the slot.
    fn key(&self) -> &str;

    /// The bytes of the value that goes with it in either direction, if entries have this size.
    fn bytes(&self, _: ExpectedSize) -> usize {
        0
    }
}

impl Item for smol_str::SmolStr {
    fn key(&self) -> &str {
        self
    }
}

impl Item for Name {
    fn key(&self) -> &str {
        self.text()
    }

    fn bytes(&self, size: ExpectedSize) -> usize {
        match self {
            Self::Entry(_) => size.bytes,
            Self::Tag(_) => size.bytes.min(ExpectedSize::SMALL.bytes),
        }
    }
}

impl Item for Claim {
    fn key(&self) -> &str {
        &self.key
    }

    fn bytes(&self, size: ExpectedSize) -> usize {
        size.bytes
    }
}

impl Item for Extension {
    fn key(&self) -> &str {
        self.name.text()
    }
}

impl Item for WantedWitness {
    fn key(&self) -> &str {
        self.name.text()
    }
}

impl Item for Mark {
    fn key(&self) -> &str {
        self.name.text()
    }
}

impl Item for Release {
    fn key(&self) -> &str {
        &self.key
    }
}

impl Item for Commit {
    fn key(&self) -> &str {
        &self.key
    }

    fn bytes(&self, _: ExpectedSize) -> usize {
        self.bytes.len()
    }
}
