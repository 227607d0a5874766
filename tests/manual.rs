//! Compiles and runs the code in the manual.

#[cfg(doctest)]
#[doc = include_str!("../docs/consistency.md")]
mod consistency {}
