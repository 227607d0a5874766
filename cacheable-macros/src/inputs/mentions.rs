//! Lists the places that code uses, of those that start at an argument.
//!
//! Generated code will name each of them before the body, so it must exist there. That is why this
//! follows the variables that shadow an argument, and the `#[cfg]`s around a use.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, Attribute, BinOp, Block, Expr, ExprMatch, FieldValue, Item, Local, Macro, Meta, Pat, Stmt,
    parse_quote,
};

use super::scope::{Matches, Scope, has_positions};
use crate::function::Argument;
use crate::place::Place;
use crate::syntax::bare_expr;

/// Methods that give a future for a future.
const ADAPTERS: &[&str] = &[
    "boxed",
    "in_current_span",
    "instrument",
    "map",
    "map_err",
    "map_ok",
];

/// Functions that await their arguments.
const JOINS: &[&str] = &["join", "try_join"];

/// Methods that only write to a collection, if their result is dropped.
const WRITES: &[&str] = &["clear", "extend", "insert", "push", "push_back", "push_str"];

pub(super) struct Mention {
    pub(super) place: Place,
    /// Whether it is the receiver of a call that is awaited, as `db` is in `db.user(id).await`.
    pub(super) is_awaited: bool,
    /// For each use, the conditions of the `#[cfg]`s around it.
    conditions: Vec<Vec<TokenStream>>,
}

