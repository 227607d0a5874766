//! Tells data from handles by their types, for the things that a body uses and its key does not name.
//!
//! A *handle* leads to the data: a pool, a client, a lock. Callers with different handles may share an
//! entry, and callers with different data must not. Generated code asks each type for its nature by
//! autoref, as `probe` explains, and the first of these that fits is the answer:
//!
//! | The type | Nature |
//! |---|---|
//! | is a lock, an atomic or a channel | [`Handle`] |
//! | has `Hash`, or is a float | [`Hashable`] |
//! | has `PartialEq` or serde | [`Data`] |
//! | is `RefUnwindSafe` | [`Opaque`] |
//! | is not, as nearly all pools, clients and trait objects | [`Handle`] |

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::hash::Hash;
use std::num::NonZero;
use std::panic::RefUnwindSafe;
use std::rc::Rc;
use std::sync::atomic::{
    AtomicBool, AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize, AtomicU8, AtomicU16,
    AtomicU32, AtomicU64, AtomicUsize,
};
use std::sync::{self, Arc};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, oneshot, watch};

use crate::origin::{Digester, digest};
use crate::probe::Probe;

#[derive(Clone, Copy, Default)]
pub struct Handle;

/// Data that an entry can record.
#[derive(Clone, Copy, Default)]
pub struct Hashable;

#[derive(Clone, Copy, Default)]
pub struct Data;

/// A type with no derives. It is data, unless the way in which the body uses it shows a handle.
#[derive(Clone, Copy, Default)]
pub struct Opaque;

/// `self`, as the owner of its fields.
#[derive(Clone, Copy)]
pub struct Receiver;

pub trait Nature: Copy + Default {
    const IS_HANDLE: bool = false;
    const IS_OPAQUE: bool = false;

    /// What an opaque struct is, given a field of this nature: a handle if the field is one, else still opaque.
    type Sign: Nature;
    type Or<Other: Nature>: Nature;

    /// An opaque thing becomes a handle if `other` is one.
    fn or<Other: Nature>(self, _other: Other) -> Self::Or<Other> {
        Default::default()
    }

    /// The fields of a handle are recorded, and those of data are not.
    #[inline]
    fn is_handle(self) -> bool {
        Self::IS_HANDLE
    }
}

impl Nature for Handle {
    const IS_HANDLE: bool = true;
    type Sign = Self;
    type Or<Other: Nature> = Self;
}

impl Nature for Hashable {
    type Sign = Opaque;
    type Or<Other: Nature> = Self;
}

impl Nature for Data {
    type Sign = Opaque;
    type Or<Other: Nature> = Self;
}

impl Nature for Opaque {
    const IS_OPAQUE: bool = true;
    type Sign = Self;
    type Or<Other: Nature> = Other::Sign;
}

/// The natures of an owner and of its field, if the key may leave that field out.
pub trait MayBeLeftOut {}

impl<Owner> MayBeLeftOut for (Owner, Handle) {}
impl MayBeLeftOut for (Handle, Hashable) {}
impl MayBeLeftOut for (Receiver, Hashable) {}
impl MayBeLeftOut for (Receiver, Opaque) {}

/// State that all callers share. serde and `RefUnwindSafe` would take most of these for data.
trait Shared {}

/// Its `Display` and `Serialize` hide nothing, so a key that has it needs no record of it.
trait Transparent {}

/// It has no `Hash`, but its bits do.
trait Float {
    fn bits(&self) -> u64;
}

macro_rules! implement {
    ($trait:ident for $($ty:ty),+) => { $(impl $trait for $ty {})+ };
    ($trait:ident for any T in $($ty:ty),+) => { $(impl<T> $trait for $ty {})+ };
    ($trait:ident through $($ty:ty),+) => { $(impl<T: $trait + ?Sized> $trait for $ty {})+ };
}

