//! Compiles and runs the code in the manual, and is the application that the README imports.

mod app;

pub use app::*;

macro_rules! pages {
    ($($page:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $page {}
    )*};
}

pages! {
    readme = "README.md",
    readme_zh_cn = "README.zh-CN.md",
    changelog = "CHANGELOG.md",
    architecture = "docs/architecture.md",
    compression_and_encryption = "docs/compression-and-encryption.md",
    consistency = "docs/consistency.md",
    format = "docs/format.md",
    getting_started = "docs/getting-started.md",
    glossary = "docs/glossary.md",
    hosting = "docs/hosting.md",
    how_it_works = "docs/how-it-works.md",
    keys = "docs/keys.md",
    migrating = "docs/migrating.md",
    observability = "docs/observability.md",
    production = "docs/production.md",
    recipes = "docs/recipes.md",
    runbook = "docs/runbook.md",
    values = "docs/values.md",
}
