//! What 100 annotated functions cost in a debug build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::measure::{Measure, Sample};

const FUNCTIONS: usize = 100;

#[derive(Clone, Copy)]
pub enum Attribute {
    None,
    Ours,
    Cached,
}

struct Built {
    seconds: f64,
    /// In bytes: the whole file with its debug information, and the machine code in it.
    file: f64,
    code: f64,
}

impl Attribute {
    /// Builds three programs, whose differences are the cost of a function and of a type.
    pub fn measure(self) -> Result<Sample> {
        let package = write_package()?;
        let [few, shared, distinct] = [(1, 1), (FUNCTIONS, 1), (FUNCTIONS, FUNCTIONS)]
            .map(|(functions, types)| self.build(&package, functions, types));
        let (few, shared, distinct) = (few?, shared?, distinct?);
        let kilobytes_each =
            |more: &Built, less: &Built| (more.code - less.code) / (FUNCTIONS - 1) as f64 / 1e3;
        Ok(Sample::from([
            (Measure::BuildSeconds, distinct.seconds),
            (Measure::BinaryMegabytes, distinct.file / 1e6),
            (
                Measure::KilobytesEachFunction,
                kilobytes_each(&shared, &few),
            ),
            (
                Measure::KilobytesEachType,
                kilobytes_each(&distinct, &shared),
            ),
        ]))
    }

    /// The first build also builds the dependencies.
    fn build(self, package: &Path, functions: usize, types: usize) -> Result<Built> {
        fs::write(package.join("src/main.rs"), self.program(functions, types))?;
        let started = Instant::now();
        cargo_build(package)?;
        let (seconds, binary) = (
            started.elapsed().as_secs_f64(),
            package.join("target/debug/build-cost"),
        );
        Ok(Built {
            seconds,
            file: fs::metadata(&binary)?.len() as f64,
            code: code_size(&binary)?,
        })
    }

    fn program(self, count: usize, type_count: usize) -> String {
        let types: String = (0..type_count).map(value_type).collect();
        let functions: String = (0..count)
            .map(|n| self.function(n, n % type_count))
            .collect();
        let calls: String = (0..count)
            .map(|n| format!("find_{n}(1).await?;\n"))
            .collect();
        format!(
            "{types}{functions}
            #[tokio::main]
            async fn main() -> Result<(), String> {{ {calls} Ok(()) }}"
        )
    }

    fn function(self, n: usize, value: usize) -> String {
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
        "#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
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

fn code_size(binary: &Path) -> Result<f64> {
    let sections = Command::new("size")
        .arg("-A")
        .arg(binary)
        .output()
        .context("cannot run `size`, of binutils")?;
    let sections = String::from_utf8_lossy(&sections.stdout);
    let size = sections
        .lines()
        .find_map(|line| line.strip_prefix(".text ")?.split_whitespace().next());
    Ok(size.context("`size -A` shows no .text")?.parse()?)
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
