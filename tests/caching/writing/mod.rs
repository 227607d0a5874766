//! A write wins: puts, evictions, tags, transactions, and the races between them and readers.

mod clear;
mod crashes;
mod evict;
mod given_transactions;
mod handovers;
mod marks;
mod own_writes;
mod put;
mod reader_races;
mod result_tags;
mod tags;
mod transaction;
mod will_evict;
mod writer_races;
