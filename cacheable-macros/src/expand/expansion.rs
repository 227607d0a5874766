//! One attribute being expanded, and the pieces of code that all three need.

use proc_macro2::TokenStream;
use syn::Type;
use syn::visit_mut::{self, VisitMut};

use crate::attribute::Attribute;
use crate::function::Function;
use crate::options::Options;
use crate::syntax::{first_type_argument, has_impl_trait, last_segment};

pub(super) struct Expansion<'a> {
    pub(super) options: &'a Options,
    pub(super) function: &'a Function,
    /// The path of the runtime's module for generated code.
    pub(super) private: TokenStream,
}

impl Expansion<'_> {
    /// Asks the type system, by autoref, whether the output is a `Result`, an `Option`, both or neither.
    pub(super) fn kind(&self) -> TokenStream {
        let private = &self.private;
        let output = self.output(code!(()));
        let inferred = self.output(code!(_));
        code! {
            let __kind: #private::ReturnKind<#inferred, _> = {
                use #private::probes::*;
                (&&&&#private::Probe::<#output>::new()).kind()
            };
        }
    }

    /// Asks whether the user's error can be held across an `await`, which only writers and `stale` do.
    pub(super) fn error_holding(&self) -> TokenStream {
        let private = &self.private;
        let output = self.output(code!(()));
        if self.options.attribute == Attribute::Cacheable && self.options.stale.is_none() {
            return code!(#private::CannotHold);
        }
        code!({
            use #private::probes::*;
            (&&#private::Probe::<#output>::new()).error_holding()
        })
    }

    /// Asks whether the value has `PartialEq` and `Debug`, and insists on one if it is to be checked.
    /// An `impl Trait` in it would be taken to have both, so that must have `PartialEq`.
    pub(super) fn ask_traits(&self) -> Option<TokenStream> {
        let private = &self.private;
        let output = &self.function.output;
        let result = last_segment(output).filter(|last| last.ident == "Result");
        let value = result.and_then(first_type_argument).unwrap_or(output);
        let is_checked = self.options.checks_values();
        if has_impl_trait(value) {
            return is_checked.then(|| code!(at value => .traits(#private::Traits::by_equality)));
        }
        let probe = code!(at value => __value);
        let requirement = is_checked.then(|| code!(at value => (&&&#probe).require_comparison();));
        Some(code!(.traits(|__value| {
            use #private::probes::*;
            #requirement
            #private::Traits::new((&&__value).partial_eq(), (&&__value).debug())
        })))
    }

    pub(super) fn cache(&self) -> TokenStream {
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
    pub(super) fn if_enabled(&self, value: TokenStream) -> TokenStream {
        let some = code!(::core::option::Option::Some(#value));
        match &self.options.condition {
            Some(condition) => {
                code!(at condition => if (#condition) { #some } else { ::core::option::Option::None })
            }
            None => some,
        }
    }

    /// `value`, for a put, whose key is evicted even if its `condition` is false. Otherwise the same as [`Self::if_enabled`].
    pub(super) fn target_if_enabled(&self, value: TokenStream) -> TokenStream {
        match self.options.attribute {
            Attribute::Put => value,
            Attribute::Cacheable | Attribute::Evict => self.if_enabled(value),
        }
    }

    /// The old body as a future. The `return` is never taken: it tells the compiler the output's
    /// type before it meets a `?` or a coercion. As the `else`, the body keeps its own braces, and
    /// with them its edition's drop order and its lints.
    pub(super) fn body(&self, prelude: TokenStream) -> TokenStream {
        let output = self.output(code!(_));
        let body = &self.function.body;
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
