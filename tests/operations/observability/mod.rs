//! What an operator can see: counters, metrics, log events and spans.

mod events;
#[cfg(feature = "metrics")]
mod metrics;
mod opentelemetry;
mod reasons;
mod spans;
mod stats;
