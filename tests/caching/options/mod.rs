//! The options of a reader that change how it loads, and how long it uses what was loaded.

mod adaptive_limit;
mod batch;
mod batch_collisions;
mod batch_options;
mod batch_rows;
mod deadlines;
mod expiry;
mod local;
mod local_only;
mod local_races;
mod local_user_code;
mod max_loads;
mod max_loads_nested;
mod refresh;
mod spawn;
mod stale;
mod track;
mod track_gaps;
mod verify;
mod wait;
