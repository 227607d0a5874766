//! Writes an integer into a key without the formatting machinery, which is a tenth of a local hit.

use crate::probe::Probe;

/// Gives the text that `Display` would, if the type is an integer.
pub type Digits<T> = Option<for<'b> fn(&T, &'b mut itoa::Buffer) -> &'b str>;

pub trait AsDigits<T: ?Sized> {
    fn digits(&self) -> Digits<T> {
        None
    }
}

impl<T: itoa::Integer> AsDigits<T> for &Probe<T> {
    #[inline]
    fn digits(&self) -> Digits<T> {
        Some(|integer, buffer| buffer.format(*integer))
    }
}

impl<T: ?Sized> AsDigits<T> for Probe<T> {}
