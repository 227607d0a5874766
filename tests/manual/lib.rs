//! Compiles and runs the code in the manual.

#[cfg(doctest)]
#[doc = include_str!("../docs/consistency.md")]
mod consistency {}

#[cfg(doctest)]
#[doc = include_str!("../docs/migrating.md")]
mod migrating {}

#[cfg(doctest)]
#[doc = include_str!("../docs/recipes.md")]
mod recipes {}

#[cfg(doctest)]
#[doc = include_str!("../docs/format.md")]
mod format {}

#[cfg(doctest)]
#[doc = include_str!("../docs/production.md")]
mod production {}
