//! Runs every script on every kind of key that calls use, so that it cannot pass where they fail.

mod checks;
mod steps;

use self::checks::{ALL_SHARDS, MANY, OWN_WRITES};
use super::diagnosis::{Check, Diagnosis};
use crate::engine::Engine;
use crate::error::{Cause, Error};

/// The error says what was wrong, and the fix.
type CheckResult<T = ()> = Result<T, Error>;

/// Its checks use the store directly, and so see what a cached call would hide.
pub(crate) struct Doctor<'a> {
    pub(crate) engine: &'a Engine,
}

impl Doctor<'_> {
    pub(crate) async fn diagnose(&self) -> Diagnosis {
        let mut checks = Vec::new();
        let mut forbidden = Vec::new();
        let mut note = |name, is_required, outcome: CheckResult| {
            let check = Check {
                name,
                is_required,
                problem: outcome.as_ref().err().map(explain),
            };
            if matches!(&outcome, Err(error) if error.cause() == Cause::Forbidden) {
                forbidden.push(check.clone());
            }
            checks.push(check);
            outcome.is_ok()
        };
        if note("connection", true, self.engine.store.ping().await)
            && note("scripts", true, self.check_scripts().await)
            && note("lock", true, self.check_lock().await)
        {
            note("fence", true, self.check_fence().await);
            note(
                "reading its own write",
                true,
                self.check_round_trip(1, OWN_WRITES).await,
            );
            note(
                "keys in different slots",
                true,
                self.check_round_trip(MANY, ALL_SHARDS).await,
            );
            note("tags", true, self.check_tag_versions().await);
            note("put", true, self.check_put().await);
            note("parts", true, self.check_parts().await);
            note("expiry", true, self.check_expiry().await);
            note("marks", true, self.check_marks().await);
            note("clear", false, self.check_clear().await);
            note("restarts", false, self.check_restarts());
            note("publish and subscribe", false, self.check_channel().await);
        }
        if checks.len() > 1 || !forbidden.is_empty() {
            checks.push(permissions(&forbidden));
        }
        Diagnosis { checks }
    }
}

fn explain(error: &Error) -> String {
    match error.cause() {
        Cause::Forbidden => format!("{error}; give the user the rights that the manual lists"),
        Cause::OutOfMemory => {
            format!("{error}; raise `maxmemory`, or set a `maxmemory-policy` that evicts")
        }
        Cause::TooManyClients | Cause::BackendDown | Cause::Other => error.to_string(),
    }
}

/// The other checks have used every command between them.
fn permissions(forbidden: &[Check]) -> Check {
    let names = Vec::from_iter(forbidden.iter().map(|check| check.name)).join(", ");
    Check {
        name: "ACL",
        is_required: forbidden.is_empty() || forbidden.iter().any(|check| check.is_required),
        problem: (!forbidden.is_empty()).then(|| {
            format!("the user lacks a right for: {names}; grant `~* &* +@all -@dangerous +info`, or the narrower rules in the manual")
        }),
    }
}
