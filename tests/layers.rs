//! The runtime's modules import one another only in the order that `docs/architecture.md` lists them.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may import only those that come after it. The rest are plumbing and public types.
const LAYERS: [&str; 8] = [
    "cache", "admin", "call", "engine", "entry", "store", "client", "runtime",
];

#[test]
fn imports_point_down() {
    for (depth, layer) in LAYERS.iter().enumerate() {
        for (file, module) in imports_of(layer) {
            assert!(
                !LAYERS[..depth].contains(&&*module),
                "{file:?} imports `{module}`"
            );
        }
    }
}

#[test]
fn the_redis_client_imports_nothing_of_the_cache() {
    for (file, module) in imports_of("client") {
        let is_plumbing = ["client", "error", "runtime", "table"].contains(&&*module);
        assert!(is_plumbing, "{file:?} imports `{module}`");
    }
}

/// Each top-level module that the code in `folder` names, with the file that does.
fn imports_of(folder: &str) -> Vec<(PathBuf, String)> {
    let mut imports = Vec::new();
    let mut paths = vec![Path::new("cacheable-runtime/src").join(folder)];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().filter(|line| !line.trim().starts_with("//"));
        for rest in code.flat_map(|line| line.split("crate::").skip(1)) {
            let module = rest
                .chars()
                .take_while(|&c| c.is_alphanumeric() || c == '_');
            imports.push((path.clone(), module.collect()));
        }
    }
    assert!(!imports.is_empty());
    imports
}
