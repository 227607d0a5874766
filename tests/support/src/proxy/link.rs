//! One proxied connection, with a thread for each direction.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use super::frame::Frame;
use super::trap::{Fate, Stage};
use super::{Command, Shared};

pub(super) struct Link {
    client: TcpStream,
    server: TcpStream,
    unanswered: Mutex<VecDeque<Command>>,
    subscribed: AtomicBool,
    login: Mutex<Option<Command>>,
}

impl Link {
    pub fn new(client: TcpStream, server: TcpStream) -> io::Result<Arc<Self>> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Arc::new(Self {
            client,
            server,
            unanswered: Mutex::default(),
            subscribed: AtomicBool::new(false),
            login: Mutex::default(),
        }))
    }

    pub fn start(self: &Arc<Self>, proxy: &Arc<Shared>) {
        let (link, shared) = (self.clone(), proxy.clone());
        thread::spawn(move || {
            let _ended = link.forward_requests(&shared);
            // The server still runs what it has been sent, and then closes its side.
            let _ = link.server.shutdown(Shutdown::Write);
        });
        let (link, shared) = (self.clone(), proxy.clone());
        thread::spawn(move || {
            let _ended = link.forward_replies(&shared);
            let _ = link.client.shutdown(Shutdown::Both);
        });
    }

    pub fn is_subscription(&self) -> bool {
        self.subscribed.load(SeqCst)
    }

    pub fn has_password(&self, password: &str) -> bool {
        self.login
            .lock()
            .as_ref()
            .is_some_and(|login| login.mentions(password))
    }

    pub fn cut(&self) {
        // Either may be closed already.
        let _ = self.server.shutdown(Shutdown::Both);
        let _ = self.client.shutdown(Shutdown::Both);
    }

    fn forward_requests(&self, proxy: &Shared) -> io::Result<()> {
        let mut requests = BufReader::new(&self.client);
        let mut is_start_left_over = false;
        loop {
            let pipelined = !requests.buffer().is_empty();
            let Frame { bytes, words } = Frame::read(&mut requests)?;
            let starts_round_trip =
                !pipelined && self.unanswered.lock().is_empty() || pipelined && is_start_left_over;
            let command = Command {
                words,
                starts_round_trip,
            };
            // That is not counted, so the command beside it starts their round trip.
            is_start_left_over = starts_round_trip && command.reads_last_clear();
            if command.is("SUBSCRIBE") {
                self.subscribed.store(true, SeqCst);
            }
            if command.is("AUTH") {
                *self.login.lock() = Some(command.clone());
            }
            // The server gives the refusal, so that it keeps its place among the replies.
            let refusal = proxy.state.lock().rule.and_then(|rule| rule(&command));
            let refuse = |error| {
                redis::cmd("EVAL")
                    .arg(&["return redis.error_reply(ARGV[1])", "0", error])
                    .get_packed_command()
            };
            let rewritten = proxy.state.lock().rewrite.map(|rewrite| {
                let mut command = command.clone();
                rewrite(&mut command);
                redis::Cmd::new().arg(command.words).get_packed_command()
            });
            let bytes = refusal.map(refuse).or(rewritten).unwrap_or(bytes);
            proxy.record(&command);
            self.meet_trap(proxy, Stage::Request, &command)?;
            proxy.wait_out_silence(self);
            self.unanswered.lock().push_back(command);
            (&self.server).write_all(&bytes)?;
        }
    }

    fn forward_replies(&self, proxy: &Shared) -> io::Result<()> {
        let mut replies = BufReader::new(&self.server);
        loop {
            let reply = Frame::read(&mut replies)?;
            if let Some(command) = self.command_behind(&reply) {
                self.meet_trap(proxy, Stage::Reply, &command)?;
            }
            proxy.wait_out_silence(self);
            (&self.client).write_all(&reply.bytes)?;
        }
    }

    /// The command whose result this is. A published message counts as a command named `MESSAGE`.
    fn command_behind(&self, reply: &Frame) -> Option<Command> {
        if self.is_subscription() && reply.words.first().is_some_and(|kind| kind == b"message") {
            return Some(Command {
                words: reply.words.clone(),
                starts_round_trip: false,
            });
        }
        let command = self.unanswered.lock().pop_front();
        // The script did not run, and will be sent again in full.
        command.filter(|_| !reply.bytes.starts_with(b"-NOSCRIPT"))
    }

    fn meet_trap(&self, proxy: &Shared, stage: Stage, command: &Command) -> io::Result<()> {
        if let Some(trap) = proxy.take_trap(stage, command)
            && let Fate::Lost = trap.spring()
        {
            self.cut();
            return Err(ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }
}
