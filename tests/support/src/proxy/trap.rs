//! A fault that waits for one command.

use std::sync::mpsc;

use tokio::sync::watch;

use super::{Command, Matcher};
use crate::soon;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Request,
    Reply,
}

/// What becomes of a frame that was caught.
pub(super) enum Fate {
    Delivered,
    Lost,
}

/// The proxy's half of a [`Hold`].
pub(super) struct Trap {
    stage: Stage,
    matcher: Box<dyn Matcher>,
    sprung: watch::Sender<bool>,
    fate: mpsc::Receiver<Fate>,
}

/// The test's handle on one command or reply. Dropping it releases what it holds.
///
/// Whatever follows on the same connection waits behind it, as on a real network.
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    sprung: watch::Receiver<bool>,
    fate: mpsc::Sender<Fate>,
}

impl Trap {
    pub fn new(stage: Stage, matcher: impl Matcher) -> (Self, Hold) {
        let (spring, sprung) = watch::channel(false);
        let (decide, fate) = mpsc::channel();
        let trap = Self {
            stage,
            matcher: Box::new(matcher),
            sprung: spring,
            fate,
        };
        (
            trap,
            Hold {
                sprung,
                fate: decide,
            },
        )
    }

    pub fn catches(&self, stage: Stage, command: &Command) -> bool {
        self.stage == stage && self.matcher.matches(command)
    }

    /// Tells the test, and blocks until it has decided.
    pub fn spring(self) -> Fate {
        self.sprung.send_replace(true);
        self.fate.recv().unwrap_or(Fate::Delivered)
    }
}

impl Hold {
    /// Waits until the proxy has caught the command or reply.
    #[track_caller]
    pub fn reached(&self) -> impl Future<Output = ()> + use<> {
        let mut sprung = self.sprung.clone();
        soon("the proxy catches the command", async move {
            sprung
                .wait_for(|sprung| *sprung)
                .await
                .expect("the proxy is running");
        })
    }

    pub fn is_reached(&self) -> bool {
        *self.sprung.borrow()
    }

    /// Delivers what is held.
    pub fn release(self) {}

    /// Closes the connection instead of delivering what is, or will be, held.
    pub fn lose(&self) {
        // The proxy may be gone, and the connection with it.
        let _ = self.fate.send(Fate::Lost);
    }
}
