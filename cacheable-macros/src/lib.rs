//! The attributes of `cacheable-runtime`, which re-exports and documents them.
//!
//! All three share one pipeline. `options` parses the attribute and `function` the item below it,
//! `validate` checks the one against the other, and `expand`, which cannot fail, writes the new body.
//! `inputs` finds what the old body depends on besides its key, for `expand` to check or to record.

mod attribute;
mod expand;
mod function;
mod inputs;
mod key;
mod mockall;
mod options;
mod place;
mod syntax;
mod template;
mod validate;

use proc_macro::TokenStream;

use crate::attribute::Attribute;
use crate::function::Function;
use crate::options::Options;

#[proc_macro_attribute]
pub fn cacheable(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(Attribute::Cacheable, options, item)
}

#[proc_macro_attribute]
pub fn cache_put(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(Attribute::Put, options, item)
}

#[proc_macro_attribute]
pub fn cache_evict(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(Attribute::Evict, options, item)
}

/// The work of `cacheable_runtime::key!`, which passes its own crate's path before the template.
#[doc(hidden)]
#[proc_macro]
pub fn key(input: TokenStream) -> TokenStream {
    let call = syn::parse_macro_input!(input as key::KeyCall);
    expand::key_call(&call).into()
}

/// After a mistake the item is kept as written, so that its callers report no errors of their own.
fn apply(attribute: Attribute, options: TokenStream, item: TokenStream) -> TokenStream {
    rewrite(attribute, options, item.clone())
        .unwrap_or_else(|error| TokenStream::from_iter([error.into_compile_error().into(), item]))
}

fn rewrite(
    attribute: Attribute,
    options: TokenStream,
    item: TokenStream,
) -> syn::Result<TokenStream> {
    let options = Options::parse(attribute, options.into())?;
    let function = match Function::parse(attribute, item.clone().into()) {
        Err(_) if mockall::is_copy(attribute, item.clone().into())? => return Ok(item),
        parsed => parsed?,
    };
    validate::validate(&options, &function)?;
    Ok(expand::attribute(&options, function).into())
}
