//! Turns the key expressions in an attribute into keys, or into a clear error.

use std::borrow::Borrow;

use crate::key::Key;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Key`",
    label = "expected a template or a `Key`",
    note = "write a template, as in `\"user:<id>\"`, or build a key with `key!(\"user:<id>\")`"
)]
pub trait AsKey: Borrow<Key> {}

#[diagnostic::do_not_recommend]
impl<K: Borrow<Key>> AsKey for K {}

/// Borrows, so that an argument that is the key is still there for the body.
pub fn to_key(key: &impl AsKey) -> Key {
    key.borrow().clone()
}

/// These keep the impls below apart. The compiler infers the one that fits.
pub struct One;
pub struct Many;

/// What an eviction's expression may give.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Key`, an `Option<Key>` or a list of keys",
    label = "expected a template, or any number of `Key`s",
    note = "write a template, as in `\"user:<id>\"`, or build each key with `key!(\"user:<id>\")`"
)]
pub trait Keys<Count> {
    fn into_keys(self) -> Vec<Key>;
}

#[diagnostic::do_not_recommend]
impl<K: Borrow<Key>> Keys<One> for K {
    fn into_keys(self) -> Vec<Key> {
        vec![to_key(&self)]
    }
}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator<Item: Borrow<Key>>> Keys<Many> for I {
    fn into_keys(self) -> Vec<Key> {
        self.into_iter().map(|key| to_key(&key)).collect()
    }
}

/// The same in a variable or a field, which the body may still need.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Key`, an `Option<Key>` or a list of keys that is `Clone`",
    label = "expected a template, or any number of `Key`s",
    note = "write a template, as in `\"user:<id>\"`, or build each key with `key!(\"user:<id>\")`"
)]
pub trait KeysInPlace<Count> {
    fn to_keys(&self) -> Vec<Key>;
}

#[diagnostic::do_not_recommend]
impl<K: Borrow<Key>> KeysInPlace<One> for K {
    fn to_keys(&self) -> Vec<Key> {
        vec![to_key(self)]
    }
}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator<Item: Borrow<Key>> + Clone> KeysInPlace<Many> for I {
    fn to_keys(&self) -> Vec<Key> {
        Keys::<Many>::into_keys(self.clone())
    }
}

pub fn into_keys<Count>(keys: impl Keys<Count>) -> Vec<Key> {
    keys.into_keys()
}

pub fn to_keys<Count>(keys: &impl KeysInPlace<Count>) -> Vec<Key> {
    keys.to_keys()
}
