//! Reads a value's `Debug` text, up to a limit: a skipped field may hold a cycle, or half the program.

use std::fmt::{self, Debug, Write};

use xxhash_rust::xxh3::xxh3_64;

use super::fields::{FieldId, Fields};

/// How much is read where the text is only a second opinion.
pub(super) const SHORT: usize = 1 << 20;
/// And where nothing else shows a skipped field. It is 16 times the default `max_value_size`.
pub(super) const LONG: usize = 256 << 20;

const MAX_DEPTH: usize = 512;

/// Of `{:#?}`.
const INDENT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest {
    pub(super) len: usize,
    /// Over the pieces of the text, so their order does not count.
    sum: u64,
}

/// `None` past the limits.
pub(super) fn digest(value: &dyn Debug, max_len: usize) -> Option<Digest> {
    let mut sum = 0_u64;
    let len = read(format_args!("{value:?}"), max_len, |piece| {
        sum = sum.wrapping_add(xxh3_64(piece.as_bytes()))
    })?;
    Some(Digest { len, sum })
}

pub(super) fn len(value: &dyn Debug) -> usize {
    read(format_args!("{value:?}"), SHORT, |_| {}).unwrap_or(SHORT)
}

/// Sorts the lines by the struct fields that they are in. The keys of a map are data, not fields.
pub(super) fn fields(value: &dyn Debug) -> Option<Fields> {
    let mut text = String::new();
    read(format_args!("{value:#?}"), SHORT, |piece| {
        text.push_str(piece)
    })?;
    let mut fields = Fields::default();
    // For each line around this one: its field, and whether it opens a struct.
    let mut open = Vec::<(FieldId, bool)>::new();
    for indented in text
        .lines()
        .filter(|line| !line.trim_start().starts_with([')', ']', '}']))
    {
        let line = indented.trim_start();
        open.truncate((indented.len() - line.len()) / INDENT);
        let (outer, is_in_struct) = open.last().copied().unwrap_or_default();
        let field = match line.split_once(": ") {
            Some((name, _))
                if is_in_struct
                    && name.chars().all(is_word)
                    && !name.starts_with(char::is_numeric) =>
            {
                fields.enter(outer, name)
            }
            _ => outer,
        };
        fields.add(field, 0, line.as_bytes());
        open.push((
            field,
            line.strip_suffix(" {")
                .is_some_and(|head| head.ends_with(is_word)),
        ));
    }
    Some(fields)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Gives `take` each piece of the text, and returns its length.
fn read(text: fmt::Arguments<'_>, max_len: usize, take: impl FnMut(&str)) -> Option<usize> {
    let mut reader = Limited {
        take,
        max_len,
        len: 0,
        depth: 0,
    };
    reader.write_fmt(text).ok()?;
    Some(reader.len)
}

struct Limited<F> {
    take: F,
    max_len: usize,
    len: usize,
    depth: usize,
}

impl<F: FnMut(&str)> Write for Limited<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.len += piece.len();
        match piece.trim_ascii() {
            "{" | "(" | "[" => self.depth += 1,
            "}" | ")" | "]" | ", .. }" => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if self.len > self.max_len || self.depth > MAX_DEPTH {
            return Err(fmt::Error);
        }
        (self.take)(piece);
        Ok(())
    }
}
