//! Goes through the keys of every master with `SCAN`.
//!
//! It finds the locks first, and then the entries. A load that is running at the start then either
//! still has its lock in the first pass, or has stored its entry before the second.
//!
//! `SCAN` promises only the keys that stay on one running server. So a scan ends by checking that none has moved.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use redis::{cmd, from_redis_value};
use smol_str::SmolStr;

use super::store::RedisStore;
use crate::client::fault::Fault;
use crate::client::node::Node;
use crate::client::router::Layout;
use crate::error::Error;
use crate::store::{Condition, Extension, Life, Name, Replies, Store, Token};

/// How many keys Redis looks at in one step, which takes it under a millisecond.
const STEP: u64 = 500;

#[derive(Clone, Copy)]
pub(super) enum Pass {
    Locks,
    Entries,
}

pub(super) struct Scanner {
    layout: Layout,
    /// How often a server had taken another's place at the start. A cursor means nothing to the next one.
    changes: u32,
    left: VecDeque<(Pass, String, Arc<Node>)>,
    cursor: String,
    /// Of keys, in all passes. The total is zero if the server does not tell.
    seen: u64,
    total: u64,
}

impl Scanner {
    pub(super) async fn start(store: &RedisStore, prefix: &str) -> Result<Self, Error> {
        let layout = store.dispatcher.router.layout().await?;
        let masters = &layout.masters;
        let mut total = 0;
        for master in masters {
            master.ping().await?;
            if master.dialer.is_behind_a_strict_proxy() {
                return Err(Error::refused(format_args!(
                    "the proxy at {} has no `SCAN`; evict a tag, or scan each of the servers behind it",
                    master.address
                )));
            }
            let size = master.run(&cmd("DBSIZE"), false).await.ok();
            total += 2 * size
                .and_then(|size| from_redis_value::<u32>(size).ok())
                .map_or(0, u64::from);
        }
        let passes = [Pass::Locks, Pass::Entries]
            .into_iter()
            .zip(store.names.patterns(prefix));
        let left = passes.flat_map(|(pass, pattern)| {
            masters
                .iter()
                .map(move |master| (pass, pattern.clone(), master.clone()))
        });
        Ok(Self {
            left: left.collect(),
            changes: store.lineage.changes(),
            layout,
            cursor: "0".into(),
            seen: 0,
            total,
        })
    }

    /// The keys of one step, some of which may be foreign. `None` at the end.
    pub(super) async fn step(
        &mut self,
        store: &RedisStore,
    ) -> Result<Option<(Pass, Vec<SmolStr>)>, Error> {
        let names = &store.names;
        let Some((pass, pattern, master)) = self.left.front().cloned() else {
            return self.check_nothing_moved(store).await.map(|()| None);
        };
        let scan = cmd("SCAN")
            .arg(&self.cursor)
            .arg("MATCH")
            .arg(pattern)
            .arg("COUNT")
            .arg(STEP)
            .take();
        let (cursor, found): (String, Vec<Vec<u8>>) =
            from_redis_value(master.run(&scan, false).await?).map_err(|_| Fault::garbled())?;
        if cursor == "0" {
            self.left.pop_front();
        }
        self.cursor = cursor;
        self.seen += STEP;
        let key = |stored: &Vec<u8>| {
            let stored = str::from_utf8(stored).ok()?;
            let key: SmolStr = match (pass, names.parse(stored)) {
                (Pass::Locks, _) => names.parse_lock(stored)?.into(),
                (Pass::Entries, Some(Name::Entry(key))) => key,
                (Pass::Entries, _) => return None,
            };
            // With a brace it belongs to a longer namespace, or is a handover.
            (!key.contains(['{', '}'])).then_some(key)
        };
        Ok(Some((pass, found.iter().filter_map(key).collect())))
    }

    async fn check_nothing_moved(&self, store: &RedisStore) -> Result<(), Error> {
        let layout = store.dispatcher.router.layout().await?;
        if layout != self.layout || store.lineage.changes() != self.changes {
            return Err(Error::unavailable(
                "a slot has moved or a server was replaced during the scan, so it may have missed keys; run it again",
            ));
        }
        Ok(())
    }

    pub(super) fn progress(&self) -> f64 {
        if self.total == 0 {
            0.0
        } else {
            (self.seen as f64 / self.total as f64).min(1.0)
        }
    }
}

impl RedisStore {
    /// Leaves out the keys that a scan has found and this library did not write.
    pub(super) async fn only_ours(
        &self,
        pass: Pass,
        keys: Vec<SmolStr>,
    ) -> Result<Vec<SmolStr>, Error> {
        let names = Vec::from_iter(keys.iter().cloned().map(Name::Entry));
        let are_ours: Replies<bool> = match pass {
            Pass::Locks => {
                let locks = Vec::from_iter(names.into_iter().map(any_lock));
                let lives = self.extend(&locks).await.into_iter();
                lives.map(|life| Ok(life?.is_some())).collect()
            }
            Pass::Entries => {
                let heads = self.heads(&names, Life::Unread).await.into_iter();
                heads.map(|head| Ok(head?.is_some())).collect()
            }
        };
        keys.into_iter()
            .zip(are_ours)
            .filter_map(|(key, is_ours)| is_ours.map(|is_ours| is_ours.then_some(key)).transpose())
            .collect()
    }
}

/// Changes nothing, and is answered with whether there is a lock of ours.
pub(super) fn any_lock(name: Name) -> Extension {
    Extension {
        name,
        token: Token::default(),
        life: Duration::ZERO,
        condition: Condition::Always,
    }
}
