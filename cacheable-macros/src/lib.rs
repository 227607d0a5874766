//! The attributes of `cacheable-runtime`.
