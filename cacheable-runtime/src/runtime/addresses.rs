//! Connects to a host with several addresses, any of which may be silent, as with broken IPv6.

use std::io;
use std::net::SocketAddr;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// Tries the next address as soon as one has failed, or beside the others after a `head_start`.
pub(super) async fn connect_to_any<S, C, H>(
    addresses: impl IntoIterator<Item = SocketAddr>,
    connect: impl Fn(SocketAddr) -> C,
    head_start: impl Fn() -> H,
) -> io::Result<S>
where
    C: Future<Output = io::Result<S>>,
    H: Future<Output = ()>,
{
    let mut untried = addresses.into_iter().peekable();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the host has no address");
    loop {
        attempts.extend(untried.next().map(&connect));
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = head_start(), if untried.peek().is_some() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::time::Duration;

    use socket2::{Domain, Socket, Type};
    use test_support::{Server, free_port, soon};
    use tokio::net::TcpStream;

    use super::*;

    fn loopback(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    #[tokio::test]
    async fn a_silent_address_is_passed_over() {
        // A listener whose backlog is full answers nobody.
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.bind(&loopback(0).into()).unwrap();
        listener.listen(1).unwrap();
        let silent = listener.local_addr().unwrap().as_socket().unwrap();
        let knock =
            || std::net::TcpStream::connect_timeout(&silent, Duration::from_millis(100)).ok();
        let _backlog = Vec::from_iter(std::iter::from_fn(knock));

        let server = Server::start();
        let live = loopback(server.port());
        let connecting = connect_to_any([silent, live], TcpStream::connect, || ready(()));
        let stream = soon("it connects", connecting).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), live);
    }

    #[tokio::test]
    async fn an_address_that_refuses_costs_no_wait() {
        let server = Server::start();
        let closed = loopback(free_port());
        let connect = |last| connect_to_any([closed, last], TcpStream::connect, pending);
        soon("it connects", connect(loopback(server.port())))
            .await
            .unwrap();
        let error = soon("it fails", connect(closed)).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
