//! What follows an option's name.

use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Lit, Path, Result, Token, token};

use crate::key::Key;
use crate::place::Place;
use crate::syntax::{bare_expr, literal, refuse};

pub enum Codec {
    MessagePack,
    /// One that has a cargo feature of its name. The tokens are for the error without that.
    Optional(syn::LitStr),
}

pub enum NotFound {
    Variant(Box<Expr>),
    Closures { is: Box<Expr>, make: Box<Expr> },
}

/// `batch(id in ids, by = |value| value.id)`
pub struct Batch {
    pub id: Ident,
    pub ids: Ident,
    /// Gives a row's id, from `by` or `group_by`.
    pub by: Option<Expr>,
    pub is_grouped: bool,
}

/// The input just after an option's name. Each method reads one kind of value from it.
pub struct Value<'a> {
    pub name: &'a Ident,
    pub example: &'static str,
    pub input: ParseStream<'a>,
}

impl Value<'_> {
    pub fn expr(&self) -> Result<Expr> {
        let expr = self
            .input
            .parse::<Token![=]>()
            .and_then(|_| self.input.parse());
        expr.map_err(|_| self.malformed(self.name))
    }

    /// An expression that other libraries would take in quotes.
    pub fn code(&self) -> Result<Expr> {
        let expr = self.expr()?;
        if let Some(Lit::Str(_)) = literal(&expr) {
            let Self { name, example, .. } = self;
            return refuse(
                expr,
                format!("`{name}` is written as Rust, without quotes: `{example}`"),
            );
        }
        Ok(expr)
    }

    /// A number that must not be zero.
    pub fn count(&self) -> Result<Expr> {
        let expr = self.code()?;
        match literal(&expr) {
            Some(Lit::Int(count)) if count.base10_digits() == "0" => refuse(
                expr,
                format!(
                    "`{}` must be at least 1: leave it out for no limit",
                    self.name
                ),
            ),
            _ => Ok(expr),
        }
    }

    /// A closure, or anything else that may name a function.
    pub fn function(&self) -> Result<Expr> {
        let expr = self.code()?;
        match bare_expr(&expr) {
            Expr::Lit(_) | Expr::Binary(_) | Expr::Unary(_) | Expr::MethodCall(_) => {
                let Self { name, example, .. } = self;
                refuse(expr, format!("`{name}` takes a closure: `{example}`"))
            }
            function => Ok(function.clone()),
        }
    }

    /// A `bool` that decides which code is generated, and so cannot be computed.
    pub fn switch(&self) -> Result<bool> {
        let expr = self.expr()?;
        match literal(&expr) {
            Some(Lit::Bool(switch)) => Ok(switch.value),
            _ => refuse(expr, format!("`{}` is `true` or `false`", self.name)),
        }
    }

    pub fn key(&self) -> Result<Key> {
        Key::from_expr(&self.expr()?)
    }

    /// One key, or a list of them.
    pub fn keys(&self) -> Result<Vec<Key>> {
        match bare_expr(&self.expr()?) {
            Expr::Array(list) => list.elems.iter().map(Key::from_expr).collect(),
            one => Ok(vec![Key::from_expr(one)?]),
        }
    }

    pub fn codec(&self) -> Result<Codec> {
        let expr = self.expr()?;
        match literal(&expr) {
            Some(Lit::Str(name)) if name.value() == "msgpack" => Ok(Codec::MessagePack),
            Some(Lit::Str(name)) if ["bincode", "json"].contains(&&*name.value()) => {
                Ok(Codec::Optional(name.clone()))
            }
            _ => refuse(expr, r#"`codec` is "msgpack", "json" or "bincode""#),
        }
    }

    pub fn path(&self) -> Result<Path> {
        let expr = self.code()?;
        match bare_expr(&expr) {
            Expr::Path(expr) => Ok(expr.path.clone()),
            _ => Err(self.malformed(expr)),
        }
    }

    pub fn places(&self) -> Result<Vec<Place>> {
        let list = Punctuated::<Place, Token![,]>::parse_terminated;
        Ok(self
            .parenthesized(self.example, list)?
            .into_iter()
            .collect())
    }

    pub fn batch(&self) -> Result<Batch> {
        const FORMS: &str = "batch(id in ids)`, `batch(id in ids, by = |value| value.id)` or `batch(id in ids, group_by = |row| row.order_id)";
        self.parenthesized(FORMS, |input| {
            let id = input.parse()?;
            input.parse::<Token![in]>()?;
            let ids = input.parse()?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
            match named_expressions(input, ["by", "group_by"])? {
                [Some(_), Some(second)] => refuse(second, "only one of them"),
                [by, group_by] => Ok(Batch {
                    id,
                    ids,
                    is_grouped: group_by.is_some(),
                    by: by.or(group_by),
                }),
            }
        })
    }

    pub fn not_found(&self) -> Result<NotFound> {
        const CLOSURES: &str = "not_found(is = |error| …, make = || …)";
        if self.input.peek(token::Paren) {
            return match self
                .parenthesized(CLOSURES, |input| named_expressions(input, ["is", "make"]))?
            {
                [Some(is), Some(make)] => Ok(NotFound::Closures {
                    is: is.into(),
                    make: make.into(),
                }),
                _ => refuse(self.name, format!("both closures are needed: `{CLOSURES}`")),
            };
        }
        match bare_expr(&self.code()?) {
            variant @ Expr::Path(_) => Ok(NotFound::Variant(Box::new(variant.clone()))),
            other => refuse(
                other,
                format!("expected a unit variant; for any other error write `{CLOSURES}`"),
            ),
        }
    }

    fn parenthesized<T>(
        &self,
        form: &str,
        parser: impl FnOnce(ParseStream) -> Result<T>,
    ) -> Result<T> {
        let expected = |span| Error::new(span, format!("expected `{form}`"));
        if !self.input.peek(token::Paren) {
            return Err(expected(self.name.span()));
        }
        let content;
        syn::parenthesized!(content in self.input);
        parser(&content).map_err(|error| expected(error.span()))
    }

    fn malformed(&self, tokens: impl quote::ToTokens) -> Error {
        let Self { name, example, .. } = self;
        Error::new_spanned(
            tokens,
            format!("`{name}` is written like this: `{example}`"),
        )
    }
}

/// Reads `a = expr, b = expr` in any order, and gives the expressions in the order of `names`.
fn named_expressions<const N: usize>(
    input: ParseStream,
    names: [&str; N],
) -> Result<[Option<Expr>; N]> {
    let mut found = [const { None }; N];
    for pair in Punctuated::<syn::MetaNameValue, Token![,]>::parse_terminated(input)? {
        match names.iter().position(|name| pair.path.is_ident(name)) {
            Some(index) if found[index].is_none() => {
                found[index] = Some(bare_expr(&pair.value).clone())
            }
            _ => return refuse(pair.path, "unknown or repeated"),
        }
    }
    Ok(found)
}
