//! Never a wrong value: what the codecs carry, what is a miss, and the bytes that are stored.

mod carried;
mod changed;
mod damage;
mod golden;
mod hashed;
mod origin;
#[cfg(all(feature = "compression", feature = "encryption"))]
mod packing;
mod random_attributes;
mod round_trip;
mod shapes;
mod skipped;
mod twice;
mod types;
mod uncarried;
