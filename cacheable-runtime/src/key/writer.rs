//! Renders a template. What it writes is a stored format: it must never change.

use std::fmt::{self, Display, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use serde::Serialize;
use smol_str::{SmolStr, SmolStrBuilder, format_smolstr};

use super::digest;
use super::integer::Digits;
use super::rendered::Key;
use crate::error::{Error, ErrorKind};

const MAX_LEN: usize = 512;

/// Stands between a long key's start and its digest. No escaped argument can hold it.
const CUT: &str = "%~";

/// A key being rendered, one piece of its template at a time.
#[must_use]
pub struct KeyWriter {
    text: SmolStrBuilder,
    template: &'static str,
    failed: bool,
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be written into a key, because it does not implement `Display`",
    label = "no `Display`",
    note = "add `:hash` to the placeholder, as in `<filter:hash>`, or name a field, as in `<filter.id>`; a key that is put or evicted must be written as its readers write it",
    note = "to cache each row of a list of ids, write `batch(id in ids)` and `<id>`"
)]
pub trait KeyDisplay: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyDisplay for T {}

/// Any other spelling would compile too, and evict a key that nobody reads.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be written into a key, because it does not implement `Display`",
    label = "no `Display`",
    note = "an `Option` or a list can give one key for each element: `key = slug.iter().map(|slug| key!(\"post:<slug>\"))`",
    note = "otherwise write the placeholder exactly as the readers' key has it"
)]
pub trait EvictedDisplay: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> EvictedDisplay for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be hashed into a key, because it does not implement `Serialize`",
    label = "no `Serialize`",
    note = "add `#[derive(serde::Serialize)]` to it"
)]
pub trait KeyHash: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> KeyHash for T {}

impl KeyWriter {
    #[inline]
    pub fn new(template: &'static str) -> Self {
        Self {
            text: SmolStrBuilder::new(),
            template,
            failed: false,
        }
    }

    #[inline]
    pub fn literal(mut self, text: &'static str) -> Self {
        self.text.push_str(text);
        self
    }

    #[inline]
    pub fn display<T: KeyDisplay + ?Sized>(mut self, part: &T) -> Self {
        self.failed |= write!(Escaped(&mut self.text), "{part}").is_err();
        self
    }

    /// The same text, for a reader, whose hits are worth the shortcut.
    #[inline]
    pub fn display_read<T: KeyDisplay + ?Sized>(mut self, part: &T, digits: Digits<T>) -> Self {
        let Some(digits) = digits else {
            return self.display(part);
        };
        self.text.push_str(digits(part, &mut itoa::Buffer::new()));
        self
    }

    pub fn display_evicted<T: EvictedDisplay + ?Sized>(self, part: &T) -> Self {
        self.display(part)
    }

    pub fn hash<T: KeyHash + ?Sized>(mut self, part: &T) -> Self {
        let digest = catch_unwind(AssertUnwindSafe(|| digest::of_value(part)));
        self.failed |= !matches!(digest, Ok(Some(digest)) if write!(self.text, "{digest}").is_ok());
        self
    }

    /// Adds a piece that was rendered earlier, while its argument still existed.
    pub fn append(mut self, piece: &Self) -> Self {
        self.text.push_str(&piece.text.clone().finish());
        self.failed |= piece.failed;
        self
    }

    #[inline]
    pub fn finish(self) -> Key {
        let text = match self.text.finish() {
            _ if self.failed => SmolStr::default(),
            text if text.len() > MAX_LEN => shortened(&text),
            text => text,
        };
        Key {
            text,
            template: self.template,
        }
    }
}

/// A key as it is rendered, such as `user:42`, without the namespace. White space around it is ignored.
///
/// Nothing is escaped, so a `:` within an argument must be written as `%3A`. In [`Stats`](crate::Stats)
/// it counts under the template `<parsed>`.
impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let problem = match text
            .chars()
            .find(|c| matches!(c, '{' | '}') || c.is_control())
        {
            Some(c) => format!(
                "it holds {c:?}, which a key has only as {}; for a lock or a tag, give the name between the braces, without the namespace",
                percent_encoding::utf8_percent_encode(
                    c.encode_utf8(&mut [0; 4]),
                    percent_encoding::NON_ALPHANUMERIC
                )
            ),
            None if text.is_empty() => "it is empty; write it as in user:42".to_owned(),
            None => {
                return Ok(Self::parsed(if text.len() > MAX_LEN {
                    shortened(text)
                } else {
                    text.into()
                }));
            }
        };
        Err(Error::new(
            ErrorKind::InvalidKey,
            format_args!("invalid key: {problem}"),
        ))
    }
}

fn shortened(text: &str) -> SmolStr {
    let start = &text[..text.floor_char_boundary(MAX_LEN - CUT.len() - digest::HEX_LEN)];
    format_smolstr!("{start}{CUT}{}", digest::of_text(text))
}

/// Percent-encodes what could run into the next piece, name a lock or forge a log line.
struct Escaped<'a>(&'a mut SmolStrBuilder);

impl Write for Escaped<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        while !is_plain
            && let Some((at, reserved)) = text.char_indices().find(|&(_, c)| is_reserved(c))
        {
            self.0.push_str(&text[..at]);
            for byte in reserved.encode_utf8(&mut [0; 4]).bytes() {
                self.0.push_str(percent_encoding::percent_encode_byte(byte));
            }
            text = &text[at + reserved.len_utf8()..];
        }
        self.0.push_str(text);
        Ok(())
    }
}

fn is_reserved(c: char) -> bool {
    matches!(c, '%' | ':' | '{' | '}') || c.is_whitespace() || c.is_control()
}
