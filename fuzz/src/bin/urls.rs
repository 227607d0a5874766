//! Any text as a cache's URL.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| cacheable_runtime::fuzzing::url(text));
