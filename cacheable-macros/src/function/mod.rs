//! The annotated function, the same to later stages whether it is `async` or returns a future.

mod argument;
mod boxed;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, FnArg, Generics, Ident, ItemFn, Local, Pat, Result, ReturnType, Stmt, Token,
    TraitItemFn, Type,
};

pub use self::argument::{Argument, each_binding};
use crate::attribute::Attribute;
use crate::syntax::{refuse, same_name};

pub struct Function {
    /// The item, with the body taken out of its slot.
    item: ItemFn,
    /// The `let`s in which `#[async_trait]` binds arguments, each with the parameter that it moves.
    argument_lets: Vec<(Ident, Local)>,
    pub body: Block,
    /// The type that awaiting a call gives.
    pub output: Type,
}

impl Function {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let mut item: ItemFn = syn::parse2(tokens.clone())
            .or_else(|error| not_a_function(attribute, tokens, error))?;
        let parameters: Vec<_> = item
            .sig
            .inputs
            .iter()
            .filter_map(plain_name)
            .cloned()
            .collect();
        let is_async = item.sig.asyncness.is_some();
        let mut parts = None;
        with_slot(&mut item, |slot| {
            let mut body = Block {
                brace_token: slot.brace_token,
                stmts: std::mem::take(&mut slot.stmts),
            };
            let lets = if is_async {
                Vec::new()
            } else {
                boxed::take_argument_lets(&mut body, &parameters)
            };
            // They mark the slot, so that it is found again.
            slot.stmts
                .extend(lets.iter().map(|(_, local)| Stmt::Local(local.clone())));
            parts = Some((body, lets));
        });
        match (parts, output(&item)) {
            (Some((body, argument_lets)), Some(output)) => Ok(Self {
                item,
                argument_lets,
                body,
                output,
            }),
            _ => refuse(item.sig.fn_token, not_async(attribute, &item)),
        }
    }

    pub fn arguments(&self) -> Vec<Argument> {
        let bound_by = |parameter: &FnArg| match parameter {
            FnArg::Receiver(receiver) => vec![Argument::receiver(receiver)],
            FnArg::Typed(typed) => {
                let moved = self
                    .argument_lets
                    .iter()
                    .find(|(moved, _)| Some(moved) == plain_name(parameter));
                let pattern = moved.map_or(&*typed.pat, |(_, local)| &local.pat);
                Argument::bound_by(pattern, &typed.ty, &typed.attrs)
            }
        };
        self.item.sig.inputs.iter().flat_map(bound_by).collect()
    }

    pub fn argument(&self, name: &Ident) -> Option<Argument> {
        self.arguments()
            .into_iter()
            .find(|argument| same_name(&argument.name, name))
    }

    pub fn name(&self) -> &Ident {
        &self.item.sig.ident
    }

    pub fn generics(&self) -> &Generics {
        &self.item.sig.generics
    }

    /// Gives each `_` among the parameters a name, so that it can be moved along with the body.
    pub fn name_wildcards(&mut self) {
        struct Namer(usize);

        impl VisitMut for Namer {
            fn visit_pat_mut(&mut self, pattern: &mut Pat) {
                if let Pat::Wild(_) = pattern {
                    let name = format_ident!("__unnamed{}", self.0, span = Span::mixed_site());
                    *pattern = syn::parse_quote!(#name);
                    self.0 += 1;
                }
                visit_mut::visit_pat_mut(self, pattern);
            }
        }

        let mut namer = Namer(0);
        self.patterns()
            .for_each(|pattern| namer.visit_pat_mut(pattern));
    }

    /// Takes the `mut` off an argument, for a body that gets a new variable of that name.
    pub fn take_mut(&mut self, name: &Ident) -> Option<Token![mut]> {
        let mut taken = None;
        for pattern in self.patterns() {
            each_binding(pattern, |binding| {
                if same_name(&binding.ident, name) {
                    taken = binding.mutability.take().or(taken);
                }
            });
        }
        taken
    }

    /// The whole function again, with `statements` where the body was.
    pub fn with_body(mut self, statements: TokenStream) -> TokenStream {
        let lets = self.argument_lets.iter().map(|(_, local)| local);
        with_slot(&mut self.item, |slot| {
            slot.stmts = vec![Stmt::Expr(
                Expr::Verbatim(quote!(#(#lets)* #statements)),
                None,
            )];
        });
        self.item.into_token_stream()
    }

    fn patterns(&mut self) -> impl Iterator<Item = &mut Pat> {
        let declared = self
            .item
            .sig
            .inputs
            .iter_mut()
            .filter_map(|parameter| match parameter {
                FnArg::Typed(typed) => Some(&mut *typed.pat),
                FnArg::Receiver(_) => None,
            });
        declared.chain(
            self.argument_lets
                .iter_mut()
                .map(|(_, local)| &mut local.pat),
        )
    }
}

fn not_a_function<T>(attribute: Attribute, tokens: TokenStream, error: syn::Error) -> Result<T> {
    match syn::parse2::<TraitItemFn>(tokens) {
        Ok(declaration) => refuse(
            declaration.sig.ident,
            format!("`{attribute}` needs a body to wrap: put it on the method in each `impl`"),
        ),
        Err(_) => Err(syn::Error::new(
            error.span(),
            format!("`{attribute}` goes on an `async fn`: {error}"),
        )),
    }
}

fn output(item: &ItemFn) -> Option<Type> {
    match (&item.sig.output, item.sig.asyncness) {
        (ReturnType::Type(_, returned), Some(_)) => Some((**returned).clone()),
        (ReturnType::Type(_, returned), None) => Some(boxed::output(returned)),
        (ReturnType::Default, Some(_)) => Some(syn::parse_quote!(())),
        (ReturnType::Default, None) => None,
    }
}

/// Calls `edit` with the block that runs when the function's future is polled, if there is one.
fn with_slot(item: &mut ItemFn, edit: impl FnOnce(&mut Block)) {
    if item.sig.asyncness.is_some() {
        edit(&mut item.block);
    } else if let Some(future) = boxed::async_block(&mut item.block) {
        // A key may name an argument that the body does not.
        future.capture.get_or_insert_default();
        boxed::with_innermost(&mut future.block, edit);
    }
}

fn not_async(attribute: Attribute, item: &ItemFn) -> String {
    if !item
        .sig
        .output
        .to_token_stream()
        .to_string()
        .contains("Future")
    {
        return format!(
            "`{attribute}` needs an `async fn`, because it awaits the cache: add `async`"
        );
    }
    format!(
        "`{attribute}` needs a body that is one `async` block, boxed or not: move the other statements into it, or put \
         the attribute on an `async fn` that this function calls"
    )
}

fn plain_name(parameter: &FnArg) -> Option<&Ident> {
    match parameter {
        FnArg::Typed(typed) => match &*typed.pat {
            Pat::Ident(binding) => Some(&binding.ident),
            _ => None,
        },
        FnArg::Receiver(_) => None,
    }
}
