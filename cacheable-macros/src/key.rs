//! A key or a tag as the user wrote it.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Ident, Lit, LitStr, Path, Result, Token};

use crate::syntax::{bare_expr, literal, refuse, same_name};
use crate::template::{Template, variable};

pub enum Key {
    Template(Template),
    /// An expression that gives a `Key`.
    Expr(Box<Expr>),
}

impl Key {
    pub fn from_expr(expr: &Expr) -> Result<Self> {
        match (literal(expr), bare_expr(expr)) {
            (Some(Lit::Str(source)), _) => Template::parse(source).map(Self::Template),
            (Some(_), _) | (_, Expr::Array(_) | Expr::Closure(_)) => refuse(
                expr,
                "expected one template, such as \"user:<id>\", or an expression that gives a `Key`",
            ),
            _ => Ok(Self::Expr(Box::new(expr.clone()))),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Template(template) => Some(template),
            Self::Expr(_) => None,
        }
    }

    /// The key's own token for `variable`, if it uses one of that name.
    pub fn mention(&self, variable: &Ident) -> Option<Ident> {
        let mentions = match self {
            Self::Template(template) => variables(template),
            Self::Expr(expr) => names(expr.to_token_stream()),
        };
        mentions.into_iter().find(|name| same_name(name, variable))
    }

    pub fn uses(&self, variable: &Ident) -> bool {
        self.mention(variable).is_some()
    }

    /// Also counts a name in braces within a macro's string, which `format!` would capture.
    pub fn may_use(&self, variable: &Ident) -> bool {
        self.uses(variable)
            || matches!(self, Self::Expr(expr) if is_formatted(expr.to_token_stream(), variable, false))
    }
}

impl ToTokens for Key {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Template(template) => template.source.to_tokens(tokens),
            Self::Expr(expr) => expr.to_tokens(tokens),
        }
    }
}

fn variables(template: &Template) -> Vec<Ident> {
    template
        .places()
        .map(|place| place.variable.clone())
        .collect()
}

/// Every name in an expression that may be a variable, also within a nested `key!("…")`.
pub fn names(tokens: TokenStream) -> Vec<Ident> {
    let mut found = Vec::new();
    let mut after_dot = false;
    for token in tokens {
        let is_dot = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.');
        // One dot comes before a field, but two before the end of a range.
        let is_field_dot = is_dot && !after_dot;
        match token {
            TokenTree::Ident(name) if !after_dot => found.push(name),
            TokenTree::Group(group) => found.extend(names(group.stream())),
            TokenTree::Literal(literal) => {
                if let Lit::Str(source) = Lit::new(literal) {
                    found.extend(Template::parse(&source).iter().flat_map(variables));
                }
            }
            _ => {}
        }
        after_dot = is_field_dot;
    }
    found
}

fn is_formatted(tokens: TokenStream, variable: &Ident, is_in_macro: bool) -> bool {
    let mut is_bang = false;
    tokens.into_iter().any(|token| {
        let follows_bang = std::mem::replace(
            &mut is_bang,
            matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '!'),
        );
        match token {
            TokenTree::Group(group) => is_formatted(group.stream(), variable, follows_bang),
            TokenTree::Literal(literal) if is_in_macro => match Lit::new(literal) {
                Lit::Str(text) => captured(&text).iter().any(|name| same_name(name, variable)),
                _ => false,
            },
            _ => false,
        }
    })
}

/// The names in braces, which `format!` would take for variables.
pub fn captured(text: &LitStr) -> Vec<Ident> {
    let unescaped = text.value().replace("{{", "");
    let after_braces = unescaped.split('{').skip(1);
    after_braces
        .filter_map(|rest| rest.split([':', '}']).next())
        .filter_map(|name| variable(name.trim(), text.span()))
        .collect()
}

/// The input of `key!`: `$crate, "user:<id>"`.
pub struct KeyCall {
    pub runtime: Path,
    pub template: Template,
}

impl Parse for KeyCall {
    fn parse(input: ParseStream) -> Result<Self> {
        const USAGE: &str = "`key!` takes one template, whose placeholders \
                             name variables in scope: `key!(\"user:<id>\")`";
        let runtime = input.call(Path::parse_mod_style)?;
        input.parse::<Token![,]>()?;
        let source: LitStr = input
            .parse()
            .map_err(|error| syn::Error::new(error.span(), USAGE))?;
        input.parse::<Option<Token![,]>>()?;
        if !input.is_empty() {
            return Err(input.error(USAGE));
        }
        Ok(Self {
            runtime,
            template: Template::parse(&source)?,
        })
    }
}
