//! Safe Redis caching for async functions, in one line.
//!
//! ```
//! use cacheable_runtime::{Cache, cache_evict, cacheable};
//! # #[derive(PartialEq, serde::Serialize, serde::Deserialize)] struct User;
//! # struct Db; type DbError = std::io::Error;
//! # impl Db {
//! #     async fn user(&self, _: u64) -> Result<Option<User>, DbError> { Ok(None) }
//! #     async fn rename(&self, _: u64, _: &str) -> Result<(), DbError> { Ok(()) }
//! # }
//!
//! #[cacheable(key = "user:<id>", ttl = 300, lock = true)]
//! async fn find_user(db: &Db, id: u64) -> Result<Option<User>, DbError> {
//!     db.user(id).await
//! }
//!
//! #[cache_evict(key = "user:<id>")]
//! async fn rename_user(db: &Db, id: u64, name: &str) -> Result<(), DbError> {
//!     db.rename(id, name).await
//! }
//!
//! # fn start() -> Result<(), cacheable_runtime::Error> {
//! // Once, at start-up. It reads CACHEABLE_URL, such as redis://127.0.0.1/.
//! Cache::from_env()?.install()?;
//! # Ok(()) }
//! ```
//!
//! However many callers in however many processes miss a key, its body runs once. A call that starts
//! after an eviction has returned never gets the old value. When Redis is down, calls get the body's
//! result.
//!
//! | To | Use |
//! |---|---|
//! | cache a function, with every option | [`cacheable`](macro@cacheable) |
//! | follow a write | [`cache_evict`], [`cache_put`], [`will_evict`], [`in_transaction`] |
//! | connect, test, or cache by hand | [`Cache`], [`CacheBuilder`], [`Policy`], [`key!`] |
//! | see what happens | [`Cache::diagnose`], [`Stats`], and `RUST_LOG=cacheable_runtime=debug` with a `tracing` subscriber |
//! | look inside, or switch off | [`Cache::inspect`], [`Cache::watch`], [`Cache::tune`] |
//!
//! No cargo feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://`, with rustls |
//! | `sentinel` | `redis+sentinel://` |
//! | `cluster` | `redis+cluster://` |
//! | `bincode` | `codec = "bincode"` |
//! | `json` | `codec = "json"`, and an inspected value as JSON |
//! | `compression` | `CacheBuilder::compress_above`, with LZ4 |
//! | `encryption` | `CacheBuilder::encryption_keys`, with XChaCha20-Poly1305 |
//! | `log` | events also reach the `log` crate, for `env_logger` and its like |
//! | `metrics` | the counters of [`Stats`], and load and wait times, through the `metrics` facade |

// For the attributes in the simulation.
#[cfg(test)]
extern crate self as cacheable_runtime;

mod admin;
mod cache;
mod call;
mod client;
mod engine;
mod entry;
mod error;
#[cfg(fuzzing)]
#[path = "../../fuzz/inside_runtime.rs"]
pub mod fuzzing;
mod inspection;
mod key;
mod list;
mod origin;
mod policy;
mod probe;
mod report;
mod runtime;
#[cfg(test)]
#[path = "../simulation/mod.rs"]
mod simulation;
mod stats;
mod store;
mod table;
mod templates;
mod tuning;
mod type_names;
mod walk;

pub use admin::diagnosis::{Check, Diagnosis};
pub use admin::scan::Scan;
pub use admin::watch::{Change, Watch};
pub use cache::{Cache, CacheBuilder, will_evict, will_evict_tag};
pub use call::context::transaction::in_transaction;
pub use client::credentials::Credentials;
pub use error::{Error, ErrorKind};
pub use inspection::{Dependency, EntryInfo, EntryState, Inspection, LockInfo};
pub use key::Key;
pub use policy::{Codec, Policy};
pub use stats::Stats;
pub use tuning::Tuning;

