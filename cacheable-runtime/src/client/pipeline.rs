//! The requests of one connection, from their channel to their replies.
//!
//! This works on the socket, rather than through a `MultiplexedConnection`, so that it can fold requests
//! at the moment of writing, and so that a reply's progress can be seen before it is whole.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::{SinkExt, StreamExt};
use redis::{RedisResult, cmd};
use tokio::sync::mpsc;

use super::address::Address;
use super::backlog::Backlog;
use super::fault::Fault;
use super::fold::Fold;
use super::frames::Frame;
use super::liveness::Overdue;
use super::request::{Purpose, Request};
use super::sent_command::SentCommand;
use super::socket::{self, Socket};
use crate::error::Error;

/// In a crowd, fewer foldable requests than this let the tasks that are ready run before they are sent. Tokio
/// runs this task right after the first caller that wakes it, which would send each one alone.
const FEW: usize = 8;

pub(super) enum End {
    /// It was given up, or is no longer wanted.
    Closed,
    /// The socket broke. Another may work.
    Lost(Error),
    Outage(Error),
}

/// Dropping it fails every request that it holds.
pub(super) struct Pipeline {
    // Dropped first, so that a caller who then tries again cannot find this connection.
    requests: mpsc::UnboundedReceiver<Request>,
    backlog: Backlog,
    sent: VecDeque<InFlight>,
    /// Whether the last foldable request that was answered had company. A lone caller is never delayed.
    is_crowded: bool,
    has_yielded: bool,
}

enum InFlight {
    Asking,
    Command(SentCommand),
    Fold(Fold),
}

impl Pipeline {
    pub(super) fn new(requests: mpsc::UnboundedReceiver<Request>, purpose: Purpose) -> Self {
        Self {
            requests,
            backlog: Backlog::new(purpose),
            sent: VecDeque::new(),
            is_crowded: false,
            has_yielded: false,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.backlog.is_empty() && self.requests.is_empty()
    }

    pub(super) fn command_bytes_in_flight(&self) -> usize {
        self.backlog.command_bytes_in_flight()
    }

    /// Does all that can be done without waiting.
    pub(super) fn turn(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        address: &Address,
    ) -> Result<(), End> {
        self.read(cx, socket, address)?;
        self.write(cx, socket)
            .map_err(|cause| lost(address, cause))?;
        if self.requests.is_closed() && self.is_idle() {
            return Err(End::Closed);
        }
        Ok(())
    }

    /// Fails the callers that have waited too long, and returns whether there were any.
    pub(super) fn fail_overdue(&mut self, overdue: &Overdue, error: &Error) -> bool {
        let mut found = self
            .backlog
            .fail_overdue(overdue, &Fault::Outage(error.clone()));
        let fault = Fault::Outage(error.clone().in_doubt());
        for in_flight in &mut self.sent {
            match in_flight {
                InFlight::Command(sent) if overdue.includes(sent.since) => {
                    sent.reply(Err(fault.clone()))
                }
                InFlight::Fold(fold) if overdue.includes(fold.since) => fold.fail(&fault),
                _ => continue,
            }
            found = true;
        }
        found
    }

    fn read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        address: &Address,
    ) -> Result<(), End> {
        loop {
            socket.codec_mut().expects_strings =
                matches!(self.sent.front(), Some(InFlight::Fold(_)));
            let reply = match socket.poll_next_unpin(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Some(Ok(Frame::Value(value)))) => {
                    Fault::check(value, address).map(Frame::Value)
                }
                Poll::Ready(Some(Ok(strings))) => Ok(strings),
                Poll::Ready(Some(Err(cause))) => return Err(lost(address, cause)),
                Poll::Ready(None) => return Err(End::Lost(socket::closed(address))),
            };
            if let Err(Fault::Outage(error)) = reply {
                return Err(End::Outage(error));
            }
            if let Some(InFlight::Fold(fold)) = self.sent.front_mut()
                && fold.awaits_a_life()
            {
                fold.note_life(&reply);
                continue;
            }
            match self
                .sent
                .pop_front()
                .ok_or_else(|| lost(address, "it sent a reply to no command"))?
            {
                InFlight::Asking => {}
                InFlight::Command(mut sent) => {
                    self.backlog.command_answered(sent.class, sent.bytes);
                    if sent.class.is_folded() {
                        self.is_crowded = !self.sent.is_empty() || sent.callers() > 1;
                    }
                    sent.reply(reply.and_then(Frame::into_value));
                }
                InFlight::Fold(fold) => {
                    self.backlog.fold_answered(&fold);
                    self.is_crowded = !self.sent.is_empty() || fold.callers() > 1;
                    fold.reply_to_callers(reply);
                }
            }
        }
    }

    fn write(&mut self, cx: &mut Context<'_>, socket: &mut Socket) -> RedisResult<()> {
        while let Poll::Ready(Some(request)) = self.requests.poll_recv(cx) {
            self.backlog.push(request);
        }
        // A crowd's first lookups have had no answer yet.
        let is_crowded = self.is_crowded || self.sent.len() > 1;
        self.has_yielded =
            is_crowded && !self.has_yielded && (1..FEW).contains(&self.backlog.foldable());
        if self.has_yielded {
            cx.waker().wake_by_ref();
            return Ok(());
        }
        while let Some((fold, packed)) = self.backlog.next_fold() {
            self.send(socket, packed, fold.route.asking, InFlight::Fold(fold))?;
        }
        while let Some((sent, packed)) = self.backlog.next_command() {
            self.send(socket, packed, sent.asking, InFlight::Command(sent))?;
        }
        match socket.poll_flush_unpin(cx) {
            Poll::Ready(Err(cause)) => Err(cause),
            _ => Ok(()),
        }
    }

    fn send(
        &mut self,
        socket: &mut Socket,
        packed: Vec<u8>,
        asking: bool,
        in_flight: InFlight,
    ) -> RedisResult<()> {
        if asking {
            self.send(
                socket,
                cmd("ASKING").get_packed_command(),
                false,
                InFlight::Asking,
            )?;
        }
        self.sent.push_back(in_flight);
        socket.start_send_unpin(packed)
    }
}

fn lost(address: &Address, cause: impl std::fmt::Display) -> End {
    End::Lost(socket::unreachable(address, cause))
}
