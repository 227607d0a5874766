//! Notes when bytes move on a socket. It sits below TLS, which passes on only whole records.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What has happened on one socket since its one observer last looked.
#[derive(Default)]
pub(crate) struct Progress {
    has_heard: AtomicBool,
    has_stepped: AtomicBool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Activity {
    #[default]
    None,
    /// A name was resolved or a TCP connection accepted, which happens for a frozen server too.
    Step,
    /// The server has sent bytes, or has made room for more of ours.
    Heard,
}

impl Progress {
    pub(super) fn note_step(&self) {
        self.has_stepped.store(true, Relaxed);
    }

    pub(crate) fn take(&self) -> Activity {
        match (
            self.has_heard.swap(false, Relaxed),
            self.has_stepped.swap(false, Relaxed),
        ) {
            (true, _) => Activity::Heard,
            (false, true) => Activity::Step,
            (false, false) => Activity::None,
        }
    }
}

pub(super) struct Observed<S> {
    stream: S,
    progress: Arc<Progress>,
    is_write_blocked: bool,
}

impl<S> Observed<S> {
    pub(super) fn new(stream: S, progress: &Arc<Progress>) -> Self {
        Self {
            stream,
            progress: progress.clone(),
            is_write_blocked: false,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Observed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if buffer.filled().len() > before {
            self.progress.has_heard.store(true, Relaxed);
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Observed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        // Any other write only fills a buffer of this machine's, and says nothing of the server.
        if std::mem::replace(&mut self.is_write_blocked, poll.is_pending())
            && matches!(poll, Poll::Ready(Ok(_)))
        {
            self.progress.has_heard.store(true, Relaxed);
        }
        poll
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
