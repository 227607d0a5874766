//! Any bytes from a server, in packets of any size.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [size, wire @ ..] = input {
        cacheable_runtime::fuzzing::replies(wire.chunks(1 + usize::from(*size)), size % 2 == 0);
    }
});
