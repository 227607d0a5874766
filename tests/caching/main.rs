//! What calls return and what they leave in the store, on each kind of store.

mod options;
mod origins;
mod reading;
mod writing;
