//! Code for `#[cacheable]`.

use proc_macro2::TokenStream;
use syn::{Token, Type};

use super::expansion::Expansion;
use crate::function::Argument;
use crate::options::Batch;
use crate::syntax::bare_type;

impl Expansion<'_> {
    pub(super) fn cacheable(&self, ids_mut: Option<Token![mut]>) -> TokenStream {
        match &self.options.batch {
            Some(batch) => self.read_batch(batch, ids_mut),
            None => self.read_one(),
        }
    }

    fn read_one(&self) -> TokenStream {
        let private = &self.private;
        let target = self.target();
        let rules = self.rules();
        let local_hit = self.options.local.is_some().then(|| {
            code! {
                let mut __target = __target;
                if let ::core::option::Option::Some(__hit) = __rules.local_hit(&mut __target) {
                    return __hit;
                }
            }
        });
        let call = if self.options.spawn {
            let body = self.body(self.function.arguments().iter().map(capture).collect());
            code!(#private::spawn(__target, __rules, move |()| #body))
        } else {
            let error_holding = self.error_holding();
            let body = self.body(TokenStream::new());
            code!(#private::read(__target, __rules, #error_holding, move |()| #body))
        };
        code! {
            let __target = #target;
            #rules
            #local_hit
            #call
        }
    }

    /// `read(target, rules, …, move |missing| async move { let ids = &missing[..]; … })`
    fn read_batch(&self, batch: &Batch, ids_mut: Option<Token![mut]>) -> TokenStream {
        let private = &self.private;
        let target_and_rules = self.batch_target_and_rules(batch);
        let ids = self.function.argument(&batch.ids);
        let name = ids.as_ref().map(|ids| &ids.name);
        let missing = missing_as(ids.as_ref().and_then(|ids| ids.ty.as_ref()));
        let error_holding = self.error_holding();
        let body = self.body(code!(let #ids_mut #name = #missing;));
        code! {
            #target_and_rules
            #private::read(__target, __rules, #error_holding, move |mut __missing| #body)
        }
    }
}

/// The `Vec` of missing ids in the shape that the body declared.
fn missing_as(declared: Option<&Type>) -> TokenStream {
    let Some(Type::Reference(reference)) = declared.map(bare_type) else {
        return code!(__missing);
    };
    let mutability = reference.mutability;
    match bare_type(&reference.elem) {
        Type::Slice(_) => code!(&#mutability __missing[..]),
        _ => code!(&#mutability __missing),
    }
}

/// Moves all of an argument into a detached body, used or not: it may be a guard.
fn capture(Argument { name, cfgs, .. }: &Argument) -> TokenStream {
    let is_underscored = name.to_string().starts_with('_');
    let allow = is_underscored.then(|| code!(#[allow(clippy::used_underscore_binding)]));
    code!(#(#cfgs)* #allow let _ = &#name;)
}
