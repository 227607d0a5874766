//! Writes commands as Redis reads them. Unlike a `redis::Cmd`, these can be joined, and take one buffer.

/// The arguments of a command, or some of them.
pub(super) struct Words {
    pub(super) count: usize,
    pub(super) bytes: Vec<u8>,
}

impl Words {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self {
            count: 0,
            bytes: Vec::with_capacity(bytes),
        }
    }

    /// Adds one word, made of these pieces.
    #[inline]
    pub(super) fn push(&mut self, pieces: &[impl AsRef<[u8]>]) {
        put_word(&mut self.bytes, pieces);
        self.count += 1;
    }
}

pub(super) fn put_command(bytes: &mut Vec<u8>, lists: &[&[&str]]) {
    put_count(bytes, lists.iter().map(|list| list.len()).sum());
    lists
        .iter()
        .copied()
        .flatten()
        .for_each(|word| put_word(bytes, &[word]));
}

/// Starts a command of so many words.
pub(super) fn put_count(bytes: &mut Vec<u8>, words: usize) {
    put_line(bytes, b'*', words);
}

#[inline]
fn put_word(bytes: &mut Vec<u8>, pieces: &[impl AsRef<[u8]>]) {
    put_line(
        bytes,
        b'$',
        pieces.iter().map(|piece| piece.as_ref().len()).sum(),
    );
    for piece in pieces.iter().map(AsRef::as_ref) {
        match piece {
            [] => {}
            [byte] => bytes.push(*byte),
            _ => bytes.extend_from_slice(piece),
        }
    }
    bytes.extend_from_slice(b"\r\n");
}

/// Nearly every number has one or two digits, which are then written in one step.
#[inline]
fn put_line(bytes: &mut Vec<u8>, kind: u8, number: usize) {
    match u8::try_from(number) {
        Ok(n @ ..10) => bytes.extend_from_slice(&[kind, b'0' + n, b'\r', b'\n']),
        Ok(n @ ..100) => {
            bytes.extend_from_slice(&[kind, b'0' + n / 10, b'0' + n % 10, b'\r', b'\n'])
        }
        _ => {
            bytes.push(kind);
            bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            bytes.extend_from_slice(b"\r\n");
        }
    }
}
