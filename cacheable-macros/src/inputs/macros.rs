//! Finds the places in a macro's input, which need not be Rust.
//!
//! It reads as much as it can as Rust: all of the input, or else each clause of it. In what is left, any
//! name may be a variable, and a name in braces within a string is one that `format!` would capture.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Block, Expr, Ident, Lit, Macro, Member, Pat, Token};

use super::mentions::Mentions;
use crate::key::captured;
use crate::place::Place;
use crate::syntax::literal;
use crate::template::Template;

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
    let name = call.path.segments.last().map(|last| last.ident.to_string());
    let kind = match name.as_deref().unwrap_or_default() {
        "join" | "try_join" => Kind::Join,
        "select" | "select_biased" => Kind::Select,
        "key" => Kind::Key,
        "cfg_if" | "cfg_select" => Kind::Conditional,
        _ => Kind::Other,
    };
    Reader { mentions, kind }.input(call.tokens.clone());
}

impl Reader<'_> {
    fn input(&mut self, tokens: TokenStream) {
        let list = Punctuated::<Expr, Token![,]>::parse_terminated;
        if self.kind == Kind::Conditional {
            self.words(&Vec::from_iter(tokens));
        } else if let Ok(list) = list.parse2(tokens.clone()) {
            list.into_iter().for_each(|expr| self.expr(expr));
        } else if let Ok(stmts) = Block::parse_within.parse2(tokens.clone()) {
            let brace_token = Default::default();
            self.mentions
                .visit_block_mut(&mut Block { brace_token, stmts });
        } else {
            let tokens = Vec::from_iter(tokens);
            for clause in tokens.split(|token| is_punct(token, ',') || is_punct(token, ';')) {
                self.clause(clause);
            }
        }
    }

    /// Either side of a `=>` may be Rust, and the left may bind variables for the right.
    fn clause(&mut self, tokens: &[TokenTree]) {
        let is_arrow = |pair: &[TokenTree]| is_punct(&pair[0], '=') && is_punct(&pair[1], '>');
        let kind = self.kind;
        self.mentions.scoped(|mentions| {
            let mut reader = Reader { mentions, kind };
            let mut rest = tokens;
            while let Some(arrow) = rest.windows(2).position(is_arrow) {
                reader.side(&rest[..arrow]);
                rest = &rest[arrow + 2..];
            }
            reader.side(rest);
        });
    }

    fn side(&mut self, tokens: &[TokenTree]) {
        match syn::parse2(tokens.iter().cloned().collect()) {
            Ok(expr) => self.expr(expr),
            Err(_) => self.words(tokens),
        }
    }

    fn expr(&mut self, mut expr: Expr) {
        match (&mut expr, self.kind) {
            (Expr::Assign(branch), Kind::Select) => {
                self.mentions.visit_awaited(&mut branch.right);
                if let Ok(mut pattern) = Pat::parse_single.parse2(branch.left.to_token_stream()) {
                    self.mentions.bind(&mut pattern);
                }
            }
            // The left is a name, as in `format!("{id}", id = 7)` and `info!(user.id = 7)`.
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
            if matches!(rest, [TokenTree::Punct(next), ..] if next.as_char() == '=' && next.spacing() == Spacing::Alone)
            {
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

/// Whether these tokens may bind a new variable of that name, as `Some(user) if user.is_admin` does.
fn may_bind(tokens: &[TokenTree], variable: &Ident) -> bool {
    let is_binder = |token: &TokenTree| {
        is_punct(token, '|')
            || matches!(token, TokenTree::Ident(word) if word == "if" || word == "let" || word == "for")
    };
    variable != "self" && variable != "__self" && tokens.iter().any(is_binder)
}

fn is_punct(token: &TokenTree, c: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == c)
}