#[doc = include_str!("attributes/cache_evict.md")]
pub use cacheable_macros::cache_evict;
#[doc = include_str!("attributes/cache_put.md")]
pub use cacheable_macros::cache_put;
#[doc = include_str!("attributes/cacheable.md")]
pub use cacheable_macros::cacheable;

/// Renders a [`Key`] from a template and the variables in scope.
///
/// The template is written as for [`cacheable`](macro@cacheable), and checked at compile time.
/// Readers and writers can share one definition through a function that returns the key.
///
/// ```
/// use cacheable_runtime::{Key, key};
///
/// fn user_key(tenant: &str, id: u64) -> Key {
///     key!("user:<tenant>:<id>")
/// }
///
/// assert_eq!(user_key("a:b", 42).to_string(), "user:a%3Ab:42");
/// ```
#[macro_export]
macro_rules! key {
    ($($template:tt)*) => {
        $crate::__private::key!($crate, $($template)*)
    };
}

/// For generated code only. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use std::time::Duration;

    pub use cacheable_macros::key;
    pub use inventory::submit;

    pub use crate::cache::ambient::{current, handle};
    pub use crate::call::codegen::convert::{
        duration, jitter_share, literal_ttl, local_only, max_loads, origin, ttl, ttl_by_value,
        with_origin,
    };
    pub use crate::call::codegen::error_holding::CannotHold;
    pub use crate::call::codegen::keys::{into_keys, to_key, to_keys};
    pub use crate::call::codegen::nature::{Data, Handle, MayBeLeftOut, Receiver};
    pub use crate::call::codegen::transaction::TransactionCheck;
    pub use crate::call::read::{read, spawn};
    pub use crate::call::target::Target;
    pub use crate::call::typed::batch::grouped::Grouped;
    pub use crate::call::typed::batch::layout::Batch;
    pub use crate::call::typed::batch::rows::{pairs, rows_by};
    pub use crate::call::typed::layout::Single;
    pub use crate::call::typed::returns::ReturnKind;
    pub use crate::call::typed::rules::Rules;
    pub use crate::call::write::evict::{Eviction, evict};
    pub use crate::call::write::put::{put, put_by_result};
    pub use crate::entry::Traits;
    pub use crate::key::KeyWriter;
    pub use crate::origin::{Function, Origin, Question};
    pub use crate::policy::Codec;
    pub use crate::probe::Probe;
    pub use crate::templates::{Role, Templates, User};
    pub use crate::{__bincode as bincode, __json as json};

    pub mod probes {
        pub use crate::call::codegen::error_holding::{OtherResult as _, SendResult as _};
        pub use crate::call::codegen::nature::{
            FieldDigest as _, IsData as _, IsHandle as _, IsHashable as _, IsOpaque as _,
            Nature as _, PlaceholderDigest as _,
        };
        pub use crate::call::codegen::transaction::Presence as _;
        pub use crate::call::typed::batch::ids::{BorrowedId as _, OtherId as _, SameId as _};
        pub use crate::call::typed::returns::{
            Fallible as _, FallibleOptional as _, Optional as _, Plain as _,
        };
        pub use crate::entry::{
            HasDebug as _, HasEq as _, LacksDebug as _, LacksEq as _, NeedsEq as _,
            NoComplaint as _,
        };
        pub use crate::key::AsDigits as _;
    }

    #[cfg(feature = "bincode")]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __bincode {
        () => {
            $crate::Codec::Bincode
        };
    }

    #[cfg(not(feature = "bincode"))]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __bincode {
        () => {
            ::core::compile_error!(
                "`codec = \"bincode\"` needs the cargo feature `bincode` of cacheable-runtime"
            )
        };
    }

    #[cfg(feature = "json")]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __json {
        () => {
            $crate::Codec::Json
        };
    }

    #[cfg(not(feature = "json"))]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __json {
        () => {
            ::core::compile_error!(
                "`codec = \"json\"` needs the cargo feature `json` of cacheable-runtime"
            )
        };
    }
}
