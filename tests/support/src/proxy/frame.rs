//! Splits a RESP stream into frames, keeping their exact bytes for forwarding.

use std::io::{self, BufRead, ErrorKind};

#[derive(Default)]
pub(crate) struct Frame {
    pub bytes: Vec<u8>,
    /// The bulk strings within, in order.
    pub words: Vec<Vec<u8>>,
}

impl Frame {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut frame = Self::default();
        let mut missing = 1;
        while missing > 0 {
            missing = missing - 1 + frame.read_element(stream)?;
        }
        Ok(frame)
    }

    /// Returns how many elements are nested directly in the one that it read.
    fn read_element(&mut self, stream: &mut impl BufRead) -> io::Result<usize> {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let header = line
            .strip_suffix("\r\n")
            .and_then(|line| line.split_at_checked(1));
        let (kind, rest) = header.ok_or(ErrorKind::UnexpectedEof)?;
        self.bytes.extend(line.as_bytes());
        match (kind, rest.parse::<usize>()) {
            ("*" | ">" | "~", Ok(length)) => Ok(length),
            ("%", Ok(pairs)) => Ok(2 * pairs),
            ("$" | "=" | "!", Ok(length)) => self.read_word(stream, length).map(|()| 0),
            _ => Ok(0),
        }
    }

    fn read_word(&mut self, stream: &mut impl BufRead, length: usize) -> io::Result<()> {
        let mut word = vec![0; length + "\r\n".len()];
        stream.read_exact(&mut word)?;
        self.bytes.extend(&word);
        word.truncate(length);
        self.words.push(word);
        Ok(())
    }
}
