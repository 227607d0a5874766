//! A write wins: puts, evictions, tags, transactions, and the races between them and readers.

#[path = "../rows/mod.rs"]
mod rows;

mod evict;
mod put;
mod reader_races;
mod tags;
mod transaction;
mod writer_races;
