//! Which keys may go in one command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::RwLock;
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

use super::protocol::names::Names;
use super::survey::{Finding, survey};
use crate::client::node::Node;
use crate::error::Error;
use crate::runtime::{clock, tasks};

/// With so many random keys, even a shard with a tenth of all is missed only once in a million times.
pub(super) const KEYS_FOR_EVERY_SHARD: usize = 128;

/// How long a finding stands that a person or time may put right.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grouping {
    Any,
    #[cfg(feature = "cluster")]
    BySlot,
    /// Behind a proxy, even keys of one slot need not share a shard.
    ByKey,
}

#[derive(Clone)]
pub(super) enum Shards {
    #[cfg_attr(not(any(feature = "sentinel", feature = "cluster")), expect(dead_code))]
    Known(Grouping),
    BehindOneAddress(Arc<Surveyed>),
}

pub(super) struct Surveyed {
    node: Arc<Node>,
    names: Arc<Names>,
    state: RwLock<SurveyState>,
    /// Whether the server has refused a script, or an `MGET`, for its keys' shards.
    refuses_scripts: AtomicBool,
    refuses_lookups: AtomicBool,
    has_locks_apart: AtomicBool,
}

#[derive(Default)]
struct SurveyState {
    last: Option<Last>,
    running: Option<Shared<BoxFuture<'static, Result<Finding, Error>>>>,
}

struct Last {
    finding: Finding,
    /// Whether it needs no second look.
    is_certain: bool,
    at: Instant,
    /// After another lost connection, something else may be at the address.
    lost: u32,
}

impl Shards {
    pub(super) fn behind(node: Arc<Node>, names: Arc<Names>) -> Self {
        let [refuses_scripts, refuses_lookups, has_locks_apart] = Default::default();
        Self::BehindOneAddress(Arc::new(Surveyed {
            node,
            names,
            state: RwLock::default(),
            refuses_scripts,
            refuses_lookups,
            has_locks_apart,
        }))
    }

    /// For `GET` and `MGET`, which are routed rightly or refused. `None` if [`Self::of_scripts`] must decide.
    #[inline]
    pub(super) fn of_lookups(&self) -> Option<Grouping> {
        match self {
            Self::Known(grouping) => Some(*grouping),
            Self::BehindOneAddress(address) if address.has_locks_apart.load(Relaxed) => None,
            Self::BehindOneAddress(address) if address.refuses_lookups.load(Relaxed) => {
                Some(Grouping::ByKey)
            }
            Self::BehindOneAddress(_) => Some(Grouping::Any),
        }
    }

    /// The same as [`Self::of_scripts`], if that needs no waiting.
    #[inline]
    pub(super) fn known(&self) -> Option<Result<Grouping, Error>> {
        match self {
            Self::Known(grouping) => Some(Ok(*grouping)),
            Self::BehindOneAddress(address) => address
                .current(&address.state.read())
                .map(|finding| address.grouping(finding)),
        }
    }

    pub(super) async fn of_scripts(&self) -> Result<Grouping, Error> {
        match self {
            Self::Known(grouping) => Ok(*grouping),
            Self::BehindOneAddress(address) => match self.known() {
                Some(known) => known,
                None => address.grouping(&Box::pin(address.survey()).await?),
            },
        }
    }

    /// Notes that a command was refused for its keys' shards. Returns whether splitting it could help.
    pub(super) fn note_refusal(&self, is_script: bool) -> bool {
        let Self::BehindOneAddress(address) = self else {
            return false;
        };
        address.refuses_scripts.store(true, Relaxed);
        address.refuses_lookups.fetch_or(!is_script, Relaxed);
        true
    }
}

impl Surveyed {
    fn current<'s>(&self, state: &'s SurveyState) -> Option<&'s Finding> {
        let Last {
            finding,
            is_certain,
            at,
            lost,
        } = state.last.as_ref()?;
        let stands = *is_certain || clock::since(*at) < RETRY;
        (stands && *lost == self.node.lost.load(Relaxed)).then_some(finding)
    }

    fn grouping(&self, finding: &Finding) -> Result<Grouping, Error> {
        match finding {
            Finding::OneServer if !self.refuses_scripts.load(Relaxed) => Ok(Grouping::Any),
            Finding::OneServer | Finding::Shards | Finding::Full | Finding::Unknown => {
                Ok(Grouping::ByKey)
            }
            Finding::LocksApart(error) => Err(error.clone()),
        }
    }

    /// One survey serves all callers, on the library's thread, since any of them may stop being polled.
    async fn survey(self: &Arc<Self>) -> Result<Finding, Error> {
        self.node.status()?;
        let running = {
            let mut state = self.state.write();
            if let Some(finding) = self.current(&state) {
                return Ok(finding.clone());
            }
            state
                .running
                .get_or_insert_with(|| self.start().shared())
                .clone()
        };
        unconstrained(running).await
    }

    fn note(&self, outcome: Result<Finding, Error>, lost: u32) -> Result<Finding, Error> {
        let mut state = self.state.write();
        state.running = None;
        let found = outcome?;
        let is_certain = matches!(found, Finding::OneServer | Finding::Shards);
        let finding = match (found, state.last.take()) {
            // A server that has filled up is most likely still the same.
            (Finding::Full, Some(last)) => last.finding,
            (found, _) => found,
        };
        self.has_locks_apart
            .store(matches!(finding, Finding::LocksApart(_)), Relaxed);
        state.last = Some(Last {
            finding: finding.clone(),
            is_certain,
            at: clock::now(),
            lost,
        });
        Ok(finding)
    }

    fn start(self: &Arc<Self>) -> BoxFuture<'static, Result<Finding, Error>> {
        let this = self.clone();
        let (done, outcome) = oneshot::channel();
        tasks::spawn(async move {
            let lost = this.node.lost.load(Relaxed);
            let outcome = survey(&this.node, &this.names).await;
            _ = done.send(this.note(outcome, lost));
        });
        outcome
            .map(|outcome| {
                outcome.unwrap_or_else(|_| Err(Error::unavailable("there is no tokio runtime")))
            })
            .boxed()
    }
}
