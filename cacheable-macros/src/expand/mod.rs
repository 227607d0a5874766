//! Writes the new body: a key, a policy, the old body in a closure, and one call to the runtime.
//!
//! ```text
//! #[cacheable(key = "user:<id>", ttl = 300)]
//! async fn find(db: &Db, id: u64) -> Result<User, Error> { db.user(id).await }
//!
//! async fn find(db: &Db, id: u64) -> Result<User, Error> {
//!     let call = {
//!         let form = /* how `Result<User, Error>` holds its value */;
//!         let key = KeyWriter::new("user:<id>").literal("user:").display(&id).finish();
//!         let target = Some(Target::new(current(), key, Policy::ttl(300 s)));
//!         read(target, Rules::new(form), Block, move || async move { db.user(id).await })
//!     };
//!     call.await
//! }
//! ```
//!
//! Only `call`, which is a box, lives across the `await`. That keeps the future small and `Send`.

/// `quote!` for code of our own. Its variables cannot clash with the user's, and lints pass it by.
/// With `at tokens =>`, the compiler reports its errors at those tokens.
macro_rules! code {
    (at $place:expr => $($code:tt)*) => {{
        let span = syn::spanned::Spanned::span(&$place).resolved_at(proc_macro2::Span::mixed_site());
        quote::quote_spanned!(span=> $($code)*)
    }};
    ($($code:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($code)*)
    };
}

mod key;
mod policy;
mod read;
mod write;

use proc_macro2::TokenStream;
use syn::visit_mut::{self, VisitMut};
use syn::{Path, Type};

use crate::function::Function;
use crate::key::KeyCall;
use crate::options::{Attribute, Options};

pub fn attribute(options: &Options, mut function: Function) -> TokenStream {
    if options.spawn {
        function.name_wildcards();
    }
    let ids_mut = match (&options.batch, options.attribute) {
        (Some(batch), Attribute::Cacheable) => function.take_mut(&batch.ids),
        _ => None,
    };
    let expansion = Expansion {
        options,
        function: &function,
        private: private(options.runtime.as_ref()),
    };
    let form = expansion.form();
    let call = match options.attribute {
        Attribute::Cacheable => expansion.cacheable(ids_mut),
        Attribute::Put => expansion.put(),
        Attribute::Evict => expansion.evict(),
    };
    function.with_body(code! {
        let __call = {
            #form
            #call
        };
        __call.await
    })
}

pub fn key_call(call: &KeyCall) -> TokenStream {
    key::render(&private(Some(&call.runtime)), &call.template, Clone::clone)
}

fn private(runtime: Option<&Path>) -> TokenStream {
    match runtime {
        Some(runtime) => code!(#runtime::__private),
        None => code!(::cacheable_runtime::__private),
    }
}

struct Expansion<'a> {
    options: &'a Options,
    function: &'a Function,
    /// The path of the runtime's module for generated code.
    private: TokenStream,
}

impl Expansion<'_> {
    /// Asks the type system, by autoref, whether the output is a `Result`, an `Option`, both or neither.
    fn form(&self) -> TokenStream {
        let (private, output) = (&self.private, self.output(code!(())));
        let inferred = self.output(code!(_));
        code! {
            let __form: #private::Form<#inferred, _> = {
                use #private::probes::*;
                (&&&&#private::Returns::<#output>::new()).form()
            };
        }
    }

    /// How to wait for Redis while holding the user's error, which may not be `Send`.
    /// Only `stale` and `always` ever do.
    fn patience(&self) -> TokenStream {
        let (private, output) = (&self.private, self.output(code!(())));
        if self.options.stale.is_none() && self.options.always.is_none() {
            return code!(#private::Block);
        }
        code!({
            use #private::probes::*;
            (&&#private::Returns::<#output>::new()).patience()
        })
    }

    fn cache(&self) -> TokenStream {
        let private = &self.private;
        match &self.options.cache {
            Some(cache) => {
                let cache = code!(at cache => &(#cache));
                code!(#private::handle(#cache))
            }
            None => code!(#private::current()),
        }
    }

    /// `Some(value)`, evaluated only if the `condition` holds.
    fn if_enabled(&self, value: TokenStream) -> TokenStream {
        let some = code!(::core::option::Option::Some(#value));
        match &self.options.condition {
            Some(condition) => {
                code!(at condition => if (#condition) { #some } else { ::core::option::Option::None })
            }
            None => some,
        }
    }

    /// The old body as a future. The `return` is never taken: it tells the compiler the output's
    /// type before it meets a `?` or a coercion. As the `else`, the body keeps its own braces, and
    /// with them its edition's drop order and its lints.
    fn body(&self, prelude: TokenStream) -> TokenStream {
        let (output, body) = (self.output(code!(_)), &self.function.body);
        code!(async move {
            #prelude
            if let ::core::option::Option::Some(__output) = ::core::option::Option::None::<#output> {
                return __output;
            } else #body
        })
    }

    /// The output's type with `stand_in` for each `impl Trait`, which a body may not spell.
    fn output(&self, stand_in: TokenStream) -> Type {
        struct Replace(TokenStream);

        impl VisitMut for Replace {
            fn visit_type_mut(&mut self, ty: &mut Type) {
                match ty {
                    Type::ImplTrait(_) => *ty = Type::Verbatim(self.0.clone()),
                    _ => visit_mut::visit_type_mut(self, ty),
                }
            }
        }

        let mut output = self.function.output.clone();
        Replace(stand_in).visit_type_mut(&mut output);
        output
    }
}
