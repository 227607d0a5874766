//! Any text as a template, as two that may match, and as a key that a person has typed.
#![no_main]
#![allow(dead_code)]

#[path = "../../../cacheable-runtime/src/templates/pattern.rs"]
mod pattern;
#[path = "../../../cacheable-macros/src/place.rs"]
mod place;
#[path = "../../../cacheable-macros/src/syntax.rs"]
mod syntax;
#[path = "../../../cacheable-macros/src/template.rs"]
mod template;

use proc_macro2::Span;
use syn::LitStr;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = text.parse::<cacheable_runtime::Key>();
    let is_template = |text| template::Template::parse(&LitStr::new(text, Span::call_site())).is_ok();
    let (a, b) = text.split_once('\n').unwrap_or((text, text));
    if is_template(a) && is_template(b) {
        assert_eq!(pattern::can_match(a, b), pattern::can_match(b, a));
    }
});
