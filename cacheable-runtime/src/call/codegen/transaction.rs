//! Tells whether an argument is a database transaction, by the name of its type.
//!
//! No trait is common to the drivers' transactions, and a name shows through an alias or a type parameter.
//! Generated code asks only about what is not data, so a payment that is called `Transaction` is none.

use std::any::type_name;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::nature::Nature;
use crate::probe::Probe;

/// How the name of a transaction's type ends.
const ENDINGS: [&str; 3] = ["Transaction", "Txn", "Tx"];

/// The types that are as much a transaction as what they hold.
const WRAPPERS: [&str; 14] = [
    "Arc",
    "Box",
    "Extension",
    "Mutex",
    "MutexGuard",
    "Option",
    "OwnedMutexGuard",
    "Pin",
    "Rc",
    "RefCell",
    "RefMut",
    "RwLock",
    "RwLockWriteGuard",
    "State",
];

/// One for each place that is asked about. It remembers the last name that was no transaction's, so that a hit parses nothing.
#[derive(Default)]
pub struct TransactionCheck(AtomicU64);

impl TransactionCheck {
    #[must_use]
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// A type with no derives is data if the key names it.
    #[inline]
    pub fn is_transaction<T: ?Sized, N: Nature>(&self, _: Probe<T>, _: N, is_in_key: bool) -> bool {
        if !(N::IS_HANDLE || N::IS_OPAQUE && !is_in_key) {
            return false;
        }
        let name = type_name::<T>();
        let identity = name.as_ptr().addr() as u64 ^ (name.len() as u64) << 48;
        if self.0.load(Relaxed) == identity {
            return false;
        }
        let is_transaction = names_a_transaction(name);
        if !is_transaction {
            self.0.store(identity, Relaxed);
        }
        is_transaction
    }
}

/// A field that is `None` is no transaction.
pub trait Presence<T: ?Sized> {
    fn presence(&self) -> fn(&T) -> bool {
        |_| true
    }
}

impl<T> Presence<Option<T>> for &Probe<Option<T>> {
    fn presence(&self) -> fn(&Option<T>) -> bool {
        Option::is_some
    }
}

impl<T: ?Sized> Presence<T> for Probe<T> {}

fn names_a_transaction(name: &str) -> bool {
    let (path, arguments) = name.split_once('<').unwrap_or((name, ""));
    let path = path
        .split([',', '>', '+'])
        .next()
        .unwrap_or(path)
        .trim_end();
    let last = path.rsplit([':', ' ', '&']).next().unwrap_or(path);
    if WRAPPERS.contains(&last) {
        return names_a_transaction(arguments.trim_start_matches("'_, "));
    }
    ENDINGS.iter().any(|ending| last.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::names_a_transaction;

    #[test]
    fn a_transaction_is_known_through_pointers_but_not_as_the_subject_of_something_else() {
        for (name, expected) in [
            (
                "&mut sqlx_core::transaction::Transaction<'_, sqlx_postgres::database::Postgres>",
                true,
            ),
            ("sea_orm::database::transaction::DatabaseTransaction", true),
            (
                "alloc::sync::Arc<tokio::sync::mutex::Mutex<shop::Tx>>",
                true,
            ),
            (
                "tokio::sync::mutex::MutexGuard<'_, shop::db::WriteTxn<'_>>",
                true,
            ),
            ("&dyn shop::Transaction + core::marker::Send", true),
            ("shop::Repo<shop::Transaction>", false),
            ("alloc::sync::Arc<shop::Transaction::Pool>", false),
            ("shop::TransactionService", false),
            ("shop::Ctx", false),
            ("(u64, shop::Db)", false),
        ] {
            assert_eq!(names_a_transaction(name), expected, "{name}");
        }
    }
}
