//! One socket that listens to the cache's channel, and proves with a heartbeat that it still does.
//!
//! A heartbeat alone would not notice this:
//!
//! 1. The address moves to a new server, as in a managed failover, and the old one stays up.
//! 2. The commands reconnect, and reach the new one.
//! 3. This socket goes on hearing pongs from the old one, and no eviction.
//!
//! So when the commands' connections have changed, a *marker* is published through a new socket. If
//! the next pong comes without it, this socket is on the wrong server.
//!
//! A subscriber cannot log in again, so before its login expires a successor subscribes beside it. The
//! marker is published after that, and once it has come, the successor has missed nothing.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, OptionFuture, join_all};
use redis::{Cmd, Value, cmd};

use crate::client::fault::Fault;
use crate::client::node::Node;
use crate::client::progress::{Activity, Progress};
use crate::client::router::Router;
use crate::client::socket::{self, Socket};
use crate::error::Error;
use crate::runtime::clock;
use crate::store::redis::protocol::names::Names;
use crate::store::{Listener, Name, Notification};

const HEARTBEAT: Duration = Duration::from_millis(400);

/// How long after a ping was sent its pong vouches for the subscription.
const TRUST: Duration = Duration::from_millis(1500);

/// Every subscriber gets a marker, so connections that are only added cause at most one in this time.
const MARKER_GAP: Duration = Duration::from_secs(5);

const SHARD_MARKERS: usize = 32;
const PUBLISH: &str = "return type(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) ~= 'table'";

pub(super) struct Channel {
    node: Arc<Node>,
    names: Arc<Names>,
    socket: Socket,
    progress: Arc<Progress>,
    /// When this socket was last known to lead to the same server as a new one.
    checked: Connections,
    /// The dialer's count when it logged in.
    login_renewals: u32,
}

/// The counts of a node's connections at one moment.
struct Connections {
    at: Instant,
    opened: u32,
    lost: u32,
}

/// Where a subscription is between one pong and the next.
struct Heartbeat {
    pinged: Option<Instant>,
    last_heard: Instant,
    /// The line that must come before the next pong, and the connections that it then vouches for.
    marker: Option<(String, Connections)>,
    /// It takes over at that pong.
    successor: Option<Channel>,
}

impl Channel {
    /// `None` if the server closes the connection instead of answering.
    pub(super) async fn open(node: Arc<Node>, names: Arc<Names>) -> Result<Option<Self>, Error> {
        let progress = Arc::<Progress>::default();
        let checked = Connections::of(&node);
        let Node {
            dialer, address, ..
        } = &*node;
        let login_renewals = node.dialer.login_renewals();
        let mut socket = dialer.open_and_call(address, &progress, &[]).await?;
        // If this user cannot publish, its other processes cannot either, and silence means nothing.
        // Without `PING` there would be no heartbeat.
        for command in [
            cmd("PING"),
            publish(&names, ""),
            cmd("SUBSCRIBE").arg(names.channel()).take(),
        ] {
            let exchange =
                socket::exchange(&mut socket, address, &command).map(|reply| Ok(reply.ok()));
            let Some(reply) = dialer.limited(address, &progress, exchange).await? else {
                return Ok(None);
            };
            Fault::check(reply, address)?;
        }
        Ok(Some(Self {
            node,
            names,
            socket,
            progress,
            checked,
            login_renewals,
        }))
    }

