//! Messages that a script could not publish. Local copies rely on each of them.
//!
//! Some servers only refuse `PUBLISH` inside a script, so it is tried as a command of its own. If this user may not publish
//! at all, it raises a *flag* in their place: a key that lasts a few seconds. Every subscriber looks for that once a second, and while
//! it is there, counts as not subscribed. Like the last clear, the flag has copies, so that any live node will do.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::{Value, cmd};
use smol_str::{SmolStr, format_smolstr};

use super::protocol::names::Names;
use super::protocol::script::FLAG;
use crate::client::moves::Moves;
use crate::client::router::Router;
use crate::error::{Cause, Error, ErrorKind};
use crate::runtime::clock;
use crate::store::MAGIC;

const COPIES: usize = 16;
const LIFE: Duration = Duration::from_secs(10);

/// A writer raises the flag at most once in this time, and a subscriber looks once.
const PERIOD: Duration = Duration::from_secs(1);

/// A subscriber that has had no answer for so long could soon have missed a flag.
const LONGEST_GAP: Duration = Duration::from_secs(5);

pub(super) struct Unsent {
    router: Arc<Router>,
    names: Arc<Names>,
    moves: Moves,
    /// When the flag was last raised, and the count of `moves` then. Another server would lack it.
    raised: Mutex<Option<(Instant, u32)>>,
    warn: Once,
    /// Each look begins at the next copy, since a writer may have reached only some.
    copy: AtomicUsize,
}

impl Unsent {
    pub(super) fn new(router: Arc<Router>, names: Arc<Names>, moves: Moves) -> Arc<Self> {
        Arc::new(Self {
            router,
            names,
            moves,
            raised: Mutex::default(),
            warn: Once::new(),
            copy: AtomicUsize::new(0),
        })
    }

    /// `slot` is that of the script. After an `Err`, it must be run again.
    pub(super) async fn deliver(&self, slot: u16, lines: &[Vec<u8>]) -> Result<(), Error> {
        let is_current = |(at, moves)| clock::since(at) < PERIOD && moves == self.moves.count();
        let is_raised = self.raised.lock().is_some_and(is_current);
        // Nobody can subscribe through such a proxy, and `PUBLISH` would close the connection.
        let masters = self.router.masters().await?;
        if is_raised
            || masters
                .iter()
                .any(|node| node.dialer.is_behind_a_strict_proxy())
        {
            return Ok(());
        }
        let publish = cmd("PUBLISH")
            .arg(self.names.channel())
            .arg(lines.join(&b'\n'))
            .take();
        match self.router.run(slot, &publish).await.map_err(Error::from) {
            // No copy relies on an unlock, and its waiters look again when the lock would expire.
            Err(_) if lines.iter().all(|line| line.starts_with(b"u")) => Ok(()),
            Err(refusal) if refusal.kind() == ErrorKind::Refused => self.raise_flag(&refusal).await,
            published => published.map(drop),
        }
    }

    /// Fails if the flag is up.
    pub(super) async fn check(&self) -> Result<(), Error> {
        let first = self.copy.fetch_add(1, Relaxed) % COPIES;
        let mut outcome = Ok(());
        for copy in (first..first + COPIES).map(|copy| copy % COPIES) {
            let (slot, key) = self.place_of(copy);
            match self
                .router
                .run(slot, cmd("EXISTS").arg(&*key))
                .await
                .map_err(Error::from)
            {
                Ok(Value::Int(1)) => {
                    return Err(Error::refused(
                        "another process of this namespace cannot publish its writes; give its Redis user the channel too",
                    ));
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => outcome = Err(error),
                // A user that is confined to other keys has been warned, since it does not hear of a clear either.
                _ => return Ok(()),
            }
        }
        outcome
    }

    /// Ends when a message may have been missed.
    pub(super) async fn watch(&self) -> Error {
        let mut answered = clock::now();
        loop {
            clock::sleep(PERIOD).await;
            let asked = clock::now();
            // First, since a process that was paused must serve no copy while it asks.
            if asked - answered > LONGEST_GAP {
                return Error::unavailable(
                    "Redis does not say whether every write is being published",
                );
            }
            match self.check().await {
                Ok(()) => answered = asked,
                Err(error) if error.kind() == ErrorKind::Refused => return error,
                Err(_) => {}
            }
        }
    }

    async fn raise_flag(&self, refusal: &Error) -> Result<(), Error> {
        let raised = (clock::now(), self.moves.count());
        let raise = async |copy| {
            let (slot, key) = self.place_of(copy);
            let mut script = cmd("EVAL");
            script.arg(FLAG).arg(1).arg(&*key).arg("flag");
            script.arg(MAGIC.as_slice()).arg(LIFE.as_millis() as u64);
            self.router
                .run(slot, &script)
                .await
                .map(drop)
                .map_err(Error::from)
        };
        let outcomes = join_all((0..COPIES).map(raise)).await;
        let consequence = match outcomes.into_iter().reduce(Result::or) {
            Some(Err(error)) if error.cause() != Cause::Forbidden => return Err(error),
            Some(Err(_)) => "other processes' local copies miss its writes",
            _ => "no process keeps local copies while it writes",
        };
        *self.raised.lock() = Some(raised);
        self.warn.call_once(|| {
            let channel = self.names.channel();
            tracing::warn!(%refusal, channel, "this process cannot publish, so {consequence}; allow `PUBLISH` on the channel");
        });
        Ok(())
    }

    /// It is named as a tag is, so that an ACL for tags covers it. No rendered tag has `%u`.
    fn place_of(&self, copy: usize) -> (u16, SmolStr) {
        let tag = format_smolstr!("%unsent:{copy}");
        (
            self.names.slot(&tag),
            SmolStr::from_iter(self.names.tag(&tag)),
        )
    }
}
