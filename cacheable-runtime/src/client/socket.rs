//! Sends commands on a socket, one at a time.

use std::fmt;

use futures_util::{SinkExt, StreamExt};
use redis::{Cmd, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::Framed;

use super::address::Address;
use super::fault::Fault;
use super::frames::Frames;
use crate::error::Error;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub(crate) type Socket = Framed<Box<dyn Transport>, Frames>;

/// Runs one command on a socket that has no other under way.
pub(crate) async fn call(
    socket: &mut Socket,
    address: &Address,
    command: &Cmd,
) -> Result<Value, Error> {
    send(socket, address, command).await?;
    receive_checked(socket, address).await
}

/// Like [`receive`], with a server's error as an `Err`.
pub(crate) async fn receive_checked(
    socket: &mut Socket,
    address: &Address,
) -> Result<Value, Error> {
    Ok(Fault::check(receive(socket, address).await?, address)?)
}

/// Fails only if the socket does.
pub(crate) async fn exchange(
    socket: &mut Socket,
    address: &Address,
    command: &Cmd,
) -> Result<Value, Error> {
    send(socket, address, command).await?;
    receive(socket, address).await
}

pub(crate) async fn send(
    socket: &mut Socket,
    address: &Address,
    command: &Cmd,
) -> Result<(), Error> {
    socket
        .send(command.get_packed_command())
        .await
        .map_err(|cause| unreachable(address, cause))
}

pub(crate) async fn receive(socket: &mut Socket, address: &Address) -> Result<Value, Error> {
    match socket.next().await {
        Some(Ok(frame)) => Ok(frame.into_value()?),
        Some(Err(cause)) => Err(unreachable(address, cause)),
        None => Err(closed(address)),
    }
}

pub(crate) fn closed(address: &Address) -> Error {
    unreachable(address, "the connection was closed")
}

pub(super) fn unreachable(address: &Address, cause: impl fmt::Display) -> Error {
    Error::unavailable(format_args!("cannot reach Redis at {address}: {cause}"))
}