    /// An eviction is published by a script on its key's shard, or else by a command. Not every proxy passes those on.
    pub(super) async fn hear_every_shard(&mut self) -> Result<(), Error> {
        let line = marker();
        let from_a_shard = |_| {
            cmd("EVAL")
                .arg(PUBLISH)
                .arg(1)
                .arg(self.names.probe().as_str())
                .arg(self.names.channel())
                .arg(&line)
                .take()
        };
        let mut commands = Vec::from_iter((0..SHARD_MARKERS).map(from_a_shard));
        commands.push(publish(&self.names, &line));
        let replies = join_all(commands.iter().map(|command| self.node.run(command, false))).await;
        // A shard that is down publishes no eviction either, and a user may be confined to other keys.
        let is_published = |reply: &&Result<_, _>| matches!(reply, Ok(Value::Int(_)));
        let mut awaited = replies.iter().filter(is_published).count();
        if replies[..SHARD_MARKERS].iter().all(Result::is_err)
            && let Some(Err(fault @ (Fault::Failed(_) | Fault::Outage(_)))) =
                replies.into_iter().next()
        {
            return Err(fault.into());
        }
        let heard = async {
            while awaited > 0 {
                let frame = socket::receive(&mut self.socket, &self.node.address).await?;
                awaited -= usize::from(
                    matches!(frame.as_sequence(), Some([_, _, Value::BulkString(message)]) if message == line.as_bytes()),
                );
            }
            Ok(())
        };
        clock::timeout(TRUST, heard).await.unwrap_or_else(|| {
            Err(Error::refused(format_args!(
                "the proxy at {} does not pass on what its shards publish",
                self.node.address
            )))
        })
    }

    pub(super) async fn subscribe_again(mut self, router: &Router) -> Result<Self, Error> {
        self.check_master(router).await?;
        if self.has_old_login() {
            return Err(Error::unavailable(
                "the idle subscription's login is about to expire",
            ));
        }
        self.call("SUBSCRIBE").await?;
        Ok(self)
    }

    pub(super) async fn unsubscribe(mut self) -> Result<Self, Error> {
        self.call("UNSUBSCRIBE").await?;
        Ok(self)
    }

    /// Passes messages on until `end`, or until the subscription can no longer be trusted.
    pub(super) async fn listen_until(
        &mut self,
        router: &Router,
        end: impl Future<Output = ()>,
        listener: &dyn Listener,
    ) -> Result<(), Error> {
        listener.on_notification(Notification::Subscribed(clock::now() + TRUST));
        let mut tick = pin!(clock::sleep(HEARTBEAT));
        let mut heartbeat = Heartbeat {
            pinged: None,
            last_heard: clock::now(),
            marker: None,
            successor: None,
        };
        let mut end = pin!(end);
        let mut marking = pin!(Fuse::<BoxFuture<Result<Option<Self>, Error>>>::terminated());
        loop {
            tokio::select! {
                // Frames come last, since a flood of them must not put the heartbeat off.
                biased;
                () = &mut end => return Ok(()),
                published = &mut marking => {
                    heartbeat.successor = published?;
                    self.ping(&mut heartbeat).await?;
                }
                () = &mut tick, if marking.is_terminated() => {
                    tick.set(clock::sleep(HEARTBEAT));
                    self.check_master(router).await?;
                    if heartbeat.pinged.is_some() {
                        self.check_silence(&mut heartbeat)?;
                    } else if self.may_have_moved() || self.has_old_login() {
                        marking.set(self.publish_marker(&mut heartbeat).boxed().fuse());
                    } else {
                        self.ping(&mut heartbeat).await?;
                    }
                }
                frame = socket::receive(&mut self.socket, &self.node.address) => {
                    self.on_frame(&frame?, &mut heartbeat, listener)?;
                }
            }
        }
    }

    fn on_frame(
        &mut self,
        frame: &Value,
        heartbeat: &mut Heartbeat,
        listener: &dyn Listener,
    ) -> Result<(), Error> {
        // Kvrocks answers a subscriber's ping as it does any other.
        let is_pong = matches!(
            (frame, frame.as_sequence()),
            (Value::SimpleString(_), _) | (_, Some([_, _]))
        );
        match frame.as_sequence() {
            Some([_, _, Value::BulkString(message)]) => {
                if let Some((_, checked)) = heartbeat
                    .marker
                    .take_if(|(line, _)| line.as_bytes() == message)
                {
                    self.checked = checked;
                }
                self.relay(message, listener);
            }
            _ if is_pong && heartbeat.marker.is_some() => return Err(moved()),
            // A pong comes after every message that was published before its ping.
            _ if is_pong => {
                if let Some(sent) = heartbeat.pinged.take() {
                    listener.on_notification(Notification::AliveUntil(sent + TRUST));
                }
                if let Some(successor) = heartbeat.successor.take() {
                    *self = successor;
                }
            }
            _ => {
                return Err(Error::unavailable(
                    "the subscription's ping was not answered with a pong",
                ));
            }
        }
        Ok(())
    }

