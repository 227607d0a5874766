//! Cuts a socket's bytes into replies.
//!
//! The `redis` crate's parser reads every reply but those of `GET` and `MGET`. Those are every hit,
//! and are cut out of the read buffer here, without copying the values.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use redis::{RedisError, Value, ValueCodec};
use tokio_util::codec::{Decoder, Encoder};

use super::fault::Fault;
use crate::store::CHUNK;

/// The least room that a read gets. Values that are still in use keep their part of the buffer.
const READ_SIZE: usize = 16 << 10;

pub(super) enum Frame {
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
pub(super) struct Frames {
    /// Whether the next reply answers a `GET` or an `MGET`.
    pub(super) expects_strings: bool,
    parser: ValueCodec,
    /// Whether `parser` has consumed the start of a reply.
    is_midway: bool,
}

enum Stop {
    Incomplete,
    NotStrings,
}

impl Decoder for Frames {
    type Item = Frame;
    type Error = RedisError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Frame>, RedisError> {
        if self.expects_strings && !self.is_midway {
            let mut scan = Scan { bytes, at: 0 };
            match scan.strings() {
                Ok(places) => {
                    let reply = bytes.split_to(scan.at).freeze();
                    let cut = |place: Option<_>| place.map(|place| reply.slice(place));
                    return Ok(Some(Frame::Strings(places.into_iter().map(cut).collect())));
                }
                Err(Stop::Incomplete) => {
                    bytes.reserve(READ_SIZE);
                    return Ok(None);
                }
                Err(Stop::NotStrings) => {}
            }
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        let value = self.parser.decode(bytes)?;
        self.is_midway = value.is_none();
        Ok(value.map(Frame::Value))
    }
}

impl Encoder<Vec<u8>> for Frames {
    type Error = RedisError;

    fn encode(&mut self, command: Vec<u8>, bytes: &mut BytesMut) -> Result<(), RedisError> {
        self.parser.encode(command, bytes)
    }
}

struct Scan<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Scan<'_> {
    /// Where each string is, of one or of a list. `None` is a key that does not exist.
    fn strings(&mut self) -> Result<Vec<Option<Range<usize>>>, Stop> {
        let count = match self.bytes.first() {
            Some(b'*') => self.length(b'*')?.ok_or(Stop::NotStrings)?,
            _ => 1,
        };
        let mut places = Vec::with_capacity(count.min(CHUNK));
        for _ in 0..count {
            places.push(self.string()?);
        }
        Ok(places)
    }

    fn string(&mut self) -> Result<Option<Range<usize>>, Stop> {
        let Some(length) = self.length(b'$')? else {
            return Ok(None);
        };
        let place = self.at..self.at.saturating_add(length);
        self.at = place.end;
        self.skip(b"\r\n")?;
        Ok(Some(place))
    }

    /// Reads a line such as `$12`. `None` is -1.
    fn length(&mut self, kind: u8) -> Result<Option<usize>, Stop> {
        self.skip(&[kind])?;
        if self.bytes.get(self.at) == Some(&b'-') {
            return self.skip(b"-1\r\n").map(|()| None);
        }
        let mut length = 0usize;
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(self.at) {
            length = length
                .saturating_mul(10)
                .saturating_add((digit - b'0').into());
            self.at += 1;
        }
        self.skip(b"\r\n").map(|()| Some(length))
    }

    #[inline]
    fn skip(&mut self, expected: &[u8]) -> Result<(), Stop> {
        for byte in expected {
            if self.bytes.get(self.at).ok_or(Stop::Incomplete)? != byte {
                return Err(Stop::NotStrings);
            }
            self.at += 1;
        }
        Ok(())
    }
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
        let (mut buffer, mut seen) = (BytesMut::new(), Vec::new());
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
    fn absurd_lengths_give_no_frame() {
        for wire in [
            "$99999999999999999999999\r\nab\r\n",
            "*99999999999999999999999\r\n$-1\r\n",
        ] {
            assert!(read(wire.as_bytes(), 0).is_empty());
        }
    }
}
