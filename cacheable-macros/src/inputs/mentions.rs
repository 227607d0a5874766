//! Lists the places that code uses, of those that start at an argument.
//!
//! Generated code will name each of them before the body, so it must exist there. That is why this
//! follows the variables that shadow an argument, and the `#[cfg]`s around a use.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, Attribute, BinOp, Block, Expr, FieldValue, Ident, Item, Local, Macro, Meta, Pat,
    PatStruct, Stmt, UnOp, parse_quote,
};

use crate::function::{Argument, each_binding};
use crate::place::Place;
use crate::syntax::{bare_expr, same_name};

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
    /// The variables in scope, the innermost last, each with the place that it stands for, if any.
    scope: Vec<(Ident, Option<Place>)>,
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
        let variable = |Argument { name, .. }: &Argument| (name.clone(), Some(Place::whole(name)));
        Self {
            scope: arguments.iter().map(variable).collect(),
            conditions: Vec::new(),
            found: Vec::new(),
        }
    }

    /// The place in an argument that `written` stands for, located where it is written.
    fn resolve(&self, written: &Place) -> Option<Place> {
        let mut variables = self.scope.iter().rev();
        let (_, meant) = variables.find(|(name, _)| same_name(name, &written.variable))?;
        let mut place = written.fields.iter().fold(meant.clone()?, Place::field);
        let span = place.variable.span().located_at(written.variable.span());
        place.variable.set_span(span);
        Some(place)
    }

    pub(super) fn mention(&mut self, written: &Place, is_awaited: bool) {
        let Some(place) = self.resolve(written) else {
            return;
        };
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
        let outer = self.scope.len();
        visit(self);
        self.scope.truncate(outer);
    }

    pub(super) fn bind(&mut self, pattern: &mut Pat) {
        each_binding(pattern, |binding| {
            self.scope.push((binding.ident.clone(), None))
        });
    }

    /// Follows a chain of calls that is awaited, back to its first receiver.
    pub(super) fn visit_awaited(&mut self, future: &mut Expr) {
        if let Some(place) = Place::of(future) {
            return self.mention(&place, true);
        }
        match future {
            Expr::MethodCall(call) => {
                self.visit_awaited(&mut call.receiver);
                call.args
                    .iter_mut()
                    .for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Call(call) if is_named(&call.func, "timeout") && call.args.len() == 2 => {
                self.visit_expr_mut(&mut call.args[0]);
                self.visit_awaited(&mut call.args[1]);
            }
            Expr::Await(inner) => self.visit_awaited(&mut inner.base),
            Expr::Group(inner) => self.visit_awaited(&mut inner.expr),
            Expr::Paren(inner) => self.visit_awaited(&mut inner.expr),
            Expr::Reference(inner) => self.visit_awaited(&mut inner.expr),
            Expr::Try(inner) => self.visit_awaited(&mut inner.expr),
            Expr::Unary(inner) => self.visit_awaited(&mut inner.expr),
            other => self.visit_expr_mut(other),
        }
    }

    /// A field of `self` that is only written to, such as a counter, is no input.
    fn visit_assigned(&mut self, target: &mut Expr) {
        let place = Place::of(target).and_then(|written| self.resolve(&written));
        if place.is_none_or(|place| place.variable != "self") {
            self.visit_expr_mut(target);
        }
    }

    /// `let Self { pool, tenant, .. } = self;` uses those fields, and `let this = self;` gives `self` a second name.
    fn visit_let(&mut self, pattern: &mut Pat, value: &mut Expr) {
        let source = aliased(value);
        match (&*pattern, source) {
            (Pat::Struct(fields), Some(source)) if is_struct(fields) => {
                for field in &fields.fields {
                    self.mention(&source.clone().field(&field.member), false);
                }
            }
            (Pat::Ident(alias), Some(source)) if alias.subpat.is_none() => {
                // That one is `#[async_trait]`'s, whether or not the body uses `self`.
                if alias.ident != "__self" {
                    self.mention(&source, false);
                }
                return self
                    .scope
                    .push((alias.ident.clone(), self.resolve(&source)));
            }
            _ => self.visit_expr_mut(value),
        }
        self.bind(pattern);
    }

    /// Calls `visit` under the `#[cfg]`s that `code` starts with.
    fn configured<T: ToTokens>(&mut self, code: &mut T, visit: fn(&mut Self, &mut T)) {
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
                self.visit_assigned(&mut assignment.left);
                self.visit_expr_mut(&mut assignment.right);
            }
            Expr::Binary(count)
                if matches!(count.op, BinOp::AddAssign(_) | BinOp::SubAssign(_)) =>
            {
                self.visit_assigned(&mut count.left);
                self.visit_expr_mut(&mut count.right);
            }
            Expr::Closure(closure) => self.scoped(|this| {
                closure.inputs.iter_mut().for_each(|input| this.bind(input));
                this.visit_expr_mut(&mut closure.body);
            }),
            Expr::ForLoop(each) => self.scoped(|this| {
                this.visit_expr_mut(&mut each.expr);
                this.bind(&mut each.pat);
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
                self.visit_expr_mut(&mut binding.expr);
                self.bind(&mut binding.pat);
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        self.configured(statement, visit_mut::visit_stmt_mut);
    }

    fn visit_field_value_mut(&mut self, field: &mut FieldValue) {
        self.configured(field, visit_mut::visit_field_value_mut);
    }

    fn visit_arm_mut(&mut self, arm: &mut Arm) {
        self.scoped(|this| {
            this.bind(&mut arm.pat);
            this.configured(arm, visit_mut::visit_arm_mut);
        });
    }

    fn visit_local_mut(&mut self, Local { pat, init, .. }: &mut Local) {
        match init {
            Some(init) if init.diverge.is_none() => self.visit_let(pat, &mut init.expr),
            _ => {
                init.iter_mut()
                    .for_each(|init| self.visit_local_init_mut(init));
                self.bind(pat);
            }
        }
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

/// The `x` of `x`, `&x`, `*x` and `x.clone()`, all of which have its fields.
fn aliased(value: &Expr) -> Option<Place> {
    match bare_expr(value) {
        Expr::Reference(reference) => aliased(&reference.expr),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => aliased(&unary.expr),
        Expr::MethodCall(call) if call.method == "clone" => aliased(&call.receiver),
        other => Place::of(other),
    }
}

/// The fields of `Enum::Variant { … }` cannot be named with a dot.
fn is_struct(pattern: &PatStruct) -> bool {
    let parent = pattern.path.segments.iter().rev().nth(1);
    parent.is_none_or(|parent| !parent.ident.to_string().starts_with(char::is_uppercase))
}

fn is_named(function: &Expr, name: &str) -> bool {
    matches!(function, Expr::Path(function) if function.path.segments.last().is_some_and(|last| last.ident == name))
}
