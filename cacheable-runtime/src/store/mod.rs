//! Where entries, locks and tag versions live: one trait, with two stores behind it.

mod listener;
mod mark;
mod memory;
mod name;
mod operations;
mod owner;
pub(crate) mod redis;
pub(crate) mod stale_window;
mod witness;

pub(crate) use self::listener::{Listener, Notification};
pub(crate) use self::mark::{Mark, Seized, life_under_mark};
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::name::Name;
pub(crate) use self::operations::*;
pub(crate) use self::owner::{Owner, Writer};
pub(crate) use self::redis::RedisStore;
pub(crate) use self::witness::{TRACE, WantedWitness, Witness, is_stand_in};
