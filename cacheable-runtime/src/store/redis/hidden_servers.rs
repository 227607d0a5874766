//! Asks the servers behind a proxy who they are, if the proxy itself does not say.
//!
//! No connection of ours breaks when one of them restarts, so they are asked beside each reading of the last clear.
//! A script runs on the server of its key. The first round tries many keys, and keeps one for each server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use redis::{InfoDict, cmd, from_redis_value};
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

use super::protocol::names::Names;
use super::protocol::script::INFO;
use super::shards::KEYS_FOR_EVERY_SHARD;
use crate::client::lineage::{Lineage, Place};
use crate::client::node::Node;
use crate::error::{Cause, Error};
use crate::runtime::{clock, tasks};
use crate::table::HashSet;

/// A round that began this recently will do for another caller too.
const SHARED_FOR: Duration = Duration::from_millis(500);

pub(super) struct HiddenServers {
    proxy: Arc<Node>,
    lineage: Arc<Lineage>,
    /// Each with a number that stands for its server.
    keys: Mutex<Vec<(usize, SmolStr)>>,
    last_round: Mutex<Option<(Instant, Round)>>,
}

type Round = Shared<BoxFuture<'static, ()>>;

impl HiddenServers {
    pub(super) fn behind(proxy: Arc<Node>, lineage: Arc<Lineage>, names: &Names) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            lineage,
            keys: Mutex::new(
                (0..KEYS_FOR_EVERY_SHARD)
                    .map(|number| (number, names.probe()))
                    .collect(),
            ),
            last_round: Mutex::default(),
        })
    }

    /// One round serves all callers, on the library's thread, since any of them may stop being polled.
    pub(super) async fn identify(self: &Arc<Self>) {
        if self.keys.lock().is_empty() {
            return;
        }
        let round = {
            let mut last = self.last_round.lock();
            last.take_if(|(began, round)| {
                round.peek().is_some() && clock::since(*began) > SHARED_FOR
            });
            last.get_or_insert_with(|| (clock::now(), self.start()))
                .1
                .clone()
        };
        unconstrained(round).await;
    }

    fn start(self: &Arc<Self>) -> Round {
        let this = self.clone();
        let (done, ended) = oneshot::channel();
        tasks::spawn(async move {
            this.ask_all().await;
            _ = done.send(());
        });
        ended.map(drop).boxed().shared()
    }

    async fn ask_all(&self) {
        let keys = self.keys.lock().clone();
        // The first goes alone, so that a server which refuses them all is not sent the rest.
        let Some((first, others)) = keys.split_first() else {
            return;
        };
        let mut answers = vec![self.ask(&first.1).await];
        if !matches!(answers[..], [Ok(None)]) {
            answers.extend(join_all(others.iter().map(|(_, key)| self.ask(key))).await);
        }
        let mut seen = HashSet::default();
        let mut kept = Vec::new();
        for ((number, key), answer) in keys.into_iter().zip(answers) {
            match answer {
                Ok(Some(info)) if seen.insert(info.get::<String>("run_id")) => {
                    self.lineage.note(Place::Behind(number), &info, 0);
                    kept.push((number, key));
                }
                Ok(_) => {}
                // Its server may be down.
                Err(_) => kept.push((number, key)),
            }
        }
        *self.keys.lock() = kept;
    }

    /// `None` if this user may not ask.
    async fn ask(&self, key: &str) -> Result<Option<InfoDict>, Error> {
        let script = cmd("EVAL").arg(INFO).arg(1).arg(key).arg("info").take();
        match self.proxy.run(&script, false).await.map_err(Error::from) {
            Ok(reply) => Ok(from_redis_value(reply).unwrap_or_default()),
            Err(error) if error.cause() == Cause::Forbidden => Ok(None),
            Err(error) => Err(error),
        }
    }
}
