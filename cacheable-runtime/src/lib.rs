//! Safe Redis caching for async functions.
