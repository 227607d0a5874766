//! Keys, and how templates are rendered into them.

mod digest;
mod order;
mod rendered;
mod writer;

pub use rendered::{IntoKey, Key};
pub use writer::KeyWriter;
