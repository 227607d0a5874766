//! Cuts a socket's bytes into replies.
//!
//! This finds where a reply ends, and the `redis` crate's parser then reads it. The replies to `GET`
//! and `MGET` are every hit, so their values are cut out of the read buffer without copying.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};
use redis::{Parser, RedisError, Value};
use tokio_util::codec::{Decoder, Encoder};

use super::fault::Fault;

/// The least room that a read gets. Values that are still in use keep their part of the buffer.
const READ_SIZE: usize = 16 << 10;

pub(crate) enum Frame {
    /// `None` is a key that does not exist.
    Strings(Vec<Option<Bytes>>),
    Value(Value),
}

impl Frame {
    pub(super) fn into_value(self) -> Result<Value, Fault> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Strings(_) => Err(Fault::garbled()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Frames {
    /// Whether the next reply answers a lookup.
    pub(crate) expects_strings: bool,
    scan: Scan,
    parser: Parser,
}

/// How far the next reply has been read. It is kept between reads, so no byte is scanned twice.
#[derive(Default)]
struct Scan {
    /// Where the next element starts.
    at: usize,
    /// How many elements the arrays so far have announced, and how many of all kinds were read.
    announced: usize,
    read: usize,
    strings: Vec<Option<Range<usize>>>,
    /// Whether there was anything but strings and one array around them.
    is_mixed: bool,
}

impl Frames {
    /// With `stale`, each key of each hit has such a reply, for which the parser is slow.
    fn take_number(&self, buffer: &mut BytesMut) -> Option<i64> {
        let line = buffer.strip_prefix(b":").filter(|_| self.scan.read == 0)?;
        let len = line.iter().position(|&byte| byte == b'\n')?;
        let number = str::from_utf8(line[..len].strip_suffix(b"\r")?)
            .ok()?
            .parse()
            .ok()?;
        buffer.advance(len + 2);
        Some(number)
    }
}

impl Decoder for Frames {
    type Item = Frame;
    type Error = RedisError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, RedisError> {
        if let Some(number) = self.take_number(buffer) {
            return Ok(Some(Frame::Value(Value::Int(number))));
        }
        while self.scan.read <= self.scan.announced {
            if self.scan.element(buffer)?.is_none() {
                buffer.reserve(READ_SIZE);
                return Ok(None);
            }
        }
        let scan = std::mem::take(&mut self.scan);
        let reply = buffer.split_to(scan.at).freeze();
        if !scan.is_mixed && !self.expects_strings && scan.announced > 0 {
            // The usual reply of a lock or a commit, for which the parser is slow.
            let value = |place: Option<Range<usize>>| {
                place.map_or(Value::Nil, |place| Value::BulkString(reply[place].into()))
            };
            return Ok(Some(Frame::Value(Value::Array(
                scan.strings.into_iter().map(value).collect(),
            ))));
        }
        if scan.is_mixed || !self.expects_strings {
            return Ok(Some(Frame::Value(self.parser.parse_value(&*reply)?)));
        }
        let cut = |place: Option<_>| place.map(|place| reply.slice(place));
        Ok(Some(Frame::Strings(
            scan.strings.into_iter().map(cut).collect(),
        )))
    }
}

impl Encoder<Vec<u8>> for Frames {
    type Error = RedisError;

    fn encode(&mut self, command: Vec<u8>, buffer: &mut BytesMut) -> Result<(), RedisError> {
        buffer.extend_from_slice(&command);
        Ok(())
    }
}

impl Scan {
    /// Moves past one line, and past the string that it announces. `None` if they have not arrived.
    fn element(&mut self, buffer: &[u8]) -> io::Result<Option<()>> {
        let rest = &buffer[self.at..];
        let Some(line_len) = rest.iter().position(|&byte| byte == b'\n') else {
            return Ok(None);
        };
        let mut end = self.at + line_len + 1;
        match &rest[..line_len] {
            b"$-1\r" => self.strings.push(None),
            [b'$', length @ .., b'\r'] => {
                let string = end..end + number(length)?;
                end = string.end + "\r\n".len();
                match buffer.get(string.end..end) {
                    Some(b"\r\n") => self.strings.push(Some(string)),
                    Some(_) => return Err(garbled()),
                    None => return Ok(None),
                }
            }
            [b'*', count @ .., b'\r'] if count != b"-1" => {
                self.announced = self.announced.saturating_add(number(count)?);
                self.is_mixed |= self.read > 0;
            }
            [b'+' | b'-' | b':' | b'*', .., b'\r'] => self.is_mixed = true,
            _ => return Err(garbled()),
        }
        self.at = end;
        self.read += 1;
        Ok(Some(()))
    }
}

/// No length in Redis comes near the limit of an `i32`, so adding one to a position cannot overflow.
fn number(digits: &[u8]) -> io::Result<usize> {
    let number = str::from_utf8(digits)
        .ok()
        .and_then(|text| text.parse().ok());
    number
        .and_then(|number: i32| number.try_into().ok())
        .ok_or_else(garbled)
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply is not one of Redis")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `wire` in two parts, and describes the frames that come out.
    fn read(wire: &[u8], cut: usize) -> Vec<String> {
        let mut frames = Frames {
            expects_strings: true,
            ..Frames::default()
        };
        let mut buffer = BytesMut::new();
        let mut seen = Vec::new();
        for part in [&wire[..cut], &wire[cut..]] {
            buffer.extend_from_slice(part);
            while let Ok(Some(frame)) = frames.decode(&mut buffer) {
                seen.push(match frame {
                    Frame::Strings(strings) => format!("{strings:?}"),
                    Frame::Value(Value::ServerError(error)) => error.code().to_owned(),
                    Frame::Value(value) => format!("{value:?}"),
                });
            }
        }
        seen
    }

    #[test]
    fn replies_read_the_same_wherever_a_packet_ends() {
        let wire = b"*3\r\n$4\r\na\r\nb\r\n$-1\r\n$0\r\n\r\n-BUSY $1\r\n$-1\r\n$1\r\n*\r\n";
        let expected = [
            r#"[Some(b"a\r\nb"), None, Some(b"")]"#,
            "BUSY",
            "[None]",
            r#"[Some(b"*")]"#,
        ];
        for cut in 0..=wire.len() {
            assert_eq!(read(wire, cut), expected, "cut at {cut}");
        }
    }

    #[test]
    fn nested_replies_end_where_their_last_element_does() {
        let wire = b"*2\r\n*2\r\n$-1\r\n:-2\r\n*0\r\n*-1\r\n+OK\r\n";
        let expected = ["array([array([nil, int(-2)]), array([])])", "nil", "ok"];
        for cut in 0..=wire.len() {
            assert_eq!(read(wire, cut), expected, "cut at {cut}");
        }
    }

    #[test]
    fn absurd_lengths_give_no_frame() {
        for wire in [
            "$99999999999999999999999\r\nab\r\n",
            "*99999999999999999999999\r\n$-1\r\n",
        ] {
            assert!(read(wire.as_bytes(), 0).is_empty());
        }
    }
}
