//! Sockets between a process and Redis. Bytes arrive in order, each after a random delay.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::executor::{Sleep, Thread, Time, now, sleep, sleep_until};

/// One process's way to Redis.
#[derive(Clone)]
pub(super) struct Link(Arc<Mutex<LinkState>>);

struct LinkState {
    listener: mpsc::UnboundedSender<Socket>,
    /// The longest delay of each direction. The shortest is half of it.
    delay: Duration,
    partitioned_until: Time,
    refuses_until: Time,
    /// Both directions of each connection.
    connections: Vec<[Weak<Mutex<Wire>>; 2]>,
}

/// One direction of a connection.
#[derive(Default)]
struct Wire {
    /// Each with when it arrives. An empty one is the end of the stream.
    packets: VecDeque<(Time, Bytes)>,
    is_closed: bool,
    silent_until: Time,
    reader: Option<Waker>,
}

pub(crate) struct Socket {
    incoming: Arc<Mutex<Wire>>,
    pub(super) outgoing: Sender,
    next_arrival: Option<Sleep>,
}

#[derive(Clone)]
pub(super) struct Sender {
    wire: Arc<Mutex<Wire>>,
    delay: Duration,
}

impl Link {
    pub(super) fn new(listener: mpsc::UnboundedSender<Socket>, round_trip: Duration) -> Self {
        Self(Arc::new(Mutex::new(LinkState {
            listener,
            delay: round_trip / 2,
            partitioned_until: Time::ZERO,
            refuses_until: Time::ZERO,
            connections: Vec::new(),
        })))
    }

    pub(super) async fn connect(&self) -> io::Result<Socket> {
        let (delay, healed) = {
            let link = self.0.lock();
            (link.delay, link.partitioned_until)
        };
        sleep_until(healed).await;
        sleep(2 * delay).await;
        let mut link = self.0.lock();
        if now() < link.refuses_until {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let wires = [(); 2].map(|()| Arc::<Mutex<Wire>>::default());
        wires
            .iter()
            .for_each(|wire| wire.lock().silent_until = link.partitioned_until);
        link.connections.retain(|[wire, _]| wire.strong_count() > 0);
        link.connections.push(wires.each_ref().map(Arc::downgrade));
        let end = |from: usize| Socket {
            incoming: wires[1 - from].clone(),
            outgoing: Sender {
                wire: wires[from].clone(),
                delay,
            },
            next_arrival: None,
        };
        _ = link.listener.send(end(0));
        Ok(end(1))
    }

    /// Nothing passes for so long. Then all arrives, also what was sent on a socket that has since been closed.
    pub(super) fn partition(&self, length: Duration) {
        let mut link = self.0.lock();
        link.partitioned_until = link.partitioned_until.max(now() + length);
        for wire in link.connections.iter().flatten().filter_map(Weak::upgrade) {
            let mut wire = wire.lock();
            wire.silent_until = wire.silent_until.max(link.partitioned_until);
        }
    }

    /// As a router does that forgets a connection, and tells neither end for `length`.
    pub(super) fn silence_one_connection(&self, length: Duration) {
        self.reset_after(length);
        let link = self.0.lock();
        for wire in fastrand::choice(&link.connections)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
        {
            wire.lock().silent_until = now() + length;
        }
    }

    /// Closes every connection. The replies on their way are lost, and on some of them the commands too.
    pub(super) fn reset(&self) {
        for [replies, commands] in &self.0.lock().connections {
            for (wire, loses_packets) in [(replies, true), (commands, fastrand::bool())] {
                if let Some(wire) = wire.upgrade() {
                    let mut wire = wire.lock();
                    if loses_packets {
                        wire.packets.clear();
                        wire.is_closed = false;
                    }
                    wire.push(now(), Bytes::new());
                }
            }
        }
    }

    pub(super) fn reset_after(&self, length: Duration) {
        let link = self.clone();
        Thread::current().spawn(sleep(length).map(move |()| link.reset()));
    }

    pub(super) fn refuse(&self, length: Duration) {
        self.reset();
        let mut link = self.0.lock();
        link.refuses_until = link.refuses_until.max(now() + length);
    }
}

impl Wire {
    fn push(&mut self, arrival: Time, packet: Bytes) {
        if !self.is_closed {
            self.is_closed = packet.is_empty();
            self.packets.push_back((arrival, packet));
            self.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Sender {
    pub(super) fn send(&self, packet: Bytes) {
        self.send_after(Duration::ZERO, packet);
    }

    /// Whatever is sent next waits behind it.
    pub(super) fn send_after(&self, pause: Duration, packet: Bytes) {
        let delay = pause + self.delay.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.wire.lock().push(now() + delay, packet);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.wire, &other.wire)
    }
}

impl Socket {
    /// An empty packet is the end of the stream.
    pub(super) fn poll_packet(&mut self, context: &mut Context<'_>, most: usize) -> Poll<Bytes> {
        let wire = &mut *self.incoming.lock();
        wire.reader = Some(context.waker().clone());
        let Some((arrival, packet)) = wire.packets.front_mut() else {
            return Poll::Pending;
        };
        let next_arrival = self
            .next_arrival
            .insert(sleep_until(wire.silent_until.max(*arrival)));
        ready!(next_arrival.poll_unpin(context));
        let read = packet.split_to(most.min(packet.len()));
        if packet.is_empty() && !read.is_empty() {
            wire.packets.pop_front();
        }
        Poll::Ready(read)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.send(Bytes::new());
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let packet = ready!(self.poll_packet(context, buffer.remaining()));
        buffer.put_slice(&packet);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.outgoing.send(Bytes::copy_from_slice(bytes));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
