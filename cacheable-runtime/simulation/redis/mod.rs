//! A Redis server: its connections, and what can befall it.
//!
//! `commands` are the few that the library sends, and `scripts` runs its real Lua on them. `conformance`
//! checks both against a real server.

mod commands;
mod conformance;
mod info;
mod reply;
mod scripts;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;

use self::commands::Commands;
pub(super) use self::commands::Snapshot;
use self::info::Info;
use self::reply::Reply;
use self::scripts::Scripts;
use super::executor::{Thread, sleep};
use super::network::{Link, Socket};
use crate::table::HashMap;

#[derive(Clone)]
pub(super) struct Redis(Rc<Server>);

struct Server {
    thread: Thread,
    listener: mpsc::UnboundedSender<Socket>,
    links: RefCell<Vec<Link>>,
    commands: Rc<RefCell<Commands>>,
    scripts: Scripts,
    /// Of the master. A connection to an earlier one now leads to a replica.
    info: RefCell<Info>,
    /// How many commands or scripts of each name have come.
    received: RefCell<HashMap<Vec<u8>, usize>>,
    delays: RefCell<Vec<Delay>>,
}

/// Holds up the next command or script of this name, and all that follows on its connection.
#[derive(Default)]
struct Delay {
    name: &'static str,
    before: Duration,
    after: Duration,
}

impl Redis {
    pub(super) fn start() -> Self {
        let (listener, mut sockets) = mpsc::unbounded_channel();
        let commands = Rc::<RefCell<Commands>>::default();
        let server = Rc::new(Server {
            thread: Thread::start(),
            listener,
            links: RefCell::default(),
            scripts: Scripts::new(commands.clone()),
            commands,
            info: RefCell::new(Info::first()),
            received: RefCell::default(),
            delays: RefCell::default(),
        });
        let redis = Self(server.clone());
        server.thread.spawn(async move {
            while let Some(socket) = sockets.recv().await {
                server.thread.spawn(server.clone().serve(socket));
            }
        });
        redis
    }

    pub(super) fn link(&self, round_trip: Duration) -> Link {
        let link = Link::new(self.0.listener.clone(), round_trip);
        self.0.links.borrow_mut().push(link.clone());
        link
    }

    pub(super) fn freeze(&self, length: Duration) {
        self.0.thread.freeze(length);
    }

    /// It refuses connections for `length`, and comes back with `keys`.
    pub(super) fn restart(&self, keys: Snapshot, length: Duration) {
        self.0
            .links
            .borrow()
            .iter()
            .for_each(|link| link.refuse(length));
        self.0.info.borrow_mut().restart(keys.entries().len());
        self.replace(keys);
    }

    /// The address leads to a new master that has `keys`. The old one becomes its replica, and keeps its
    /// connections for `length`.
    pub(super) fn fail_over(&self, keys: Snapshot, length: Duration) {
        self.0.info.borrow_mut().promote();
        self.replace(keys);
        self.0
            .links
            .borrow()
            .iter()
            .for_each(|link| link.reset_after(length));
    }

    fn replace(&self, keys: Snapshot) {
        self.0.commands.borrow_mut().keys = keys;
        self.0.scripts.forget_all();
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.0.commands.borrow().keys.clone()
    }

    pub(super) fn delay_command(&self, name: &'static str, before: Duration) {
        let after = Duration::ZERO;
        self.0.delays.borrow_mut().push(Delay {
            name,
            before,
            after,
        });
    }

    pub(super) fn delay_reply(&self, name: &'static str, after: Duration) {
        let before = Duration::ZERO;
        self.0.delays.borrow_mut().push(Delay {
            name,
            before,
            after,
        });
    }

    /// How many commands or scripts of this name have come.
    pub(super) fn count(&self, name: &str) -> usize {
        self.0
            .received
            .borrow()
            .get(name.as_bytes())
            .copied()
            .unwrap_or(0)
    }

    /// Runs a command as another client would.
    pub(super) fn run(&self, words: &[&[u8]]) {
        self.0.commands.borrow_mut().run(&Vec::from_iter(
            words.iter().copied().map(Bytes::copy_from_slice),
        ));
    }
}

impl Server {
    async fn serve(self: Rc<Self>, mut socket: Socket) {
        let run = self.info.borrow().run;
        let mut unread = BytesMut::new();
        loop {
            let packet = poll_fn(|context| socket.poll_packet(context, usize::MAX)).await;
            if packet.is_empty() {
                return self.commands.borrow_mut().unsubscribe(&socket.outgoing);
            }
            unread.extend_from_slice(&packet);
            while let Some(words) = take_command(&mut unread) {
                if !self.scripts.can_run(&words) {
                    let refusal =
                        Reply::Error("NOSCRIPT No matching script. Please use EVAL.".into());
                    socket.outgoing.send(refusal.to_bytes());
                    continue;
                }
                let delay = self.receive(name_of(&words));
                sleep(delay.before).await;
                self.commands.borrow_mut().is_replica = run < self.info.borrow().run;
                if name_of(&words).eq_ignore_ascii_case(b"info") {
                    self.commands.borrow_mut().info = self.info.borrow().text_for(run);
                }
                let reply = match &*words[0] {
                    b"EVAL" | b"EVALSHA" => self.scripts.run(&words),
                    _ => self.commands.borrow_mut().run_for(&socket.outgoing, &words),
                };
                socket.outgoing.send_after(delay.after, reply.to_bytes());
            }
        }
    }

    fn receive(&self, name: &[u8]) -> Delay {
        *self.received.borrow_mut().entry(name.into()).or_default() += 1;
        let mut delays = self.delays.borrow_mut();
        let at = delays
            .iter()
            .position(|delay| delay.name.as_bytes() == name);
        at.map(|at| delays.remove(at)).unwrap_or_default()
    }
}

/// A script is named by its first argument.
fn name_of(words: &[Bytes]) -> &[u8] {
    match &*words[0] {
        b"EVAL" | b"EVALSHA" => &words[3 + commands::number(&words[2]) as usize],
        verb => verb,
    }
}

/// The library writes whole commands, and the network keeps each write in one piece.
fn take_command(unread: &mut BytesMut) -> Option<Vec<Bytes>> {
    let word = |unread: &mut BytesMut| {
        let length = take_length(unread)?;
        let word = unread.split_to(length).freeze();
        unread.advance("\r\n".len());
        Some(word)
    };
    (0..take_length(unread)?).map(|_| word(unread)).collect()
}

/// Of a line such as `*3` or `$3`.
fn take_length(unread: &mut BytesMut) -> Option<usize> {
    let end = unread.iter().position(|&byte| byte == b'\r')?;
    let length = commands::number(&unread[1..end]);
    unread.advance(end + "\r\n".len());
    Some(length as usize)
}
