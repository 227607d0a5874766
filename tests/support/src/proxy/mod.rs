//! A network between a cache and its server that fails on request.

mod command;
pub(crate) mod frame;
mod link;
pub mod rules;
mod trap;

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::{Condvar, Mutex};

pub use self::command::{Command, Matcher};
use self::link::Link;
pub use self::trap::Hold;
use self::trap::{Stage, Trap};
use crate::{Server, free_port};

/// A TCP proxy for plain RESP. It runs on its own threads, so it works whatever the test's runtime does.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    upstream: u16,
    links: Vec<Weak<Link>>,
    traps: Vec<Trap>,
    commands: Vec<Command>,
    silence: Option<Silence>,
    rule: Option<rules::Rule>,
    rewrite: Option<rules::Rewrite>,
    refusing: bool,
    stopped: bool,
}

#[derive(Clone, Copy)]
enum Silence {
    All,
    Subscriptions,
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let port = free_port();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("the port is free");
        let shared = Arc::<Shared>::default();
        shared.state.lock().upstream = server.port();
        let acceptor = shared.clone();
        thread::spawn(move || acceptor.serve(&listener));
        Self { port, shared }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `redis://127.0.0.1:port/`
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port)
    }

    /// Holds the next matching command before the server sees it.
    pub fn hold_command(&self, matcher: impl Matcher) -> Hold {
        self.set_trap(Stage::Request, matcher)
    }

    /// Lets the next matching command run, and holds its reply. `"MESSAGE"` holds a published message.
    pub fn hold_reply(&self, matcher: impl Matcher) -> Hold {
        self.set_trap(Stage::Reply, matcher)
    }

    /// Lets the next matching command run, and closes its connection instead of replying.
    pub fn lose_reply(&self, matcher: impl Matcher) -> Hold {
        let hold = self.hold_reply(matcher);
        hold.lose();
        hold
    }

    /// Closes every open connection. New ones are accepted.
    pub fn cut(&self) {
        self.links().for_each(|link| link.cut());
    }

    /// Closes the connections that have sent `SUBSCRIBE`.
    pub fn cut_subscriptions(&self) {
        self.links()
            .filter(|link| link.is_subscription())
            .for_each(|link| link.cut());
    }

    /// Closes the connections that have not sent `SUBSCRIBE`.
    pub fn cut_commands(&self) {
        self.links()
            .filter(|link| !link.is_subscription())
            .for_each(|link| link.cut());
    }

    /// Closes the connections that have logged in with `password`, as a cloud does when a token expires.
    pub fn cut_logins(&self, password: &str) {
        self.links()
            .filter(|link| link.has_password(password))
            .for_each(|link| link.cut());
    }

    /// Answers the commands that `rule` refuses with its error.
    pub fn enforce(&self, rule: rules::Rule) {
        self.shared.state.lock().rule = Some(rule);
    }

    pub fn rewrite(&self, rewrite: rules::Rewrite) {
        self.shared.state.lock().rewrite = Some(rewrite);
    }

    /// How many open connections have logged in with `password`.
    pub fn logins(&self, password: &str) -> usize {
        self.links()
            .filter(|link| link.has_password(password))
            .count()
    }

    /// Leads new connections to `server`. The open ones stay where they are.
    pub fn move_to(&self, server: &Server) {
        self.move_to_port(server.port());
    }

    pub fn move_to_port(&self, port: u16) {
        self.shared.state.lock().upstream = port;
    }

    /// Closes every connection, new ones too, until [`resume`](Self::resume).
    pub fn refuse(&self) {
        self.shared.state.lock().refusing = true;
        self.cut();
    }

    /// Keeps connections open and accepts new ones, but delays all traffic until [`resume`](Self::resume).
    pub fn silence(&self) {
        self.shared.state.lock().silence = Some(Silence::All);
    }

    /// Like [`silence`](Self::silence), for each connection from its `SUBSCRIBE` on.
    pub fn silence_subscriptions(&self) {
        self.shared.state.lock().silence = Some(Silence::Subscriptions);
    }

    /// Ends refusal and silence. Delayed traffic is delivered, unless [`cut`](Self::cut) came first.
    pub fn resume(&self) {
        let mut state = self.shared.state.lock();
        state.silence = None;
        state.refusing = false;
        self.shared.resumed.notify_all();
    }

    /// The commands since the last [`reset_counts`](Self::reset_counts), except set-up and heartbeats.
    pub fn commands(&self) -> Vec<Command> {
        let mut commands = self.shared.state.lock().commands.clone();
        commands.retain(|command| !command.is_housekeeping());
        commands
    }

    /// How many commands matched, set-up and heartbeats included.
    ///
    /// The first use of a script on a server counts twice: `EVALSHA`, then `EVAL`.
    pub fn count(&self, matcher: impl Matcher) -> usize {
        let state = self.shared.state.lock();
        state
            .commands
            .iter()
            .filter(|command| matcher.matches(command))
            .count()
    }

    /// How many of [`commands`](Self::commands) were sent while their connection awaited no reply.
    pub fn round_trips(&self) -> usize {
        self.count(|command: &Command| command.starts_round_trip && !command.is_housekeeping())
    }

    pub fn reset_counts(&self) {
        self.shared.state.lock().commands.clear();
    }

    pub fn open_connections(&self) -> usize {
        self.links().count()
    }

    fn links(&self) -> impl Iterator<Item = Arc<Link>> {
        let links = self.shared.state.lock().links.clone();
        links.into_iter().filter_map(|link| link.upgrade())
    }

    fn set_trap(&self, stage: Stage, matcher: impl Matcher) -> Hold {
        let (trap, hold) = Trap::new(stage, matcher);
        self.shared.state.lock().traps.push(trap);
        hold
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().stopped = true;
        self.cut();
        self.resume();
        // Wakes the accepting thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Shared {
    fn serve(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            if self.state.lock().stopped {
                return;
            }
            // With the server down, the client sees its connection close.
            let _ = self.admit(client);
        }
    }

    fn admit(self: &Arc<Self>, client: TcpStream) -> io::Result<()> {
        let upstream = self.state.lock().upstream;
        let link = Link::new(client, TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?)?;
        let mut state = self.state.lock();
        if !state.refusing && !state.stopped {
            state.links.push(Arc::downgrade(&link));
            link.start(self);
        }
        Ok(())
    }

    fn record(&self, command: &Command) {
        self.state.lock().commands.push(command.clone());
    }

    fn take_trap(&self, stage: Stage, command: &Command) -> Option<Trap> {
        let traps = &mut self.state.lock().traps;
        let index = traps.iter().position(|trap| trap.catches(stage, command))?;
        Some(traps.remove(index))
    }

    fn wait_out_silence(&self, link: &Link) {
        self.resumed
            .wait_while(&mut self.state.lock(), |state| match state.silence {
                Some(Silence::All) => true,
                Some(Silence::Subscriptions) => link.is_subscription(),
                None => false,
            });
    }
}
