//! Tells when a server may have forgotten writes, from what each new connection is told by `INFO`.
//!
//! A promoted replica can lack the last moments. A server that has restarted from a snapshot can lack minutes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use redis::InfoDict;
use xxhash_rust::xxh3::xxh3_64;

use super::address::Address;
use crate::table::HashMap;

/// A balancer may lead one address to any of so many servers.
const MOST_PER_ADDRESS: usize = 64;

#[derive(Default)]
pub(crate) struct Lineage {
    known: Mutex<HashMap<Place, Known>>,
    /// The latest restart at any address, where every hit can read it.
    restarted_before: AtomicU64,
    restarted_run: AtomicU64,
    changes: AtomicU32,
    may_hide_servers: AtomicBool,
    on_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    At(Address),
    /// One of the servers behind a proxy.
    Behind(usize),
}

#[derive(Default)]
struct Known {
    /// A hash for each master that the address has led to.
    identities: Vec<u64>,
    restart: Restart,
    says_when_it_started: bool,
}

/// A start of a server that then had keys from its disk.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Restart {
    /// The first whole second after it, in Unix time by that server's clock. 0 if there was none.
    pub(crate) before: u64,
    /// A hash of the run's id, which tells what came after it within that second.
    pub(crate) run: u64,
}

impl Lineage {
    #[inline]
    pub(crate) fn last_restart(&self) -> Restart {
        Restart {
            before: self.restarted_before.load(SeqCst),
            run: self.restarted_run.load(SeqCst),
        }
    }

    /// Whether a restart would show: at every address that has been connected to, or else behind it.
    pub(crate) fn shows_restarts(&self) -> bool {
        let known = self.known.lock();
        let has_answers_from_behind = known.keys().any(|place| matches!(place, Place::Behind(_)));
        let counts = |place: &Place| matches!(place, Place::Behind(_)) == has_answers_from_behind;
        known
            .iter()
            .all(|(place, known)| known.says_when_it_started || !counts(place))
    }

    /// Whether an address may be a proxy's, since `INFO` was not forbidden there and has told nothing.
    pub(crate) fn may_hide_servers(&self) -> bool {
        self.may_hide_servers.load(SeqCst)
    }

    pub(super) fn note_silence(&self) {
        self.may_hide_servers.store(true, SeqCst);
    }

    /// How often a master has taken another's place, or may have.
    #[inline]
    pub(crate) fn changes(&self) -> u32 {
        self.changes.load(SeqCst)
    }

    /// `call` comes after the count has risen. Only the first is kept.
    pub(crate) fn on_change(&self, call: impl Fn() + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(call));
    }

    pub(super) fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
        self.on_change.get().into_iter().for_each(|call| call());
    }

    /// For a new connection, before its first request. A server that does not say who it is counts as another
    /// whenever the number of connections that its address has `lost` has risen.
    pub(crate) fn note(&self, place: Place, info: &InfoDict, lost: u32) {
        let field = |name| info.get::<String>(name);
        if field("role").is_some_and(|role| role != "master") {
            return;
        }
        // The replication id changes with a promotion, even of a server that was the master before.
        let identity = field("run_id").map_or(lost.into(), |run| {
            xxh3_64((run + &field("master_replid").unwrap_or_default()).as_bytes())
        });
        let mut all = self.known.lock();
        let known = all.entry(place).or_default();
        if known.identities.contains(&identity) {
            return;
        }
        let is_change = !known.identities.is_empty();
        known.identities.insert(0, identity);
        known.identities.truncate(MOST_PER_ADDRESS);
        let start = start_of(info);
        known.says_when_it_started = start.is_some();
        if let Some(restart) = start.filter(|_| has_keys_from_disk(info)) {
            known.restart = restart;
        }
        let last = all
            .values()
            .map(|known| known.restart)
            .max()
            .unwrap_or_default();
        self.restarted_run.store(last.run, SeqCst);
        self.restarted_before.store(last.before, SeqCst);
        drop(all);
        if is_change {
            self.note_change();
        }
    }
}

fn start_of(info: &InfoDict) -> Option<Restart> {
    let now = info.get::<u64>("server_time_usec")? / 1_000_000;
    Some(Restart {
        before: now.checked_sub(info.get("uptime_in_seconds")?)? + 1,
        run: xxh3_64(info.get::<String>("run_id")?.as_bytes()),
    })
}

/// `true` unless the server shows that it began empty, or that it has its keys from a master whose place it took.
fn has_keys_from_disk(info: &InfoDict) -> bool {
    let number = |name| info.get::<u64>(name);
    let began_empty =
        number("rdb_last_load_keys_loaded") == Some(0) && number("aof_enabled") == Some(0);
    // Since Redis 7, a master also has a second id after a restart. Only a replica has read from another.
    let was_promoted = info
        .get::<String>("master_replid2")
        .is_some_and(|id| id.contains(|c| c != '0'))
        && number("total_net_repl_input_bytes") != Some(0);
    number("loading") == Some(1) || !began_empty && !was_promoted
}