    /// Lines of a kind that this version does not know are passed over.
    fn relay(&self, message: &[u8], listener: &dyn Listener) {
        for line in String::from_utf8_lossy(message).split('\n') {
            if let Some(Ok(number)) = line.strip_prefix('a').map(str::parse) {
                listener.on_notification(Notification::Cleared(number));
            }
            match line
                .split_at_checked(1)
                .and_then(|(kind, key)| Some((kind, self.names.parse(key)?)))
            {
                Some(("u", Name::Entry(key))) => {
                    listener.on_notification(Notification::Unlocked(key))
                }
                Some(("c", name)) => listener.on_notification(Notification::Changed(name)),
                Some(("w", name)) => listener.on_notification(Notification::Marked(name)),
                _ => {}
            }
        }
    }

    async fn ping(&mut self, heartbeat: &mut Heartbeat) -> Result<(), Error> {
        self.progress.take();
        heartbeat.pinged = Some(clock::now());
        heartbeat.last_heard = clock::now();
        socket::send(&mut self.socket, &self.node.address, &cmd("PING")).await
    }

    /// A pong may be behind many messages. Copies are not trusted meanwhile, but waiters are still woken.
    fn check_silence(&self, heartbeat: &mut Heartbeat) -> Result<(), Error> {
        if self.progress.take() == Activity::Heard {
            heartbeat.last_heard = clock::now();
        }
        if clock::since(heartbeat.last_heard) > TRUST {
            return Err(Error::unavailable("the subscription fell silent"));
        }
        Ok(())
    }

    async fn check_master(&self, router: &Router) -> Result<(), Error> {
        if router
            .masters()
            .await?
            .iter()
            .any(|master| Arc::ptr_eq(master, &self.node))
        {
            return Ok(());
        }
        Err(Error::unavailable(
            "the subscription's server is no longer a master",
        ))
    }

    fn has_old_login(&self) -> bool {
        self.login_renewals != self.node.dialer.login_renewals()
    }

    fn may_have_moved(&self) -> bool {
        let then = &self.checked;
        let now = Connections::of(&self.node);
        now.lost != then.lost || now.opened != then.opened && now.at - then.at > MARKER_GAP
    }

    /// Gives the successor, if one is due.
    fn publish_marker(
        &self,
        heartbeat: &mut Heartbeat,
    ) -> impl Future<Output = Result<Option<Self>, Error>> + use<> {
        let line = marker();
        let node = self.node.clone();
        let commands = [publish(&self.names, &line)];
        heartbeat.marker = Some((line, Connections::of(&node)));
        let successor = self
            .has_old_login()
            .then(|| Self::open(node.clone(), self.names.clone()));
        async move {
            let successor = OptionFuture::from(successor).await.transpose()?.flatten();
            node.dialer
                .open_and_call(&node.address, &Arc::default(), &commands)
                .await?;
            Ok(successor)
        }
    }

    /// Sends `SUBSCRIBE` or `UNSUBSCRIBE`, and passes over whatever comes before its confirmation.
    async fn call(&mut self, verb: &str) -> Result<(), Error> {
        let Self {
            node,
            names,
            socket,
            progress,
            ..
        } = self;
        let confirmed = async {
            let mut reply =
                socket::call(socket, &node.address, cmd(verb).arg(names.channel())).await?;
            while !matches!(reply.as_sequence(), Some([_, _, Value::Int(_)])) {
                reply = socket::receive_checked(socket, &node.address).await?;
            }
            Ok(())
        };
        node.dialer
            .limited(&node.address, progress, confirmed)
            .await
    }
}

impl Connections {
    fn of(node: &Node) -> Self {
        Self {
            at: clock::now(),
            opened: node.opened.load(Relaxed),
            lost: node.lost.load(Relaxed),
        }
    }
}

fn publish(names: &Names, message: &str) -> Cmd {
    cmd("PUBLISH").arg(names.channel()).arg(message).take()
}

fn marker() -> String {
    format!("m{}", uuid::Uuid::new_v4().simple())
}

fn moved() -> Error {
    Error::unavailable("the address leads to another server than the subscription's")
}
