//! Finds the places in a macro's input, which need not be Rust.
//!
//! It reads as much as it can as Rust: all of the input, or else each clause of it. In what is left, any
//! name may be a variable, and a name in braces within a string is one that `format!` would capture.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Block, Expr, Ident, Lit, Macro, Member, Pat, Token};

use super::mentions::Mentions;
use crate::key::captured;
use crate::place::Place;
use crate::syntax::literal;
use crate::template::Template;

/// What is only logged does not change the value.
const LEVELS: &[&str] = &["trace", "debug", "info", "warn", "error"];
const LOGGERS: &[&str] = &["log", "tracing"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// `join!` and `try_join!` await each clause.
    Join,
    /// `select!` has clauses of the form `pattern = future`.
    Select,
    /// `key!`
    Key,
    /// `cfg_if!` and the like, whose fields may not exist.
    Conditional,
    Other,
}

struct Reader<'m> {
    mentions: &'m mut Mentions,
    kind: Kind,
}

pub(super) fn visit(mentions: &mut Mentions, call: &Macro) {
    let path = Vec::from_iter(
        call.path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string()),
    );
    let [first, name] = [path.first(), path.last()].map(|word| word.map_or("", String::as_str));
    if LEVELS.contains(&name.trim_end_matches("_span"))
        || path.len() > 1 && LOGGERS.contains(&first)
    {
        return;
    }
    let kind = match name {
        "matches" if let Some(mut choice) = as_match(&call.tokens) => {
            return mentions.visit_expr_mut(&mut choice);
        }
        "join" | "try_join" => Kind::Join,
        "select" | "select_biased" => Kind::Select,
        "key" => Kind::Key,
        "cfg_if" | "cfg_select" => Kind::Conditional,
        _ => Kind::Other,
    };
    Reader { mentions, kind }.input(call.tokens.clone());
}

/// `matches!(value, pattern)`, as the `match` that it stands for.
fn as_match(tokens: &TokenStream) -> Option<Expr> {
    let split = |input: ParseStream| {
        let value: Expr = input.parse()?;
        input.parse::<Token![,]>()?;
        Ok((value, input.parse::<TokenStream>()?))
    };
    let (value, pattern) = split.parse2(tokens.clone()).ok()?;
    let mut pattern = Vec::from_iter(pattern);
    pattern.pop_if(|last| is_punct(last, ','));
    syn::parse2(quote!(match (#value) { #(#pattern)* => (), __other => () })).ok()
}

impl Reader<'_> {
    fn input(&mut self, tokens: TokenStream) {
        let list = Punctuated::<Expr, Token![,]>::parse_terminated;
        if self.kind == Kind::Conditional {
            self.words(&Vec::from_iter(tokens));
        } else if let Ok(list) = list.parse2(tokens.clone()) {
            let kind = self.kind;
            for mut expr in list {
                self.mentions.configured(&mut expr, |mentions, expr| {
                    Reader { mentions, kind }.expr(expr)
                });
            }
        } else if let Ok(stmts) = Block::parse_within.parse2(tokens.clone()) {
            let brace_token = Default::default();
            self.mentions
                .visit_block_mut(&mut Block { brace_token, stmts });
        } else {
            let tokens = Vec::from_iter(tokens);
            // A guard belongs to the branch before it, as in `row = load, if is_wanted => …`.
            let is_one_clause = |token: &TokenTree, next: &TokenTree| {
                !is_separator(token) || matches!(next, TokenTree::Ident(word) if word == "if")
            };
            tokens
                .chunk_by(is_one_clause)
                .for_each(|clause| self.clause(clause));
        }
    }

    /// Either side of a `=>` may be Rust, and the left may bind variables for the right.
    fn clause(&mut self, tokens: &[TokenTree]) {
        let is_arrow = |pair: &[TokenTree]| is_punct(&pair[0], '=') && is_punct(&pair[1], '>');
        let kind = self.kind;
        self.mentions.scoped(|mentions| {
            let mut reader = Reader { mentions, kind };
            for mut rest in tokens.split(is_separator) {
                while let Some(arrow) = rest.windows(2).position(is_arrow) {
                    reader.side(&rest[..arrow]);
                    rest = &rest[arrow + 2..];
                }
                reader.side(rest);
            }
        });
    }

    /// It may also be two expressions around a colon, as in `json!`.
    fn side(&mut self, tokens: &[TokenTree]) {
        let parse = |tokens: &[TokenTree]| syn::parse2::<Expr>(tokens.iter().cloned().collect());
        let colon = tokens.iter().position(|token| is_punct(token, ':'));
        let halves = colon.map(|colon| [&tokens[..colon], &tokens[colon + 1..]]);
        match (parse(tokens), halves) {
            (Ok(mut expr), _) => self.expr(&mut expr),
            (_, Some(halves)) if parse(halves[1]).is_ok() => {
                halves.into_iter().for_each(|half| self.side(half))
            }
            _ => self.words(tokens),
        }
    }

    fn expr(&mut self, expr: &mut Expr) {
        match (expr, self.kind) {
            (Expr::Assign(branch), Kind::Select) => {
                self.mentions.visit_awaited(&mut branch.right);
                if let Ok(pattern) = Pat::parse_single.parse2(branch.left.to_token_stream()) {
                    self.mentions.shadow(&pattern);
                }
            }
            // The left is a name, as in `format!("{id}", id = 7)`.
            (Expr::Assign(named), _) => self.mentions.visit_expr_mut(&mut named.right),
            (future, Kind::Join) => self.mentions.visit_awaited(future),
            (other, _) => match literal(other) {
                Some(text) => self.text(text),
                None => self.mentions.visit_expr_mut(other),
            },
        }
    }

    fn words(&mut self, tokens: &[TokenTree]) {
        let variables = (0..tokens.len()).filter_map(|at| variable_at(tokens, at));
        for (variable, after) in variables {
            let (place, rest) = with_fields(variable, after);
            if is_label(rest) {
                continue;
            }
            let is_certain = self.kind != Kind::Conditional && !may_bind(tokens, variable);
            let place = if is_certain {
                place
            } else {
                Place::whole(variable)
            };
            self.mentions.mention(&place, false);
        }
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.input(group.stream()),
                TokenTree::Literal(text) => self.text(&Lit::new(text.clone())),
                _ => {}
            }
        }
    }

    fn text(&mut self, text: &Lit) {
        let Lit::Str(text) = text else { return };
        let places = match Template::parse(text) {
            Ok(template) if self.kind == Kind::Key => Vec::from_iter(template.places().cloned()),
            _ => captured(text).iter().map(Place::whole).collect(),
        };
        for place in places {
            self.mentions.mention(&place, false);
        }
    }
}

