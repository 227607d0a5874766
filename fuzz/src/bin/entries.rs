//! Any bytes under a key, with a checksum that lets them through.
#![no_main]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// It can nest in every way.
#[derive(Serialize, Deserialize)]
enum Tree {
    Leaf,
    Text(String),
    Numbers(u64, i128, f64),
    Boxed(Box<Tree>),
    Optional(Option<Box<Tree>>),
    Fields { next: Box<Tree> },
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, repeats, rest @ ..] = input else { return };
    // Repeating the start makes depths that the fuzzer would not reach by itself.
    let times = if *repeats == u8::MAX { 20_000 } else { 0 };
    let start = rest[..rest.len().min(usize::from(*choice >> 3))].repeat(times);
    let (format, header) = match choice % 8 {
        format @ 1..=3 => (format, Vec::new()),
        // The rest is only a payload, in one of the codecs.
        other => (1, [&[other % 4][..], &[0; 20]].concat()),
    };
    let content = [&header, &start, rest].concat();
    let checksum = xxh3_64(content.get(usize::from(format == 3)..).unwrap_or_default());
    cacheable_runtime::fuzzing::entry::<Tree>([&b"\xC1CBL"[..], &[format], &checksum.to_be_bytes(), &content].concat());
});
