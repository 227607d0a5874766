//! Keys, and how templates are rendered into them.

mod digest;
mod integer;
mod order;
mod rendered;
mod writer;

pub use integer::AsDigits;
pub use rendered::{IntoKey, Key};
pub use writer::KeyWriter;
