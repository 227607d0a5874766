//! A variable, or a path of fields from one.

use std::fmt;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Ident, Member, Result};

use crate::syntax::{bare_expr, refuse, same_name};

/// `id`, `query.page` or `self.config.0`.
#[derive(Clone)]
pub struct Place {
    pub variable: Ident,
    pub fields: Vec<Member>,
}

impl Place {
    pub fn whole(variable: &Ident) -> Self {
        Self {
            variable: variable.clone(),
            fields: Vec::new(),
        }
    }

    /// `None` unless the expression is only a place.
    pub fn of(expr: &Expr) -> Option<Self> {
        match bare_expr(expr) {
            Expr::Path(path) if path.qself.is_none() => path.path.get_ident().map(Self::whole),
            Expr::Field(field) => Some(Self::of(&field.base)?.field(&field.member)),
            Expr::Paren(paren) => Self::of(&paren.expr),
            _ => None,
        }
    }

    pub fn field(mut self, field: &Member) -> Self {
        self.fields.push(field.clone());
        self
    }

    pub fn is_whole(&self) -> bool {
        self.fields.is_empty()
    }

    /// Whether `inner` is this place, or a field within it.
    pub fn contains(&self, inner: &Self) -> bool {
        same_name(&self.variable, &inner.variable)
            && self.fields.len() <= inner.fields.len()
            && self
                .field_names()
                .zip(inner.field_names())
                .all(|(a, b)| a == b)
    }

    /// The `.config.0` of `self.config.0`.
    pub fn path(&self) -> String {
        self.field_names().map(|name| format!(".{name}")).collect()
    }

    /// Its last word.
    pub fn name(&self) -> String {
        let last = self.field_names().last();
        last.unwrap_or_else(|| self.variable.unraw().to_string())
    }

    /// Of its last word.
    pub fn end(&self) -> Span {
        match self.fields.last() {
            Some(Member::Named(name)) => name.span(),
            Some(Member::Unnamed(index)) => index.span,
            None => self.variable.span(),
        }
    }

    fn field_names(&self) -> impl Iterator<Item = String> {
        self.fields.iter().map(|field| match field {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        })
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.contains(other) && other.contains(self)
    }
}

impl Parse for Place {
    fn parse(input: ParseStream) -> Result<Self> {
        let expr = input.parse()?;
        Self::of(&expr).map_or_else(|| refuse(expr, "expected a name or a field"), Ok)
    }
}

impl ToTokens for Place {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { variable, fields } = self;
        tokens.extend(quote!(#variable #(.#fields)*));
    }
}

/// As a template writes it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.variable.unraw(), self.path())
    }
}
