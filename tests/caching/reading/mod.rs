//! The read path: one load per key, whatever happens to the caller that runs it.

mod clock_steps;
mod cold_templates;
mod failed_loads;
mod foreign_keys;
mod keys;
mod paused_clock;
mod processes;
mod return_values;
mod runtimes;
mod slow_loads;
mod stalls;
mod stampede;
mod traffic;
mod unstored_values;