implement!(Shared for AtomicBool, AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize);
implement!(Shared for AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize);
implement!(Shared for sync::Barrier, sync::Condvar, sync::Once, Notify, Semaphore);
implement!(Shared for any T in sync::Mutex<T>, sync::RwLock<T>, sync::OnceLock<T>, Cell<T>, RefCell<T>, OnceCell<T>);
implement!(Shared for any T in parking_lot::Mutex<T>, parking_lot::RwLock<T>);
implement!(Shared for any T in sync::mpsc::Sender<T>, sync::mpsc::SyncSender<T>, sync::mpsc::Receiver<T>);
implement!(Shared for any T in mpsc::Sender<T>, mpsc::Receiver<T>, mpsc::UnboundedSender<T>, mpsc::UnboundedReceiver<T>);
implement!(Shared for any T in oneshot::Sender<T>, oneshot::Receiver<T>, watch::Sender<T>, watch::Receiver<T>);
implement!(Shared for any T in broadcast::Sender<T>, broadcast::Receiver<T>);
implement!(Shared through &T, &mut T, Arc<T>, Rc<T>, Box<T>, sync::Weak<T>);
impl<T: Shared> Shared for Option<T> {}
impl<T: Shared> Shared for Vec<T> {}
impl<T: Shared> Shared for [T] {}
impl<T: Shared, const N: usize> Shared for [T; N] {}

implement!(Transparent for u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, NonZero<u32>, NonZero<u64>);
implement!(Transparent for bool, char, str, String, Cow<'_, str>, uuid::Uuid);
implement!(Transparent through &T, &mut T, Arc<T>, Rc<T>, Box<T>);

impl Float for f32 {
    fn bits(&self) -> u64 {
        self.to_bits().into()
    }
}

impl Float for f64 {
    fn bits(&self) -> u64 {
        self.to_bits()
    }
}

macro_rules! natures {
    ($($trait:ident gives $nature:ident;)+) => {$(
        pub trait $trait {
            fn nature(&self) -> $nature {
                $nature
            }
        }
    )+};
}

natures! {
    IsHandle gives Handle;
    IsHashable gives Hashable;
    IsData gives Data;
    IsOpaque gives Opaque;
}

impl<T: Shared + ?Sized> IsHandle for &&&&&&&Probe<T> {}
impl<T: Hash + ?Sized> IsHashable for &&&&&&Probe<T> {}
impl<T: Float> IsHashable for &&&&&Probe<T> {}
impl<T: PartialEq + ?Sized> IsData for &&&&Probe<T> {}
impl<T: Serialize + ?Sized> IsData for &&&Probe<T> {}
impl<T: DeserializeOwned> IsData for &&Probe<T> {}
impl<T: RefUnwindSafe + ?Sized> IsOpaque for &Probe<T> {}
impl<T: ?Sized> IsHandle for Probe<T> {}

/// How to record a field.
pub trait FieldDigest<T: ?Sized> {
    fn field_digester(&self) -> Digester<T> {
        None
    }
}

impl<T: Hash + ?Sized> FieldDigest<T> for &&Probe<T> {
    #[inline]
    fn field_digester(&self) -> Digester<T> {
        Some(digest)
    }
}

impl<T: Float> FieldDigest<T> for &Probe<T> {
    #[inline]
    fn field_digester(&self) -> Digester<T> {
        Some(T::bits)
    }
}

impl<T: ?Sized> FieldDigest<T> for Probe<T> {}

/// How to record a placeholder.
pub trait PlaceholderDigest<T: ?Sized> {
    fn placeholder_digester(&self) -> Digester<T> {
        None
    }
}

impl<T: Transparent + ?Sized> PlaceholderDigest<T> for &&Probe<T> {}

impl<T: Hash + ?Sized> PlaceholderDigest<T> for &Probe<T> {
    #[inline]
    fn placeholder_digester(&self) -> Digester<T> {
        Some(digest)
    }
}

impl<T: ?Sized> PlaceholderDigest<T> for Probe<T> {}