impl Mention {
    /// `None` if the place is used whatever the configuration.
    pub(super) fn cfg(&self) -> Option<Meta> {
        let conditions = &self.conditions;
        let is_conditional = conditions.iter().all(|around| !around.is_empty());
        is_conditional.then(|| parse_quote!(cfg(any(#(all(#(#conditions),*)),*))))
    }
}

pub(super) struct Mentions {
    scope: Scope,
    conditions: Vec<TokenStream>,
    found: Vec<Mention>,
}

impl Mentions {
    pub(super) fn in_block(arguments: &[Argument], block: &Block) -> Vec<Mention> {
        let mut mentions = Self::new(arguments);
        mentions.visit_block_mut(&mut block.clone());
        mentions.found
    }

    pub(super) fn in_expr(arguments: &[Argument], expr: &Expr) -> Vec<Mention> {
        let mut mentions = Self::new(arguments);
        mentions.visit_expr_mut(&mut expr.clone());
        mentions.found
    }

    fn new(arguments: &[Argument]) -> Self {
        Self {
            scope: Scope::of(arguments),
            conditions: Vec::new(),
            found: Vec::new(),
        }
    }

    pub(super) fn mention(&mut self, written: &Place, is_awaited: bool) {
        if let Some(place) = self.scope.resolve(written) {
            self.add(place, is_awaited);
        }
    }

    fn add(&mut self, place: Place, is_awaited: bool) {
        let conditions = self.conditions.clone();
        match self.found.iter_mut().find(|known| known.place == place) {
            Some(known) => {
                known.is_awaited |= is_awaited;
                known.conditions.push(conditions);
            }
            None => self.found.push(Mention {
                place,
                is_awaited,
                conditions: vec![conditions],
            }),
        }
    }

    /// Variables that `visit` binds end with it.
    pub(super) fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let depth = self.scope.depth();
        visit(self);
        self.scope.leave_to(depth);
    }

    pub(super) fn shadow(&mut self, pattern: &Pat) {
        self.scope.shadow(pattern);
    }

    /// Only the receiver of the awaited call itself counts. In `filter.to_sql().fetch(db).await`, `filter` is data.
    pub(super) fn visit_awaited(&mut self, future: &mut Expr) {
        if let Some(place) = Place::of(future) {
            return self.mention(&place, true);
        }
        match future {
            Expr::MethodCall(call) => {
                match self.scope.source(&call.receiver) {
                    Some(receiver) => self.add(receiver, true),
                    None if ADAPTERS.iter().any(|name| call.method == name) => {
                        self.visit_awaited(&mut call.receiver)
                    }
                    None => self.visit_expr_mut(&mut call.receiver),
                }
                call.args
                    .iter_mut()
                    .for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Call(call) if is_named(&call.func, &["timeout"]) && call.args.len() == 2 => {
                self.visit_expr_mut(&mut call.args[0]);
                self.visit_awaited(&mut call.args[1]);
            }
            Expr::Call(call) if is_named(&call.func, JOINS) => {
                call.args
                    .iter_mut()
                    .for_each(|argument| self.visit_awaited(argument));
            }
            Expr::Group(inner) => self.visit_awaited(&mut inner.expr),
            Expr::Paren(inner) => self.visit_awaited(&mut inner.expr),
            other => self.visit_expr_mut(other),
        }
    }

    /// A field of `self` that is only written to, such as a counter, is no input.
    fn visit_written(&mut self, target: &mut Expr) {
        let place = Place::of(target).and_then(|written| self.scope.resolve(&written));
        if place.is_none_or(|place| place.variable != "self" || place.is_whole()) {
            self.visit_expr_mut(target);
        }
    }

    /// `let Self { config, .. } = self;` uses nothing yet, but `config.tenant` is then `self.config.tenant`.
    fn visit_let(&mut self, pattern: &Pat, value: &mut Expr, matches: Matches) {
        let pairs: Vec<(&Pat, &mut Expr)> = match (pattern, value) {
            (Pat::Tuple(parts), Expr::Tuple(values)) if has_positions(&parts.elems) => {
                parts.elems.iter().zip(&mut values.elems).collect()
            }
            pair => vec![pair],
        };
        // Each value is read before any of the new variables exists.
        let sources = Vec::from_iter(
            pairs
                .into_iter()
                .map(|(part, value)| (part, self.visit_source(value))),
        );
        for (part, source) in sources {
            self.bind(part, source, matches);
        }
    }

    /// Returns the place that a pattern is to take apart, if `value` is one.
    fn visit_source(&mut self, value: &mut Expr) -> Option<Place> {
        let source = self.scope.source(value);
        if source.is_none() {
            self.visit_expr_mut(value);
        }
        source
    }

    fn bind(&mut self, pattern: &Pat, source: Option<Place>, matches: Matches) {
        let Some(source) = source else {
            return self.scope.shadow(pattern);
        };
        for place in self.scope.destructure(pattern, source, matches) {
            self.add(place, false);
        }
    }

    fn visit_match(&mut self, ExprMatch { expr, arms, .. }: &mut ExprMatch) {
        let source = self.visit_source(expr);
        let matches = if arms.len() == 1 {
            Matches::Always
        } else {
            Matches::Sometimes
        };
        for arm in arms {
            self.scoped(|this| {
                this.configured(arm, |this, arm: &mut Arm| {
                    this.bind(&arm.pat, source.clone(), matches);
                    visit_mut::visit_arm_mut(this, arm);
                });
            });
        }
    }

    /// Calls `visit` under the `#[cfg]`s that `code` starts with.
    pub(super) fn configured<T: ToTokens>(
        &mut self,
        code: &mut T,
        visit: impl FnOnce(&mut Self, &mut T),
    ) {
        let leading = |input: ParseStream| {
            let attributes = Attribute::parse_outer(input);
            input.parse::<TokenStream>().and(attributes)
        };
        let outer = self.conditions.len();
        for attribute in leading.parse2(code.to_token_stream()).unwrap_or_default() {
            if let Meta::List(list) = attribute.meta
                && list.path.is_ident("cfg")
            {
                self.conditions.push(list.tokens);
            }
        }
        visit(self, code);
        self.conditions.truncate(outer);
    }
}

impl VisitMut for Mentions {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(place) = Place::of(expr) {
            return self.mention(&place, false);
        }
        match expr {
            Expr::Await(future) => self.visit_awaited(&mut future.base),
            // What is called is code, and no data.
            Expr::Call(call) if Place::of(&call.func).is_some() => {
                call.args
                    .iter_mut()
                    .for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Assign(assignment) => {
                self.visit_written(&mut assignment.left);
                self.visit_expr_mut(&mut assignment.right);
            }
            Expr::Binary(count)
                if matches!(count.op, BinOp::AddAssign(_) | BinOp::SubAssign(_)) =>
            {
                self.visit_written(&mut count.left);
                self.visit_expr_mut(&mut count.right);
            }
            Expr::Closure(closure) => self.scoped(|this| {
                closure.inputs.iter().for_each(|input| this.shadow(input));
                this.visit_expr_mut(&mut closure.body);
            }),
            Expr::ForLoop(each) => self.scoped(|this| {
                this.visit_expr_mut(&mut each.expr);
                this.shadow(&each.pat);
                this.visit_block_mut(&mut each.body);
            }),
            Expr::If(choice) => {
                self.scoped(|this| {
                    this.visit_expr_mut(&mut choice.cond);
                    this.visit_block_mut(&mut choice.then_branch);
                });
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.visit_expr_mut(otherwise);
                }
            }
            Expr::While(_) => self.scoped(|this| visit_mut::visit_expr_mut(this, expr)),
            Expr::Let(binding) => {
                self.visit_let(&binding.pat, &mut binding.expr, Matches::Sometimes)
            }
            Expr::Match(choice) => self.visit_match(choice),
            Expr::Array(list) => {
                for element in &mut list.elems {
                    self.configured(element, Self::visit_expr_mut);
                }
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        self.configured(statement, |this, statement| match statement {
            Stmt::Expr(Expr::MethodCall(call), Some(_))
                if WRITES.iter().any(|name| call.method == name) =>
            {
                this.visit_written(&mut call.receiver);
                call.args
                    .iter_mut()
                    .for_each(|argument| this.visit_expr_mut(argument));
            }
            _ => visit_mut::visit_stmt_mut(this, statement),
        });
    }

    fn visit_field_value_mut(&mut self, field: &mut FieldValue) {
        self.configured(field, visit_mut::visit_field_value_mut);
    }

    fn visit_local_mut(&mut self, Local { pat, init, .. }: &mut Local) {
        let Some(init) = init else {
            return self.shadow(pat);
        };
        let mut matches = Matches::Always;
        if let Some((_, otherwise)) = &mut init.diverge {
            self.visit_expr_mut(otherwise);
            matches = Matches::Sometimes;
        }
        self.visit_let(pat, &mut init.expr, matches);
    }

    /// Of the items in a body, only a macro can see its variables.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        super::macros::visit(self, call);
    }
}

fn is_named(function: &Expr, names: &[&str]) -> bool {
    let Expr::Path(function) = bare_expr(function) else {
        return false;
    };
    let last = function.path.segments.last();
    last.is_some_and(|last| names.iter().any(|name| last.ident == name))
}
