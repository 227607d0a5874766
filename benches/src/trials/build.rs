//! What 100 annotated functions cost in a debug build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::measure::{Measure, Sample};

const FUNCTIONS: usize = 100;
const VALUE_TYPES: usize = 10;

#[derive(Clone, Copy)]
pub enum Attribute {
    None,
    Ours,
    Cached,
}

impl Attribute {
    /// Builds the program from scratch, with its dependencies already built.
    pub fn measure(self) -> Result<Sample> {
        let package = write_package()?;
        let main = package.join("src/main.rs");
        fs::write(&main, "fn main() {}")?;
        cargo_build(&package)?;

        fs::write(&main, self.program())?;
        let started = Instant::now();
        cargo_build(&package)?;
        let seconds = started.elapsed().as_secs_f64();
        let bytes = fs::metadata(package.join("target/debug/build-cost"))?.len();
        Ok(Sample::from([
            (Measure::BuildSeconds, seconds),
            (Measure::BinaryMegabytes, bytes as f64 / 1e6),
        ]))
    }

    fn program(self) -> String {
        let types: String = (0..VALUE_TYPES).map(value_type).collect();
        let functions: String = (0..FUNCTIONS).map(|n| self.function(n)).collect();
        let calls: String = (0..FUNCTIONS)
            .map(|n| format!("find_{n}(1).await?;\n"))
            .collect();
        format!(
            "{types}{functions}
            #[tokio::main]
            async fn main() -> Result<(), String> {{ {calls} Ok(()) }}"
        )
    }

    fn function(self, n: usize) -> String {
        let attribute = match self {
            Self::None => String::new(),
            Self::Ours => {
                format!(r#"#[cacheable_runtime::cacheable(key = "f{n}:<id>", ttl = 300)]"#)
            }
            Self::Cached => "#[cached::macros::concurrent_cached(
                redis = true, ttl_secs = 300, map_error = |error| error.to_string()
            )]"
            .to_owned(),
        };
        let value = n % VALUE_TYPES;
        format!(
            "{attribute}
            async fn find_{n}(id: u64) -> Result<Value{value}, String> {{
                Ok(Value{value} {{ id, ..Default::default() }})
            }}\n"
        )
    }
}

fn value_type(n: usize) -> String {
    format!(
        "#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
        struct Value{n} {{
            id: u64, name: String, email: String, biography: String, created_at: i64, active: bool,
        }}\n"
    )
}

/// The package lives under `target/`, so that its dependencies are built only once.
fn write_package() -> Result<PathBuf> {
    const MANIFEST: &str = r#"
        [package]
        name = "build-cost"
        edition = "2024"

        [dependencies]
        cacheable-runtime = { path = "../../../cacheable-runtime" }
        cached = { version = "4", features = ["redis_tokio"] }
        serde = { version = "1", features = ["derive"] }
        tokio = { version = "1", features = ["macros", "rt-multi-thread"] }

        [workspace]
    "#;
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    let package = benches.join("target/build-cost");
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("Cargo.toml"), MANIFEST)?;
    fs::copy(benches.join("Cargo.lock"), package.join("Cargo.lock"))?;
    Ok(package)
}

fn cargo_build(package: &Path) -> Result<()> {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--target-dir", "target"])
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(package)
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