/// The name at this position, unless it is a field or part of a path, with the tokens after it.
fn variable_at(tokens: &[TokenTree], at: usize) -> Option<(&Ident, &[TokenTree])> {
    let (before, [TokenTree::Ident(name), after @ ..]) = tokens.split_at(at) else {
        return None;
    };
    let is_path =
        |pair: &[TokenTree]| pair.len() == 2 && pair.iter().all(|token| is_punct(token, ':'));
    let is_range = matches!(before, [.., first, _] if is_punct(first, '.'));
    let is_field = before.last().is_some_and(|last| is_punct(last, '.')) && !is_range;
    let is_variable = !is_field
        && !is_path(&before[at.saturating_sub(2)..])
        && !is_path(after.get(..2).unwrap_or_default());
    is_variable.then_some((name, after))
}

/// Adds the fields that `rest` starts with, up to a method.
fn with_fields<'t>(variable: &Ident, mut rest: &'t [TokenTree]) -> (Place, &'t [TokenTree]) {
    let mut place = Place::whole(variable);
    while let [dot, name, after @ ..] = rest
        && is_punct(dot, '.')
        && let Ok(field) = syn::parse2::<Member>(name.clone().into())
        && !is_call(after)
    {
        place = place.field(&field);
        rest = after;
    }
    (place, rest)
}

fn is_call(after_name: &[TokenTree]) -> bool {
    match after_name {
        [TokenTree::Group(group), ..] => group.delimiter() == Delimiter::Parenthesis,
        [first, second, ..] => is_punct(first, ':') && is_punct(second, ':'),
        _ => false,
    }
}

/// Whether the name before these tokens labels a value, as in `user.id = %id`.
fn is_label(after_name: &[TokenTree]) -> bool {
    matches!(after_name, [sign, next, ..] if is_punct(sign, '=') && !is_punct(next, '=') && !is_punct(next, '>'))
}

/// Whether these tokens may bind a new variable of that name, as `for user in users` does.
fn may_bind(tokens: &[TokenTree], variable: &Ident) -> bool {
    tokens.windows(2).any(|pair| {
        let is_binder =
            is_punct(&pair[0], '|') || ["for", "let", "mut"].contains(&&*pair[0].to_string());
        is_binder
            && matches!(&pair[1], TokenTree::Ident(name) if name == variable && name != "self")
    })
}

fn is_separator(token: &TokenTree) -> bool {
    is_punct(token, ',') || is_punct(token, ';')
}

fn is_punct(token: &TokenTree, c: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == c)
}
