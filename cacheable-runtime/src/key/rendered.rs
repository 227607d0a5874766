use std::fmt;
use std::hash::{Hash, Hasher};

use smol_str::SmolStr;

/// The name of a cache entry or of a tag, rendered from a template by [`key!`](crate::key!).
///
/// Two keys are equal when they read the same. A method that takes `impl IntoKey` takes whatever is
/// `Into<Key>`: a `Key` or a `&Key`.
#[derive(Clone)]
pub struct Key {
    /// Empty if a part could not be rendered. Nothing is cached under such a key.
    pub(super) text: SmolStr,
    pub(super) template: &'static str,
}

impl Key {
    /// What stands for the template of a key that has none.
    pub(crate) const PARSED: &str = "<parsed>";

    /// For text that has no template, because it comes from a person or from the store.
    pub(crate) fn parsed(text: SmolStr) -> Self {
        Self {
            text,
            template: Self::PARSED,
        }
    }

    /// To count and log under a template whose placeholders have no values.
    pub(crate) fn unrendered(template: &'static str) -> Self {
        Self {
            text: SmolStr::default(),
            template,
        }
    }

    pub(crate) fn text(&self) -> &SmolStr {
        &self.text
    }

    pub(crate) fn template(&self) -> &'static str {
        self.template
    }

    pub(crate) fn is_rendered(&self) -> bool {
        !self.text.is_empty()
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Key`",
    label = "expected a `Key` or a `&Key`",
    note = "build one with `key!(\"user:<id>\")`, which escapes its parts as the attributes do"
)]
pub trait IntoKey: Into<Key> {}

#[diagnostic::do_not_recommend]
impl<K: Into<Key>> IntoKey for K {}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.text).finish()
    }
}
