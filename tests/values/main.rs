//! Never a wrong value: what the codecs carry, what is a miss, and the bytes that are stored.

mod carried;
mod damage;
mod fixture;
mod golden;
mod shapes;
mod types;
mod uncarried;
