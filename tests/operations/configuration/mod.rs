//! Building a cache, and choosing the one that functions use.

mod builder;
mod default_cache;
mod variables;
